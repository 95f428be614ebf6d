"""Loads labeled images: matches their labels to a table's classes, and hashes their files."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.io.tabular import Sheet, get_sheet_path
from pcp_priors.io.values import normalize_value
from pcp_priors.manifest import Manifest, check_single_labels
from pcp_priors.text import format_indented_list, format_names, format_spelling_hint, normalize_name
from pcp_train.data.copies import find_resaved_copies
from pcp_train.data.layouts import read_data
from pcp_train.data.patients import link_dicom_patients
from pcp_train.data.published import DatasetLayout, detect_layout
from pcp_train.data.subtypes import detect_subtype_column
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.images.loading import (
    check_images_readable,
    find_corrupt_images,
    format_image_errors,
    identify_images,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedData:
    """A data set before it is split.

    Attributes:
        manifest: Its rows.
        published: Its layout, if it is a published data set.
        skipped: The unreadable images that were left out.
        left_out: The image count of each label that was left out as unknown.
        layout: The layout that it was read with, including a detected subtype column.
        overlap_caveats: Sentences on what `exclude_training_overlap` could not check.
    """

    manifest: Manifest
    published: DatasetLayout | None
    skipped: tuple[str, ...] = ()
    left_out: Mapping[str, int] = frozendict()
    layout: Layout = field(default_factory=Layout)
    overlap_caveats: tuple[str, ...] = ()

    def match_diagnoses(self, table: PriorTable) -> pd.Series[str]:
        """Return each row's class or parent diagnosis as `table` spells it, or "" if it has neither."""
        parents = {normalize_value(name): name for name in get_diagnoses(table)}
        aliases = self.published.label_aliases if self.published else {}

        def match_label(label: str) -> str:
            names = label, *aliases.get(normalize_name(label), ())
            matches = (table.find_class(name) or parents.get(normalize_value(name)) for name in names)
            return next(filter(None, matches), "")

        labels = self.manifest.rows["label"]
        return labels.map({label: match_label(label) for label in labels.unique()})


def load_data(
    data: Sheet, layout: Layout | None, table: PriorTable | None = None, detect_subtypes: bool = True
) -> LoadedData:
    """Read a data set, without opening its images.

    Args:
        data: Anything that `read_data` takes.
        layout: Overrides the detection of columns.
        table: The prior table, which decides between candidate label columns.
        detect_subtypes: Whether to find the column of the subtypes of `table`, if `layout` names none.

    Returns:
        The data, with its labels as the sheet spells them.
    """
    layout = layout or Layout()
    manifest = read_data(data, layout, table.vocabulary if table else None)
    detect_subtypes = detect_subtypes and layout.subtype_column is None
    if table and detect_subtypes and (column := detect_subtype_column(manifest, table)):
        log.info(f'{manifest.source}: the subtypes are read from the column "{column}".')
        layout = replace(layout, subtype_column=column)
        manifest = read_data(data, layout, table.vocabulary)
    return LoadedData(manifest, detect_layout(get_sheet_path(data)), layout=layout)


def align_labels(data: LoadedData, table: PriorTable) -> LoadedData:
    """Return `data` with its labels spelled as in `table`.

    Raises:
        InputError: If a diagnosis of `table` has no image, or a label is unknown and may not be skipped.
    """
    manifest = data.manifest
    labels = manifest.rows["label"]
    table = table.resolve_parents(labels.unique())
    if labels.nunique() < 2:
        raise InputError(
            f"{manifest.source} has one class only, {format_names(labels.unique())}. "
            f"Add images of the table's classes: {format_names(table.classes)}."
        )
    diagnoses = get_diagnoses(table)
    if len(diagnoses) < 2:
        raise InputError(
            f"All the table's classes have the parent {format_names(diagnoses)}, which leaves nothing to "
            "predict. Delete `parent` in its concept file."
        )
    classes = data.match_diagnoses(table)
    is_known = classes.ne("")
    may_skip = data.layout.skip_unknown_classes or (data.published and data.published.skips_unknown_classes)
    if not may_skip:
        check_single_labels(manifest, ~is_known)
    unknown = sorted(labels[~is_known].unique())
    used_indices = set(get_parent_indices(table, classes[is_known].unique()))
    unused = [name for index, name in enumerate(diagnoses) if index not in used_indices]
    if unused or (unknown and not may_skip):
        raise InputError(_format_mismatch(manifest, table, unknown, unused))
    data = filter_known_labels(data, is_known, "the table")
    rows = data.manifest.rows.assign(label=classes[is_known])
    return replace(data, manifest=replace(data.manifest, rows=rows))


def filter_known_labels(data: LoadedData, is_known: pd.Series[bool], source_name: str) -> LoadedData:
    """Return the rows of `data` where `is_known`, and log the labels that `source_name` does not have."""
    counts = data.manifest.rows.loc[~is_known, "label"].value_counts()
    left_out = {str(label): count for label, count in counts.items()}
    if left_out:
        listing = ", ".join(f'"{label}" ({count:,})' for label, count in left_out.items())
        log.warning(f"Diagnoses left out, as {source_name} does not have them, with their images: {listing}.")
    return replace(data, manifest=data.manifest.select_rows(is_known), left_out=left_out)


def hash_images(data: LoadedData, skip_unreadable: bool) -> LoadedData:
    """Identify each row's image. Damage beyond a file's header is normally found later, by embedding.

    Args:
        data: The rows.
        skip_unreadable: Whether to leave out unreadable images instead of raising an `InputError`.

    Returns:
        The data, with its rows also linked by DICOM patient id, and the columns `digest` and
        `canonical_digest`: the digest that an image shares with its re-saved copies.
    """
    rows = data.manifest.rows
    identities, errors = identify_images(rows["path"])
    missing = [path for path in errors if not path.exists()]
    if data.published and missing and not skip_unreadable:
        raise InputError(
            f"{data.published.name} is incomplete: {len(missing):,} of its {len(rows):,} images are missing, "
            f"such as {missing[0]}.\nFinish the download and unpack {data.published.image_directories} "
            "beside its sheet, or give the directory that holds them as --image-root. "
            "With --skip-unreadable, the missing images are left out."
        )
    if errors or skip_unreadable:  # All errors are then known at once, and before the split.
        errors |= find_corrupt_images({path: identity.digest for path, identity in identities.items()})
    is_readable = pd.Series([path not in errors for path in rows["path"]], rows.index)
    if not skip_unreadable or not is_readable.any():
        check_images_readable(errors)
    if errors:
        log.warning(f"{format_image_errors(errors)}\nContinuing without them.")
    manifest = data.manifest.select_rows(is_readable)
    headers = pd.DataFrame([identities[path] for path in manifest.rows["path"]], manifest.rows.index)
    digests = headers["digest"]
    canonical_digests = digests.map(
        find_resaved_copies(dict(zip(digests, manifest.rows["path"], strict=True)))
    )
    manifest = replace(
        manifest, rows=manifest.rows.assign(digest=digests, canonical_digest=canonical_digests)
    )
    if data.layout.detects_patients:
        manifest = link_dicom_patients(manifest, headers["patient"])
    return replace(data, manifest=manifest, skipped=tuple(rows.loc[~is_readable, "image"]))


def _format_mismatch(manifest: Manifest, table: PriorTable, unknown: list[str], unused: list[str]) -> str:
    def format_hint(name: str, choices: list[str]) -> str:
        if normalize_value(name) == "-1":
            return ' (if it means "uncertain", leave its rows out with --missing-value -1)'
        # A number that is close in spelling is not close in meaning.
        return format_spelling_hint(name, choices) if any(map(str.isalpha, name)) else ""

    errors = [
        *(f'"{name}" is not in the table{format_hint(name, unused or [*table.classes])}' for name in unknown),
        *(f'"{name}" has no images{format_hint(name, unknown)}' for name in unused),
    ]
    remedy = (
        "Rename, add or remove classes until both sides match, or give a class `aliases` in a concept file."
    )
    if not unused:
        remedy += " To leave out the other images, pass skip_unknown_classes=True (--skip-unknown-classes)."
    return (
        f"The table does not fit {manifest.source}:\n{format_indented_list(errors)}\n"
        f"Classes in the data: {format_names(sorted(manifest.rows['label'].unique()))}\n"
        f"Classes in the table: {format_names(table.classes)}\n{remedy}"
    )
