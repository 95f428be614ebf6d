"""Identification and decoding of image files. A file's content decides its format, not its name."""

import os
import re
import stat
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pcp_priors.errors import InputError
from pcp_priors.io.files import compute_sha256
from pcp_priors.text import format_count, format_indented_list
from pcp_train.images import raster
from pcp_train.images.base import (
    MAX_IMAGE_BYTES,
    TOO_MANY_BYTES,
    NotAnImageError,
    UnreadableImageError,
    check_image_shape,
)
from pcp_train.images.intensity import DecodedImage
lazy from pcp_train.images import dicom

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd", ".mgz")
IMAGE_SUFFIXES = (
    *".jpg .jpeg .jfif .png .bmp .tif .tiff .webp .gif .jp2 .ppm .pgm .avif .dcm .dicom".split(),
    *(".heic", *VOLUME_SUFFIXES),  # unsupported: listed so that they are refused, not skipped
)
DICOM_SIGNATURE = re.compile(rb".{128}DICM|[\x02\x08]\0.\0", re.DOTALL)  # or an old file's first tag
DICOM_SIGNATURE_BYTES = 132
# What Pillow, imagecodecs and pydicom raise for corrupt data.
DECODER_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    RuntimeError,
    SyntaxError,
    EOFError,
    LookupError,
    ArithmeticError,
    struct.error,
    zlib.error,
)

type ImageSource = tuple[Path, str] | Image.Image | NDArray[Any]  # an `ImageFile`, or an image in memory


class ImageIdentity(NamedTuple):
    digest: str
    patient: str  # from a DICOM header, or "". It must not be written anywhere


def is_image(path: Path) -> bool:
    """Return whether `path` has an image's suffix or header. The image may still be unreadable."""
    if path.name.lower().endswith(IMAGE_SUFFIXES):
        return True
    try:
        with _open_image_file(path) as file:
            _check_header(file)
    except UnreadableImageError as error:
        return not isinstance(error, NotAnImageError)
    return True


def identify_images(paths: Iterable[Path]) -> tuple[dict[Path, ImageIdentity], dict[Path, str]]:
    """Return the identity of each of `paths` that has a usable header, and the error of each other."""
    identities = {}
    errors = {}
    for path in dict.fromkeys(paths):
        try:
            identities[path] = _identify_image(path)
        except UnreadableImageError as error:
            errors[path] = str(error)
    return identities, errors


def compute_image_digests(paths: Iterable[Path]) -> tuple[dict[Path, str], dict[Path, str]]:
    """Return the digest of each of `paths` that has a usable header, and the error of each other."""
    identities, errors = identify_images(paths)
    return {path: identity.digest for path, identity in identities.items()}, errors


def format_image_errors(errors: Mapping[Path, str]) -> str:
    """Return a message that lists `errors`, a mapping from path to error message."""
    lines = format_indented_list(f"{path}: {error}" for path, error in errors.items())
    return f"{format_count(len(errors), 'image')} cannot be read:\n{lines}"


def check_images_readable(errors: Mapping[Path, str]) -> None:
    """Raise `InputError` if `errors`, a mapping from path to error message, is not empty."""
    if errors:
        raise InputError(
            f"{format_image_errors(errors)}\nRepair each file, remove it from the data, or pass "
            "skip_unreadable=True (--skip-unreadable). A manifest's paths are relative to its own directory, "
            "or to --image-root."
        )


def find_corrupt_images(digests: Mapping[Path, str]) -> dict[Path, str]:
    """Decode the files in `digests`, a mapping from path to digest, and return the errors by path."""

    def find_error(file: tuple[Path, str]) -> str | None:
        try:
            decode_source(file, min_size=64)
        except UnreadableImageError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as pool:
        errors = pool.map(find_error, digests.items(), buffersize=256)
        return {path: error for path, error in zip(digests, errors, strict=True) if error}


def may_need_range(path: Path) -> bool:
    """Return False if the header at `path` shows that the image needs no estimated intensity range."""
    with _open_image_file(path) as file:
        return dicom.needs_range(file) if _is_dicom(file) else raster.has_high_bit_depth(file)


def decode_source(source: ImageSource, min_size: int | None = None, legacy: bool = False) -> DecodedImage:
    """Decode an image.

    Args:
        source: An `ImageFile`, a PIL image, or an array of shape (height, width) or (height, width, 1 to 4).
        min_size: A large JPEG file may be decoded at a reduced size, with sides of at least this many pixels.
        legacy: Decode as release 0.1.0 did.

    Returns:
        The upright image, without alpha.

    Raises:
        UnreadableImageError: `source` cannot be decoded, or the file no longer has its digest.
    """
    if isinstance(source, np.ndarray):
        return _convert_array(source)
    if isinstance(source, Image.Image):
        with _translate_decoder_errors():
            return raster.convert_image(source)
    path, expected_digest = source
    with _open_image_file(path) as file:
        content = _read_content(file)
        if compute_sha256(content) != expected_digest:
            raise UnreadableImageError("it changed while it was being used; run the command again")
        if DICOM_SIGNATURE.match(content):
            return dicom.decode_content(content, legacy)
        return raster.decode_content(content, min_size, legacy)


def _convert_array(array: NDArray[Any]) -> DecodedImage:
    if (
        array.dtype != np.uint8
        or array.ndim not in {2, 3}
        or not array.size
        or np.atleast_3d(array).shape[2] > 4
    ):
        raise UnreadableImageError(
            f"an array of dtype {array.dtype} and shape {array.shape}; "
            "pass uint8 with shape (height, width) or (height, width, 3)"
        )
    check_image_shape(array.shape[1], array.shape[0], frame_count=1)
    samples = np.atleast_3d(array)
    return DecodedImage(samples[..., : 3 if samples.shape[2] >= 3 else 1].copy())


def _identify_image(path: Path) -> ImageIdentity:
    if path.name.lower().endswith(VOLUME_SUFFIXES):
        raise UnreadableImageError("a volume; save the slice to use as an image of its own")
    with _open_image_file(path) as file:
        patient_id = _check_header(file)
        return ImageIdentity(compute_sha256(_read_content(file)), patient_id)


def _is_dicom(file: BinaryIO) -> bool:
    signature = file.read(DICOM_SIGNATURE_BYTES)
    file.seek(0)
    return bool(DICOM_SIGNATURE.match(signature))


def _check_header(file: BinaryIO) -> str:
    """Raise `UnreadableImageError` for an unusable header. Returns the patient id that it holds, or ""."""
    if _is_dicom(file):
        return dicom.read_patient_id(file)
    raster.read_header(file)
    return ""


def _read_content(file: BinaryIO) -> bytes:
    if file.seek(0, os.SEEK_END) > MAX_IMAGE_BYTES:
        raise UnreadableImageError(TOO_MANY_BYTES)
    file.seek(0)
    return file.read()


@contextmanager
def _open_image_file(path: Path) -> Iterator[BinaryIO]:
    """Open `path`. An error in opening or decoding it becomes an `UnreadableImageError`."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would block
            raise NotAnImageError("not a file")
        file = path.open("rb")
    except FileNotFoundError as error:
        raise UnreadableImageError("no such file") from error
    except (OSError, ValueError) as error:
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error
    with file, _translate_decoder_errors():
        yield file


@contextmanager
def _translate_decoder_errors() -> Iterator[None]:
    try:
        yield
    except DECODER_ERRORS as error:
        cause = " ".join(str(error).split())
        raise UnreadableImageError(f"damaged or cut off ({cause}); copy or export it again") from error
