"""The sums of exclusive groups, and groups that were split by saving merged cells as CSV."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from pcp_priors.concepts import Kind
from pcp_priors.provenance import DECIMALS
from pcp_priors.text import format_names
from pcp_priors.validation.cells import Cells
from pcp_priors.validation.report import Finding

SPLIT_GROUP_TOLERANCE = 0.035  # Rows that sum to within this of 1 look like one exclusive group.
MAX_ROUNDING_ERROR = 0.049  # 0.5 and 0.6 are more likely a typing error than rounded from 0.45 and 0.55.
MAX_FLOAT_ERROR = 5e-7  # The error of a sum in float32.


def compute_group_sums(rows: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    """Return one row for each exclusive group and class, with its `sum` and its `excess` beyond rounding.

    Args:
        rows: The `group`, `kind` and `row` number of each concept.
        cells: The parsed values.
    """
    is_exclusive = rows["kind"].ne(Kind.INDEPENDENT).to_numpy()
    codes = pd.factorize(rows["group"])[0][is_exclusive]
    priors = cells.priors.T[is_exclusive]
    digits = cells.digits.T[is_exclusive]
    # Spreadsheets drop trailing zeros: beside 0.47, 0.5 means 0.50, and 0 and 1 always have two decimals.
    group_digits = pd.DataFrame(digits).groupby(codes).transform("max").to_numpy().clip(max=2)
    digits = np.maximum(digits, np.where((priors == 0) | (priors == 1), 2, group_digits)).clip(0, 15)
    rounding_errors = (0.5 * 10.0**-digits).clip(max=MAX_ROUNDING_ERROR)
    in_range = np.where((priors >= 0) & (priors <= 1), priors, np.nan)
    totals, tolerances = (
        pd.DataFrame(values).groupby(codes).sum(skipna=False).to_numpy()
        for values in (in_range, rounding_errors)
    )
    groups = (
        rows[is_exclusive]
        .groupby(codes)
        .agg(group=("group", "first"), kind=("kind", "first"), row=("row", "min"), last_row=("row", "max"))
    )
    is_exact = groups["kind"].eq(Kind.EXACTLY_ONE).to_numpy()[:, None]
    excess = np.where(is_exact, np.abs(totals - 1), totals - 1) - tolerances
    group_indices, class_indices = np.divmod(np.arange(totals.size), len(cells.classes))
    sums = groups.astype({"group": "category", "kind": "category"}).iloc[group_indices].reset_index(drop=True)
    column = pd.Categorical.from_codes(class_indices, pd.Index(cells.classes))
    return sums.assign(column=column, sum=totals.ravel(), excess=excess.ravel())


def fit_ranges_to_sums(rows: pd.DataFrame, cells: Cells) -> Cells:
    """Return `cells` with the ranges of each exclusive group in `rows` moved until its sum is valid.

    Midpoints need not sum to 1. Each range then moves by the same fraction of its width, if that suffices.
    """
    widths = np.nan_to_num(cells.highs - cells.lows)
    if not widths.any():
        return cells
    priors = cells.priors.copy()
    sums = compute_group_sums(rows, cells)
    invalid_sums = sums.loc[sums["excess"] > MAX_FLOAT_ERROR, ["group", "column", "sum"]]
    for group, label, total in invalid_sums.itertuples(index=False):
        members = cells.classes.index(label), rows["group"].eq(group).to_numpy()
        total_width = widths[members].sum()
        if abs(1 - total) <= total_width / 2 + 1e-9:
            shifted = priors[members] + (1 - total) * widths[members] / total_width
            priors[members] = shifted.round(DECIMALS).clip(0, 1)
    return replace(cells, priors=priors)


def find_split_groups(rows: pd.DataFrame, cells: Cells, name: str) -> Iterator[Finding]:
    """Yield a finding for each group in `rows` whose name is on its first row only.

    Args:
        rows: The `group`, `concept` and `declared` kind of each concept, indexed by row number.
        cells: The parsed values, whose sums show whether the rows are one group.
        name: The table's name in messages.
    """
    is_grouped = rows["group"].ne("").to_numpy()
    is_singleton = is_grouped & ~rows["group"].duplicated(keep=False).to_numpy()
    has_only_singletons = bool((is_singleton == is_grouped).all())  # True of every unmerged table.
    for first in map(int, np.flatnonzero(is_singleton[:-1] & ~is_grouped[1:])):
        declared = rows["declared"].iloc[first]
        if declared == Kind.INDEPENDENT:
            continue
        below = is_grouped[first + 1 :]
        end = first + 1 + (int(below.argmax()) if below.any() else len(below))
        cumulative_sums = cells.priors[:, first:end].cumsum(axis=1)[:, 1:]
        class_fraction = (np.abs(cumulative_sums - 1) <= SPLIT_GROUP_TOLERANCE).mean(axis=0).max()
        is_certain = bool(declared) or class_fraction == 1 or (has_only_singletons and class_fraction >= 0.5)
        if is_certain or has_only_singletons:
            row = int(rows.index[first])
            message = (
                f'{name}, row {row}, column "group": "{rows["group"].iloc[first]}" is on this row only, '
                "as a merged cell is once saved as CSV, so "
                f"{format_names(rows['concept'].iloc[first + 1 : end], 3)} "
                "below would count as ungrouped. Repeat the group's name on each of its rows, or give the "
                '.xlsx. If this concept has no siblings, write "independent" beside it in a `kind` column.'
            )
            yield Finding("error" if is_certain else "warning", "split-group", message, row, "group")
