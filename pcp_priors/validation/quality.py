"""Warnings about a valid table: what a model cannot learn from it, and cells with small samples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from pcp_priors.provenance import CountProvenance
from pcp_priors.table import PriorTable
from pcp_priors.text import format_count, format_names, normalize_name
from pcp_priors.validation.identifiability import CONCEPT_TOLERANCE, find_constant_concepts
from pcp_priors.validation.report import MAX_FINDINGS_PER_CODE, Finding, summarize_omitted

CLASS_TOLERANCE = 0.05  # classes whose priors differ by no more than this are indistinct
MIN_ANNOTATED_IMAGES = 10  # below this, a cell's 95% interval can be wider than 0.5
PREDICTION_HEADINGS = ("fold", "ood_score", "out_of_distribution")


def find_quality_warnings(table: PriorTable, rows: Sequence[int], name: str) -> Iterator[Finding]:
    """Yield the warnings of `table`, whose concepts are in `rows` and whose name in messages is `name`."""
    for similar in _iter_similar_rows(table.priors, CLASS_TOLERANCE):
        labels = [table.classes[index] for index in similar]
        message = (
            f"{name}: the classes {format_names(labels, 5)} differ by {CLASS_TOLERANCE} at most in every "
            "row, so no concept tells them apart. Add a finding in which they differ, or merge them."
        )
        yield Finding("warning", "indistinct-classes", message, column=labels[1])

    is_constant = find_constant_concepts(table)
    for index in map(int, np.flatnonzero(is_constant)):
        message = (
            f'{name}, row {rows[index]}: "{table.ids[index]}" is about as common in every class, so '
            "class labels cannot teach it. Check its values, delete it, or distrust its predictions."
        )
        yield Finding("warning", "constant-concept", message, rows[index], "concept")

    varying = np.flatnonzero(~is_constant)
    for similar in _iter_similar_rows(table.priors.T[varying], CONCEPT_TOLERANCE):
        first, second = (rows[index] for index in varying[similar[:2]])
        ids = [table.ids[index] for index in varying[similar]]
        message = (
            f"{name}, rows {first} and {second}: {format_names(ids, 5)} have "
            "the same values in every class, so class labels teach them as one finding. Keep one, or add a "
            "class in which they differ."
        )
        yield Finding("warning", "indistinct-concepts", message, second, "concept")

    yield from _find_misspelled_groups(table, rows, name)
    yield from _find_heading_conflicts(table, rows, name)

    if isinstance(table.provenance, CountProvenance):
        # A small subtype is already shrunk toward its parent.
        annotated = table.map_provenance(lambda count: count.annotated if count.prior is None else None)
        sparse_cells = np.argwhere((annotated < MIN_ANNOTATED_IMAGES) & ~table.edited)
        for label, concept in sparse_cells[:MAX_FINDINGS_PER_CODE].tolist():
            message = (
                f'{name}, row {rows[concept]}, column "{table.classes[label]}": counted from only '
                f"{format_count(int(annotated[label, concept]), 'image')}. Annotate at least "
                f"{MIN_ANNOTATED_IMAGES}, or have an expert set the value."
            )
            yield Finding("warning", "few-images", message, rows[concept], table.classes[label])
        yield from summarize_omitted("warning", "few-images", name, len(sparse_cells))


def _find_heading_conflicts(table: PriorTable, rows: Sequence[int], name: str) -> Iterator[Finding]:
    """These names are warnings, not errors, because stored tables may have them."""
    reported = set()
    for concept, row in zip(table.concepts, rows, strict=True):
        heading = normalize_name(concept.column)
        if heading in PREDICTION_HEADINGS and heading not in reported:
            reported.add(heading)
            message = (
                f'{name}, row {row}: "{concept.column}" is also a standard column of predictions, which will '
                f'be named "{table.get_unique_heading(heading)}" instead. Rename it to avoid that.'
            )
            yield Finding("warning", "reserved-name", message, row, "concept")


def _find_misspelled_groups(table: PriorTable, rows: Sequence[int], name: str) -> Iterator[Finding]:
    """A typo in the name of a group of two gives two yes/no concepts, whose sum is not checked."""
    sizes = Counter(concept.group for concept in table.concepts)
    for index, pair in enumerate(pairwise(table.concepts)):
        are_singletons = all(concept.group and sizes[concept.group] == 1 for concept in pair)
        if are_singletons and np.allclose(
            table.priors[:, index : index + 2].sum(axis=1), 1, atol=CONCEPT_TOLERANCE / 2
        ):
            message = (
                f"{name}, rows {rows[index]} and {rows[index + 1]}: the values add up to 1 in every class, "
                f"but the groups {format_names(concept.group for concept in pair)} differ, so these count "
                "as two yes/no findings. If they are one group, spell its name alike."
            )
            yield Finding("warning", "misspelt-group", message, rows[index + 1], "group")


def _iter_similar_rows(profiles: NDArray[np.float64], tolerance: float) -> Iterator[NDArray[np.intp]]:
    """Yield sets of rows of `profiles` that are within `tolerance` of their first row in every column."""
    if len(profiles) < 2:
        return
    # The columns with the highest variance eliminate most pairs, so few reach the later blocks.
    profiles = profiles[:, np.argsort(-profiles.var(axis=0))]
    blocks = np.split(profiles, [4, 16, 64, 256], axis=1)
    remaining = np.arange(len(profiles))
    while len(remaining) > 1:
        candidates = remaining
        for block in blocks:
            candidates = candidates[
                (np.abs(block[candidates] - block[remaining[0]]) <= tolerance + 1e-9).all(axis=1)
            ]
        if len(candidates) > 1:
            yield candidates
        remaining = np.setdiff1d(remaining, candidates, assume_unique=True)
