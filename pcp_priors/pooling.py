"""The weighted mean of several tables, from experts, models or publications."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pcp_priors.concepts import Concept, Kind, Vocabulary, build_variables, merge_descriptions
from pcp_priors.errors import InputError
from pcp_priors.provenance import DECIMALS, CellRecords, Estimate, PoolMember, PoolProvenance, freeze_cells
from pcp_priors.provenance.uncertainty import compute_cell_weights
from pcp_priors.table import PriorTable
from pcp_priors.table_io import ConceptSource, TableSource, read_partial_table
from pcp_priors.text import format_indented_list
from pcp_priors.validation.consistency import align_table
from pcp_priors.validation.rules import require_valid_table


def pool(
    tables: Sequence[TableSource],
    weights: Sequence[float] | None = None,
    concepts: ConceptSource = None,
    *,
    by_counts: bool = False,
) -> PriorTable:
    """Average tables that have the same classes and concepts, matched by name.

    Args:
        tables: Two or more tables. A cell may be empty if another table reports it.
        weights: One positive weight for each table. They are equal by default.
        concepts: A concept file to use instead of each table's own.
        by_counts: Whether to also weight each cell by its sample size, which every cell must then have.

    Returns:
        The pooled table, with each member's values in its provenance.
    """
    weights = [1.0] * len(tables) if weights is None else [*map(float, weights)]
    if len(tables) < 2:
        raise InputError("A pool needs two tables or more.")
    if len(weights) != len(tables) or not all(0 < weight < math.inf for weight in weights):
        raise InputError(f"Give one weight above 0 for each of the {len(tables)} tables, in their order.")
    sources = [str(t) if isinstance(t, str | os.PathLike) else f"table {n}" for n, t in enumerate(tables, 1)]
    members = [read_partial_table(table, concepts) for table in tables]
    members = [
        align_table(member, members[0], source, sources[0])
        for member, source in zip(members, sources, strict=True)
    ]
    _check_cells(members, sources, by_counts)
    names = [Path(source).name for source in sources]  # A directory name may be identifying.
    if len(set(names)) < len(names):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return require_valid_table(pool_aligned_tables(members, names, weights, by_counts), "the pooled table")


def pool_aligned_tables(
    tables: Sequence[PriorTable], names: Sequence[str], weights: Sequence[float], by_counts: bool = False
) -> PriorTable:
    """Average tables whose classes and concepts are in the same order.

    Args:
        tables: The members, with NaN in the cells that they do not report.
        names: The name of each member in the provenance.
        weights: The weight of each member.
        by_counts: Whether to also weight each cell by its sample size.
    """
    vocabulary = tables[0].vocabulary
    if described := next((table.vocabulary for table in tables if not table.vocabulary.is_bare), None):
        vocabulary = merge_descriptions(vocabulary, described)
    rows = zip(vocabulary.concepts, zip(*(table.concepts for table in tables), strict=True), strict=True)
    vocabulary = replace(vocabulary, concepts=tuple(_merge_notes(*row, names) for row in rows))
    opinions = np.stack([table.priors for table in tables])
    sample_sizes = np.stack([table.uncertainty.sample_size for table in tables]) if by_counts else None
    cell_weights = compute_cell_weights(weights, opinions, sample_sizes)
    priors, estimates = average_estimates(vocabulary, opinions, cell_weights, PoolProvenance.decimals)
    members = [
        PoolMember(name, weight, table.provenance and replace(table.provenance, concept_file=""))
        for name, weight, table in zip(names, weights, tables, strict=True)
    ]
    provenance = PoolProvenance.from_members(members, estimates, by_counts)
    return PriorTable.from_vocabulary(vocabulary, priors, provenance)


def get_pool_members(table: PriorTable, pool: PoolProvenance) -> list[PriorTable]:
    """Return the tables that `pool` averaged into `table`. A cell added since has `table`'s value in each."""
    opinions = pool.tabulate_opinions(table.classes, table.ids)
    opinions = np.where(np.isnan(opinions).all(axis=0), table.priors, opinions)
    return [
        replace(table, priors=priors, provenance=member.provenance)
        for member, priors in zip(pool.members, opinions, strict=True)
    ]


def average_estimates(
    vocabulary: Vocabulary, opinions: NDArray[np.float64], weights: NDArray[np.float64] | None, decimals: int
) -> tuple[NDArray[np.float64], CellRecords[Estimate]]:
    """Average several estimates of each cell, and rescale exclusive groups to a valid sum.

    Args:
        vocabulary: The classes and concepts.
        opinions: Shape (n_opinions, n_classes, n_concepts), NaN where a cell is not reported.
        weights: The same shape as `opinions`, or None for equal weights.
        decimals: The precision of the result.

    Returns:
        The mean, of shape (n_classes, n_concepts), and each cell's record.
    """
    mean = np.ma.filled(np.ma.average(np.ma.masked_invalid(opinions), axis=0, weights=weights), np.nan)
    for variable in build_variables(vocabulary.concepts):
        if variable.kind is not Kind.INDEPENDENT:  # 0.33 three times is valid, and 0.3300 three times is not.
            total = mean[:, variable.members].sum(axis=1, keepdims=True)
            mean[:, variable.members] /= total.clip(min=1e-12 if variable.kind is Kind.EXACTLY_ONE else 1)
    mean = mean.round(decimals)
    by_cell = np.ma.masked_invalid(np.moveaxis(opinions.round(DECIMALS), 0, -1)).tolist()  # NaN becomes None.
    estimates = {
        label: {
            id: Estimate(prior, tuple(values))
            for id, prior, values in zip(vocabulary.ids, row, cells, strict=True)
        }
        for label, row, cells in zip(vocabulary.classes, mean.tolist(), by_cell, strict=True)
    }
    return mean, freeze_cells(estimates)


def _merge_notes(concept: Concept, versions: Sequence[Concept], names: Sequence[str]) -> Concept:
    """Return `concept` with the notes and sources of its `versions` in the tables `names`."""
    notes = (
        f"{name}: {version.notes}" for name, version in zip(names, versions, strict=True) if version.notes
    )
    sources = (version.source for version in versions if version.source)
    return replace(concept, notes="; ".join(dict.fromkeys(notes)), source="; ".join(dict.fromkeys(sources)))


def _check_cells(tables: Sequence[PriorTable], names: Sequence[str], by_counts: bool) -> None:
    def format_cells(mask: NDArray[np.bool_]) -> str:
        cells = (
            f'"{tables[0].ids[column]}" in "{tables[0].classes[row]}"' for row, column in np.argwhere(mask)
        )
        return format_indented_list(cells, 10)

    is_missing = np.isnan(np.stack([table.priors for table in tables]))
    if (is_unreported := is_missing.all(axis=0)).any():
        raise InputError(
            f"These cells are empty or not reported in every table:\n{format_cells(is_unreported)}\n"
            "Fill each in at least one table, or delete its row from all."
        )
    for table, name, is_skipped in zip(tables, names, is_missing, strict=True):
        if by_counts and (lacks_counts := np.isnan(table.uncertainty.sample_size) & ~is_skipped).any():
            raise InputError(
                f"by_counts=True (--by-counts) needs counts, and {name} has none for:\n"
                f"{format_cells(lacks_counts)}\n"
                'Write such cells as 12/40, or put the class size in the heading, as in "benign (n = 40)".'
            )
