"""The column, or the one-hot columns, that give each row's class."""

import logging
import re
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd

from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.values import normalize_value
from pcp_priors.manifest.headings import find_column, get_compact_heading, require_column
from pcp_priors.manifest.layout import Layout
from pcp_priors.manifest.model import Manifest
from pcp_priors.text import format_count, format_indented_list, format_names

log = logging.getLogger(__name__)

LABEL_OPTION = "label_column (--label-column)"
LABEL_HEADINGS = (
    *("label", "labels", "class", "class name", "class label", "classification", "category", "target"),
    *("diagnosis", "diagnostic", "dx", "pathology", "finding label", "finding labels", "ground truth"),
)
INDICATORS = frozendict({"1": True, "true": True, "0": False, "false": False, "": False})


def has_label_heading(heading: str) -> bool:
    """Return whether `heading` is a usual heading for the column of classes."""
    return get_compact_heading(heading) in map(get_compact_heading, LABEL_HEADINGS)


def read_labels(
    sheet: pd.DataFrame, layout: Layout, vocabulary: Vocabulary | None, path: Path
) -> tuple[pd.Series[str], list[str]]:
    """Read each row's label.

    Args:
        sheet: The columns that have no other role, as text.
        layout: Its `label_column` overrides detection.
        vocabulary: The expected classes, which decide between candidate columns.
        path: The sheet's file, for messages.

    Returns:
        The labels, and the headings of the columns that they came from.
    """
    if layout.label_column is not None or find_column(sheet, "label"):
        heading = require_column(sheet, layout.label_column or "label", LABEL_OPTION, path)
        return sheet[heading], [heading]
    candidates = [heading for heading in sheet.columns if has_label_heading(heading)]
    matching = [h for h in candidates if vocabulary and any(map(vocabulary.find_class, sheet[h].unique()))]
    if (
        not matching
        and (vocabulary or not candidates)
        and (headings := _find_one_hot_columns(sheet, vocabulary))
    ):
        log.info(f"{path}: the labels are read from the one-hot columns {format_names(headings)}.")
        return _decode_one_hot(sheet[headings], path), headings
    candidates = matching or candidates
    if len(candidates) > 1:
        raise InputError(
            f"{path}: each of the columns {format_names(candidates)} could hold the classes. "
            f"Choose one with {LABEL_OPTION}."
        )
    heading = candidates[0] if candidates else require_column(sheet, "label", LABEL_OPTION, path)
    log.info(f'{path}: the labels are read from the column "{heading}".')
    return sheet[heading], [heading]


def find_multi_label_rows(labels: pd.Series[str]) -> pd.Series[bool]:
    """Return which of `labels` list several classes, as "Effusion|Mass" does."""
    values = labels.unique()
    known = set(map(normalize_value, values))

    def is_multi_label(label: str) -> bool:
        parts = {normalize_value(part.strip(" []'\"")) for part in re.split(r"[|;,+&]", label)} - {""}
        # A comma may also be part of one name, as in "Carcinoma, NOS".
        return len(parts) > 1 and ("|" in label or label.startswith("[") or len(parts & known) > 1)

    return labels.isin([label for label in values if is_multi_label(label)])


def check_single_labels(manifest: Manifest, mask: pd.Series[bool] | bool = True) -> None:
    """Raise an `InputError` if a label of `manifest` lists several classes, in the rows of `mask`."""
    labels = manifest.rows["label"]
    multi_labels = labels[find_multi_label_rows(labels) & mask]
    if not multi_labels.empty:
        raise InputError(
            f'{manifest.source}, row {multi_labels.index[0]}: "{multi_labels.iloc[0]}" lists several classes '
            f"({format_count(len(multi_labels), 'such row')}), and one label for each image is needed. Keep "
            "one label in these rows, or leave them out with skip_unknown_classes=True "
            "(--skip-unknown-classes)."
        )


def _find_one_hot_columns(sheet: pd.DataFrame, vocabulary: Vocabulary | None) -> list[str]:
    """Return adjacent 0/1 columns with one 1 in each row, or else the 0/1 columns named like classes."""
    indicators = {heading: _parse_indicators(sheet[heading]) for heading in sheet.columns}
    partitions = []
    for is_binary, adjacent in groupby(indicators, key=lambda heading: indicators[heading].notna().all()):
        if is_binary:
            partitions += _find_partitions(
                pd.DataFrame({heading: indicators[heading] for heading in adjacent})
            )
    if vocabulary is None:
        return partitions[0] if len(partitions) == 1 else []
    class_headings = [h for h in indicators if vocabulary.find_class(h) and indicators[h].notna().all()]
    if len(class_headings) < 2:
        return []
    return next((headings for headings in partitions if set(class_headings) <= set(headings)), class_headings)


def _find_partitions(indicators: pd.DataFrame) -> list[list[str]]:
    """Return each maximal range of two or more columns of `indicators` with exactly one 1 in each row."""
    matrix = indicators.to_numpy(dtype=bool)
    partitions: list[list[str]] = []
    previous_end = 0
    for start in range(matrix.shape[1]):
        covered = np.zeros(len(matrix), dtype=bool)
        end = start
        while end < matrix.shape[1] and not (covered & matrix[:, end]).any():
            covered |= matrix[:, end]
            end += 1
        if covered.all() and end > previous_end and matrix[:, start:end].any(axis=0).sum() > 1:
            partitions.append(list(indicators.columns[start:end]))
            previous_end = end
    return partitions


def _parse_indicators(column: pd.Series[str]) -> pd.Series[bool]:
    return column.map({value: INDICATORS.get(normalize_value(value)) for value in column.unique()})


def _decode_one_hot(columns: pd.DataFrame, path: Path) -> pd.Series[str]:
    """Return the heading of each row's 1, or "" for a row without one."""
    indicators = columns.apply(_parse_indicators).astype(bool)
    if not (multi_label := indicators[indicators.sum(axis=1) > 1]).empty:
        errors = (
            f"row {row}: {format_names(columns.columns[flags])}"
            for row, flags in zip(multi_label.index, multi_label.to_numpy(), strict=True)
        )
        raise InputError(
            f"{path} marks several classes in a row, and one label for each image is needed:\n"
            f"{format_indented_list(errors, 10)}\n"
            f"Keep one 1 in each row, or choose one column with {LABEL_OPTION}."
        )
    return indicators.idxmax(axis=1).astype(object).where(indicators.any(axis=1), "")
