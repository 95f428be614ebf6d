"""Counting a table again on training rows, so that held-out rows leave no trace in it."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pcp_priors.annotations import parse_annotations
from pcp_priors.concepts import Concept, Kind
from pcp_priors.counting.frequencies import count_frequencies, validate_counted_table
from pcp_priors.manifest import Manifest
from pcp_priors.pooling import get_pool_members, pool_aligned_tables
from pcp_priors.provenance import DECIMALS, CountProvenance, PoolProvenance, Provenance
from pcp_priors.table import PriorTable

log = logging.getLogger(__name__)

EPSILON = 1e-12


def recount_table(
    table: PriorTable,
    training: Manifest,
    has_leak: Callable[[Provenance], bool] = lambda provenance: bool(provenance.images),
) -> PriorTable:
    """Count the unedited cells of a table again.

    Edited cells and concepts without a column in `training` keep their values, and the other cells of their
    exclusive group are scaled to the remainder. A subtype without training rows gets its parent's
    frequencies. If the concepts were inferred from a sheet, answers that no training row has are dropped.

    Args:
        table: A counted or pooled table.
        training: The rows to count. A row's class is its label, or `LABEL:VALUE` if the table has that.
        has_leak: Returns whether a member of a pool, by its provenance, needs to be recounted.

    Returns:
        The validated table, with the provenance of the new counts.
    """
    if isinstance(table.provenance, CountProvenance) and not table.provenance.declared:
        concept_labels = parse_annotations(training.annotations, table.concepts).concept_labels
        concepts = _select_observed_concepts(table, concept_labels)
        table = replace(table.reorder(table.classes, [concept.id for concept in concepts]), concepts=concepts)
    return validate_counted_table(_recount_cells(table, training, has_leak), training)


def _recount_cells(
    table: PriorTable, training: Manifest, has_leak: Callable[[Provenance], bool]
) -> PriorTable:
    provenance = table.provenance
    if isinstance(provenance, PoolProvenance):
        members = [
            _recount_cells(member, training, has_leak)
            if member.provenance and has_leak(member.provenance)
            else member
            for member in get_pool_members(table, provenance)
        ]
        names = [member.name for member in provenance.members]
        weights = [member.weight for member in provenance.members]
        pooled = pool_aligned_tables(members, names, weights, by_counts=provenance.by_counts)
        return _merge_cells(table, table.edited, pooled)
    is_fixed = table.edited | ~parse_annotations(training.annotations.iloc[:0], table.concepts).has_column
    is_declared = isinstance(provenance, CountProvenance) and provenance.declared
    return _merge_cells(table, is_fixed, count_frequencies(training, table.vocabulary, is_declared))


def _merge_cells(table: PriorTable, is_fixed: NDArray[np.bool_], recounted: PriorTable) -> PriorTable:
    """Return `table`'s cells where `is_fixed`, and `recounted`'s cells and provenance otherwise."""
    priors = np.where(is_fixed, table.priors, recounted.priors)
    for variable in table.variables:
        if variable.kind is not Kind.INDEPENDENT:
            members = list(variable.members)
            priors[:, members] = _scale_free_cells(priors[:, members], is_fixed[:, members], variable.kind)
    return replace(table, priors=priors, provenance=recounted.provenance)


def _scale_free_cells(
    priors: NDArray[np.float64], is_fixed: NDArray[np.bool_], kind: Kind
) -> NDArray[np.float64]:
    """Scale one exclusive group's `priors`, shape (n_classes, n_members), to fit beside its fixed cells."""
    remainder = np.clip(1 - (priors * is_fixed).sum(axis=1, keepdims=True), 0, None)
    free_priors = (priors + EPSILON) * ~is_fixed  # Free cells that are all 0 get equal parts.
    scale = remainder / free_priors.sum(axis=1, keepdims=True).clip(min=EPSILON)
    if kind is Kind.AT_MOST_ONE:
        scale = scale.clip(max=1)
    return np.where(
        is_fixed | ~is_fixed.any(axis=1, keepdims=True), priors, (free_priors * scale).round(DECIMALS)
    )


def _select_observed_concepts(table: PriorTable, concept_labels: NDArray[np.float64]) -> tuple[Concept, ...]:
    """Return `table`'s concepts without what only held-out rows added: a rare answer, or "(none)"."""
    concepts = dict(enumerate(table.concepts))
    for variable in table.variables:
        labels = concept_labels[:, variable.members]
        labels = labels[~np.isnan(labels).any(axis=1)]
        if variable.kind is Kind.INDEPENDENT or not labels.any() or table.edited[:, variable.members].any():
            continue
        is_observed = labels.any(axis=0)
        kind = Kind.EXACTLY_ONE if labels.any(axis=1).all() else Kind.AT_MOST_ONE
        if is_observed.sum() == 1:
            kind = Kind.INDEPENDENT
        for member, observed in zip(variable.members, is_observed, strict=True):
            if observed:
                concepts[member] = replace(concepts[member], kind=kind)
            else:
                log.warning(f'No training image shows "{concepts.pop(member).id}", so it is left out.')
    return tuple(concepts.values())
