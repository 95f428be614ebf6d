"""Geometric augmentation. Color and scale are never changed, because both can be concepts."""

import math

import torch
from torch import Generator, Tensor
from torch.nn import functional

MAX_ROTATION_RADIANS = math.radians(10)
MAX_TRANSLATION = 0.05  # as a fraction of the image's side


def sample_affine_matrices(n_images: int, any_way_up: bool, generator: Generator) -> Tensor:
    """Sample (n_images, 2, 3) small translations and rotations from `generator`.

    With `any_way_up`, any rotation and reflection can occur.
    """
    rotation, reflection, x_shift, y_shift = 2 * torch.rand(4, n_images, generator=generator) - 1
    angle = rotation * (math.pi if any_way_up else MAX_ROTATION_RADIANS)
    sign = reflection.sign() if any_way_up else 1
    cos = angle.cos()
    sin = angle.sin()
    entries = [
        cos * sign,
        -sin,
        2 * MAX_TRANSLATION * x_shift,
        sin * sign,
        cos,
        2 * MAX_TRANSLATION * y_shift,
    ]
    return torch.stack(entries, 1).view(-1, 2, 3)


def apply_affine(images: Tensor, boxes: Tensor, matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Warp the content of padded images about its center, so that no padding enters a content box.

    Args:
        images: Normalized (n_images, n_channels, size, size) images, whose padding is 0.
        boxes: (n_images, 4) content boxes, as in `ImageBatch`.
        matrices: From `sample_affine_matrices`.

    Returns:
        The warped images and their content boxes. A box is transposed if its content is turned sideways.
        What comes into view inside it is reflected from the content.
    """
    boxes = boxes.to(images.device)
    matrices = matrices.to(images.device)
    is_sideways = matrices[:, 0, 1].abs() > matrices[:, 0, 0].abs()
    output_boxes = torch.where(is_sideways[:, None], boxes[:, [1, 0, 3, 2]], boxes)
    low, high = _to_grid_corners(boxes)
    output_low, output_high = _to_grid_corners(output_boxes)

    size = images.shape[-1]
    axis = (2 * torch.arange(size, device=images.device) + 1) / size - 1  # the pixel centers
    pixels = torch.stack(torch.meshgrid(axis, axis, indexing="xy"), dim=-1)
    offsets = pixels - (output_low + output_high) / 2
    grid = torch.einsum("nij,nhwj->nhwi", matrices[..., :2], offsets) + matrices[:, None, None, :, 2]
    fractions = grid / (high - low) + 0.5
    reflected = low + (high - low) * (1 - (fractions % 2 - 1).abs())
    # Half a pixel inside the box, bilinear interpolation reads no padding.
    reflected = reflected.clamp(low + 1 / size, high - 1 / size)
    warped = functional.grid_sample(images, reflected, "bilinear", "border", align_corners=False)
    is_content = ((pixels > output_low) & (pixels < output_high)).all(dim=-1)
    return warped * is_content[:, None], output_boxes


def _to_grid_corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (n_images, 1, 1, 2) lower and upper corners of `boxes`, as x and y from -1 to 1."""
    corners = 2 * boxes[:, None, None] - 1
    return corners[..., [1, 0]], corners[..., [3, 2]]
