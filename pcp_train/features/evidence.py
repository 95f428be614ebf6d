"""Maps of where in an image a linear function of its features gets its value.

Each feature is a weighted mean over a feature map, so `gradients @ (features - feature_mean)` is a sum with
one term per cell. Resampling those terms conserves their sum.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import uniform_filter1d

from pcp_train.features.extraction import FeatureExtractor
from pcp_train.images.loading import ImageSource
from pcp_train.images.preprocessing import Box

GRID_CELL_SIZE = 4  # input pixels: finer than any pooled feature map
MAX_GRID_SIDE = 128
OFFSET_TAPER_CELLS = 2
GUIDE_FLOOR = 1e-3  # of the finest stage's largest term, so that every cell can receive evidence

type GradientFunction = Callable[[NDArray[np.float32]], ArrayLike]


@dataclass(frozen=True)
class EvidenceMaps:
    """Low-resolution evidence maps of one image.

    Attributes:
        grid: Shape (n_concepts, rows, columns). Each map sums to its concept's term.
        box: The part of the upright image that `grid` covers: top, left, bottom and right, as fractions.
        features: The image's features, of shape (n_features,).
    """

    grid: NDArray[np.float64]
    box: Box
    features: NDArray[np.float32]

    def upsample(self, height: int, width: int, indices: Sequence[int] | None = None) -> NDArray[np.float32]:
        """Resample the maps smoothly to the whole image. Each keeps its sum, and is 0 outside `box`.

        Args:
            height: The upright image's height in pixels, at any scale.
            width: Its width at the same scale.
            indices: The concepts to resample. By default, all.

        Returns:
            Shape (n_indices, height, width).
        """
        grid = self.grid if indices is None else self.grid[list(indices)]
        top, left, bottom, right = self.box
        rows = _get_pixel_range(top, bottom, height)
        columns = _get_pixel_range(left, right, width)
        row_matrix = _make_resampling_matrix(0, grid.shape[1], grid.shape[1], len(rows))
        column_matrix = _make_resampling_matrix(0, grid.shape[2], grid.shape[2], len(columns))
        maps = np.zeros((len(grid), height, width), np.float32)
        for full_map, small_map in zip(maps, grid, strict=True):
            full_map[rows.start : rows.stop, columns.start : columns.stop] = (
                row_matrix @ small_map @ column_matrix.T
            )
        return maps


@torch.inference_mode()
def _extract_blocks(
    extractor: FeatureExtractor, pixels: torch.Tensor, content_box: Box
) -> tuple[NDArray[np.float32], list[tuple[NDArray[Any], NDArray[Any]]]]:
    """Return the features, and each block's feature map (channels, h, w) and pooling weights (h, w)."""
    stages = extractor.compute_feature_maps(pixels[None])
    boxes = torch.tensor([content_box])
    blocks = [
        (stage[0].float().cpu().numpy(), weights[0].cpu().numpy())
        for stage, weights in extractor.backbone.get_pooling_blocks(stages, boxes)
    ]
    return extractor.backbone.pool_features(stages, boxes)[0].cpu().numpy(), blocks


def compute_evidence_maps(
    extractor: FeatureExtractor,
    source: ImageSource,
    gradients: ArrayLike | GradientFunction,
    feature_mean: ArrayLike,
) -> EvidenceMaps:
    """Distribute `gradients @ (features - feature_mean)` over an image, without its padding.

    Args:
        extractor: The run's extractor.
        source: An `ImageFile`, a PIL image or a uint8 array.
        gradients: Shape (n_concepts, n_features), or a function that computes them from the image's features.
        feature_mean: Shape (n_features,): the baseline, which has no evidence anywhere.

    Returns:
        One map per concept.

    Raises:
        UnreadableImageError: `source` cannot be decoded.
    """
    image = extractor.backbone.preprocessing.load_image(source)
    features, blocks = _extract_blocks(extractor, image.pixels, image.content_box)
    directions = np.asarray(gradients(features) if callable(gradients) else gradients, np.float64)
    baseline = np.asarray(feature_mean, np.float64)
    if directions.shape[1:] != features.shape or baseline.shape != features.shape:
        raise ValueError(
            f"Expected gradients of shape (n_concepts, {len(features)}) and feature_mean of shape "
            f"{features.shape}, got {directions.shape} and {baseline.shape}."
        )

    top, left, bottom, right = image.content_box
    grid_side = min(len(image.pixels) / GRID_CELL_SIZE, MAX_GRID_SIDE)
    row_count = math.ceil((bottom - top) * grid_side)
    column_count = math.ceil((right - left) * grid_side)
    terms: list[NDArray[np.float64]] = []
    weights = []
    start = 0
    for stage, stage_weights in blocks:
        block = slice(start, start + len(stage))
        centered = stage - baseline[block, None, None]
        projected = np.tensordot(directions[:, block], centered, axes=1)
        terms.append(projected * stage_weights)
        weights.append(stage_weights)
        start = block.stop
    finest = max(range(len(terms)), key=lambda index: weights[index].size)
    guide = terms[finest]
    is_content = weights[finest] > 0
    fine_terms = np.zeros(guide.shape)
    for each in terms:
        fine_terms += each if each.shape == guide.shape else _spread_terms(each, guide, is_content)
    height, width = is_content.shape
    offset = _compute_cell_offset(extractor.backbone.network, len(image.pixels) / height)
    row_matrix = _make_resampling_matrix(top * height, bottom * height, height, row_count, offset)
    column_matrix = _make_resampling_matrix(left * width, right * width, width, column_count, offset)
    return EvidenceMaps(row_matrix @ fine_terms @ column_matrix.T, image.crop_box, features)


def _compute_cell_offset(network: torch.nn.Module, stride: float) -> float:
    """Return how far a cell's receptive field lies above and left of the cell's center, in cells.

    Strided convolutions with symmetric padding, as in ResNet, center cell i on pixel `i * stride`. A patch
    embedding has no padding, and no offset.
    """
    stem = next((module for module in network.modules() if isinstance(module, torch.nn.Conv2d)), None)
    is_padded = stem is not None and not isinstance(stem.padding, str) and stem.padding[0] > 0
    return (stride - 1) / (2 * stride) if is_padded else 0


def _spread_terms(
    terms: NDArray[np.float64], guide: NDArray[np.float64], is_content: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Move a coarse stage's (n_concepts, h, w) `terms` onto the finer grid of `guide`, conserving their sums.

    A deep CNN cell responds to much more than its own square. So its term goes to the nearby fine cells, in
    proportion to their own terms of the same sign.
    """
    row_kernel, column_kernel = (
        _make_gaussian_kernel(fine, coarse)
        for fine, coarse in zip(guide.shape[1:], terms.shape[1:], strict=True)
    )
    floor = GUIDE_FLOOR * np.abs(guide).max(axis=(1, 2), keepdims=True) + 1e-12
    spread = np.zeros(guide.shape)
    for sign in 1, -1:
        # mypy takes exponential time in the depth of a NumPy expression, so these are kept shallow.
        guide_part, term_part = (sign * guide).clip(min=0), (sign * terms).clip(min=0)
        affinity = (guide_part + floor) * is_content
        totals = row_kernel.T @ affinity @ column_kernel
        shares = term_part / totals.clip(min=np.finfo(float).tiny)
        fine_shares = row_kernel @ shares @ column_kernel.T
        spread += sign * affinity * fine_shares
    return spread


def _make_gaussian_kernel(fine_count: int, coarse_count: int) -> NDArray[np.float64]:
    """Return (fine_count, coarse_count) weights by the distance of cell centers, with a sigma of one coarse
    cell.
    """
    fine_centers = (np.arange(fine_count) + 0.5) * (coarse_count / fine_count)
    coarse_centers = np.arange(coarse_count) + 0.5
    distances = fine_centers[:, None] - coarse_centers
    return np.exp(-0.5 * distances**2)


def _get_pixel_range(start: float, stop: float, pixel_count: int) -> range:
    first = min(round(start * pixel_count), pixel_count - 1)
    return range(first, max(round(stop * pixel_count), first + 1))


def _make_resampling_matrix(
    start: float, stop: float, cell_count: int, bin_count: int, offset: float = 0
) -> NDArray[np.float64]:
    """Return shape (bin_count, cell_count): the fraction of each cell's value that each bin receives.

    The bins divide the interval from `start` to `stop`, in cells. The column of a cell that overlaps the
    interval sums to 1. Values move toward `start` by `offset` cells, tapering to 0 at both ends.
    """
    edges = np.linspace(start, stop, bin_count + 1)[:, None]
    edges += offset * (np.minimum(edges - start, stop - edges) / OFFSET_TAPER_CELLS).clip(max=1)
    overlaps = np.diff((edges - np.arange(cell_count)).clip(0, 1), axis=0)
    # A box filter one cell wide turns steps into linear interpolation. Reflection conserves the sum.
    half_width = int(min(bin_count / (stop - start), bin_count) / 2)
    smoothed = uniform_filter1d(overlaps, 2 * half_width + 1, axis=0, mode="reflect")
    return smoothed / overlaps.sum(0).clip(min=np.finfo(float).tiny)
