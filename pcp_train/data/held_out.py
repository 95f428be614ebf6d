"""Evaluation data: the rows that the tables know, without those that overlap any training data."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.concepts import Vocabulary
from pcp_priors.io.files import PathLike
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Manifest
from pcp_priors.text import format_count, format_names
from pcp_train.data.copies import find_resaved_copies
from pcp_train.data.layouts import read_data
from pcp_train.data.loading import LoadedData, filter_known_labels, hash_images, load_data
from pcp_train.data.patients import link_dicom_patients
from pcp_train.data.recounting import match_fingerprints
from pcp_train.data.splits import find_leaked_rows
from pcp_train.images.loading import identify_images

log = logging.getLogger(__name__)

UNCHECKED = "Could not check for new images of training patients"


def load_evaluation_data(
    source: Sheet,
    layout: Layout | None,
    tables: Sequence[PriorTable],
    skip_unreadable: bool,
    aliases: Vocabulary | None = None,
) -> LoadedData:
    """Load the rows whose diagnosis every table has. They need no subtype.

    Args:
        source: A manifest or a directory.
        layout: Overrides the detection of columns.
        tables: The tables of the models to score.
        skip_unreadable: Whether to leave out unreadable images.
        aliases: A concept file whose class aliases translate labels that no table knows.

    Returns:
        The hashed rows.
    """

    def match_tables(data: LoadedData) -> pd.DataFrame:
        return pd.concat([data.match_diagnoses(table).ne("") for table in tables], axis=1)

    layout = replace(layout or Layout(), subtype_column=None)
    data = load_data(source, layout, tables[0], detect_subtypes=False)
    if aliases is not None:
        labels = data.manifest.rows["label"]
        translated = labels.map({label: aliases.find_class(label) or label for label in labels.unique()})
        rows = data.manifest.rows.assign(label=labels.where(match_tables(data).any(axis=1), translated))
        data = replace(data, manifest=replace(data.manifest, rows=rows))
    is_known = match_tables(data).all(axis=1)
    if not is_known.any():
        raise InputError(
            f"{data.manifest.source} has no class that every run knows. Its classes: "
            f"{format_names(data.manifest.rows['label'].unique())}.\n"
            + "".join(f"A run's classes: {format_names(table.classes)}.\n" for table in tables)
            + "Rename the data's labels to match."
        )
    return hash_images(filter_known_labels(data, is_known, "a run's table"), skip_unreadable)


def load_training_manifest(
    data: PathLike | None, layout: Layout, split: pd.DataFrame, table: PriorTable | None = None
) -> Manifest | None:
    """Read again the data that a run was trained on. Its image files may be gone.

    Args:
        data: The path in the run's config, or None if it was a data frame.
        layout: The layout in the run's config.
        split: The run's split.csv.
        table: The run's table, which decides between candidate label columns.

    Returns:
        The training and validation rows with their ids and digests, or None if `data` no longer lists all.
    """
    if data is None:
        return None
    try:
        manifest = read_data(Path(data), layout, table.vocabulary if table else None)
    except (InputError, OSError) as error:
        log.debug(f"The training data cannot be read: {error}")
        return None
    training = split[split["split"].ne("test")]
    if not training["image"].isin(manifest.rows["image"]).all():
        return None
    manifest = manifest.select_rows(manifest.rows["image"].isin(training["image"]))
    digests = manifest.rows["image"].map(dict(zip(training["image"], training["sha256"], strict=True)))
    manifest = replace(manifest, rows=manifest.rows.assign(digest=digests))
    if not layout.detects_patients:
        return manifest
    identities = identify_images(manifest.rows["path"])[0]
    header_ids = [identities[path].patient if path in identities else "" for path in manifest.rows["path"]]
    return link_dicom_patients(manifest, pd.Series(header_ids, manifest.rows.index))


def exclude_training_overlap(
    data: LoadedData,
    digests: set[str],
    tables: Sequence[PriorTable],
    training: Sequence[Manifest | None] = (),
) -> LoadedData:
    """Leave out the images that training used, their re-saved copies, and the other images of their patients.

    Args:
        data: The result of `load_evaluation_data`.
        digests: The digests of all training and validation images.
        tables: The tables, which may have been counted from some of the images.
        training: For each run, its hashed training and validation rows, or None if they are unavailable.

    Returns:
        The other rows, with `overlap_caveats`, which are logged too.
    """
    manifest = data.manifest
    rows = manifest.rows
    is_used = rows["digest"].isin(digests)
    has_counted_name = pd.Series(False, rows.index)
    for table in tables:
        if table.provenance and table.provenance.images:
            is_used |= pd.Series(match_fingerprints(rows, table.provenance.includes), rows.index)
            has_counted_name |= pd.Series(match_fingerprints(rows, table.provenance.may_include), rows.index)
    caveats = []
    is_linked = pd.Series(False, rows.index)
    for other in training:
        if other is None:
            caveats.append(
                f"{UNCHECKED}, or for re-saved training images: the training data moved or changed."
            )
            continue
        is_used |= _find_copied_rows(rows, other.rows)
        if id_pairs := _match_id_columns(manifest, other):
            for ids, training_ids in id_pairs:
                is_linked |= ids.ne("") & ids.isin(training_ids)
        elif manifest.source.resolve() != other.source.resolve():
            caveats.append(f"{UNCHECKED}: this data and the training data have no kind of id in common.")
    is_used |= is_linked
    is_used |= find_leaked_rows(rows.assign(split=is_used.map({True: "train", False: "test"})))
    remedy = " If equal ids are different patients, pass --patient-column none." if is_linked.any() else ""
    if is_used.all():
        raise InputError(
            f"Every image of {manifest.source} was used in training, or is of a training patient. "
            f"Give other --data.{remedy}"
        )
    if is_used.any():
        log.warning(
            f"Left out, as a run was trained on them or on their patient: {is_used.sum():,} of {len(rows):,} "
            f"images ({format_names(rows.loc[is_used, 'image'], 3)}).{remedy}"
        )
    if count := int((has_counted_name & ~is_used).sum()):
        caveats.append(
            f"Could not check whether a table was counted from {format_count(count, 'image')}: it knows its "
            "images by generic file names only."
        )
    caveats = [*dict.fromkeys(caveats)]
    for caveat in caveats:
        log.warning(caveat)
    return replace(data, manifest=manifest.select_rows(~is_used), overlap_caveats=tuple(caveats))


def _find_copied_rows(rows: pd.DataFrame, training_rows: pd.DataFrame) -> pd.Series[bool]:
    combined = pd.concat([training_rows, rows])
    canonical_digests = find_resaved_copies(dict(zip(combined["digest"], combined["path"], strict=True)))
    return rows["digest"].map(canonical_digests).isin(training_rows["digest"].map(canonical_digests))


def _match_id_columns(manifest: Manifest, training: Manifest) -> list[tuple[pd.Series[str], pd.Series[str]]]:
    """Return the id columns to compare: those of one kind, and any patient ids with each other."""

    def get_kind(name: str) -> str:
        return name if name in {"case", "study", "lesion"} else "patient"

    return [
        (manifest.identifiers[name], training.identifiers[other_name])
        for name in manifest.identifiers.columns
        for other_name in training.identifiers.columns
        if get_kind(name) == get_kind(other_name)
    ]
