"""Spatial pooling weights that exclude padding."""

import torch
from torch import Tensor

CENTER_STD = 0.45  # of the Gaussian center weights, as a fraction of half the content's side


def compute_pooling_weights(boxes: Tensor, height: int, width: int, center_weighted: bool) -> Tensor:
    """Compute each feature map cell's weight in a mean over the image's content.

    Args:
        boxes: Shape (n_images, 4): the content's top, left, bottom and right, as fractions of the side.
        height: The feature map's row count.
        width: The feature map's column count.
        center_weighted: Weight by a Gaussian about the content's center, where most medical images have
            their subject.

    Returns:
        Shape (n_images, height, width). Each image's weights sum to 1, and are 0 in its padding.
    """
    rows = _compute_axis_weights(boxes[:, 0:1] * height, boxes[:, 2:3] * height, height, center_weighted)
    columns = _compute_axis_weights(boxes[:, 1:2] * width, boxes[:, 3:4] * width, width, center_weighted)
    return rows[:, :, None] * columns[:, None, :]


def _compute_axis_weights(start: Tensor, stop: Tensor, cell_count: int, center_weighted: bool) -> Tensor:
    """`start` and `stop` have shape (n_images, 1), in cells. Returns shape (n_images, cell_count)."""
    cells = torch.arange(cell_count, device=start.device, dtype=start.dtype)
    weights = (torch.minimum(cells + 1, stop) - torch.maximum(cells, start)).clamp(min=0)
    if center_weighted:
        # The centers of the content's first and last cells are at -1 and 1.
        offsets = (2 * cells + 1 - start - stop) / (stop - start - 1).clamp(min=1)
        weights = weights * (-(offsets**2) / (2 * CENTER_STD**2)).exp()
    return weights / weights.sum(1, keepdim=True)
