import json
import shutil

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from hypothesis import settings
from PIL import Image
from typer.testing import CliRunner

import pcp_priors
import pcp_priors.cli
import pcp_train
import pcp_train.cli
from pcp_train.data.synthetic import generate_synthetic_dataset

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PCP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def write_file(tmp_path):
    def write_file(name, text):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write_file


def _make_invoker(app):
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def priors_command():
    return _make_invoker(pcp_priors.cli.app)


@pytest.fixture
def train_command():
    return _make_invoker(pcp_train.cli.app)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A directory with a very small ResNet of random weights, for tests that need no learning."""
    directory = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", zero_init_last=False)
    safetensors.torch.save_file(network.state_dict(), directory / "model.safetensors")
    config = {"architecture": "test_resnet", "pretrained_cfg": network.pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(config))
    return str(directory)


@pytest.fixture(scope="session")
def paper_settings(tiny_backbone):
    return pcp_train.Settings(method="paper", backbone=tiny_backbone, image_size=32, epochs=3, device="cpu")


@pytest.fixture(scope="session")
def default_settings(tiny_backbone):
    return pcp_train.Settings(backbone=tiny_backbone, image_size=32, device="cpu")


@pytest.fixture(scope="session")
def synthetic_dataset(tmp_path_factory):
    """A directory with 100 images, `manifest.csv` without splits, and a `priors.csv` of no known origin."""
    manifest = generate_synthetic_dataset(tmp_path_factory.mktemp("drawn"), per_class=20)
    pcp_priors.write_table(pcp_priors.count_table(manifest), manifest.parent / "priors.csv")
    (manifest.parent / "priors.provenance.json").unlink()
    return manifest.parent


@pytest.fixture(scope="session")
def noise_image(tmp_path_factory):
    path = tmp_path_factory.mktemp("noise") / "noise.png"
    Image.fromarray(np.random.default_rng(0).integers(0, 2, (32, 32, 3), np.uint8) * 255).save(path)
    return path


@pytest.fixture
def dataset_copy(synthetic_dataset, tmp_path):
    """A copy of `synthetic_dataset` that a test may modify."""
    return shutil.copytree(synthetic_dataset, tmp_path / "data")


@pytest.fixture
def synthetic_manifest(synthetic_dataset):
    return pd.read_csv(synthetic_dataset / "manifest.csv")


@pytest.fixture(scope="session")
def trained_run(synthetic_dataset, paper_settings, tmp_path_factory):
    return pcp_train.run(
        synthetic_dataset / "manifest.csv",
        synthetic_dataset / "priors.csv",
        tmp_path_factory.mktemp("run"),
        paper_settings,
    )


@pytest.fixture(scope="session")
def default_run(synthetic_dataset, default_settings, tmp_path_factory):
    return pcp_train.run(
        synthetic_dataset / "manifest.csv",
        synthetic_dataset / "priors.csv",
        tmp_path_factory.mktemp("run"),
        default_settings,
    )
