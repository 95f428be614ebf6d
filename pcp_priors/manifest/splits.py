"""The column that assigns rows to train, val and test."""

from pathlib import Path

import pandas as pd

from pcp_priors.errors import InputError
from pcp_priors.io.values import map_unique_values, normalize_value
from pcp_priors.manifest.headings import find_column, get_compact_heading, require_column
from pcp_priors.manifest.layout import NO_COLUMN, Layout
from pcp_priors.text import format_names, normalize_name

SPLITS = frozendict(
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val")
    | dict.fromkeys(("test", "testing"), "test")
)
# A column with a few misspelled splits is still the split, so that they are reported and not ignored.
MIN_SPLIT_FRACTION = 0.75
MAX_VALUE_COUNT = 50
# By compact heading, the splits of 1 and of 0 in an indicator column, such as CUB's "is_training_image".
INDICATOR_SPLITS = frozendict(
    dict.fromkeys(("train", "istrain", "istraining", "istrainingimage"), ("train", "test"))
    | dict.fromkeys(("istest", "istesting", "istestimage"), ("test", "train"))
)


def parse_splits(column: pd.Series[str]) -> pd.Series[str]:
    """Return "train", "val" or "test" for each cell of `column`, or "" if it names no split."""
    splits = _get_split_names(column)
    return map_unique_values(
        column, lambda value: splits.get(normalize_value(value).removesuffix(" set"), "")
    )


def is_split_column(column: pd.Series[str]) -> bool:
    """Return whether most filled cells of `column` name a split, or some name "train" and another split."""
    values = pd.Series(column.unique(), name=column.name)
    splits = set(parse_splits(values)) - {""} if len(values) <= MAX_VALUE_COUNT else set()
    if not splits:
        return False
    return splits > {"train"} or parse_splits(column[column.ne("")]).ne("").mean() >= MIN_SPLIT_FRACTION


def find_split_column(sheet: pd.DataFrame, layout: Layout, path: Path) -> str | None:
    """Return the heading of the split column, or None if there is none.

    Args:
        sheet: The columns that have no other role.
        layout: Its `split_column` overrides detection.
        path: The sheet's file, for error messages.
    """
    if layout.split_column is not None:
        if normalize_name(layout.split_column) == NO_COLUMN:
            return None
        return require_column(sheet, layout.split_column, "split_column (--split-column)", path)
    if (heading := find_column(sheet, "split")) and sheet[heading].ne("").any():
        return heading
    splits = {
        heading: parse_splits(sheet[heading]) for heading in sheet.columns if is_split_column(sheet[heading])
    }
    # A column of "train" alone holds out nothing, so the rows still need a split.
    headings = [heading for heading in splits if not splits[heading].eq("train").all()]
    if any(not splits[heading].equals(splits[headings[0]]) for heading in headings):
        raise InputError(
            f"{path}: the columns {format_names(headings)} assign different splits. "
            "Choose one with split_column (--split-column)."
        )
    return headings[0] if headings else None


def _get_split_names(column: pd.Series[str]) -> frozendict[str, str]:
    if indicator := INDICATOR_SPLITS.get(get_compact_heading(str(column.name))):
        return (
            SPLITS
            | dict.fromkeys(("1", "true", "yes"), indicator[0])
            | dict.fromkeys(("0", "false", "no"), indicator[1])
        )
    return SPLITS
