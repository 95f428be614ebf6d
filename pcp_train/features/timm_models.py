"""Backbones in timm's format."""

import math
from collections.abc import Mapping
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.layers.mlp import SwiGLUPacked
from timm.models._hub import load_state_dict_from_hf, load_state_dict_from_path
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from pcp_train.features.architecture import Architecture, select_stages
from pcp_train.features.model_source import ModelSource

# A run stores a layer class by its name, and only these names are resolved.
MLP_LAYERS = frozendict(SwiGLUPacked=SwiGLUPacked)
# Weights do not determine the number of attention heads. By (width, depth), from the model card of UNI2-h.
HEAD_COUNTS = frozendict({(1536, 24): 24})


def load_pretrained_network(
    source: ModelSource, image_size: int, center_pooling: bool
) -> tuple[Architecture, nn.Module, int]:
    """Load a timm model as a feature extractor.

    Args:
        source: The model's location.
        image_size: The input's side, which is rounded up to a multiple of the patch size.
        center_pooling: See `Architecture`.

    Returns:
        The architecture, the network and its patch size.
    """
    arguments = timm.models.resolve_model_input_args(source.timm_name, {"img_size": image_size}, in_chans=3)
    name = arguments.pop("model_name")
    config = _resolve_cached_weights(arguments.pop("pretrained_cfg"))
    arguments.pop("pretrained_model_args", None)
    arguments["features_only"] = True
    skeleton = _create_skeleton(name, arguments)
    if source.kind != "registry" and isinstance(vit := getattr(skeleton, "model", None), VisionTransformer):
        arguments |= _infer_vit_arguments(vit, _read_pretrained_weights(source, config))
        arguments["img_size"] = (image_size, image_size)
        skeleton = _create_skeleton(name, arguments)

    patch_size = _get_patch_size(skeleton)
    if "img_size" in arguments:
        arguments["img_size"] = (math.ceil(image_size / patch_size) * patch_size,) * 2
    reductions = [level["reduction"] for level in skeleton.feature_info.info]
    arguments["out_indices"] = select_stages(len(reductions), len(set(reductions)) > 1, center_pooling)
    network = _create_network(name, arguments, pretrained=True, pretrained_cfg=config)
    return (
        Architecture(name, arguments, [*config["mean"]], [*config["std"]], center_pooling),
        network,
        patch_size,
    )


def create_network(architecture: Architecture) -> nn.Module:
    """Return an untrained network of `architecture`. Raises `ValueError` if it is not in timm's registry."""
    if architecture.name not in timm.list_models():  # a run directory must not name a path or a repository
        raise ValueError(f'timm has no model "{architecture.name}"')
    return _create_network(architecture.name, architecture.arguments, pretrained=False, checkpoint_path=None)


def _create_network(name: str, arguments: Mapping[str, Any], **options: Any) -> Any:
    if "mlp_layer" in arguments:
        arguments = {**arguments, "mlp_layer": MLP_LAYERS[arguments["mlp_layer"]]}
    return timm.create_model(name, **arguments, **options)


def _create_skeleton(name: str, arguments: Mapping[str, Any]) -> Any:
    """Return the network without allocating its weights."""
    with torch.device("meta"):
        return _create_network(name, arguments)


def _infer_vit_arguments(vit: Any, weights: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the constructor arguments that make `vit` match `weights`.

    The model cards of UNI, Virchow and others give these in Python code, and their config.json lacks them.
    """
    if not {"pos_embed", "patch_embed.proj.weight", "blocks.0.mlp.fc1.weight"} <= weights.keys():
        return {}
    arguments: dict[str, Any] = {}
    hidden_width, width = weights["blocks.0.mlp.fc1.weight"].shape
    depth = len({key.split(".")[1] for key in weights if key.startswith("blocks.")})
    block = vit.blocks[0]
    if width != vit.embed_dim:
        if (width, depth) not in HEAD_COUNTS:
            raise ValueError(
                f"its weights have width {width} and its architecture has {vit.embed_dim}. Add embed_dim, "
                'depth and num_heads from its model card to "model_args" in config.json.'
            )
        arguments |= {"embed_dim": width, "depth": depth, "num_heads": HEAD_COUNTS[width, depth]}
    if (hidden_width, width) != block.mlp.fc1.weight.shape:
        arguments["mlp_ratio"] = (hidden_width + 0.5) / width  # timm rounds the product down
    if hidden_width == 2 * weights["blocks.0.mlp.fc2.weight"].shape[1]:
        arguments |= {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
    if "blocks.0.ls1.gamma" in weights and isinstance(block.ls1, nn.Identity):
        arguments["init_values"] = 1e-5  # creates the LayerScale parameters; the weights replace the value
    if "reg_token" in weights:
        arguments["reg_tokens"] = weights["reg_token"].shape[1]
    position_count = weights["pos_embed"].shape[1]
    prefix_count = ("cls_token" in weights) + arguments.get("reg_tokens", 0)
    if _is_square(position_count) and not _is_square(position_count - prefix_count):
        arguments["no_embed_class"] = True
    return arguments


def _is_square(number: int) -> bool:
    return math.isqrt(max(number, 0)) ** 2 == number


def _read_pretrained_weights(source: ModelSource, config: Mapping[str, Any]) -> Mapping[str, Tensor]:
    if source.kind == "local-dir":
        return load_state_dict_from_path(source.location)
    if config.get("file"):
        return timm.models.load_state_dict(config["file"])
    return load_state_dict_from_hf(source.location, config.get("hf_hub_filename") or "pytorch_model.bin")


def _get_patch_size(network: Any) -> int:
    """Return the number that an input's side must be a multiple of, for no convolution to drop rows."""
    strides = [
        module.stride[0]
        for module in network.modules()
        if isinstance(module, nn.Conv2d) and module.kernel_size == module.stride and module.padding == (0, 0)
    ]
    return math.gcd(math.prod(strides), max(level["reduction"] for level in network.feature_info.info))


def _resolve_cached_weights(config: dict[str, Any]) -> dict[str, Any]:
    """Point timm to the downloaded file, if any. It would query the Hub again, and hang behind a firewall."""
    repository, _, revision = (config.get("hf_hub_id") or "").partition("@")
    filename = config.get("hf_hub_filename") or "model.safetensors"
    file = repository and try_to_load_from_cache(repository, filename, revision=revision or None)
    return config | {"file": file, "custom_load": False} if isinstance(file, str) and file else config
