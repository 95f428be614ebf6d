"""Finding a sheet's columns by their headings."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from pcp_priors.errors import InputError
from pcp_priors.io.values import normalize_heading
from pcp_priors.text import format_names, format_spelling_hint, normalize_name


def split_heading(heading: str) -> list[str]:
    """Return the lower-case words of `heading`, split at punctuation and at camel case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).replace("#", " no ")
    return re.findall(r"[^\W_]+", spaced.casefold())


def get_compact_heading(heading: str) -> str:
    """Return `heading` in lower case, without spaces and punctuation."""
    return "".join(split_heading(heading))


def list_heading_variants(names: Iterable[str]) -> list[str]:
    """Return each of `names` as given, and with each usual separator between its words."""
    return [
        variant
        for name in names
        for variant in (name, *(separator.join(split_heading(name)) for separator in (" ", "_", "-", "")))
        if variant
    ]


def find_column(sheet: pd.DataFrame, name: str) -> str | None:
    """Return the heading of `sheet` that is `name`, ignoring case and then separators, or None."""
    for normalize in (normalize_name, normalize_heading):
        for heading in sheet.columns:
            if normalize(heading) == normalize(name):
                return heading
    return None


def require_column(sheet: pd.DataFrame, name: str, option: str, path: Path) -> str:
    """Return the heading of `sheet` that is `name`, or raise an error that names `option` and `path`."""
    if (heading := find_column(sheet, name)) is None:
        raise InputError(
            f'{path} has no column "{name}"{format_spelling_hint(name, sheet.columns)}, only '
            f"{format_names(sheet.columns)}.\nGive one of these as {option}."
        )
    return heading
