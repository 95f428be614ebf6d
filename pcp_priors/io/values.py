"""Comparison keys for the cells and headings of a sheet."""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

lazy import pandas as pd

from pcp_priors.text import normalize_name

# A comma before exactly three digits may separate thousands, so it is no decimal separator unless after 0.
NUMBER = re.compile(r"[+-]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+|[01],000|0,\d+)(e[+-]\d{1,3})?", re.ASCII)
MAX_NUMBER_LENGTH = 24
# A leading or trailing hyphen is a sign, as in "-1" and "ER-", and so is one in "ER-/PR+".
WORD_SEPARATOR = re.compile(r"_|(?<=\w) ?[-\u2010-\u2013] ?(?=\w)")


def normalize_value(value: str) -> str:
    """Return the comparison key of a cell's `value`: a number by value, text ignoring case and spacing."""
    name = normalize_name(value)
    number = unicodedata.normalize("NFKC", name).replace("\N{MINUS SIGN}", "-")
    if len(number) > MAX_NUMBER_LENGTH or not NUMBER.fullmatch(number):
        return name
    return f"{(Decimal(number.replace(',', '.')) + 0).normalize():f}"  # Adding 0 turns -0 into 0.


def normalize_heading(heading: str) -> str:
    """Return the comparison key of a `heading`, in which spaces, underscores and hyphens are equivalent."""
    return ":".join(normalize_name(WORD_SEPARATOR.sub(" ", part)) for part in heading.split(":"))


def map_unique_values(column: pd.Series[str], convert: Callable[[str], str]) -> pd.Series[str]:
    """Return `column` with `convert` applied, calling it once for each distinct value."""
    return column.map({value: convert(value) for value in column.unique()}).astype(object)
