"""Rewrites a frozen network for speed. It computes the same function, up to rounding."""

import copy
import logging
import operator
from contextlib import suppress

import torch
from timm.layers.attention import Attention
from timm.layers.mlp import Mlp
from torch import Tensor, fx, nn
lazy from torch.fx.experimental.optimization import fuse

log = logging.getLogger(__name__)

CPU_BATCH_SIZE = 4  # a layer's activations then fit in one core's cache
MAX_FP32_ERROR = 1e-3  # relative to the norm of a feature map
MAX_HALF_PRECISION_ERROR = 0.1
# What a torch release raises after it has removed or changed a private operator.
COMPATIBILITY_ERRORS = (
    AttributeError,
    ImportError,
    RuntimeError,
    TypeError,
    ValueError,
    LookupError,
    AssertionError,
)


def optimize_for_inference(
    network: nn.Module, device: torch.device, dtype: torch.dtype, image_size: int
) -> nn.Module:
    """Copy a network, fold in its batch norm and, on x86, use fused oneDNN operators.

    Those operators are private to torch. So the copy is checked against `network` on one input, and is
    replaced by a plain copy if it fails or differs.

    Args:
        network: A float32 network on the CPU that returns a list of feature maps. It is not modified.
        device: The copy's device.
        dtype: The copy's dtype.
        image_size: The side of the inputs that the copy will receive.

    Returns:
        The copy, in channels-last format.
    """
    if _has_batch_norm(network) or (device.type == "cpu" and dtype is torch.bfloat16):
        probe = torch.randn(1, image_size, image_size, 3, generator=torch.Generator().manual_seed(0)).permute(
            0, 3, 1, 2
        )
        with torch.inference_mode():
            expected = network(probe)
        try:
            optimized = _rewrite_network(copy.deepcopy(network).requires_grad_(False), device, dtype)
            _check_outputs(optimized, probe.to(device, dtype), expected)
            return optimized
        except COMPATIBILITY_ERRORS as error:
            log.info(
                f"Using the unoptimized backbone, which is slower: torch {torch.__version__} gave {error!r}."
            )
    return to_channels_last(copy.deepcopy(network).requires_grad_(False).to(device, dtype))


def _has_batch_norm(network: nn.Module) -> bool:
    return any(type(module) is nn.BatchNorm2d for module in network.modules())


def _rewrite_network(network: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    if _has_batch_norm(network):
        with suppress(fx.proxy.TraceError):  # control flow that depends on the input cannot be traced
            network = fuse(network, inplace=True)
    to_channels_last(network.to(device, dtype))
    if device.type == "cpu" and _has_onednn(dtype):
        if isinstance(network, fx.GraphModule):
            _fuse_convolutions(network)
        elif dtype is torch.bfloat16:
            _optimize_transformer(network)
    return network


@torch.inference_mode()
def _check_outputs(network: nn.Module, probe: Tensor, expected: list[Tensor]) -> None:
    max_error = MAX_FP32_ERROR if probe.dtype is torch.float32 and probe.is_cpu else MAX_HALF_PRECISION_ERROR
    for stage, expected_stage in zip(network(probe), expected, strict=True):
        if not (stage.cpu() - expected_stage).norm() <= max_error * expected_stage.norm():
            raise ValueError("the optimized network's output differs")


def to_channels_last(network: nn.Module) -> nn.Module:
    """Convert the convolution weights of `network` to channels-last format in place, and return it."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)
    return network


def _has_onednn(dtype: torch.dtype) -> bool:
    return (
        torch.backends.mkldnn.is_available()
        and torch.cpu.get_capabilities()["architecture"] == "x86_64"
        and (dtype is torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )


class FusedConvolution(nn.Module):
    """Convolution, residual sum and ReLU in one pass over memory, with weights that are reordered once.

    These are the oneDNN operators that `torch.compile` emits. Called directly, they need no C++ compiler.
    """

    def __init__(self, convolution: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self.weight = convolution.weight
        self.bias = convolution.bias
        self.relu = relu
        self.geometry = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self.packed: Tensor | None = None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        onednn = torch.ops.mkldnn
        if self.packed is None:  # the best layout depends on the input's shape
            self.packed = onednn._reorder_convolution_weight(
                self.weight, *self.geometry, (CPU_BATCH_SIZE, *x.shape[1:])
            )
        layer = (self.packed, self.bias, *self.geometry)
        if residual is None:
            y = onednn._convolution_pointwise(x, *layer, "relu" if self.relu else "none", [], None)
        else:
            y = onednn._convolution_pointwise.binary(x, residual, *layer, "add", None, "relu", [], None)
        return y


class PackedLinear(nn.Module):
    """A linear layer whose weights are reordered once; `nn.Linear` reorders them for each batch."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight, 512)
        self.bias = linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def _optimize_transformer(network: nn.Module) -> None:
    for module in [*network.modules()]:
        if type(module) is Attention:
            # On a few hundred tokens, plain matrix products take half the fused kernel's time.
            vars(module)["fused_attn"] = False
        for name, child in module.named_children() if type(module) in (Attention, Mlp) else ():
            if type(child) is nn.Linear:
                setattr(module, name, PackedLinear(child))


def compute_max_pool(x: Tensor) -> Tensor:
    """Apply `MaxPool2d(3, stride=2, padding=1)` to `x`, without computing indices for a backward pass."""
    for axis in (2, 3):
        x = x.transpose(0, axis)
        center, between = x[::2], x[1::2]
        pooled = center.clone()
        pooled[: len(between)].clamp_(min=between)
        pooled[1:].clamp_(min=between[: len(center) - 1])
        x = pooled.transpose(0, axis)
    return x


def _fuse_convolutions(network: fx.GraphModule) -> None:
    graph = network.graph

    def get_module(node: fx.Node | None) -> nn.Module | None:
        return network.get_submodule(str(node.target)) if node and node.op == "call_module" else None

    def get_only_user(node: fx.Node) -> fx.Node | None:
        return next(iter(node.users)) if len(node.users) == 1 else None

    def replace_nodes(chain: list[fx.Node], new: fx.Node) -> None:
        chain[-1].replace_all_uses_with(new)
        for node in reversed(chain):
            graph.erase_node(node)

    for node in list(graph.nodes):
        match get_module(node):
            case nn.Identity():
                replace_nodes([node], node.args[0])
            case nn.MaxPool2d(kernel_size=3, stride=2, padding=1, dilation=1, ceil_mode=False):
                node.op, node.target = "call_function", compute_max_pool

    for node in [node for node in graph.nodes if type(get_module(node)) is nn.Conv2d]:
        convolution = get_module(node)
        assert isinstance(convolution, nn.Conv2d)
        if convolution.padding_mode != "zeros" or isinstance(convolution.padding, str):
            continue
        chain = [node]
        inputs = node.args
        successor = get_only_user(node)
        if successor and successor.target is operator.add and len(successor.all_input_nodes) == 2:
            if type(get_module(activation := get_only_user(successor))) is nn.ReLU and activation:
                chain += [successor, activation]
                inputs += tuple(other for other in successor.all_input_nodes if other is not node)
        elif successor and type(get_module(successor)) is nn.ReLU:
            chain.append(successor)
        network.add_submodule(f"fused_{node.name}", FusedConvolution(convolution, relu=len(chain) > 1))
        with graph.inserting_after(chain[-1]):
            replace_nodes(chain, graph.call_module(f"fused_{node.name}", inputs))
    network.recompile()
