"""xlsx workbooks: worksheets as text, and the metadata that `export` stores in a hidden worksheet."""

import base64
import io
import json
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, cast
lazy import zipfile

lazy import openpyxl
lazy from openpyxl.utils import range_boundaries
lazy from openpyxl.utils.escape import unescape

from pcp_priors.errors import InputError, SizeLimitError
from pcp_priors.io.formats import describe_archive, read_sheet_content
from pcp_priors.text import replace_surrogates

MAX_CELLS = 10_000_000
MAX_UNPACKED_MEGABYTES = 200
MAX_CELL_LENGTH = 32_000  # Excel truncates text at 32,767 characters.
METADATA_SHEET = "pcp-origin"
MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)""")
CELL_VALUE = re.compile(rb"<v>[^<]|<is>")

type Worksheet = Any  # openpyxl's `ReadOnlyWorksheet`, whose stubs lack the members that are used here


def is_zip_archive(content: bytes) -> bool:
    """Return whether `content` starts like a ZIP archive, as a workbook does."""
    return content.startswith(b"PK\x03\x04")


def limit_cell_count[Row: Sized](rows: Iterable[Row], path: Path) -> Iterator[Row]:
    """Yield the `rows` of the sheet at `path`, and raise `SizeLimitError` once they exceed `MAX_CELLS`."""
    width = 1
    for height, row in enumerate(rows, 1):
        width = max(width, len(row))
        if height * width > MAX_CELLS:
            raise SizeLimitError(
                f"{path} spans more than the limit of {MAX_CELLS:,} cells. "
                "Delete the rows and columns that it does not use."
            )
        yield row


@contextmanager
def open_workbook(content: bytes, path: Path) -> Iterator[openpyxl.Workbook]:
    """Open `content`, which was read from `path`, for streaming. A parse error raises `InputError`."""
    # openpyxl warns of styles and extensions, which hold no data.
    with _open_archive(content, path), warnings.catch_warnings(action="ignore"):
        yield openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)


def count_filled_rows(content: bytes, path: Path) -> dict[str, int]:
    """Count the rows with a value and no formula in each worksheet, without parsing any XML.

    Args:
        content: The workbook.
        path: The file's name in error messages.

    Returns:
        The count by the worksheet's name in the archive (`get_member_name`).
    """
    with _open_archive(content, path) as archive:
        return {
            name: sum(
                b"</f>" not in row and b"<f " not in row and CELL_VALUE.search(row) is not None
                for row in archive.read(name).split(b"</row>")[:-1]
            )
            for name in archive.namelist()
            if Path(name).parent.name == "worksheets"
        }


def get_member_name(worksheet: Worksheet) -> str:
    """Return the name of `worksheet` in its workbook's archive."""
    return worksheet._worksheet_path


def read_first_rows(worksheet: Worksheet, row_count: int) -> list[list[str]]:
    """Return the first `row_count` rows of `worksheet` as text, ignoring merged cells."""
    return list(islice(_iter_rows(worksheet), row_count))


def read_rows(worksheet: Worksheet, path: Path) -> list[list[str]]:
    """Return `worksheet`, of the file at `path`, as text. A vertically merged cell repeats in each row."""
    rows = list(limit_cell_count(_iter_rows(worksheet), path))
    # openpyxl lists merged ranges only for a fully loaded workbook, which creates an object for each cell.
    with worksheet._get_source() as source:
        merged_ranges = MERGED_RANGE.findall(source.read())
    for merged_range in merged_ranges:
        column, top, _, bottom = cast(tuple[int, int, int, int], range_boundaries(merged_range.decode()))
        if top <= len(rows) and column <= len(rows[top - 1]):
            for row in rows[top:bottom]:
                if any(row):
                    row += [""] * (column - len(row))
                    row[column - 1] = rows[top - 1][column - 1]
    return rows


def write_metadata(workbook: openpyxl.Workbook, metadata: dict[str, Any]) -> None:
    """Store `metadata` in a hidden worksheet of `workbook`, which survives renaming and saving again."""
    text = base64.b64encode(json.dumps(metadata).encode()).decode()
    worksheet = workbook.create_sheet(METADATA_SHEET)
    worksheet.sheet_state = "veryHidden"
    for start in range(0, len(text), MAX_CELL_LENGTH):
        worksheet.append([text[start : start + MAX_CELL_LENGTH]])


def read_metadata(path: Path) -> dict[str, Any]:
    """Return what `write_metadata` stored in the file at `path`, or an empty dict for any other sheet."""
    content = read_sheet_content(path)
    if not is_zip_archive(content):
        return {}
    with open_workbook(content, path) as workbook:
        if METADATA_SHEET not in workbook.sheetnames:
            return {}
        text = "".join(str(row[0] or "") for row in workbook[METADATA_SHEET].values)
        return dict(json.loads(base64.b64decode(text)))


@contextmanager
def _open_archive(content: bytes, path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if not any(Path(name).name.startswith("workbook") for name in archive.namelist()):
                raise InputError(f"{path} is {describe_archive(archive.namelist())}")
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_MEGABYTES * 10**6:
                raise SizeLimitError(
                    f"{path} unpacks to over {MAX_UNPACKED_MEGABYTES} MB, the limit. Save it as CSV."
                )
            yield archive
    except (
        # From zipfile, which raises RuntimeError for encryption and for an unknown compression method.
        *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),
        # From the XML parser, and from openpyxl for a missing member or an invalid attribute.
        *(SyntaxError, LookupError, TypeError, ValueError),
    ) as error:
        raise InputError(
            f"{path} is damaged, or is not an .xlsx workbook ({str(error)[:200]}). "
            'Open it, and save it as an "Excel Workbook".'
        ) from error


def _iter_rows(worksheet: Worksheet) -> Iterator[list[str]]:
    worksheet.reset_dimensions()  # Some programs state too small a size, at which openpyxl would stop.
    for row in worksheet.values:
        yield [_format_value(value) for value in row]


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return replace_surrogates(unescape(value))  # An emoji may be stored as two escaped surrogates.
    return "" if value is None else str(value).removesuffix(".0")
