"""PH2's published `PH2_dataset.xlsx` and `PH2_dataset.txt` (Mendonça et al.), as a manifest."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pcp_priors.errors import InputError
from pcp_priors.text import format_indented_list, format_names, normalize_name

IMAGE_DIRECTORY = "PH2 Dataset images"
SIGNATURE_COLUMN = "histological diagnosis"  # Both files have it. It reveals the class, so it is dropped.
DIAGNOSES = frozendict({"0": "common nevus", "1": "atypical nevus", "2": "melanoma"})
COLORS = frozendict(
    {"1": "white", "2": "red", "3": "light-brown", "4": "dark-brown", "5": "blue-gray", "6": "black"}
)
PRESENCE = frozendict(a="no", p="yes")
STRUCTURE = frozendict(a="absent", t="typical", at="atypical")
CRITERIA = frozendict(
    {
        "asymmetry": frozendict(
            {"0": "fully symmetric", "1": "symmetric in one axis", "2": "fully asymmetric"}
        ),
        "pigment network": STRUCTURE,
        "dots/globules": STRUCTURE,
        "streaks": PRESENCE,
        "regression areas": PRESENCE,
        "blue-whitish veil": PRESENCE,
    }
)


def is_ph2_sheet(sheet: pd.DataFrame) -> bool:
    """Return whether `sheet` has PH2's headings."""
    headings = set(map(_strip_legend, sheet.columns))
    return headings >= {SIGNATURE_COLUMN, *CRITERIA} and "image" not in headings


def convert_ph2_sheet(sheet: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return `sheet` with the columns `image` and `label`, and its codes decoded. Errors name `path`."""
    sheet = sheet.set_axis([*map(_strip_legend, sheet.columns)], axis=1)
    sheet = sheet.loc[:, ~sheet.columns.duplicated() & (sheet.columns != "")]
    sheet = sheet[sheet.ne("").any(axis=1)]  # The text file ends in a legend outside its columns.
    is_text_file = "clinical diagnosis" in sheet
    required = ["name", "colors"] if is_text_file else ["image name", *DIAGNOSES.values(), *COLORS.values()]
    if missing := [heading for heading in required if heading not in sheet]:
        raise InputError(
            f"{path} looks like PH2's sheet, but lacks {format_names(missing)}. Use the published file."
        )
    labels, has_color = (
        _parse_numbered_columns(sheet, path) if is_text_file else _parse_marked_columns(sheet, path)
    )
    columns = {
        "image": [
            f"{IMAGE_DIRECTORY}/{name}/{name}_Dermoscopic_Image/{name}.bmp" if name else ""
            for name in sheet[required[0]]
        ],
        "label": labels,
        **{
            name.replace("/", " and "): _decode_column(sheet[name], meanings, path)
            for name, meanings in CRITERIA.items()
        },
    }
    for color in COLORS.values():  # Every lesion has a color, so a row with none is not annotated.
        answers = has_color[color].map({True: "yes", False: "no"}).where(has_color.any(axis=1), "")
        columns[f"colour:{color.replace('-brown', ' brown')}"] = answers
    return pd.DataFrame(columns, index=sheet.index, dtype=object)


def _parse_numbered_columns(sheet: pd.DataFrame, path: Path) -> tuple[pd.Series[str], pd.DataFrame]:
    """Return the labels and the color indicators of the text file, which gives both as numbers."""
    labels = _decode_column(sheet["clinical diagnosis"], DIAGNOSES, path)
    codes = sheet["colors"].str.split()
    _decode_column(codes.explode().fillna(""), COLORS, path)
    has_color = {color: [code in row for row in codes] for code, color in COLORS.items()}
    return labels, pd.DataFrame(has_color, sheet.index)


def _parse_marked_columns(sheet: pd.DataFrame, path: Path) -> tuple[pd.Series[str], pd.DataFrame]:
    """Return the labels and the color indicators of the workbook, which marks both with an X."""
    marks = (
        sheet[[*DIAGNOSES.values(), *COLORS.values()]]
        .apply(_decode_column, meanings={"x": "x"}, path=path)
        .ne("")
    )
    diagnoses = marks[[*DIAGNOSES.values()]]
    if len(invalid_rows := sheet.index[diagnoses.sum(axis=1) != 1]):
        raise InputError(f"{path}, row {invalid_rows[0]}: put an X under exactly one clinical diagnosis.")
    return diagnoses.idxmax(axis=1).astype(str), marks[[*COLORS.values()]]


def _strip_legend(heading: str) -> str:
    return normalize_name(heading.partition("(")[0])  # The workbook appends the codes: "Streaks (A/P)".


def _decode_column(codes: pd.Series[str], meanings: Mapping[str, str], path: Path) -> pd.Series[str]:
    decoded = codes.map(normalize_name).map({"": "", **meanings})
    if errors := [f'row {row}: "{code}"' for row, code in codes[decoded.isna()].items()]:
        raise InputError(
            f'{path}, column "{codes.name}": write one of PH2\'s codes, '
            f"{format_names(map(str.upper, meanings))}, in\n{format_indented_list(errors, 10)}"
        )
    return decoded
