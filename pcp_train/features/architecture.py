"""The stored description of a backbone's network."""

from dataclasses import dataclass
from typing import Any

STAGE_COUNT = 4
CENTER_POOLED_STAGE_COUNT = 3


@dataclass(frozen=True)
class Architecture:
    """Everything that rebuilds a network around stored weights, with no download.

    Attributes:
        name: A timm architecture, or "transformers:" and a model type.
        arguments: JSON values that its constructor takes.
        mean: Each channel's mean in the input normalization, from 0 to 1.
        std: Each channel's standard deviation in it.
        center_pooling: Pool three stages both uniformly and about the center, not four uniformly.
    """

    name: str
    arguments: dict[str, Any]
    mean: list[float]
    std: list[float]
    center_pooling: bool


def select_stages(level_count: int, is_hierarchical: bool, center_pooling: bool) -> list[int]:
    """Choose which of a network's `level_count` outputs are pooled.

    Args:
        level_count: The number of stages, or of blocks in a network with one resolution.
        is_hierarchical: Whether the resolution decreases with depth.
        center_pooling: See `Architecture`.

    Returns:
        The indices of the last stages if `is_hierarchical`, or else of evenly spaced blocks.
    """
    step = 1 if is_hierarchical else max(level_count // STAGE_COUNT, 1)
    stage_count = CENTER_POOLED_STAGE_COUNT if center_pooling else STAGE_COUNT
    return sorted(range(level_count - 1, -1, -step)[:stage_count])
