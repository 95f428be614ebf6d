"""The uncertainty of each cell, derived from a table's provenance."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from pcp_priors.provenance import CountProvenance, LLMProvenance, PoolProvenance, Provenance
from pcp_priors.provenance.cells import is_rounded_from, tabulate_cells


@dataclass(frozen=True, eq=False)
class CellUncertainty:
    """How precisely each cell is known. All arrays have shape (n_classes, n_concepts).

    Attributes:
        kind: "count", "range", "model" (model-labelled), or "" for a typed or edited cell.
        sample_size: The number of images behind the cell, or NaN. It is set in every "count" cell.
        low: The lower end of a "range" cell, or NaN.
        high: The upper end of a "range" cell, or NaN.
    """

    kind: NDArray[np.str_]
    sample_size: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]


def compute_uncertainty(
    provenance: Provenance | None, classes: Sequence[str], ids: Sequence[str], priors: NDArray[np.float64]
) -> CellUncertainty:
    """Return the uncertainty that `provenance` records for `priors`, whose axes are `classes` and `ids`."""
    sample_size, low, high = np.full((3, *priors.shape), np.nan)
    is_model_labeled = np.zeros(priors.shape, dtype=bool)
    if provenance:
        if isinstance(provenance, CountProvenance):
            pseudo_counts = provenance.pseudo_counts
            sample_size = provenance.tabulate(
                classes,
                ids,
                lambda count: count.annotated + (0 if count.prior is None else pseudo_counts) or None,
            )
        elif isinstance(provenance, LLMProvenance):
            is_model_labeled[:] = True
        elif isinstance(provenance, PoolProvenance):
            sample_size, low, high, is_model_labeled = _combine_members(provenance, classes, ids)
        is_unedited = is_rounded_from(priors, provenance.tabulate(classes, ids, attrgetter("frequency")))
        frequency, *reported = (
            tabulate_cells(provenance.reported, classes, ids, attrgetter(name))
            for name in ("frequency", "sample_size", "low", "high")
        )
        is_reported = is_rounded_from(priors, frequency)
        recorded = np.where(is_unedited, [sample_size, low, high], np.nan)
        sample_size, low, high = np.where(is_reported, reported, recorded)
        is_model_labeled &= is_unedited & ~is_reported
    kind = np.select(
        [~np.isnan(low), ~np.isnan(sample_size), is_model_labeled], ["range", "count", "model"], ""
    )
    return CellUncertainty(kind, sample_size, low, high)


def compute_cell_weights(
    weights: Sequence[float], opinions: NDArray[np.float64], sample_sizes: NDArray[np.float64] | None
) -> NDArray[np.float64]:
    """Return the relative weight of each pooled table in each cell.

    Args:
        weights: One weight for each table.
        opinions: Shape (n_tables, n_classes, n_concepts). A NaN cell is not reported, and gets weight 0.
        sample_sizes: To weight by counts, the same shape as `opinions`. NaN counts as one image.
    """
    cell_weights = np.divide(weights, max(weights))[:, None, None] * ~np.isnan(opinions)
    return cell_weights if sample_sizes is None else cell_weights * np.nan_to_num(sample_sizes, nan=1)


def _combine_members(
    pool: PoolProvenance, classes: Sequence[str], ids: Sequence[str]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
    """Return the sample size, the low and high ends, and the model-labelled mask of the pooled cells."""
    opinions = pool.tabulate_opinions(classes, ids)
    members = [
        compute_uncertainty(member.provenance, classes, ids, values)
        for member, values in zip(pool.members, opinions, strict=True)
    ]
    kinds, sizes, lows, highs = (
        np.stack([getattr(member, name) for member in members])
        for name in ("kind", "sample_size", "low", "high")
    )
    is_missing = np.isnan(opinions)
    weights = compute_cell_weights(
        [m.weight for m in pool.members], opinions, sizes if pool.by_counts else None
    )
    with np.errstate(invalid="ignore"):  # No member reports a cell that was added after pooling.
        # The size of one sample with the variance of the weighted mean: the total, when pooled by counts.
        sample_size = weights.sum(axis=0) ** 2 / np.where(is_missing, 0, weights**2 / sizes).sum(axis=0)
    low = np.fmin.reduce([*opinions, *lows])
    high = np.fmax.reduce([*opinions, *highs])
    is_model_labeled = kinds == "model"
    is_uniform = ((kinds == "count") | is_missing).all(axis=0) | (is_model_labeled | is_missing).all(axis=0)
    low, high = np.where(~is_uniform & (high > low), [low, high], np.nan)
    return sample_size, low, high, is_model_labeled.any(axis=0)
