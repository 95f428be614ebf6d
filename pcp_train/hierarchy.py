"""Subtypes and their parents. Concepts are learned from a table's classes; predictions are of diagnoses."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from pcp_priors import InputError, PriorTable
from pcp_priors.text import format_names, get_indices, normalize_name


def get_diagnoses(table: PriorTable) -> tuple[str, ...]:
    """Return the predicted labels of `table`: each class's parent, or the class itself if it has none."""
    return tuple(dict.fromkeys(_get_parents(table).values()))


def get_parent_indices(table: PriorTable, labels: Iterable[str]) -> NDArray[np.intp]:
    """Return the index in `get_diagnoses(table)` of each of `labels`, which are classes or diagnoses."""
    parents = _get_parents(table)
    indices = get_indices((parents.get(label, label) for label in labels), get_diagnoses(table))
    return np.array(indices, dtype=np.intp)


def build_membership_matrix(table: PriorTable) -> NDArray[np.float64]:
    """Return the (n_classes, n_diagnoses) indicator matrix that sums `table`'s classes by diagnosis."""
    return np.eye(len(get_diagnoses(table)))[get_parent_indices(table, table.classes)]


def choose_positive_class(table: PriorTable, positive: str | None, training_labels: NDArray[np.intp]) -> str:
    """Return the diagnosis of `table` that a target sensitivity refers to.

    It is the one that `positive` names or, if that is None, the rarest among the diagnosis indices in
    `training_labels`.
    """
    diagnoses = get_diagnoses(table)
    if positive is None:
        return min(
            zip(np.bincount(training_labels, minlength=len(diagnoses)).tolist(), diagnoses, strict=True)
        )[1]
    for name in diagnoses:
        if normalize_name(name) == normalize_name(table.find_class(positive) or positive):
            return name
    raise InputError(f'positive (--positive) is "{positive}", which is not one of {format_names(diagnoses)}.')


def _get_parents(table: PriorTable) -> dict[str, str]:
    return {each.name: each.parent or each.name for each in table.vocabulary.diagnoses}
