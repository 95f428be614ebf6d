"""A data set with its splits, and a table that is independent of its held-out rows."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.annotations import encode_concept_labels
from pcp_priors.concepts import Concept, Kind
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Manifest
from pcp_priors.table import to_categorical
from pcp_priors.text import format_names, get_indices
from pcp_train.data.examples import average_reader_labels, read_reader_labels
from pcp_train.data.grouping import describe_grouping, log_grouping, warn_about_missing_splits
from pcp_train.data.layouts import to_sheet_list
from pcp_train.data.loading import LoadedData, align_labels, hash_images, load_data
from pcp_train.data.recounting import exclude_counted_rows, find_counted_rows, keep_counted_rows_in_training
from pcp_train.data.recounting import recount_without_held_out_rows as recount_without_held_out_rows
from pcp_train.data.splits import find_leaked_rows, make_splits
from pcp_train.data.subtypes import assign_training_classes, log_subtype_candidates, select_classes
from pcp_train.hierarchy import choose_positive_class, get_diagnoses, get_parent_indices
from pcp_train.images.base import ImageFile
from pcp_train.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitDataset:
    """Everything that one fit needs, except features.

    Attributes:
        manifest: Its rows also have a `digest`, a `split`, a `diagnosis`, and `scored` for the test rows to
            score. `label` is a class of `table` or, in a test row, possibly a diagnosis.
        table: The table to train with.
        recounted: Whether `table` was recounted on the training rows.
        examples: Shape (n_rows, n_concepts): the annotations that training may use, and otherwise NaN.
        original_concepts: The concepts before recounting, which may drop a rare answer.
        reader_labels: The examples of each reader, from `read_reader_labels`.
    """

    manifest: Manifest
    table: PriorTable
    recounted: bool
    examples: NDArray[np.float64]
    original_concepts: tuple[Concept, ...] = ()
    reader_labels: pd.DataFrame | None = None

    @cached_property
    def files(self) -> list[ImageFile]:
        """Each row's path and digest."""
        return [*map(ImageFile, self.manifest.rows["path"], self.manifest.rows["digest"], strict=True)]

    @cached_property
    def content_order(self) -> NDArray[np.intp]:
        """The row indices, in an order that is independent of the sheet's order."""
        return self.manifest.rows.reset_index(drop=True).sort_values(["digest", "label"]).index.to_numpy()

    @cached_property
    def is_example(self) -> NDArray[np.bool_]:
        """Whether each row has an annotation in `examples`."""
        return find_example_rows(self.examples)

    @cached_property
    def scored_indices(self) -> NDArray[np.intp]:
        """The indices of the test rows to score."""
        return np.flatnonzero(self.manifest.rows["scored"])

    @cached_property
    def grouping(self) -> str:
        """What keeps rows in one split, in sentences without any file name or id."""
        return describe_grouping(self.manifest)

    def get_split_indices(self, split: str) -> NDArray[np.intp]:
        """Return the indices of the rows of `split`, in `content_order`."""
        return self.content_order[self.manifest.rows["split"].eq(split).to_numpy()[self.content_order]]

    def get_labels(self, indices: NDArray[np.intp]) -> list[str]:
        """Return the labels of the rows at `indices`."""
        return self.manifest.rows["label"].iloc[indices].tolist()

    def get_concept_labels(
        self, indices: NDArray[np.intp], table: PriorTable | None = None
    ) -> NDArray[np.float64]:
        """Return the annotations of the rows at `indices`, for the concepts of `table` or `self.table`."""
        ids = [concept.id for concept in self.original_concepts or self.table.concepts]
        return self._concept_labels[np.ix_(indices, get_indices((table or self.table).ids, ids))]

    def get_positive_class(self, settings: Settings) -> str:
        """Return the diagnosis that `settings.sensitivity` refers to."""
        labels = get_parent_indices(self.table, self.get_labels(self.get_split_indices("train")))
        return choose_positive_class(self.table, settings.positive, labels)

    def get_split_diagnoses(self, split: str) -> list[str]:
        """Return the diagnosis of each row of `get_split_indices(split)`."""
        diagnoses = get_diagnoses(self.table)
        labels = self.get_labels(self.get_split_indices(split))
        return [diagnoses[index] for index in get_parent_indices(self.table, labels)]

    @cached_property
    def _concept_labels(self) -> NDArray[np.float64]:
        return encode_concept_labels(self.manifest.annotations, self.original_concepts or self.table.concepts)


def prepare_dataset(
    data: Sheet,
    table: PriorTable,
    settings: Settings,
    examples: Sheet | Iterable[Sheet],
    layout: Layout | None,
    skip_unreadable: bool,
) -> tuple[LoadedData, SplitDataset]:
    """Load, split and validate a data set, before any backbone is loaded.

    Args:
        data: A manifest or a directory.
        table: The prior table.
        settings: The run's settings, which the data must support.
        examples: Sheets of annotations to train on.
        layout: Overrides the detection of columns.
        skip_unreadable: Whether to leave out unreadable images.

    Returns:
        The data before and after splitting.
    """
    loaded = load_training_data(data, table, layout, skip_unreadable)
    dataset = split_dataset(loaded, table, examples=to_sheet_list(examples))
    check_settings(dataset, settings)
    return loaded, dataset


def load_training_data(
    data: Sheet, table: PriorTable, layout: Layout | None, skip_unreadable: bool
) -> LoadedData:
    """Return `data` with its labels aligned and its images hashed. See `prepare_dataset` for parameters."""
    loaded = hash_images(align_labels(load_data(data, layout, table), table), skip_unreadable)
    log_subtype_candidates(loaded.manifest, table)
    return loaded


def split_dataset(
    data: LoadedData,
    table: PriorTable,
    fold: int | None = None,
    examples: Sequence[Sheet] = (),
    *,
    score_published_split: bool = False,
) -> SplitDataset:
    """Split a data set.

    Args:
        data: Rows from `hash_images`. Their own split is used, if they have one.
        table: The prior table.
        fold: The fold to pass to `make_splits`.
        examples: Sheets of annotations to train on. Their images become training rows.
        score_published_split: Whether to score every test row of a publisher's own split, even a copy of a
            training image, as papers do.

    Returns:
        The split data set.
    """
    rows = data.manifest.rows.copy()
    if not fold:
        log_grouping(data.manifest)
    is_counted = find_counted_rows(table, data.manifest)
    if not data.manifest.has_splits:
        rows["split"] = make_splits(rows, fold)
        if fold is None:
            warn_about_missing_splits(rows)
            rows["split"] = keep_counted_rows_in_training(rows, is_counted)
    reader_labels = read_reader_labels(examples, rows, table)
    example_labels = average_reader_labels(reader_labels, rows)
    is_moved = rows["split"].ne("train") & find_example_rows(example_labels)
    if is_moved.any():
        log.warning(
            f"Examples that were validation or test images: {is_moved.sum():,} "
            f"({format_names(rows.loc[is_moved, 'image'], 3)}). They are now training images, and are not "
            "scored."
        )
        rows.loc[is_moved, "split"] = "train"
    is_published_split = data.published is not None and data.manifest.has_splits
    is_scored = _select_scored_rows(rows, score_leaks=score_published_split and is_published_split)
    rows["scored"] = exclude_counted_rows(is_scored, is_counted, table, data.manifest)
    [dataset] = build_datasets([replace(data.manifest, rows=rows)], table, example_labels)
    return replace(dataset, reader_labels=reader_labels)


def build_datasets(
    manifests: Sequence[Manifest], table: PriorTable, example_labels: NDArray[np.float64]
) -> list[SplitDataset]:
    """Adapt a table to each split of one data set, with the same classes in all.

    Args:
        manifests: The same rows, each with its own `split` and `scored` columns.
        table: The prior table.
        example_labels: The result of `average_reader_labels` for the rows and `table`.

    Returns:
        One data set for each of `manifests`.
    """
    table = table.resolve_parents(manifests[0].rows["label"].unique())
    for manifest in manifests:
        _check_training_rows(manifest, table)
    training_masks = [manifest.rows["split"].eq("train") for manifest in manifests]
    classes = assign_training_classes(manifests[0], table, training_masks)
    datasets: list[SplitDataset] = []
    for manifest in manifests:
        # Recounting comes first: it needs the original labels, and would take an added column for an edit.
        recounted = recount_without_held_out_rows(table, manifest, any(each.recounted for each in datasets))
        rows = manifest.rows.assign(label=classes["label"], diagnosis=classes["diagnosis"])
        examples = example_labels[:, get_indices(recounted.ids, table.ids)]
        examples[rows["split"].ne("train").to_numpy()] = np.nan
        selected = select_classes(recounted, classes["label"].unique().tolist())
        datasets.append(
            SplitDataset(
                replace(manifest, rows=rows), selected, recounted is not table, examples, table.concepts
            )
        )
    return datasets


def adapt_table(table: PriorTable, dataset: SplitDataset) -> PriorTable:
    """Return `dataset.table` with the priors of `table`, an alternative to the table that it was given.

    `table` is recounted if necessary. A concept that this drops occurs in no training image, so its prior
    is 0. A group that has lost a member in `dataset.table` is normalized again.
    """
    reference = dataset.table
    table = table.resolve_parents(dataset.manifest.rows["diagnosis"].unique())
    table = select_classes(recount_without_held_out_rows(table, dataset.manifest), reference.classes)
    cells = table.to_dict()
    priors = np.array([[cells[name].get(id, 0) for id in reference.ids] for name in reference.classes], float)
    reduced_groups = {concept.group for concept in table.concepts if concept.id not in reference.ids}
    for variable in reference.variables:
        group = reference.concepts[variable.members[0]].group
        if variable.kind is Kind.EXACTLY_ONE and group in reduced_groups:
            priors[:, variable.members] = to_categorical(priors, variable)
    return replace(reference, priors=priors)


def find_example_rows(example_labels: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return which rows of `example_labels`, shape (n_rows, n_concepts), have any annotation."""
    return np.asarray(~np.isnan(example_labels).all(axis=1))


def find_unannotated_concepts(dataset: SplitDataset) -> list[str]:
    """Return the ids of the concepts that no training row of `dataset` is annotated for."""
    is_unannotated = np.isnan(dataset.get_concept_labels(dataset.get_split_indices("train"))).all(axis=0)
    return [dataset.table.ids[index] for index in np.flatnonzero(is_unannotated)]


def check_settings(dataset: SplitDataset, settings: Settings) -> None:
    """Raise an `InputError` if `settings` require something that `dataset` lacks."""
    source = dataset.manifest.source
    if settings.method_spec.supervision == "full" and (ids := find_unannotated_concepts(dataset)):
        raise InputError(
            f"--method {settings.method} learns from annotations, and no training image of {source} has any "
            f"for {format_names(ids, 10)}. Annotate them, or remove them from the table."
        )
    if dataset.is_example.any() and settings.method_spec.supervision != "examples":
        raise InputError(f"--method {settings.method} takes no --examples. Leave out one or the other.")
    if settings.sensitivity is not None:
        positive = dataset.get_positive_class(settings)
        if positive not in dataset.get_split_diagnoses("val"):
            raise InputError(
                f'--sensitivity is set on validation images, and {source} has none of "{positive}". '
                'Give some of its rows the split "val", or add images of that class.'
            )


def _check_training_rows(manifest: Manifest, table: PriorTable) -> None:
    rows = manifest.rows
    trained = set(get_parent_indices(table, rows.loc[rows["split"].eq("train"), "label"].unique()))
    if untrained := [name for index, name in enumerate(get_diagnoses(table)) if index not in trained]:
        raise InputError(
            f"{manifest.source} has no training images of {format_names(untrained)}. "
            'Give each class some readable images with the split "train", or images of more patients.'
        )


def _select_scored_rows(rows: pd.DataFrame, score_leaks: bool) -> pd.Series[bool]:
    """Return which `rows` are test rows to score. Leaked ones are included only if `score_leaks`."""
    is_leaked = find_leaked_rows(rows)
    if is_leaked.any():
        log.warning(
            "Test images that share their content or patient with a training or validation image: "
            f"{is_leaked.sum()} ({format_names(rows.loc[is_leaked, 'image'], 3)}). "
            + ("The published split is scored whole." if score_leaks else "They are left out of the scores.")
        )
    return rows["split"].eq("test") & (~is_leaked | score_leaks)
