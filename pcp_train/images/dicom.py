"""Decoding of DICOM files as a viewer displays them. Of the header, only PatientID leaves this module."""

import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, uid
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_windowing, pixel_array

from pcp_train.images.base import MAX_IMAGE_BYTES, TOO_MANY_BYTES, UnreadableImageError, check_image_shape
from pcp_train.images.dicom_codecs import COMPRESSED_SYNTAXES, PLUGIN_NAME
from pcp_train.images.intensity import DecodedImage, TransferFunction, infer_legacy_range, make_linear_window

# For a file that states no transfer syntax, by (is implicit VR, is little-endian).
DEFAULT_SYNTAXES: Mapping[object, uid.UID] = frozendict(
    {
        (True, True): uid.ImplicitVRLittleEndian,
        (False, True): uid.ExplicitVRLittleEndian,
        (False, False): uid.ExplicitVRBigEndian,
    }
)


@contextmanager
def _translate_parser_errors() -> Iterator[None]:
    """pydicom parses elements on access, and raises these for one that is missing, empty or malformed."""
    try:
        yield
    except (InvalidDicomError, BytesLengthException, AttributeError, StopIteration) as error:
        raise ValueError(str(error)) from error


@_translate_parser_errors()
def read_patient_id(file: BinaryIO) -> str:
    """Return the PatientID in `file`, or "". Raises `UnreadableImageError` if the header is unusable."""
    _check_decompressed_size(file)
    file.seek(0)
    return str(_read_dataset(file, stop_before_pixels=True).get("PatientID") or "")


@_translate_parser_errors()
def needs_range(file: BinaryIO) -> bool:
    """Return whether the header of `file` states neither a window nor a bit depth under 16."""
    dataset = _read_dataset(file, stop_before_pixels=True)
    return dataset.BitsStored >= 16 and not _has_voi_lut(dataset) and not _has_window(dataset)


@_translate_parser_errors()
def decode_content(content: bytes, legacy: bool = False) -> DecodedImage:
    """Decode the `content` of a file that `read_patient_id` accepted; with `legacy`, as release 0.1.0 did."""
    dataset = _read_dataset(io.BytesIO(content), stop_before_pixels=False)
    samples = pixel_array(dataset, decoding_plugin=PLUGIN_NAME, allow_excess_frames=False)  # YBR becomes RGB
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colors = apply_color_lut(samples, dataset)[..., :3]
        palette = apply_color_lut(np.arange(2**dataset.BitsStored).astype(samples.dtype), dataset)
        return DecodedImage(colors, make_linear_window(*infer_legacy_range(colors if legacy else palette)))
    image = DecodedImage(np.atleast_3d(samples))
    if samples.ndim == 2:
        image = replace(
            image,
            window=_make_voi_function(dataset, legacy),
            rescale=lambda values: apply_modality_lut(values.astype(np.int64), dataset),
            inverted=dataset.PhotometricInterpretation == "MONOCHROME1"
            or dataset.get("PresentationLUTShape") == "INVERSE",
            padding=None if legacy else _get_padding_range(dataset),
        )
        image.rescale(samples[:1, :1])  # a malformed rescale must fail now, as an unreadable file
    if image.window is None and (stored_range := _get_stored_range(dataset, samples, legacy)):
        black, white = sorted(image.rescale(np.array(stored_range)).tolist())
        return replace(image, window=make_linear_window(black, white))
    return image


def _read_dataset(file: BinaryIO, stop_before_pixels: bool) -> Dataset:
    dataset = dcmread(file, stop_before_pixels=stop_before_pixels, force=True)  # old files have no preamble
    if not dataset.get("Rows") or not (stop_before_pixels or "PixelData" in dataset):
        raise UnreadableImageError(
            "a DICOM file with no pixel data, such as a report, or a truncated one; export it again"
        )
    check_image_shape(dataset.Columns, dataset.Rows, int(dataset.get("NumberOfFrames") or 1))
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = DEFAULT_SYNTAXES[dataset.original_encoding]
    if dataset.file_meta.TransferSyntaxUID not in (*uid.UncompressedTransferSyntaxes, *COMPRESSED_SYNTAXES):
        raise UnreadableImageError(
            f'it is compressed as "{dataset.file_meta.TransferSyntaxUID.name}"; export it uncompressed'
        )
    _flatten_display_elements(dataset)
    return dataset


def _check_decompressed_size(file: BinaryIO) -> None:
    """pydicom decompresses the whole of a deflated file, even to read its header."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        decompressor = zlib.decompressobj(-zlib.MAX_WBITS)
        size = 0
        while chunk := file.read(4096):
            if (size := size + len(decompressor.decompress(chunk))) > MAX_IMAGE_BYTES:
                raise UnreadableImageError(TOO_MANY_BYTES)


def _flatten_display_elements(dataset: Dataset) -> None:
    """Move the rescale and the window to the top level, where pydicom reads them, and delete empty ones."""
    for groups in "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence":
        for group in dataset.get(groups, ()):
            for item in (
                *group.get("PixelValueTransformationSequence", ()),
                *group.get("FrameVOILUTSequence", ()),
            ):
                dataset.update(item)
    for name in "RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "VOILUTFunction":
        if name in dataset and dataset[name].is_empty:
            del dataset[name]


def _has_voi_lut(dataset: Dataset) -> bool:
    tables = dataset.get("VOILUTSequence")
    return bool(tables and tables[0].get("LUTData"))


def _has_window(dataset: Dataset) -> bool:
    return "WindowCenter" in dataset and bool(np.ravel(dataset.get("WindowWidth", 0))[0] > 0)


def _make_voi_function(dataset: Dataset, legacy: bool) -> TransferFunction | None:
    """Return the first VOI lookup table, or else the first window, as a function of rescaled values."""
    if _has_voi_lut(dataset):
        return _make_lut_function(dataset, legacy)
    if not _has_window(dataset):
        return None
    if np.ravel(dataset.WindowWidth)[0] < 1 and dataset.get("VOILUTFunction", "LINEAR") == "LINEAR":
        dataset.VOILUTFunction = "LINEAR_EXACT"  # LINEAR is undefined for such a width (C.11.2.1.2.1)
    # The limits of pydicom's output range depend on the data set, so evaluate them.
    normalize = make_linear_window(*apply_windowing(np.array([-np.inf, np.inf]), dataset))
    return np.errstate(over="ignore")(lambda values: normalize(apply_windowing(values, dataset)))


def _make_lut_function(dataset: Dataset, legacy: bool) -> TransferFunction:
    """pydicom's `apply_voi` computes indices in the entries' dtype, so a long 8-bit table overflows."""
    table = dataset.VOILUTSequence[0]
    length, first_value, bits = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        byte_order = "<" if dataset.original_encoding[1] else ">"
        entries = np.frombuffer(entries, f"{byte_order}u{len(entries) // (length or 2**16)}")
    # The first mapped value is signed if rescaled values can be negative (C.11.2.1.1).
    if (
        not legacy
        and first_value >= 2**15
        and apply_modality_lut(np.array(_get_bit_range(dataset)), dataset).min() < 0
    ):
        first_value -= 2**16
    return lambda values: np.interp(values - first_value, np.arange(len(entries)), entries) / (2**bits - 1)


def _get_bit_range(dataset: Dataset) -> tuple[int, int]:
    low = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation else 0
    return low, low + 2**dataset.BitsStored - 1


def _get_stored_range(dataset: Dataset, samples: NDArray[Any], legacy: bool) -> tuple[float, float] | None:
    """BitsStored=16 states no range: converters write it when the bit depth is unknown."""
    if legacy and (dataset.BitsStored >= 16 or dataset.PixelRepresentation):
        return infer_legacy_range(samples)
    return _get_bit_range(dataset) if dataset.BitsStored < 16 else None


def _get_padding_range(dataset: Dataset) -> tuple[int, int] | None:
    """Return the stored values that are not part of the image (C.7.5.1.1.2)."""
    elements = (dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit"))
    limits = [value for value in elements if isinstance(value, int)]
    if dataset.PixelRepresentation:  # some writers give a negative value the unsigned VR
        limits = [value - 2**16 if value >= 2**15 else value for value in limits]
    return (min(limits), max(limits)) if limits else None
