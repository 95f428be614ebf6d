"""Stratified splits that keep a patient's images, and the copies of an image, in one split."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from pcp_priors.manifest import find_connected_components
from pcp_priors.text import normalize_name
from pcp_train.stratification import assign_groups

N_FOLDS = 5  # The paper's cross-validation.
TEST_FRACTION = 1 / N_FOLDS
VALIDATION_FRACTION = 0.1


def make_splits(rows: pd.DataFrame, fold: int | None = None) -> pd.Series[str]:
    """Split rows by group, stratified by label. Row order and file names have no effect.

    Args:
        rows: The columns `label`, `patient` and `digest`.
        fold: A fold below `N_FOLDS`, over which each row is a test row once. None makes a single split.

    Returns:
        "train", "val" or "test" for each row.
    """
    if fold is None:
        return _assign_by_group(rows, _assign_splits)
    return _assign_by_group(rows, lambda sizes: _assign_fold_splits(len(sizes), fold))


def make_folds(rows: pd.DataFrame, n_folds: int) -> pd.Series[int]:
    """Return a fold index below `n_folds` for each of `rows`, which are as in `make_splits`."""
    fold_sizes = [0] * n_folds

    def assign_class_folds(sizes: list[int]) -> list[int]:
        # Each group, largest first, goes to the fold with the fewest rows of its class, then of all classes.
        heap = sorted((0, size, fold) for fold, size in enumerate(fold_sizes))
        folds = [0] * len(sizes)
        for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
            class_size, _, fold = heap[0]
            folds[index] = fold
            fold_sizes[fold] += sizes[index]
            heapq.heapreplace(heap, (class_size + sizes[index], fold_sizes[fold], fold))
        return folds

    return _assign_by_group(rows, assign_class_folds)


def make_validation_split(
    rows: pd.DataFrame, fraction: float, ranks: pd.Series[int] | None = None
) -> pd.Series[str]:
    """Return "val" for about `fraction` of each class of `rows`, lowest `ranks` first, and else "train"."""

    def assign_class_splits(sizes: list[int]) -> list[str]:
        splits = _fill_quotas(sizes, {"val": fraction})
        if "val" not in splits and len(sizes) > 2:
            splits[sizes.index(min(sizes))] = "val"
        return splits

    return _assign_by_group(rows, assign_class_splits, ranks)


def find_leaked_rows(rows: pd.DataFrame, split: str = "test") -> pd.Series[bool]:
    """Return which `rows` of `split` share their group with a training or validation row of another split."""
    groups = get_group_ids(rows)
    is_in_split = rows["split"].eq(split)
    return is_in_split & groups.isin(groups[~is_in_split & rows["split"].ne("test")])


def get_group_ids(rows: pd.DataFrame) -> pd.Series[int]:
    """Return an id shared by the `rows` that a patient, equal content or a re-saved copy links."""
    content = rows.get("canonical_digest", rows["digest"])
    return find_connected_components(content, rows["patient"].map(normalize_name))


def _assign_by_group(
    rows: pd.DataFrame, assign: Callable[[list[int]], Sequence[object]], ranks: pd.Series[int] | None = None
) -> pd.Series[Any]:
    """Apply `assign_groups` in order of `ranks` and then of digest, so that the row order has no effect."""
    ranked = rows.assign(group=get_group_ids(rows), rank=0 if ranks is None else ranks)
    ordered = ranked.sort_values(["rank", "digest"])
    labels = pd.factorize(ordered["label"].map(normalize_name), sort=True)[0]
    partitions = assign_groups(labels, ordered["group"].to_numpy(), assign)
    return pd.Series(partitions, ordered.index).reindex(rows.index)


def _assign_splits(sizes: list[int]) -> list[str]:
    """Return a split for each group of one class. Training always gets one, and test too if there are two."""
    splits = _fill_quotas(sizes, {"test": TEST_FRACTION, "val": VALIDATION_FRACTION})
    if "test" not in splits and len(sizes) > 1:
        splits[sizes.index(min(sizes))] = "test"
    return splits


def _fill_quotas(sizes: list[int], fractions: Mapping[str, float]) -> list[str]:
    """Assign each group to the first split with a quota of over half its size left, or else to "train"."""
    quotas = {split: fraction * sum(sizes) for split, fraction in fractions.items()}
    splits = []
    for size in sizes:
        split = next((split for split, quota in quotas.items() if quota > size / 2), "train")
        if split != "train":
            quotas[split] -= size
        splits.append(split)
    return splits


def _assign_fold_splits(group_count: int, fold: int) -> list[str]:
    """Of each ten groups of a class, assign two to "test" and one to "val"."""
    offsets = [(index - fold) % (2 * N_FOLDS) for index in range(group_count)]
    return ["test" if offset % N_FOLDS == 0 else "val" if offset == 3 else "train" for offset in offsets]
