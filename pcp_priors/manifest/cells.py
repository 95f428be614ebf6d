"""Missing markers, and variant spellings of one value."""

import re
from collections.abc import Callable, Collection

import pandas as pd

from pcp_priors.io.values import map_unique_values, normalize_heading, normalize_value

# What programs write for a missing value. These are not even a label.
NULL_MARKERS = frozenset(
    {"n/a", "nan", "null", "<na>", "?"}
    | {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!", "#nv"}
)
DASHES = frozenset({"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"})
# "none", "nil" and "absent" are answers, so they are not listed.
MISSING_MARKERS = (
    NULL_MARKERS
    | DASHES
    | {"na", "n.a.", "n.a", "n/d", "n.d.", ".", "??", "???", "unk", "unknown", "missing", "no data", "tbd"}
    | {f"not {word}" for word in ("annotated", "applicable", "assessable", "assessed", "available", "done")}
    | {f"not {word}" for word in ("evaluable", "evaluated", "known", "recorded", "reported")}
    | {"cannot tell", "can't tell"}
)


def is_missing_marker(value: str) -> bool:
    """Return whether `value` is a usual way to write "not annotated"."""
    return normalize_value(value) in MISSING_MARKERS or normalize_heading(value) in MISSING_MARKERS


def find_missing_markers(
    column: pd.Series[str], missing_values: Collection[str] = (), answers: Collection[str] = ()
) -> list[str]:
    """Return the distinct values of `column` that mean "not annotated".

    Args:
        column: The cells, as text.
        missing_values: The user's own markers, which always apply. Numbers match by value.
        answers: Normalized words that the user declared as answers. No default marker applies to them.
    """
    keys = {value: normalize_value(value) for value in column.unique() if value}
    declared = set(map(normalize_value, missing_values))
    exempt = {*answers, *DASHES} if "+" in keys.values() else answers  # Beside "+", a dash means "no".
    return [
        value
        for value, key in keys.items()
        if key in declared or (is_missing_marker(value) and key not in exempt)
    ]


def strip_zero_decimals(column: pd.Series[str]) -> pd.Series[str]:
    """Return `column` with "2.0" as "2". pandas writes integers so in a column that has empty cells."""
    return map_unique_values(column, lambda value: re.sub(r"^(-?\d+)\.0$", r"\1", value))


def unify_spelling(
    names: pd.Series[str], normalize: Callable[[str], str] = normalize_value
) -> pd.Series[str]:
    """Return `names`, with those that `normalize` makes equal replaced by their most frequent spelling."""
    spellings: dict[str, str] = {}
    for name in names.value_counts().index:
        spellings.setdefault(normalize(name), name)
    return map_unique_values(names, lambda name: spellings[normalize(name)])
