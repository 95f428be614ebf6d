"""Backbones in the format of Hugging Face transformers, such as RAD-DINO and Phikon."""

import inspect
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from torch import Tensor, nn
lazy import transformers

from pcp_priors import InputError
from pcp_train.features.architecture import Architecture, select_stages
from pcp_train.features.model_source import ModelSource

NAME_PREFIX = "transformers:"
# Only these are built: other model types can download or import what their configuration names.
VIT_TYPES = (
    "vit",
    "deit",
    "dinov2",
    "dinov2_with_registers",
    "dinov3_vit",
    "clip_vision_model",
    "siglip_vision_model",
)
CNN_PATCH_SIZES = frozendict(resnet=1, convnext=32, convnextv2=32)
# The layers after the last block, which no feature map depends on.
HEAD_NAMES = ("pooler", "layernorm", "post_layernorm", "norm", "head")


class HiddenStateNetwork(nn.Module):
    """Returns a transformers model's hidden states as feature maps of shape (n, channels, height, width)."""

    def __init__(self, model: Any, out_indices: Sequence[int]) -> None:
        super().__init__()
        self.model = model
        self.out_indices = out_indices
        is_resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if is_resizable else {}

    def forward(self, images: Tensor) -> list[Tensor]:
        states = self.model(
            pixel_values=images, output_hidden_states=True, return_dict=True, **self.options
        ).hidden_states
        stages = [states[index + 1] for index in self.out_indices]  # state 0 is the embedding
        if self.model.config.model_type in CNN_PATCH_SIZES:
            return stages
        side = images.shape[2] // self.model.config.patch_size
        # Class and register tokens precede the patch tokens.
        return [stage[:, -(side**2) :].unflatten(1, (side, side)).permute(0, 3, 1, 2) for stage in stages]


def load_pretrained_network(
    source: ModelSource, config_record: Mapping[str, Any], center_pooling: bool
) -> tuple[Architecture, nn.Module, int]:
    """Load a transformers model as a feature extractor. No code from its repository is run.

    Args:
        source: The model's location.
        config_record: The content of its config.json. Of an image-text model, the image encoder is loaded.
        center_pooling: See `Architecture`.

    Returns:
        The architecture, the network and its patch size.
    """
    model_type = config_record["model_type"]
    if model_type in {"clip", "siglip"}:
        model_type = f"{model_type}_vision_model"
        config_record = config_record["vision_config"]
    config = _create_config(model_type, config_record)
    normalization = source.read_json("preprocessor_config.json")
    location, _, revision = (
        source.location.partition("@") if source.kind == "hf-hub" else (source.location, "", "")
    )
    model, report = transformers.AutoModel.from_pretrained(
        location,
        config=config,
        revision=revision or "main",
        dtype="float32",
        trust_remote_code=False,
        output_loading_info=True,
    )
    for key in sorted(report["missing_keys"]):
        if key.split(".")[0] not in HEAD_NAMES and not key.endswith("mask_token"):
            raise ValueError(f"its weights have no {key}.")
        nn.init.zeros_(model.state_dict()[key])  # random values would change the feature cache key

    is_cnn = model_type in CNN_PATCH_SIZES
    out_indices = select_stages(
        len(config.depths) if is_cnn else config.num_hidden_layers, is_cnn, center_pooling
    )
    arguments = {"config": _select_model_fields(config_record), "out_indices": out_indices}
    is_normalized = normalization.get("do_normalize", True)
    mean = normalization["image_mean"] if is_normalized else [0, 0, 0]
    std = normalization["image_std"] if is_normalized else [1, 1, 1]
    architecture = Architecture(NAME_PREFIX + model_type, arguments, mean, std, center_pooling)
    patch_size = CNN_PATCH_SIZES[model_type] if is_cnn else config.patch_size
    return architecture, HiddenStateNetwork(model, out_indices), patch_size


def create_network(architecture: Architecture) -> nn.Module:
    """Return an untrained network of `architecture`. Raises `ValueError` for an unsupported model type."""
    config = _create_config(architecture.name.removeprefix(NAME_PREFIX), architecture.arguments["config"])
    model = transformers.AutoModel.from_config(config, dtype="float32", trust_remote_code=False)
    return HiddenStateNetwork(model, architecture.arguments["out_indices"])


def _create_config(model_type: str, record: Mapping[str, Any]) -> Any:
    supported_types = (*VIT_TYPES, *CNN_PATCH_SIZES)
    if model_type not in supported_types:
        raise InputError(
            f'The backbone has the transformers model type "{model_type}", which is not supported. '
            f"Give a timm model, or one of these types: {', '.join(supported_types)}."
        )
    if not find_spec("transformers"):
        raise InputError(
            "The backbone is in transformers format. Install that library: pip install transformers"
        )
    return transformers.AutoConfig.for_model(model_type, **_select_model_fields(record))


def _select_model_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the fields that select code to load, and private ones, which can hold a local path."""
    excluded = {"model_type", "auto_map", "architectures", "quantization_config", "id2label", "label2id"}
    return {
        name: value
        for name, value in record.items()
        if name not in excluded and not name.startswith("_") and not name.endswith("_implementation")
    }
