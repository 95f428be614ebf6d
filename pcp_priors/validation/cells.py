"""The cells of a table as arrays, interpreted in the context of their columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors.provenance import DECIMALS, CellRecords, ReportedValue, freeze_cells
from pcp_priors.validation.cell_syntax import Form, ParsedCell, parse_cell


@dataclass(frozen=True, eq=False)
class Cells:
    """The fields of `ParsedCell` for a whole table, as arrays of shape (n_classes, n_concepts)."""

    classes: tuple[str, ...]
    rows: NDArray[np.intp]  # The row number of each concept.
    texts: NDArray[np.object_]
    forms: NDArray[np.float64]
    priors: NDArray[np.float64]
    digits: NDArray[np.float64]
    numerators: NDArray[np.float64]
    sample_sizes: NDArray[np.float64]
    lows: NDArray[np.float64]
    highs: NDArray[np.float64]

    def has_form(self, *forms: Form) -> NDArray[np.bool_]:
        """Return the mask of the cells that have one of `forms`."""
        return np.isin(self.forms, forms)

    def describe_cells(self, indices: NDArray[np.intp]) -> pd.DataFrame:
        """Return the location, text and hint of the cells at `indices`, which count row by row."""
        concepts, classes = np.divmod(indices, len(self.classes))
        is_text_column = np.isnan(self.priors).all(axis=1) & self.has_form(Form.INVALID).any(axis=1)
        hint = ' If this column holds remarks and is not a class, name it "notes".'
        return pd.DataFrame(
            {
                "row": self.rows[concepts],
                "column": [self.classes[index] for index in classes],
                "text": [text[:80] for text in self.texts[classes, concepts]],
                "hint": np.where(is_text_column[classes], hint, ""),
            }
        )


def read_cells(columns: pd.DataFrame, class_sizes: Mapping[str, int] = frozendict()) -> Cells:
    """Parse the class `columns` of a sheet. `class_sizes` holds the sample sizes that headings state."""
    texts = columns.to_numpy(dtype=object).T
    codes, unique_texts = pd.factorize(texts.ravel())
    parsed = np.fromiter(map(parse_cell, unique_texts), (float, len(ParsedCell._fields)), len(unique_texts))
    fields = (field[codes].reshape(texts.shape) for field in parsed.T)
    cells = Cells(tuple(columns.columns), columns.index.to_numpy(), texts, *fields)
    is_count = cells.has_form(Form.COUNT_PERCENT, Form.COUNT_UNSIGNED)
    has_row_percentages = _has_row_percentages(cells, is_count)
    for index, label in enumerate(cells.classes):
        size = class_sizes.get(label)
        if is_count[index].any():
            _resolve_counts(cells, index, is_count[index], size, has_row_percentages)
        if size:
            np.nan_to_num(cells.sample_sizes[index], copy=False, nan=size)
    cells.priors[cells.forms < Form.FRACTION] = np.nan
    return cells


def find_bare_numbers(cells: Cells) -> NDArray[np.bool_]:
    """Return the mask of `cells` that lack a percent sign among cells that have one, such as 0.5 or 1."""
    is_bare = cells.has_form(Form.FRACTION, Form.FRACTION_RANGE) & (cells.priors > 0) & (cells.priors <= 1)

    def is_outnumbered_by(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        in_column = mask.sum(axis=1) >= is_bare.sum(axis=1).clip(min=2)
        return in_column[:, None] | (mask.sum() > is_bare.sum())

    # Excel stores a typed 30% as 0.3, so a fraction among counts or ranges is unambiguous, but 1 is not.
    is_ambiguous_one = (cells.texts == "1") & is_outnumbered_by(cells.forms > Form.FRACTION)
    return is_bare & (is_outnumbered_by(cells.has_form(Form.PERCENT)) | is_ambiguous_one)


def collect_reported_values(
    cells: Cells, ids: tuple[str, ...], include_plain: bool
) -> CellRecords[ReportedValue]:
    """Return the records of the `cells` that have a sample size or a range.

    Args:
        cells: The parsed table.
        ids: The concept ids.
        include_plain: Whether to add the other filled cells, if any cell has a sample size or a range.
    """
    is_filled = ~np.isnan(cells.priors)
    is_selected = is_filled & ~(np.isnan(cells.sample_sizes) & np.isnan(cells.lows))
    if include_plain and is_selected.any():
        is_selected = is_filled
    records: dict[str, dict[str, ReportedValue]] = {}
    for row, column in np.argwhere(is_selected):
        size, low, high = (float(a[row, column]) for a in (cells.sample_sizes, cells.lows, cells.highs))
        ends = (None, None) if math.isnan(low) else (low, high)
        value = ReportedValue(
            float(cells.priors[row, column]), None if math.isnan(size) else int(size), *ends
        )
        records.setdefault(cells.classes[row], {})[ids[column]] = value
    return freeze_cells(records)


def _has_row_percentages(cells: Cells, is_count: NDArray[np.bool_]) -> bool:
    """Return whether every row of counts gives P(class | concept), as some publications do."""
    rows = is_count.all(axis=0) & (cells.numerators.sum(axis=0) > 0)
    counts = cells.numerators[:, rows]
    errors = np.abs(counts / counts.sum(axis=0) - cells.priors[:, rows])
    return bool(rows.sum() > 1 and (errors < 10.0 ** -cells.digits[:, rows]).all())


def _resolve_counts(
    cells: Cells, index: int, is_count: NDArray[np.bool_], class_size: int | None, has_row_percentages: bool
) -> None:
    """Set, in place, the sample sizes of the cells of class `index` that are written as "12 (30%)"."""
    counts, printed, digits, forms = (
        array[index, is_count] for array in (cells.numerators, cells.priors, cells.digits, cells.forms)
    )
    # Without a size in the heading, use the one that fits all percentages by least squares.
    size = class_size or (
        max(1, round(counts @ counts / (counts @ printed))) if counts @ printed else math.nan
    )
    fits = np.abs(counts / size - printed) < 10.0**-digits  # Allows truncation as well as rounding.
    sizes = np.full(len(counts), size, dtype=float)
    if has_row_percentages and not fits.all():
        forms[:] = Form.ROW_PERCENT
    elif class_size:
        forms[~fits] = Form.COUNT_MISMATCH
        cells.priors[index, is_count] = (counts / size).round(DECIMALS)
        cells.digits[index, is_count] = DECIMALS
    elif not fits.all() or len(counts) == 1:
        # Missing data give each row its own denominator, and nothing confirms that "12 (30)" is a count.
        forms[(counts == 0) & (printed > 0)] = Form.COUNT_MISMATCH
        forms[forms == Form.COUNT_UNSIGNED] = Form.INVALID
        sizes = (counts / np.where(printed > 0, printed, np.nan)).round()
    cells.forms[index, is_count] = forms
    cells.sample_sizes[index, is_count] = sizes
