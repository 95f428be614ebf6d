import json
import shutil
from dataclasses import asdict

import httpx2 as httpx
import pytest
import safetensors.torch
import timm
import torch
import transformers
from huggingface_hub import errors as hub_errors
from timm.layers import SwiGLUPacked
from torch.testing import assert_close

from pcp_priors import InputError
from pcp_train.features import model_source, timm_models
from pcp_train.features.architecture import Architecture
from pcp_train.features.backbone import load_pretrained_backbone, load_stored_backbone
from pcp_train.features.model_source import ModelSource, resolve_model_source

TINY_VIT = {"img_size": 28, "patch_size": 14, "embed_dim": 32, "depth": 4, "num_heads": 2, "num_classes": 0}
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
# What config.json records, and what only the model card gives, at a reduced size.
FOUNDATION_MODELS = {
    "UNI": (TINY_VIT, {"init_values": 0.5, "dynamic_img_size": True}),
    "Virchow2": (
        TINY_VIT
        | {
            "init_values": 0.5,
            "reg_tokens": 4,
            "mlp_ratio": 5.3375,
            "global_pool": "",
            "dynamic_img_size": True,
        },
        SWIGLU,
    ),
    "UNI2-h": (
        TINY_VIT,
        SWIGLU
        | {
            "embed_dim": 48,
            "depth": 8,
            "num_heads": 3,
            "init_values": 0.5,
            "mlp_ratio": 2.66667 * 2,
            "no_embed_class": True,
            "reg_tokens": 8,
        },
    ),
}
TINY_TRANSFORMER = {
    "hidden_size": 16,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "image_size": 32,
    "patch_size": 8,
}
TINY_CNN = {"hidden_sizes": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
TINY_TEXT_MODEL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
TRANSFORMERS_CONFIGS = {
    **dict.fromkeys(["vit", "deit", "dinov2", "dinov2_with_registers", "dinov3_vit"], TINY_TRANSFORMER),
    **dict.fromkeys(["resnet", "convnext", "convnextv2"], TINY_CNN),
    **{
        name: {"vision_config": TINY_TRANSFORMER, "text_config": TINY_TEXT_MODEL}
        for name in ["clip", "siglip"]
    },
}


def store_and_reload(backbone):
    architecture = Architecture(**json.loads(json.dumps(asdict(backbone.architecture))))
    weights = {name: weight.contiguous() for name, weight in backbone.network.state_dict().items()}
    return load_stored_backbone(
        architecture, safetensors.torch.load(safetensors.torch.save(weights)), backbone.preprocessing
    )


def save_transformers_model(model_type, directory):
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(model_type, **TRANSFORMERS_CONFIGS[model_type])
    )
    model.save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.25] * 3})
    )
    return model.eval()


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("name", FOUNDATION_MODELS)
def test_a_vit_whose_config_lacks_arguments_loads_and_reloads(save_timm_model, monkeypatch, name):
    monkeypatch.setattr(timm_models, "HEAD_COUNTS", {(48, 8): 3})
    recorded, unrecorded = FOUNDATION_MODELS[name]
    original, directory = save_timm_model("vit_large_patch16_224", recorded, **unrecorded)
    images = torch.randn(2, 3, 28, 28)
    expected = original.forward_intermediates(images, intermediates_only=True)[-1]
    assert_close(store_and_reload(load_pretrained_backbone(str(directory), 28)).network(images)[-1], expected)
    resized = store_and_reload(load_pretrained_backbone(str(directory), 50))
    assert resized.network(torch.randn(1, 3, 56, 56))[-1].shape[2:] == (4, 4)


def test_an_unknown_head_count_is_not_guessed(save_timm_model):
    _, directory = save_timm_model("vit_large_patch16_224", TINY_VIT, embed_dim=48)
    with pytest.raises(InputError, match=r"width 48 .* num_heads"):
        load_pretrained_backbone(str(directory), 28)


@pytest.mark.parametrize(
    ("architecture", "expected_size"), [("test_vit", 48), ("test_convnext", 64), ("test_resnet", 40)]
)
def test_the_size_is_rounded_up_so_that_the_last_row_is_used(save_timm_model, architecture, expected_size):
    backbone = load_pretrained_backbone(str(save_timm_model(architecture)[1]), 40)
    assert backbone.preprocessing.size == expected_size
    images = torch.zeros(2, 3, expected_size, expected_size)
    images[1, :, -1] = 3
    first, second = backbone.network(images)[-1]
    assert not torch.allclose(first, second)


@pytest.mark.parametrize("model_type", TRANSFORMERS_CONFIGS)
def test_a_transformers_model_loads_and_reloads_without_its_directory(tmp_path, model_type):
    original = save_transformers_model(model_type, tmp_path / "model")
    backbone = load_pretrained_backbone(str(tmp_path / "model"), 60, center_pooling=True)
    shutil.rmtree(tmp_path / "model")
    reloaded = store_and_reload(backbone)
    assert str(tmp_path) not in repr(backbone.architecture)
    assert backbone.architecture.std == [0.25] * 3

    images = torch.randn(2, 3, 32, 32)
    expected = getattr(original, "vision_model", original)(images, output_hidden_states=True).hidden_states[
        -1
    ]
    stage = reloaded.network(images)[-1]
    if expected.ndim == 3:
        assert_close(stage.flatten(2).transpose(1, 2), expected[:, -16:])
    else:
        assert_close(stage, expected)
    images = torch.randn(2, 3, backbone.preprocessing.size, backbone.preprocessing.size)
    assert_close(reloaded.network(images), backbone.network(images))


def test_a_stored_architecture_cannot_name_code_or_a_download(tmp_path):
    for name in "hf-hub:owner/model", f"local-dir:{tmp_path}", "transformers:timm_wrapper":
        with pytest.raises((ValueError, InputError), match=r"no model|not supported"):
            load_stored_backbone(Architecture(name, {"config": {}}, [0] * 3, [1] * 3, False), {}, None)
    save_transformers_model("vit", tmp_path)
    backbone = load_pretrained_backbone(str(tmp_path), 32)
    backbone.architecture.arguments["config"] |= {
        "attn_implementation": "no/kernel",
        "auto_map": {"AutoModel": "x.Y"},
    }
    config = store_and_reload(backbone).network.model.config
    assert (config._attn_implementation, hasattr(config, "auto_map")) == ("sdpa", False)


def test_dinov2_in_transformers_format_downloads_and_gives_its_hidden_states():
    backbone = store_and_reload(
        load_pretrained_backbone("hf_hub:facebook/dinov2-small", 56, center_pooling=True)
    )
    images = torch.randn(1, 3, 56, 56)
    states = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(
        images, output_hidden_states=True
    ).hidden_states
    expected = torch.cat([states[depth][:, 1:].mean(1) for depth in (6, 9, 12)], dim=1)
    assert_close(
        backbone.pool_features(backbone.network(images))[:, : 3 * 384], expected, atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("name", ["hf-hub:owner/model", "hf_hub:owner/model", "owner/model"])
def test_each_spelling_of_a_repository_is_resolved(name):
    assert resolve_model_source(name) == ModelSource("hf-hub", "owner/model")


def test_a_mistyped_path_is_not_taken_for_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for name in "models/missing", "./other/missing", "/missing":
        with pytest.raises(InputError, match="Unknown backbone"):
            resolve_model_source(name)


@pytest.mark.parametrize(
    ("error_type", "cause"),
    [
        (hub_errors.GatedRepoError, "gated"),
        (hub_errors.RepositoryNotFoundError, "no such repository"),
        (hub_errors.RemoteEntryNotFoundError, "lacks a file"),
        (hub_errors.HfHubHTTPError, "Check the connection"),
    ],
)
def test_a_failed_download_names_its_cause(monkeypatch, error_type, cause):
    def raise_error(*_, **__):
        raise error_type(
            "failed", response=httpx.Response(400, request=httpx.Request("GET", "http://127.0.0.1"))
        )

    monkeypatch.setattr(model_source, "hf_hub_download", raise_error)
    with pytest.raises(InputError, match=cause):
        load_pretrained_backbone("hf-hub:owner/model", 32)


@pytest.mark.parametrize(
    ("filename", "content", "cause"),
    [
        ("model.safetensors", "truncated", "weights file is damaged"),
        ("config.json", "{", "config.json is not a JSON object"),
        ("config.json", "{}", "has no 'architecture'"),
        ("config.json", '{"model_type": "bert"}', '"bert", which is not supported'),
        ("config.json", '{"model_type": "vit"}', "preprocessor_config.json does not exist"),
    ],
)
def test_a_bad_directory_names_its_cause(tiny_backbone, tmp_path, filename, content, cause):
    directory = shutil.copytree(tiny_backbone, tmp_path / "model")
    (directory / filename).write_text(content)
    with pytest.raises(InputError, match=cause) as raised:
        load_pretrained_backbone(str(directory), 32)
    assert "connection" not in str(raised.value)


def test_downloaded_weights_are_read_without_querying_the_hub(monkeypatch):
    expected = timm.create_model("resnet18", pretrained=True).state_dict()
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda *_, **__: pytest.fail("it queried the Hub")
    )
    weights = load_pretrained_backbone("resnet18", 64).network.state_dict()
    assert all(torch.equal(weight, expected[name]) for name, weight in weights.items())
