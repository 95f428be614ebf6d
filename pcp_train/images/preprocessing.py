"""A run's preprocessing: from an image to the square of 8-bit pixels that its backbone takes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from PIL import Image
lazy import torch

from pcp_train.images.base import ImageFile, UnreadableImageError
from pcp_train.images.intensity import (
    IntensityRange,
    Pixels,
    combine_ranges,
    infer_bit_depth_range,
    infer_legacy_range,
)
from pcp_train.images.loading import ImageSource, decode_source, may_need_range

type Box = tuple[float, float, float, float]  # top, left, bottom, right, as fractions of the height and width

FULL_BOX: Box = (0.0, 0.0, 1.0, 1.0)
# An image this close to square fills the input: a line of padding would disturb it more than the stretch.
ASPECT_RATIO_TOLERANCE = 0.02
RANGE_SAMPLE_SIZE = 200  # training images


class PreprocessedImage(NamedTuple):
    pixels: torch.Tensor  # (size, size, 3) uint8
    content_box: Box  # the part of `pixels` that is not padding
    crop_box: Box  # the part of the upright source image that `content_box` shows


class ImageBatch(NamedTuple):
    pixels: torch.Tensor  # (n_images, size, size, 3) uint8
    boxes: torch.Tensor  # (n_images, 4): each image's content box


@dataclass(frozen=True)
class Preprocessing:
    """Everything that determines which pixels a backbone receives for an image.

    Attributes:
        size: The side of the square input, in pixels.
        crop: The central fraction of the width and height that is kept.
        mode: "pad" keeps the aspect ratio, and uses the intensity range that a file states, or else
            `intensity_range`. "legacy" is all of release 0.1.0's preprocessing: it stretches the image to a
            square, and infers a bit depth from each image's own extreme values.
        patch_size: The padding above and left of the content is a multiple of this.
        padding_color: The RGB value of the padding.
        intensity_range: Black and white for images of more than 8 bits that state no range. If None, as in
            a run trained on 8-bit images, the bit depth of such an image is inferred, and an ambiguous one is
            rejected.
    """

    size: int
    crop: float = 1.0
    mode: Literal["pad", "legacy"] = "pad"
    patch_size: int = 1
    padding_color: tuple[int, ...] = (124, 116, 104)  # the ImageNet mean
    intensity_range: IntensityRange | None = None

    def __post_init__(self) -> None:
        black, white = self.intensity_range or (0, 1)
        is_geometry_valid = (
            isinstance(self.size, int) and 0 < self.patch_size <= self.size and 0 < self.crop <= 1
        )
        is_color_valid = len(self.padding_color) == 3 and black < white
        if not (is_geometry_valid and is_color_valid and self.mode in {"pad", "legacy"}):
            raise ValueError(f"invalid {self}")

    def to_record(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Return the inverse of `to_record`. Raises `TypeError` or `ValueError` if `record` is invalid."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in dict(record).items()
        }
        return cls(**fields)

    def render_image(self, source: ImageSource, max_size: int | None = None) -> Image.Image:
        """Render an image for display: upright, in this run's intensity range, uncropped and unpadded.

        Args:
            source: An `ImageFile`, a PIL image or a uint8 array.
            max_size: The limit on the longer side, in pixels. By default, the image keeps its resolution.

        Returns:
            An 8-bit RGB image.

        Raises:
            UnreadableImageError: `source` cannot be decoded.
        """
        pixels = self.decode_pixels(source, max_size)
        image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
        if max_size:
            image.thumbnail((max_size, max_size))
        return image.convert("RGB")

    def load_image(self, source: ImageSource) -> PreprocessedImage:
        """Decode, crop, resize and pad `source`. Raises `UnreadableImageError` if it cannot be decoded."""
        pixels = self.decode_pixels(source, min_size=round(2 * self.size / self.crop))
        height, width = pixels.shape[:2]
        crop_top, crop_left = (int(side * (1 - self.crop) / 2) for side in (height, width))
        cropped = torch.from_numpy(pixels[crop_top : height - crop_top, crop_left : width - crop_left])
        rows, columns = (self._fit_side(side, max(cropped.shape[:2])) for side in cropped.shape[:2])
        resized = torch.nn.functional.interpolate(
            cropped[None].permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last),
            (len(rows), len(columns)),
            mode="bicubic",
            antialias=True,
        )
        canvas = torch.tensor(self.padding_color, dtype=torch.uint8).repeat(self.size, self.size, 1)
        canvas[rows.start : rows.stop, columns.start : columns.stop] = resized[0].permute(1, 2, 0)
        top, left, bottom, right = (
            index / self.size for index in (rows.start, columns.start, rows.stop, columns.stop)
        )
        crop_box = (crop_top / height, crop_left / width, 1 - crop_top / height, 1 - crop_left / width)
        return PreprocessedImage(canvas, (top, left, bottom, right), crop_box)

    def load_batch(
        self, files: Sequence[tuple[Path, str]], batch_size: int | None = None
    ) -> tuple[ImageBatch, dict[str, str]]:
        """Preprocess image files into one batch.

        Args:
            files: Paths with their digests.
            batch_size: The number of rows, if more than one per file are needed.

        Returns:
            The batch, which is black in rows without an image; and each unreadable file's error, by digest.
        """
        row_count = batch_size or len(files)
        pixels = torch.zeros(row_count, self.size, self.size, 3, dtype=torch.uint8)
        boxes = [FULL_BOX] * row_count
        errors = {}
        for index, (path, digest) in enumerate(files):
            try:
                pixels[index], boxes[index], _ = self.load_image((path, digest))
            except UnreadableImageError as error:
                errors[digest] = str(error)
        return ImageBatch(pixels, torch.tensor(boxes).view(-1, 4)), errors

    def find_content_boxes(self, pixels: torch.Tensor) -> torch.Tensor:
        """Recover content boxes from the padding color, for an exported model whose only input is `pixels`.

        Args:
            pixels: Shape (n_images, size, size, 3), uint8. An outer row or column that has only
                `padding_color` counts as padding.

        Returns:
            Shape (n_images, 4), as in `ImageBatch`.
        """
        color = torch.tensor(self.padding_color, device=pixels.device)
        difference = (pixels.float() - color).abs().sum(3)
        if self.mode == "legacy":
            difference = torch.ones_like(difference)
        profiles = torch.stack([difference.sum(2), difference.sum(1)], dim=1)  # (n_images, 2, size)
        is_content = (profiles > 0) | (profiles.sum(2, keepdim=True) == 0)
        indices = torch.arange(self.size, dtype=torch.float32, device=pixels.device)
        starts = torch.where(is_content, indices, self.size).amin(2)
        stops = torch.where(is_content, indices + 1, 0).amax(2)
        return torch.cat([starts, stops], dim=1) / self.size

    def decode_pixels(self, source: ImageSource, min_size: int | None) -> Pixels:
        """Return `source` as upright 8-bit pixels of shape (height, width, 1 or 3).

        A large JPEG may be decoded at a reduced size, with sides of at least `min_size`.
        """
        legacy = self.mode == "legacy"
        image = decode_source(source, min_size, legacy)
        if not image.needs_range:
            return image.render_pixels()
        if legacy:
            return image.render_pixels(infer_legacy_range(image.samples))
        return image.render_pixels(self.intensity_range or infer_bit_depth_range(image))

    def _fit_side(self, side: int, longer_side: int) -> range:
        """Return the indices of the input that a `side` of the cropped image covers."""
        if self.mode == "legacy" or side >= longer_side * (1 - ASPECT_RATIO_TOLERANCE):
            return range(self.size)
        length = max(round(self.size * side / longer_side), 1)
        # Start at a patch boundary: a patch that mixes padding and content shifts the features most.
        start = (self.size - length) // 2 // self.patch_size * self.patch_size
        return range(start, start + length)


def estimate_intensity_range(files: Iterable[tuple[Path, str]]) -> IntensityRange | None:
    """Estimate one intensity range for the images of more than 8 bits that state none.

    Args:
        files: The training images' paths with their digests. A sample of them is read, chosen by digest so
            that it depends on neither their names nor their order. Unreadable files are skipped.

    Returns:
        Black and white, or None if no sampled image needs a range.
    """

    def measure_file(file: ImageFile) -> IntensityRange | None:
        try:
            if may_need_range(file.path) and (image := decode_source(file)).needs_range:
                return image.measure_range()
        except UnreadableImageError:
            pass  # feature extraction reports it
        return None

    paths = {digest: path for path, digest in files}
    sample = [ImageFile(paths[digest], digest) for digest in sorted(paths)[:RANGE_SAMPLE_SIZE]]
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        ranges = [measured for measured in pool.map(measure_file, sample) if measured]
    return combine_ranges(ranges) if ranges else None
