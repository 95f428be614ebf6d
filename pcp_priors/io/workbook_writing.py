"""Text cells and serialization, for the workbooks that this project writes."""

import io
import re
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl import Workbook
from openpyxl.styles import Alignment
from openpyxl.worksheet.worksheet import Worksheet
from openpyxl.writer.excel import ExcelWriter

from pcp_priors.io.files import make_write_error
from pcp_priors.io.tabular import FORMULA

WRAPPED = Alignment(wrap_text=True, vertical="top")


def write_text_cell(sheet: Worksheet, row: int, column: int, text: str) -> Any:
    """Set and return the cell of `sheet` at `row` and `column`. Excel never converts its `text`."""
    if text.startswith("'") and FORMULA.match(text):
        text = f"'{text}"  # `read_sheet` removes one apostrophe.
    escaped = re.sub(
        r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)", lambda c: f"_x{ord(c[0]):04X}_", text
    )
    cell: Any = sheet.cell(row, column, escaped or None)
    cell.alignment = WRAPPED
    if text:
        cell.data_type, cell.quotePrefix = "s", True
    return cell


def serialize_workbook(workbook: Workbook, path: Path) -> bytes:
    """Return `workbook` as the content of an xlsx file. An `OSError` names `path`."""
    content = io.BytesIO()
    try:  # openpyxl goes through temporary files, and `workbook.save` leaves its archive open if one fails
        with ZipFile(content, "w", ZIP_DEFLATED) as archive:
            ExcelWriter(workbook, archive).save()
    except OSError as error:
        raise make_write_error(path, error) from error
    return content.getvalue()
