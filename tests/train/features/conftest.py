import json

import pytest
import safetensors.torch
import timm
import torch


@pytest.fixture(scope="session")
def save_timm_model(tmp_path_factory):
    """Return a function that saves a model with random weights, and returns the network and its directory."""

    def save_model(architecture, model_args=None, **unrecorded_arguments):
        torch.manual_seed(0)
        network = timm.create_model(architecture, **(model_args or {}) | unrecorded_arguments).eval()
        directory = tmp_path_factory.mktemp("model")
        safetensors.torch.save_file(network.state_dict(), directory / "model.safetensors")
        config = {
            "architecture": architecture,
            "pretrained_cfg": network.pretrained_cfg,
            "model_args": model_args,
        }
        (directory / "config.json").write_text(json.dumps(config))
        return network, directory

    return save_model
