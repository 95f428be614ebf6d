"""Stratified assignment of groups of samples, such as patients, to splits or folds."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def assign_groups(
    labels: NDArray[np.intp], groups: NDArray[Any], assign: Callable[[list[int]], Sequence[object]]
) -> NDArray[Any]:
    """Assign each group to a partition, one class at a time.

    scikit-learn's `StratifiedGroupKFold` is not used: it may leave a small class without a training sample.

    Args:
        labels: (n_samples,) class indices. A group with several classes counts toward the rarest.
        groups: (n_samples,) group ids.
        assign: Maps the sizes of one class's groups, in order of first appearance, to their partitions.

    Returns:
        (n_samples,) each sample's partition.
    """
    _, first_indices, group_indices, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    rarity_ranks = np.bincount(labels).argsort(kind="stable").argsort()
    strata = np.full(len(sizes), len(rarity_ranks))
    np.minimum.at(strata, group_indices, rarity_ranks[labels])
    order = np.lexsort([first_indices, strata])
    by_stratum = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)
    partitions = np.array([partition for each in by_stratum for partition in assign(sizes[each].tolist())])
    return partitions[order.argsort()][group_indices]


def assign_folds(labels: NDArray[np.intp], groups: NDArray[Any], n_folds: int) -> NDArray[np.intp]:
    """Return a stratified fold index for each sample. See `assign_groups` for `labels` and `groups`."""
    return assign_groups(labels, groups, lambda sizes: [index % n_folds for index in range(len(sizes))])
