"""Decoding of JPEG, PNG, TIFF and the other formats that Pillow identifies."""

import io
import logging
import struct
import threading
import warnings
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile
lazy import imagecodecs

from pcp_train.images.base import TOO_MANY_PIXELS, NotAnImageError, UnreadableImageError, check_image_shape
from pcp_train.images.intensity import DecodedImage, IntensityRange, make_linear_window

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "JPEG2000", "PPM", "AVIF")
# The axes to reverse, by EXIF orientation. From 5 on, the image is transposed first.
REVERSED_AXES = frozendict({2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)})
# Decoding at a reduced size changes pixels slightly, so it is kept for the images where it saves much time.
MIN_DRAFT_PIXELS = 2_000_000
HEADER_BYTES = 2**16
PNG_BIT_DEPTH_OFFSET = 24
JPEG_2000_SIZ_MARKER = b"\xff\x4f\xff\x51"
JPEG_2000_PRECISION_OFFSET = 42

_WARNING_FILTER_LOCK = threading.Lock()  # `catch_warnings` is not thread-safe
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng logs harmless irregularities


def read_header(file: BinaryIO) -> Image.Image:
    """Open `file` without decoding it. Raises `UnreadableImageError` if the header is unusable."""
    try:
        # `check_image_shape` enforces the limit that Pillow would warn about.
        with (
            _WARNING_FILTER_LOCK,
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ):
            image = Image.open(file, formats=FORMATS)
    except UnidentifiedImageError as error:
        raise NotAnImageError(
            "not an image in a known format; save it as PNG, JPEG, TIFF or DICOM, one image per file"
        ) from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(TOO_MANY_PIXELS) from error
    check_image_shape(*image.size, _count_frames(image))
    return image


def has_high_bit_depth(file: BinaryIO) -> bool:
    """Return whether the header of `file` declares more than 8 bits per sample."""
    header = file.read(HEADER_BYTES)
    return _get_bit_depth(read_header(file), header) > 8


def decode_content(content: bytes, min_size: int | None = None, legacy: bool = False) -> DecodedImage:
    """Decode an image file.

    Args:
        content: The file's bytes.
        min_size: A large JPEG may be decoded at a reduced size, with sides of at least this many pixels.
        legacy: Decode as release 0.1.0 did, which ignored the range that a file states.

    Returns:
        The upright image.
    """
    image = read_header(io.BytesIO(content))
    if min_size and (legacy or image.width * image.height >= MIN_DRAFT_PIXELS):
        image.draft("RGB", (min_size, min_size))
    bit_depth = _get_bit_depth(image, content)
    decoded = _make_decoded_image(image, _decode_samples(image, content, bit_depth, legacy), content)
    if (
        not legacy
        and decoded.needs_range
        and (stated := _get_stated_range(image, content, bit_depth, decoded))
    ):
        return replace(decoded, window=make_linear_window(*stated))
    return decoded


def convert_image(image: Image.Image) -> DecodedImage:
    """Return the in-memory `image` as `decode_content` returns a file with the same pixels."""
    check_image_shape(*image.size, frame_count=1)
    return _make_decoded_image(image, _get_samples(image), content=None)


def _make_decoded_image(image: Image.Image, samples: NDArray[Any], content: bytes | None) -> DecodedImage:
    samples = np.atleast_3d(samples)
    samples = samples[..., : 3 if samples.shape[2] >= 3 else 1]  # without alpha
    if (orientation := _get_orientation(image, content)) in REVERSED_AXES:
        samples = np.flip(
            samples.swapaxes(0, 1) if orientation >= 5 else samples, REVERSED_AXES[orientation]
        ).copy()
    # Pillow itself inverts a white-is-zero TIFF only up to 8 bits.
    inverted = samples.dtype != np.uint8 and _get_tiff_tag(image, Tag.PhotometricInterpretation) == 0
    return DecodedImage(samples, inverted=inverted)


def _decode_samples(image: Image.Image, content: bytes, bit_depth: int, legacy: bool) -> NDArray[Any]:
    """Pillow keeps only the high byte of 16-bit color, which leaves 12-bit data black."""
    if image.format == "PNG":  # libpng is faster at any bit depth
        return imagecodecs.png_decode(content)
    if image.format == "TIFF" and image.mode in {"RGB", "RGBA"} and bit_depth == 16:
        samples = imagecodecs.tiff_decode(content)
        return np.moveaxis(samples, 0, 2) if _get_tiff_tag(image, Tag.PlanarConfiguration) == 2 else samples
    if image.format == "JPEG2000" and bit_depth > 8 and not legacy:
        return imagecodecs.jpeg2k_decode(content, planar=False)
    if image.format == "PPM" and content.startswith(b"P6") and bit_depth > 8 and not legacy:
        shape = (image.height, image.width, 3)
        samples = np.frombuffer(content, ">u2", np.prod(shape), _get_tile(image).offset)
        return samples.reshape(shape).astype(np.uint16)
    return _get_samples(image)


def _get_samples(image: Image.Image) -> NDArray[Any]:
    if image.mode == "F":
        return np.nan_to_num(np.asarray(image), posinf=0, neginf=0)
    return np.array(image if image.mode in {"RGB", "L"} or image.mode[0] == "I" else image.convert("RGB"))


def _get_bit_depth(image: Image.Image, header: bytes) -> int:
    match image.format:
        case "PNG":
            return header[PNG_BIT_DEPTH_OFFSET]
        case "TIFF":
            return int(max(_get_tiff_tag(image, Tag.BitsPerSample) or [1]))
        case "JPEG2000":
            return (header[header.find(JPEG_2000_SIZ_MARKER) + JPEG_2000_PRECISION_OFFSET] & 0x7F) + 1
        case "PPM" if image.mode in {"I", "F"}:
            return 16
        case "PPM":
            return _get_ppm_max_value(image, header).bit_length()
        case _:
            return 8


def _get_stated_range(
    image: Image.Image, content: bytes, bit_depth: int, decoded: DecodedImage
) -> IntensityRange | None:
    """Return the range that the file states, or None. The 16 bits of a container state nothing."""
    match image.format:
        case "PNG":
            return _get_png_range(content, decoded)
        case "PPM" if image.mode != "F" and (max_value := _get_ppm_max_value(image, content)) < 2**16 - 1:
            return 0, max_value if content.startswith(b"P6") else 2**16 - 1  # Pillow rescales grayscale
        case "TIFF" if tag := _get_tiff_tag(image, Tag.MaxSampleValue):
            # Some writers store each image's own maximum here. Only a bit depth holds for a whole data set.
            max_value = int(np.max(tag))
            if (max_value + 1).bit_count() == 1 and 8 <= max_value.bit_length() < 16:
                return 0, max_value
    if 8 < bit_depth < 16:
        black = -(2 ** (bit_depth - 1)) if decoded.samples.dtype.kind == "i" else 0
        return black, black + 2**bit_depth - 1
    return None


def _get_png_range(content: bytes, decoded: DecodedImage) -> IntensityRange | None:
    """Return the range that the sBIT chunk states.

    The PNG specification has writers scale the significant bits up to 16 bits, but some store them unscaled.
    """
    index = content.find(b"sBIT", 0, content.find(b"IDAT"))
    if index < 0 or not 8 <= (bits := content[index + 4]) < 16:
        return None
    max_value = 2**bits - 1
    _, high = decoded.measure_range() or (0, 0)
    levels = np.flatnonzero(np.bincount(decoded.samples.ravel())[: max_value + 1])
    step = 2 ** (16 - bits)
    is_shifted = not (levels % step).any()
    is_scaled = (abs(levels - levels // step * (2**16 - 1) / max_value) <= 1).all()
    return 0, 2**16 - 1 if high > max_value + 1 or is_shifted or is_scaled else max_value


def _get_ppm_max_value(image: Image.Image, header: bytes) -> int:
    if image.mode == "1":
        return 1
    offset = _get_tile(read_header(io.BytesIO(header))).offset  # decoding clears the tiles of `image`
    return int(header[:offset].split()[-1])


def _get_tile(image: Any) -> Any:
    return image.tile[0]


def _get_orientation(image: Image.Image, content: bytes | None) -> Any:
    """Call this after decoding: Pillow rotates a TIFF itself, and then deletes the tag."""
    # To look for EXIF after a PNG's pixels, Pillow would decode them again.
    header_only = image.format == "PNG" and content is not None and b"eXIf" not in content
    try:
        return (Image.Image.getexif(image) if header_only else image.getexif()).get(Tag.Orientation)
    except SyntaxError, struct.error:  # viewers display an image whose EXIF is corrupt
        return None


def _count_frames(image: Image.Image) -> int:
    """The previews that a phone stores in a JPEG, and a scanner in a TIFF, do not count."""
    if isinstance(image, TiffImageFile):
        is_preview = [
            (_get_tiff_tag(page, Tag.NewSubfileType) or 0) & 1 for page in ImageSequence.Iterator(image)
        ]
        image.seek(0)
        return 1 + is_preview[1:].count(0)
    return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)


def _get_tiff_tag(image: Image.Image, tag: Tag) -> Any:
    return image.tag_v2.get(tag) if isinstance(image, TiffImageFile) else None
