"""Pretrained and stored backbones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pcp_train.features import timm_models, transformers_models
from pcp_train.features.architecture import Architecture as Architecture
from pcp_train.features.model_source import resolve_model_source, translate_loading_errors
from pcp_train.features.pooling import compute_pooling_weights
from pcp_train.images.preprocessing import FULL_BOX, Preprocessing


@dataclass(frozen=True)
class Backbone:
    """A network that maps normalized images to a list of feature maps, with its preprocessing and pooling."""

    architecture: Architecture
    network: nn.Module
    preprocessing: Preprocessing

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Return uint8 `pixels` (n, size, size, 3) normalized, as (n, 3, size, size), channels last."""
        # Operate on whole rows: torch's loops are slow over a last axis of length 3.
        mean, std = (
            255 * torch.tensor(values, device=pixels.device).repeat(pixels.shape[2])
            for values in (self.architecture.mean, self.architecture.std)
        )
        return pixels.flatten(2).float().sub_(mean).div_(std).view(pixels.shape).permute(0, 3, 1, 2)

    def pool_features(self, stages: Sequence[Tensor], boxes: Tensor | None = None) -> Tensor:
        """Pool the network's output over each image's content.

        Args:
            stages: The network's feature maps.
            boxes: Shape (n_images, 4), as in `ImageBatch`. By default, the images have no padding.

        Returns:
            Shape (n_images, n_features), float32.
        """
        blocks = self.get_pooling_blocks(stages, boxes)
        return torch.cat([(stage * weights[:, None]).sum((2, 3)) for stage, weights in blocks], dim=1)

    def get_pooling_blocks(
        self, stages: Sequence[Tensor], boxes: Tensor | None
    ) -> list[tuple[Tensor, Tensor]]:
        """Return a feature map (n, channels, h, w) and its weights (n, h, w) for each block of features.

        `stages` and `boxes` are as in `pool_features`.
        """
        if getattr(self.network, "output_fmt", None) == "NHWC":
            stages = [stage.permute(0, 3, 1, 2) for stage in stages]
        boxes = (torch.tensor([FULL_BOX]) if boxes is None else boxes).to(stages[0].device)
        return [
            (stage, compute_pooling_weights(boxes, stage.shape[2], stage.shape[3], center_weighted))
            for center_weighted in ((False, True) if self.architecture.center_pooling else (False,))
            for stage in stages
        ]


def load_pretrained_backbone(
    name: str, image_size: int, center_pooling: bool = False, crop: float = 1.0
) -> Backbone:
    """Load a model in timm or transformers format, downloading it if necessary.

    Args:
        name: A timm model's name, `hf-hub:OWNER/NAME`, or a directory with a copy of such a repository.
        image_size: The input's side, which is rounded up to a multiple of the patch size.
        center_pooling: See `Architecture`.
        crop: See `Preprocessing`.

    Returns:
        The backbone, with no intensity range yet.

    Raises:
        InputError: The model is unknown, or cannot be downloaded or loaded.
    """
    source = resolve_model_source(name)
    with translate_loading_errors(name):
        config = {} if source.kind == "registry" else source.read_json("config.json")
        if "model_type" in config and "architecture" not in config:
            architecture, network, patch_size = transformers_models.load_pretrained_network(
                source, config, center_pooling
            )
        else:
            architecture, network, patch_size = timm_models.load_pretrained_network(
                source, image_size, center_pooling
            )
    size = math.ceil(image_size / patch_size) * patch_size
    padding_color = tuple(round(255 * mean) for mean in architecture.mean)  # 0 after normalization
    return Backbone(architecture, network.eval(), Preprocessing(size, crop, "pad", patch_size, padding_color))


def load_stored_backbone(
    architecture: Architecture, weights: Mapping[str, Tensor], preprocessing: Preprocessing
) -> Backbone:
    """Rebuild a run's backbone from its `architecture`, `weights` and `preprocessing`, with no download."""
    is_transformers = architecture.name.startswith(transformers_models.NAME_PREFIX)
    create_network = transformers_models.create_network if is_transformers else timm_models.create_network
    with torch.device("meta"):  # random initialization would take longer than a prediction
        network = create_network(architecture)
    if any(name not in weights for name, _ in network.named_buffers()):  # the constructor computes these
        network = create_network(architecture)
    network.load_state_dict(weights, assign=True)
    return Backbone(architecture, network.eval(), preprocessing)
