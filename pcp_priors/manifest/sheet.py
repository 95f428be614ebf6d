"""A manifest's file as a frame of text with unique headings."""

import json
from pathlib import Path

import pandas as pd

from pcp_priors.errors import InputError
from pcp_priors.io.files import iter_lines, read_bytes
from pcp_priors.io.tabular import Sheet, get_sheet_path, read_sheet
from pcp_priors.manifest.adapters import ADAPTERS
from pcp_priors.manifest.headings import list_heading_variants
from pcp_priors.manifest.images import IMAGE_HEADINGS, IMAGE_OPTION
from pcp_priors.manifest.labels import LABEL_HEADINGS, LABEL_OPTION
from pcp_priors.manifest.layout import Layout
from pcp_priors.text import format_names, normalize_name

MAX_JSON_LINES_MEGABYTES = 100
HEADER_ADVICE = (
    'A manifest has the columns "image" and "label". '
    f"If this sheet has other headings for them, give {IMAGE_OPTION} and {LABEL_OPTION}."
)


def read_manifest_sheet(source: Sheet, layout: Layout) -> pd.DataFrame:
    """Return the cells of `source` as text, indexed by row number, converted from any known dialect.

    The image and label columns of `layout` locate the header row.
    """
    path = get_sheet_path(source)
    # The error for a sheet without a header cites the first two names.
    headings = [layout.image_column or "image", layout.label_column or "label"]
    headings += list_heading_variants(
        [
            *([layout.image_column] if layout.image_column else IMAGE_HEADINGS),
            *([layout.label_column] if layout.label_column else LABEL_HEADINGS),
            *(adapter.signature_column for adapter in ADAPTERS),
        ]
    )
    if path.suffix.lower() in {".jsonl", ".ndjson"}:
        records = _read_json_lines(path)
        sheet = read_sheet(records, [*records.columns], HEADER_ADVICE)
        sheet = sheet.set_axis(records.index[sheet.index - 2])  # `read_sheet` numbers a frame's rows from 2.
    else:
        sheet = read_sheet(source, headings, HEADER_ADVICE)
    if layout.image_column is None:
        sheet = next((adapter.convert(sheet, path) for adapter in ADAPTERS if adapter.matches(sheet)), sheet)
    return _drop_unnamed_columns(sheet, path)


def _read_json_lines(path: Path) -> pd.DataFrame:
    """Return one row for each JSON object, indexed by line number."""
    records = {}
    for number, line in enumerate(iter_lines(read_bytes(path, MAX_JSON_LINES_MEGABYTES), path), 1):
        if not line.strip():
            continue
        try:
            records[number] = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {number}: invalid JSON ({error}). Write one object on each line."
            ) from error
        if not isinstance(records[number], dict):
            raise InputError(f"{path}, line {number}: not a JSON object. Write one object on each line.")
    if not any(records.values()):
        raise InputError(f"{path} lists no images. Add a line for each.")
    return pd.DataFrame([*records.values()], index=[*records], dtype=object)


def _drop_unnamed_columns(sheet: pd.DataFrame, path: Path) -> pd.DataFrame:
    if len(sheet) and not sheet.columns[-1]:
        row = sheet.index[sheet.iloc[:, -1].ne("")][0]
        raise InputError(
            f"{path}, row {row}: a value is beyond the last heading. "
            "Name that column, or put quotes around a cell that contains the separator."
        )
    sheet = sheet.loc[:, sheet.columns != ""]  # pandas writes its index without a heading.
    if len(repeated := sheet.columns[sheet.columns.map(normalize_name).duplicated()]):
        raise InputError(f"{path}: the column {format_names(repeated)} occurs twice. Delete or rename one.")
    return sheet
