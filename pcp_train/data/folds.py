"""Grouped, stratified cross-validation, and the data set for a final model on all rows."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Manifest
from pcp_priors.provenance import CountProvenance
from pcp_priors.text import format_count, format_names
from pcp_train.data.dataset import (
    SplitDataset,
    build_datasets,
    check_settings,
    find_example_rows,
    load_training_data,
)
from pcp_train.data.examples import average_reader_labels, read_reader_labels
from pcp_train.data.grouping import log_grouping
from pcp_train.data.layouts import to_sheet_list
from pcp_train.data.loading import LoadedData
from pcp_train.data.recounting import describe_remedy, exclude_counted_rows, find_counted_rows
from pcp_train.data.splits import VALIDATION_FRACTION, get_group_ids, make_folds, make_validation_split
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.settings import Settings

log = logging.getLogger(__name__)


def prepare_folds(
    data: Sheet,
    table: PriorTable,
    settings: Settings,
    examples: Sheet | Iterable[Sheet],
    layout: Layout | None,
    skip_unreadable: bool,
    n_folds: int,
) -> tuple[LoadedData, list[SplitDataset], SplitDataset]:
    """Load a data set, and return it with the result of `split_into_folds` for `n_folds`.

    See `prepare_dataset` for the other parameters.
    """
    _check_fold_count(n_folds)
    loaded = load_training_data(data, table, layout, skip_unreadable)
    folds, final = split_into_folds(loaded, table, n_folds, to_sheet_list(examples))
    for dataset in (*folds, final):
        check_settings(dataset, settings)
    return loaded, folds, final


def split_into_folds(
    data: LoadedData, table: PriorTable, n_folds: int, examples: Sequence[Sheet] = ()
) -> tuple[list[SplitDataset], SplitDataset]:
    """Split a data set for cross-validation. Its own split is ignored.

    Args:
        data: Rows from `hash_images`.
        table: The prior table. If it was counted from these rows, it is recounted for each fold.
        n_folds: The number of folds, at least 2.
        examples: Sheets of annotations to train on. An example is a test row in one fold, where it is
            neither used nor scored, and a training row in the others.

    Returns:
        The folds, over which each row is a test row once, and the data set for the final model, which has no
        test rows. All have a validation split, and the same rows, classes and concepts.
    """
    _check_fold_count(n_folds)
    manifest = data.manifest
    rows = manifest.rows
    log_grouping(manifest)
    if manifest.has_splits:
        log.warning(f"The data's own split is not used: {n_folds} folds are made from all its rows.")
    groups = get_group_ids(rows)
    if groups.nunique() < n_folds:
        raise InputError(
            f"folds (--folds) is {n_folds}, but {manifest.source} has only "
            f"{format_count(groups.nunique(), 'independent group')} of images. Choose fewer folds."
        )
    fold_indices = make_folds(rows, n_folds)
    _check_class_coverage(manifest, table, fold_indices, n_folds)
    reader_labels = read_reader_labels(examples, rows, table)
    example_labels = average_reader_labels(reader_labels, rows)
    is_example = pd.Series(find_example_rows(example_labels), rows.index)
    is_example_group = groups.isin(groups[is_example])
    is_counted = find_counted_rows(table, manifest)
    if is_counted.all():
        raise InputError(
            f"{manifest.source} cannot be cross-validated: the table was counted from all its images or "
            f"patients. {describe_remedy(table)}"
        )
    is_scored = exclude_counted_rows(~is_example, is_counted, table, manifest)

    def assign_splits(fold: int) -> Manifest:
        is_test = fold_indices.eq(fold)
        # Each fold validates on the next one's patients, so that pooled validation rows are distinct.
        ranks = (fold_indices[~is_test] - fold) % n_folds if fold < n_folds else None
        splits = make_validation_split(rows[~is_test], VALIDATION_FRACTION, ranks).reindex(rows.index)
        splits = splits.mask(is_example_group, "train").mask(is_test, "test")
        return replace(manifest, rows=rows.assign(split=splits, scored=is_test & is_scored))

    if isinstance(table.provenance, CountProvenance):  # Recounting keeps all concepts that are declared.
        table = replace(table, provenance=replace(table.provenance, declared=True))
    manifests = [assign_splits(fold) for fold in range(n_folds + 1)]
    *folds, final = build_datasets(manifests, table, example_labels)
    return folds, replace(final, reader_labels=reader_labels)


def _check_fold_count(n_folds: object) -> None:
    if not isinstance(n_folds, int) or n_folds < 2:
        raise InputError(f"folds (--folds) must be an integer of at least 2, got {n_folds!r}.")


def _check_class_coverage(
    manifest: Manifest, table: PriorTable, fold_indices: pd.Series[int], n_folds: int
) -> None:
    labels = manifest.rows["label"]
    table = table.resolve_parents(labels.unique())
    counts = fold_indices.groupby(get_parent_indices(table, labels)).nunique()
    counts = counts.rename(dict(enumerate(get_diagnoses(table))))
    if counts.lt(2).any():
        raise InputError(
            f"{manifest.source} cannot be cross-validated: all images of "
            f"{format_names(counts.index[counts.lt(2)], 10)} fall into one fold, which leaves none to train "
            "on. Each class needs images of at least two patients. Add some, or omit folds (--folds)."
        )
    if counts.lt(n_folds).any():
        log.warning(
            f"Some folds have no test image of {format_names(counts.index[counts.lt(n_folds)], 10)}: there "
            f"are too few patients or images for {n_folds} folds. The pooled scores include every class."
        )
