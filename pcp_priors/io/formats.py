"""The content of a sheet's file: gzip is decompressed, and other formats are rejected by name."""

import io
import zlib
from pathlib import Path
lazy import gzip

from pcp_priors.errors import InputError, SizeLimitError
from pcp_priors.io.files import read_bytes

MAX_SHEET_MEGABYTES = 100
SHEET_REMEDY = "Give a CSV, TSV or .xlsx file."
NUMPY_REMEDY = "Save each image as a PNG or TIFF file, and list the files and their classes in a CSV file."
# The byte offset and the signature of formats that are mistaken for sheets.
SIGNATURES: frozendict[tuple[int, bytes], str] = frozendict(
    {
        (0, b"\x93NUMPY"): f"a NumPy array. {NUMPY_REMEDY}",
        (0, b"\xd0\xcf\x11\xe0"): "an .xls or password-protected Office file. Save it as a plain .xlsx file.",
        (0, b"\x89HDF"): f"an HDF5 file. {SHEET_REMEDY}",
        (0, b"MATLAB 5."): f"a MATLAB file. {SHEET_REMEDY}",
        (0, b"MATLAB 7."): f"a MATLAB file. {SHEET_REMEDY}",
        (0, b"PAR1\x15"): f"a Parquet file. {SHEET_REMEDY}",
        (0, b"ARROW1\0"): f"an Arrow file. {SHEET_REMEDY}",
        (0, b"SQLite format 3\0"): f"an SQLite database. {SHEET_REMEDY}",
        (0, b"\x80\x04"): f"a Python pickle. {SHEET_REMEDY}",
        (0, b"\x80\x05"): f"a Python pickle. {SHEET_REMEDY}",
        (0, b"%PDF-"): f"a PDF document. {SHEET_REMEDY}",
        (0, b"\x89PNG"): f"a PNG image. {SHEET_REMEDY}",
        (0, b"\xff\xd8\xff"): f"a JPEG image. {SHEET_REMEDY}",
        (0, b"II*\0"): f"a TIFF image. {SHEET_REMEDY}",
        (0, b"MM\0*"): f"a TIFF image. {SHEET_REMEDY}",
        (128, b"DICM\x02\0"): f"a DICOM file. {SHEET_REMEDY}",
        (344, b"n+1\0"): f"a NIfTI volume. {SHEET_REMEDY}",
        (257, b"ustar\0"): "a tar archive. Extract it first.",
        (257, b"ustar  \0"): "a tar archive. Extract it first.",
        (0, b"7z\xbc\xaf"): "a 7z archive. Extract it first.",
        (0, b"Rar!\x1a"): "a RAR archive. Extract it first.",
        (0, b"\xfd7zXZ"): "compressed with xz. Decompress it first.",
        (4, b"1AY&SY"): "compressed with bzip2. Decompress it first.",
        (0, b"\x28\xb5\x2f\xfd"): "compressed with Zstandard. Decompress it first.",
    }
)


def read_sheet_content(path: Path) -> bytes:
    """Return the decompressed content of `path`. Raises `InputError` for a format that is not a sheet."""
    if path.suffix.lower() == ".npz":  # Checked first, because these files often exceed the size limit.
        raise InputError(f"{path} is an archive of NumPy arrays. {NUMPY_REMEDY}")
    content = read_bytes(path, MAX_SHEET_MEGABYTES)
    if content.startswith(b"\x1f\x8b"):
        content = _decompress_gzip(content, path)
    for (offset, signature), description in SIGNATURES.items():
        if content.startswith(signature, offset):
            raise InputError(f"{path} is {description}")
    return content


def describe_archive(member_names: list[str]) -> str:
    """Return the format, and a remedy, of a ZIP file that has `member_names` and is not a workbook."""
    if any(name.endswith(".npy") for name in member_names):
        return f"an archive of NumPy arrays. {NUMPY_REMEDY}"
    if "content.xml" in member_names:
        return "an OpenDocument file. Save it as an .xlsx workbook."
    if "word/document.xml" in member_names:
        return "a Word document. Copy its table into an .xlsx workbook."
    return "a ZIP archive, not an .xlsx workbook. Extract it first."


def strip_gzip_suffix(path: Path) -> Path:
    """Return `path` without a final ".gz"."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _decompress_gzip(content: bytes, path: Path) -> bytes:
    max_size = MAX_SHEET_MEGABYTES * 10**6
    try:
        with gzip.open(io.BytesIO(content)) as stream:
            content = stream.read(max_size + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy or download it again.") from error
    if len(content) > max_size:
        raise SizeLimitError(
            f"{path} decompresses to over {MAX_SHEET_MEGABYTES} MB, the limit. Is it the right file?"
        )
    return content
