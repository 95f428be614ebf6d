"""Conversion of samples of any bit depth to 8 bits, and estimation of their intensity range."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcp_train.images.base import UnreadableImageError

type Pixels = NDArray[np.uint8]
type IntensityRange = tuple[float, float]  # the values that are rendered black and white
type TransferFunction = Callable[[NDArray[Any]], NDArray[Any]]

BIT_DEPTHS = (1, 8, 10, 12, 14, 16)  # depth 1 stands for floats from 0 to 1
AMBIGUOUS_BIT_DEPTHS = (10, 14)  # such an image may be a dark one of 12 or 16 bits
UPSCALED_BIT_DEPTHS = (16, 14, 12, 10)
MIN_UPSCALED_LEVELS = 16  # fewer can lie on a bit depth's grid by chance
LEGACY_BIT_DEPTHS = (1, 8, 12, 16)
OUTLIER_FRACTION = 0.001  # of an image's pixels, at each end of its histogram
MAX_MEASURED_PIXELS = 2**16
MIN_ISOLATION_GAP = 0.25  # relative to the span of the other values
MIN_CONTINUOUS_LEVELS = 32
RANGE_TOLERANCE = 1.01  # a detector that saturates at 4096 still has 12 bits


@dataclass(frozen=True)
class DecodedImage:
    """An image's stored samples, and what its file states about their meaning.

    Attributes:
        samples: Shape (height, width, 1 or 3), upright.
        window: Maps rescaled values to brightness, 0 to 1. None if the file states no range.
        rescale: Maps stored values to the modality's units, such as Hounsfield units.
        inverted: Whether low values are white.
        padding: The lowest and highest stored value that marks a pixel as outside the image.
    """

    samples: NDArray[Any]
    window: TransferFunction | None = None
    rescale: TransferFunction = np.asarray
    inverted: bool = False
    padding: tuple[float, float] | None = None

    @property
    def needs_range(self) -> bool:
        return self.window is None and self.samples.dtype != np.uint8

    def render_pixels(self, intensity_range: IntensityRange | None = None) -> Pixels:
        """Return 8-bit pixels in the shape of `samples`. `intensity_range` is required if `needs_range`."""
        window = self.window
        if window is None:
            if self.samples.dtype == np.uint8:
                return self.samples
            assert intensity_range is not None
            window = make_linear_window(*intensity_range)

        def compute_brightness(values: NDArray[Any]) -> NDArray[Any]:
            brightness = window(self.rescale(values))
            return np.where(self._is_padding(values), 0, 1 - brightness if self.inverted else brightness)

        return convert_to_uint8(self.samples, compute_brightness)

    def measure_range(self) -> IntensityRange | None:
        """Return the lowest and highest of `measure_levels`, or None if every pixel is padding."""
        levels = self.measure_levels()
        return (float(levels[0]), float(levels[-1])) if len(levels) else None

    def measure_levels(self) -> NDArray[np.float64]:
        """Return the distinct rescaled values in ascending order, without padding and outliers."""
        height, width, channel_count = self.samples.shape
        step = math.ceil(math.sqrt(height * width / MAX_MEASURED_PIXELS))
        values = self.samples[::step, ::step].ravel()
        values = np.sort(self.rescale(values[~self._is_padding(values)]).astype(np.float64))
        outlier_count = math.ceil(len(values) / channel_count * OUTLIER_FRACTION) * channel_count
        if len(values) > 2 * outlier_count:
            values = values[outlier_count:-outlier_count]
        return _exclude_isolated_extremes(np.unique(values))

    def _is_padding(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        if self.padding is None:
            return np.zeros(values.shape, np.bool_)
        return (self.padding[0] <= values) & (values <= self.padding[1])


def convert_to_uint8(samples: NDArray[Any], transfer: TransferFunction) -> Pixels:
    """Return `samples` as 8-bit pixels, where `transfer` maps a sample to its brightness from 0 to 1."""
    if samples.dtype.kind in "iu" and samples.itemsize <= 2 and samples.size > 2**16:
        # A radiograph has far more pixels than values, so use a lookup table. Negative values index its end.
        values = np.arange(256**samples.itemsize).astype(samples.dtype)
        return convert_to_uint8(values, transfer)[samples]
    return (transfer(samples.astype(np.float64)).clip(0, 1) * 255).round().astype(np.uint8)


def make_linear_window(black: float, white: float) -> TransferFunction:
    """Return the linear function that maps `black` to 0 and `white` to 1."""
    return lambda values: (values - black) / (white - black)


def infer_legacy_range(samples: NDArray[Any]) -> IntensityRange:
    """Return the range of release 0.1.0: the smallest of 1, 8, 12 and 16 bits that holds all `samples`."""
    black = min(float(samples.min()), 0)
    span = float(samples.max()) - black
    return black, black + next((2**bits - 1 for bits in LEGACY_BIT_DEPTHS if span < 2**bits), span)


def infer_bit_depth_range(image: DecodedImage, *, allow_ambiguous: bool = False) -> IntensityRange:
    """Return the range of `image` by itself, for a run that has none because it was trained on 8-bit images.

    A copy of an 8-bit image gets the bit depth that it was scaled to, however dark it is. Any other image
    gets the smallest common bit depth that holds it, apart from its outliers.

    Args:
        image: An image that `needs_range`.
        allow_ambiguous: Whether to return a range that may differ between the images of one source.

    Raises:
        UnreadableImageError: The range is ambiguous.
    """
    levels = image.measure_levels()
    if bits := _find_upscaled_bit_depth(levels):
        return 0, 2**bits - 1
    black = float(levels.min(initial=0))
    span = float(levels.max(initial=0)) - black
    if black < 0 and image.samples.dtype.kind == "f":  # from -1 to 1, or z-scores, which have no bit depth
        if abs(levels).max() <= RANGE_TOLERANCE:
            return -1, 1
    else:
        span = _round_up_to_bit_depth(span, BIT_DEPTHS)
    evident_spans = [2**bits - 1 for bits in BIT_DEPTHS if bits not in AMBIGUOUS_BIT_DEPTHS]
    if not allow_ambiguous and (black < 0 or span not in evident_spans):
        raise UnreadableImageError(
            f"it states no bit depth, its values ({levels[0]:g} to {levels[-1]:g}) fit several intensity "
            "ranges, and the run has none, as its training images needed none; save it as 8-bit, converted "
            "as the training images were, or train on images like it"
        )
    return black, black + span


def combine_ranges(ranges: Sequence[IntensityRange]) -> IntensityRange:
    """Return one range for a data set from the measured `ranges` of its images, ignoring outlying images."""
    lows, highs = np.array(ranges).T
    typical_low = np.quantile(lows, 0.1, method="lower")
    typical_high = np.quantile(highs, 0.9, method="higher")
    margin = typical_high - typical_low
    low = float(lows[lows >= typical_low - margin].min())
    high = float(highs[highs <= typical_high + margin].max())
    # Data that fills most of a bit depth gets that depth's range, so that brighter images are not clipped.
    white = _round_up_to_bit_depth(high, range(1, 33))
    if low >= 0 and high - low >= white / 4:
        return 0.0, float(white)
    return low, high if high > low else low + 1


def _round_up_to_bit_depth(value: float, bit_depths: Sequence[int]) -> float:
    return next((2**bits - 1 for bits in bit_depths if value <= (2**bits - 1) * RANGE_TOLERANCE), value)


def _find_upscaled_bit_depth(levels: NDArray[np.float64]) -> int | None:
    """Return the bit depth at which all `levels` are 8-bit values, scaled or shifted up; or None."""
    if len(levels) < MIN_UPSCALED_LEVELS:
        return None
    for bits in UPSCALED_BIT_DEPTHS:
        step = (2**bits - 1) / 255
        is_scaled = abs(levels - (levels / step).round() * step) < 1
        is_shifted = levels % 2 ** (bits - 8) == 0
        if levels[0] >= 0 and step < levels[-1] < 2**bits and (is_scaled.all() or is_shifted.all()):
            return bits
    return None


def _exclude_isolated_extremes(levels: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the sorted distinct `levels` without a first or last one that is far from the others.

    Such a level is undeclared padding or burned-in text, however many pixels have it.
    """
    if len(levels) < MIN_CONTINUOUS_LEVELS:
        return levels
    min_gap = MIN_ISOLATION_GAP * (levels[-2] - levels[1])
    start = 1 if levels[1] - levels[0] > min_gap else 0
    stop = -1 if levels[-1] - levels[-2] > min_gap else None
    return levels[start:stop]
