import pytest
import timm
import torch
from torch import nn
from torch.testing import assert_close

from pcp_train.features import cpu_inference
from pcp_train.features.cpu_inference import compute_max_pool, optimize_for_inference

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def log_fallbacks(caplog):
    caplog.set_level("INFO")


@pytest.mark.parametrize("name", ["resnet18", "test_resnet", "seresnext26d_32x4d", "mobilenetv3_small_050"])
def test_the_rewritten_network_computes_the_same_function(name, caplog):
    torch.manual_seed(0)
    network = timm.create_model(name, features_only=True).eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):  # a new one is the identity or zero, which would hide errors
            for values in module.weight, module.bias, module.running_mean, module.running_var:
                values.data.uniform_(0.5, 1)
    images = torch.randn(2, 3, 70, 70).contiguous(memory_format=torch.channels_last)
    with torch.inference_mode():
        assert_close(
            optimize_for_inference(network, CPU, torch.float32, 70)(images),
            network(images),
            atol=1e-3,
            rtol=1e-3,
        )
    assert "unoptimized" not in caplog.text


def test_a_transformer_in_bf16_computes_the_same_function(caplog):
    torch.manual_seed(0)
    network, images = timm.create_model("test_vit", features_only=True).eval(), torch.randn(2, 3, 160, 160)
    with torch.inference_mode():
        optimized = optimize_for_inference(network, CPU, torch.bfloat16, 160)(images.bfloat16())
        for actual, expected in zip(optimized, network(images), strict=True):
            assert (actual - expected).norm() < 0.03 * expected.norm()
    assert "unoptimized" not in caplog.text


def test_no_batch_norm_is_left_to_run():
    optimized = optimize_for_inference(
        timm.create_model("resnet18", features_only=True).eval(), CPU, torch.float32, 64
    )
    called = [
        optimized.get_submodule(node.target) for node in optimized.graph.nodes if node.op == "call_module"
    ]
    assert called
    assert not any(isinstance(module, nn.BatchNorm2d) for module in called)


@pytest.mark.parametrize("shape", [(8, 8), (7, 9), (1, 2)])
def test_max_pooling_equals_that_of_torch(shape):
    x = torch.randn(2, 3, *shape)
    assert torch.equal(compute_max_pool(x), nn.functional.max_pool2d(x, 3, 2, 1))


def raise_missing_operator(*_, **__):
    raise AttributeError("no such operator")


@pytest.mark.parametrize(
    ("name", "replacement"),
    [
        ("fuse", raise_missing_operator),
        ("_has_onednn", raise_missing_operator),
        ("fuse", lambda network, inplace: network.train()),
    ],
    ids=["a removed function", "a removed operator", "a wrong result"],
)
def test_an_incompatible_torch_falls_back_to_the_plain_network(monkeypatch, caplog, name, replacement):
    monkeypatch.setattr(cpu_inference, name, replacement)
    network = timm.create_model("test_resnet", features_only=True).eval()
    images = torch.randn(2, 3, 64, 64)
    with torch.inference_mode():
        assert_close(optimize_for_inference(network, CPU, torch.float32, 64)(images), network(images))
    assert "unoptimized" in caplog.text
