"""Spreadsheet dialects of published data sets. A new dialect is one entry of `ADAPTERS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pcp_priors.manifest import ph2
from pcp_priors.text import normalize_name


@dataclass(frozen=True)
class SheetAdapter:
    """A published sheet's dialect.

    Attributes:
        signature_column: A heading by which the header row is found.
        matches: Returns whether a sheet is in this dialect.
        convert: Returns the sheet with the columns `image` and `label`. It takes the file's path for errors.
    """

    signature_column: str
    matches: Callable[[pd.DataFrame], bool]
    convert: Callable[[pd.DataFrame, Path], pd.DataFrame]


def _is_wbcatt_sheet(sheet: pd.DataFrame) -> bool:
    headings = set(map(normalize_name, sheet.columns))
    return headings >= {"img_name", "path", "label"} and "image" not in headings


def _convert_wbcatt_sheet(sheet: pd.DataFrame, _: Path) -> pd.DataFrame:
    sheet = sheet.loc[:, sheet.columns.map(normalize_name) != "img_name"]
    return sheet.rename(columns=lambda heading: "image" if normalize_name(heading) == "path" else heading)


ADAPTERS = (
    SheetAdapter("img_name", _is_wbcatt_sheet, _convert_wbcatt_sheet),
    SheetAdapter(ph2.SIGNATURE_COLUMN, ph2.is_ph2_sheet, ph2.convert_ph2_sheet),
)
