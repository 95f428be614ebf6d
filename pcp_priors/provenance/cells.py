"""The record of one cell's origin: a count, an average of estimates, or a published value."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcp_priors.text import normalize_name

DECIMALS = 6
Z_95 = 1.959964  # 95% of a normal distribution lies within this many standard deviations of its mean.

type CellRecords[T] = frozendict[str, frozendict[str, T]]  # By class, then by concept id.


class Count(NamedTuple):
    """A cell that was counted from annotations."""

    present: int
    annotated: int
    prior: float | None = None  # The value after shrinkage toward the parent class, for a subtype.

    @property
    def frequency(self) -> float:
        return round(self.present / self.annotated if self.prior is None else self.prior, DECIMALS)

    @property
    def interval(self) -> tuple[float, float]:
        return compute_wilson_interval(self.frequency, self.annotated) if self.annotated else (0.0, 1.0)


class Estimate(NamedTuple):
    """A cell that is the mean of `opinions`: one for each LLM sample or pooled table."""

    frequency: float
    opinions: tuple[float | None, ...]  # None where a pooled table does not report the cell.

    @property
    def interval(self) -> tuple[float, float]:
        values = [opinion for opinion in self.opinions if opinion is not None]
        return min(values), max(values)

    @property
    def spread(self) -> float:
        low, high = self.interval
        return round(high - low, DECIMALS)


class ReportedValue(NamedTuple):
    """A cell as a publication reports it, with its sample size or range if that is given."""

    frequency: float
    sample_size: int | None = None
    low: float | None = None
    high: float | None = None

    @property
    def interval(self) -> tuple[float, float]:
        if self.low is not None and self.high is not None:
            return self.low, self.high
        if self.sample_size:
            return compute_wilson_interval(self.frequency, self.sample_size)
        return math.nan, math.nan


def compute_wilson_interval(proportion: float, sample_size: int) -> tuple[float, float]:
    """Return Wilson's 95% interval of `proportion` in `sample_size` trials. It is valid at 0 and 1."""
    correction = Z_95**2 / sample_size
    center = proportion + correction / 2
    half_width = math.sqrt(correction * proportion * (1 - proportion) + correction**2 / 4)
    return max(0.0, (center - half_width) / (1 + correction)), min(
        1.0, (center + half_width) / (1 + correction)
    )


def freeze_cells[T](cells: Mapping[str, Mapping[str, T]]) -> CellRecords[T]:
    """Return an immutable copy of `cells`."""
    return frozendict({label: frozendict(row) for label, row in cells.items()})


def convert_cells[A, B](
    cells: Mapping[str, Mapping[str, A]], convert: Callable[[A], B]
) -> dict[str, dict[str, B]]:
    """Return `cells` with `convert` applied to each."""
    return {label: {id: convert(cell) for id, cell in row.items()} for label, row in cells.items()}


def tabulate_cells(
    cells: CellRecords[Any],
    classes: Sequence[str],
    ids: Sequence[str],
    measure: Callable[[Any], float | None],
) -> NDArray[np.float64]:
    """Return `measure` of each of `cells` as a (`classes`, `ids`) array, with NaN where there is none."""
    rows = {normalize_name(label): row for row, label in enumerate(classes)}
    columns_by_key = {normalize_name(id): column for column, id in enumerate(ids)}
    columns = {id: columns_by_key.get(normalize_name(id)) for id in set().union(*cells.values())}
    values = np.full((len(classes), len(ids)), np.nan)
    for label, class_cells in cells.items():
        if (row := rows.get(normalize_name(label))) is not None:
            for id, cell in class_cells.items():
                if columns[id] is not None:
                    values[row, columns[id]] = measure(cell)
    return values


def is_rounded_from(priors: NDArray[np.float64], recorded: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return where `priors` equal `recorded`, rounded to two decimals or more as spreadsheets save it."""
    matches = [
        np.isclose(priors, priors.round(digits), rtol=0, atol=1e-9)
        & (np.abs(priors - recorded) < 0.5 * 10.0**-digits + 1e-9)
        for digits in range(2, DECIMALS + 1)
    ]
    return np.any(matches, axis=0)
