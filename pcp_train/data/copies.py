"""Finds images that were saved again in another format, quality, size or orientation.

Each image has a cached 32 x 32 signature. A k-d tree proposes a few neighbors for each, and a pair is a copy
only if both the signatures and, at a higher resolution, the fine details agree.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
lazy from scipy.cluster.hierarchy import DisjointSet
lazy from scipy.ndimage import maximum_filter
lazy from scipy.spatial import KDTree

from pcp_train.cache import FeatureCache
from pcp_train.images.base import ImageFile, UnreadableImageError
from pcp_train.images.intensity import infer_bit_depth_range
from pcp_train.images.loading import DECODER_ERRORS, decode_source
from pcp_train.images.raster import read_header

CACHE_KEY = "copy signature 1"  # Change it whenever `compute_signature` changes.
LUMA_SIZE = 32
CHROMA_SIZE = 4
GRID_SIZE = 4  # The search compares the means of a grid of this many blocks on each side.
DETAIL_SIZE = 128
DETAIL_BLOCK_SIZE = 16
BATCH_SIZE = 4096
NEIGHBOR_COUNT = 4
# Rotating one image of a pair by 270 degrees is rotating the other by 90.
TRANSPOSITIONS = tuple(method for method in Image.Transpose if method is not Image.Transpose.ROTATE_270)
# The following are in 8-bit gray levels.
MIN_CONTRAST = 0.5  # Below this RMS gradient, a signature is blank and identifies nothing.
MAX_GRID_DISTANCE = 10
MAX_RMS_ERROR = 4
MAX_CHROMA_ERROR = 4
MAX_FLAT_ERROR = 8  # At a pixel whose neighborhood is uniform.
MIN_DETAIL = 0.5
# The following are ratios.
MAX_RELATIVE_ERROR = 0.4  # To the RMS gradient.
MAX_EDGE_ERROR = 0.15  # To the largest adjacent gradient: resampling shifts an edge by a fraction of a pixel.
MIN_DETAIL_CORRELATION = 0.5

type Signature = NDArray[np.uint8]


def find_resaved_copies(paths: Mapping[str, Path]) -> dict[str, str]:
    """Group the images that are copies of one another. Unreadable and blank images match nothing.

    Args:
        paths: Each image's file, by digest.

    Returns:
        For each digest, the lowest digest in its group.
    """
    signatures = load_signatures(paths)
    digests = sorted(digest for digest, each in signatures.items() if _compute_contrast(each) >= MIN_CONTRAST)
    if len(digests) < 2:
        return {digest: digest for digest in paths}

    @lru_cache(maxsize=256)
    def load_image(digest: str) -> Image.Image:
        return _load_thumbnail(ImageFile(paths[digest], digest), DETAIL_SIZE, exact=False).convert("L")

    groups = DisjointSet(paths)
    stacked = np.stack([signatures[digest] for digest in digests])
    for method in (None, *TRANSPOSITIONS):
        for first_index, second_index in find_matching_pairs(stacked, method):
            first, second = digests[first_index], digests[second_index]
            if groups.connected(first, second):
                continue
            with suppress(UnreadableImageError):
                image = load_image(first) if method is None else load_image(first).transpose(method)
                if _compare_detail(image, load_image(second)):
                    groups.merge(first, second)
    return {digest: lowest for group in groups.subsets() for lowest in [min(group)] for digest in group}


def load_signatures(paths: Mapping[str, Path]) -> dict[str, Signature]:
    """Return the signature of each readable image in `paths`, by digest, through the cache."""
    cache = FeatureCache(CACHE_KEY)
    signatures = dict(cache.read_vectors(paths))
    files = [ImageFile(path, digest) for digest, path in paths.items() if digest not in signatures]
    with ThreadPoolExecutor() as pool:
        for batch in batched(files, BATCH_SIZE, strict=False):
            results = zip(batch, pool.map(compute_signature, batch), strict=True)
            computed = {file.digest: signature for file, signature in results if signature is not None}
            cache.write_vectors(computed)
            signatures |= computed
    return signatures


def compute_signature(file: ImageFile) -> Signature | None:
    """Return the luma thumbnail of `file` followed by its coarse chroma, or None if it is unreadable."""
    try:
        thumbnail = _load_thumbnail(file, LUMA_SIZE, exact=True).convert("RGB")
    except UnreadableImageError:
        return None
    chroma = np.asarray(thumbnail.reduce(LUMA_SIZE // CHROMA_SIZE).convert("YCbCr"))[..., 1:]
    return np.concatenate([np.asarray(thumbnail.convert("L")).ravel(), chroma.ravel()])


def find_matching_pairs(signatures: Signature, method: Image.Transpose | None = None) -> list[list[int]]:
    """Find the rows that agree, among each row's nearest neighbors.

    Args:
        signatures: One signature in each row.
        method: The mirroring or rotation to apply to the first row of a pair, if any.

    Returns:
        Pairs of row indices.
    """
    queries = signatures if method is None else _transpose_signatures(signatures, method)
    # A row is its own nearest neighbor. A transposed one needs just one: upright copies are linked already.
    neighbor_ranks = range(1, NEIGHBOR_COUNT + 2) if method is None else [1]
    # An approximate search stays fast among many look-alikes, and a copy is much nearer than they are.
    distances, neighbors = KDTree(_compute_search_points(signatures)).query(
        _compute_search_points(queries), neighbor_ranks, eps=2, distance_upper_bound=3 * MAX_GRID_DISTANCE
    )
    rows, columns = np.nonzero(distances <= MAX_GRID_DISTANCE)
    pairs = np.column_stack([rows, neighbors[rows, columns]])
    if method is None:
        pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    is_distinct = np.not_equal(pairs[:, 0], pairs[:, 1])
    pairs = pairs[is_distinct]
    matches: list[list[int]] = []
    for start in range(0, len(pairs), BATCH_SIZE):
        batch = pairs[start : start + BATCH_SIZE]
        matches += batch[_compare_signatures(queries[batch[:, 0]], signatures[batch[:, 1]])].tolist()
    return matches


def _compute_search_points(signatures: Signature) -> NDArray[np.float64]:
    block_size = LUMA_SIZE // GRID_SIZE
    blocks = signatures[:, : LUMA_SIZE**2].reshape(-1, GRID_SIZE, block_size, GRID_SIZE, block_size)
    mean_chroma = signatures[:, LUMA_SIZE**2 :].reshape(len(signatures), -1, 2).mean(axis=1)
    return np.column_stack([blocks.mean(axis=(2, 4)).reshape(len(signatures), -1), mean_chroma])


def _transpose_signatures(signatures: Signature, method: Image.Transpose) -> Signature:
    def transpose_indices(size: int) -> NDArray[np.int32]:
        indices = np.arange(size**2, dtype=np.int32).reshape(size, size)
        return np.asarray(Image.fromarray(indices).transpose(method)).ravel()

    chroma_indices = LUMA_SIZE**2 + 2 * transpose_indices(CHROMA_SIZE)[:, None] + [0, 1]
    return signatures.take(np.concatenate([transpose_indices(LUMA_SIZE), chroma_indices.ravel()]), axis=1)


def _compare_signatures(first: Signature, second: Signature) -> NDArray[np.bool_]:
    """Return which rows differ by no more than compression and resampling explain."""
    errors = np.abs(first.astype(np.float32) - second)
    luma_errors = errors[:, : LUMA_SIZE**2].reshape(-1, LUMA_SIZE, LUMA_SIZE)
    gradients = (_compute_gradients(first) + _compute_gradients(second)) / 2
    max_rms_errors = np.minimum(MAX_RMS_ERROR, MAX_RELATIVE_ERROR * _compute_rms(gradients) + MIN_CONTRAST)
    return np.asarray(
        (_compute_rms(luma_errors) <= max_rms_errors)
        & (luma_errors <= MAX_FLAT_ERROR + MAX_EDGE_ERROR * maximum_filter(gradients, (1, 3, 3))).all(
            axis=(1, 2)
        )
        & (_compute_rms(errors[:, None, LUMA_SIZE**2 :]) <= MAX_CHROMA_ERROR)
    )


def _compare_detail(first: Image.Image, second: Image.Image) -> bool:
    """Return whether texture and noise correlate, as they do not in two exposures of one scene."""
    side = min(*first.size, *second.size, DETAIL_SIZE) // DETAIL_BLOCK_SIZE * DETAIL_BLOCK_SIZE
    if not side:
        return first.size == second.size and first.tobytes() == second.tobytes()
    first_blocks, second_blocks = _extract_detail(first, side), _extract_detail(second, side)
    first_rms, second_rms = _compute_rms(first_blocks), _compute_rms(second_blocks)
    is_textured = np.minimum(first_rms, second_rms) >= MIN_DETAIL
    if not is_textured.any():
        return True
    covariances = (first_blocks * second_blocks).mean(axis=(1, 2))[is_textured]
    return bool(np.median(covariances / (first_rms * second_rms)[is_textured]) >= MIN_DETAIL_CORRELATION)


def _extract_detail(image: Image.Image, side: int) -> NDArray[np.float32]:
    """Return the high frequencies of `image` at `side` pixels, as square blocks."""
    resized = image.convert("F").resize((side, side), Image.Resampling.BILINEAR)
    blurred = resized.resize((side // 4, side // 4)).resize((side, side))
    count = side // DETAIL_BLOCK_SIZE
    blocks = (np.asarray(resized) - np.asarray(blurred)).reshape(count, DETAIL_BLOCK_SIZE, count, -1)
    return np.asarray(blocks.swapaxes(1, 2).reshape(count**2, DETAIL_BLOCK_SIZE, -1), np.float32)


def _load_thumbnail(file: ImageFile, size: int, exact: bool) -> Image.Image:
    """Return the upright image, resized to a square of `size` pixels. Only if `exact` is it enlarged."""

    def resize_image(image: Image.Image, box: tuple[float, float, float, float] | None = None) -> Image.Image:
        side = size if exact else min(size, *image.size)
        return image.resize((side, side), Image.Resampling.BILINEAR, box, reducing_gap=4)

    try:
        with file.path.open("rb") as stream:
            if stream.peek(3).startswith(b"\xff\xd8\xff"):
                # Reduced JPEG decoding pads the image. The box excludes that, so that thumbnails align.
                image = read_header(stream)
                draft = image.draft("RGB", (3 * size, 3 * size))
                return ImageOps.exif_transpose(
                    resize_image(image.convert("RGB"), draft[1] if draft else None)
                )
    except DECODER_ERRORS:
        pass  # The general decoder accepts damaged EXIF data, and describes any other error.
    decoded = decode_source(file, 3 * size)
    intensity_range = infer_bit_depth_range(decoded, allow_ambiguous=True) if decoded.needs_range else None
    pixels = decoded.render_pixels(intensity_range)
    return resize_image(Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]))


def _compute_contrast(signature: Signature) -> float:
    luma = signature[: LUMA_SIZE**2].reshape(LUMA_SIZE, LUMA_SIZE).astype(np.float32)
    return float(np.sqrt(np.square(np.diff(luma, axis=0)).mean() + np.square(np.diff(luma)).mean()))


def _compute_gradients(signatures: Signature) -> NDArray[np.float32]:
    luma = signatures[:, : LUMA_SIZE**2].reshape(-1, LUMA_SIZE, LUMA_SIZE).astype(np.float32)
    return np.asarray(np.hypot(*np.gradient(luma, axis=(1, 2))), np.float32)


def _compute_rms(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.sqrt(np.square(values).mean(axis=(1, 2))), np.float32)
