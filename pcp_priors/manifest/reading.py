"""Reading a sheet into a `Manifest`: each column gets its role."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.tabular import Sheet, get_sheet_path
from pcp_priors.io.values import normalize_heading, normalize_value
from pcp_priors.manifest.cells import NULL_MARKERS, find_missing_markers, strip_zero_decimals, unify_spelling
from pcp_priors.manifest.columns import get_exclusion_reason
from pcp_priors.manifest.headings import require_column
from pcp_priors.manifest.identifiers import get_id_kind, link_rows
from pcp_priors.manifest.images import find_image_column
from pcp_priors.manifest.labels import read_labels
from pcp_priors.manifest.layout import Layout
from pcp_priors.manifest.model import Manifest
from pcp_priors.manifest.sheet import read_manifest_sheet
from pcp_priors.manifest.splits import find_split_column, parse_splits
from pcp_priors.text import format_count, format_indented_list, format_names

log = logging.getLogger(__name__)


def read_manifest(
    source: Sheet,
    layout: Layout | None = None,
    *,
    labelled: bool = True,
    vocabulary: Vocabulary | None = None,
) -> Manifest:
    """Read a manifest, or a sheet in a dialect of `ADAPTERS`.

    Args:
        source: A CSV, TSV, xlsx or JSON Lines file, or a data frame.
        layout: Overrides the detection of columns. Image paths start from its `image_root`, or else from the
            file's directory. A data frame's start from the working directory.
        labelled: If False, labels, splits, subtypes and ids are not read.
        vocabulary: The classes and concepts that the caller expects. They decide between candidate label
            columns, and a column or answer that they name is never discarded by detection.

    Returns:
        The manifest, indexed by the row numbers that a spreadsheet shows.
    """
    path = get_sheet_path(source)
    layout = layout or Layout()
    sheet = read_manifest_sheet(source, layout)
    image_heading = find_image_column(sheet, layout, path)
    if sheet.empty:
        raise InputError(f"{path} lists no images. Add a row for each.")
    images = sheet[image_heading]
    _check_cells(images, images.eq(""), "Name the image, or delete the row.", path)
    rows = pd.DataFrame({"image": images, "label": "", "split": "", "patient": ""}, dtype=object)
    root = layout.image_root or path.parent
    rows["path"] = [root / image.replace("\\", "/") for image in images]
    other_columns = sheet.drop(columns=image_heading)
    option = "ignore_columns (--ignore-column)"
    ignored = {require_column(sheet, name, option, path): "ignored" for name in layout.ignore_columns}
    if not labelled:
        annotations, skipped = _select_annotations(other_columns, ignored, layout, vocabulary, path)
        return Manifest(path, rows, annotations, sheet, skipped_columns=skipped)

    labels, label_headings = read_labels(other_columns, layout, vocabulary, path)
    rows["label"] = _clean_labels(labels.rename('", "'.join(label_headings)), layout, path)
    other_columns = other_columns.drop(columns=label_headings)
    if split_heading := find_split_column(other_columns, layout, path):
        rows["split"] = parse_splits(sheet[split_heading])
        _check_cells(sheet[split_heading], rows["split"].eq(""), "Write train, val or test.", path)
        other_columns = other_columns.drop(columns=split_heading)
    if layout.subtype_column is not None:
        rows["subtype"] = _pop_subtypes(other_columns, layout.subtype_column, layout, path)
    links = link_rows(sheet if layout.patient_columns else other_columns, images, layout, path)
    rows["patient"] = links.patients
    excluded = dict.fromkeys(links.group_columns, "ids") | ignored
    annotations, skipped = _select_annotations(other_columns, excluded, layout, vocabulary, path)
    manifest = Manifest(path, rows, annotations, sheet, links.identifiers, links.group_columns, skipped)
    return manifest.select_rows(rows["label"].ne(""))


def concatenate_manifests(parts: Sequence[Manifest], source: Path, layout: Layout) -> Manifest:
    """Join the sheets of one data set, such as one for each split, and link their rows across sheets.

    Args:
        parts: The manifests, each read with `layout`.
        source: The data set's directory.
        layout: Its `patient_columns` override the detection of id columns.

    Returns:
        One manifest, indexed from 0. A column that a part lacks is empty in its rows.
    """
    rows = pd.concat([part.rows for part in parts], ignore_index=True)
    annotations = pd.concat([part.annotations for part in parts], ignore_index=True).fillna("")
    metadata = pd.concat([part.metadata for part in parts], ignore_index=True).fillna("")
    skipped = frozendict(
        {heading: reason for part in parts for heading, reason in part.skipped_columns.items()}
    )
    id_columns = metadata if layout.patient_columns else metadata[[*skipped]]
    links = link_rows(id_columns, rows["image"], layout, source)
    rows = rows.assign(
        label=unify_spelling(rows["label"]), subtype=unify_spelling(rows["subtype"]), patient=links.patients
    )
    annotations = annotations.drop(columns=[*skipped], errors="ignore")
    return Manifest(source, rows, annotations, metadata, links.identifiers, links.group_columns, skipped)


def _clean_labels(labels: pd.Series[str], layout: Layout, path: Path) -> pd.Series[str]:
    """Return `labels` in one spelling each, with "" in the rows that `layout` allows to be left out."""
    keys = {label: normalize_value(label) for label in labels.unique()}
    missing_values = set(map(normalize_value, layout.missing_values))
    is_declared = labels.isin([label for label, key in keys.items() if key in missing_values])
    is_null = labels.isin([label for label, key in keys.items() if not key or key in NULL_MARKERS])
    is_missing = is_declared | is_null
    if is_missing.all() or not layout.skip_unknown_classes:
        remedy = "Give the image's class, or leave the row out with --skip-unknown-classes."
        _check_cells(labels, is_missing if is_missing.all() else is_null & ~is_declared, remedy, path)
    if is_missing.any():
        log.warning(
            f"{path}: left out {format_count(int(is_missing.sum()), 'row')} without a label "
            f"(row {format_names(labels.index[is_missing], 5).replace('"', '')})."
        )
    return unify_spelling(labels.mask(is_missing, ""))


def _pop_subtypes(columns: pd.DataFrame, name: str, layout: Layout, path: Path) -> pd.Series[str]:
    """Remove the column `name` from `columns`, and return it in one spelling and without missing markers."""
    option = "subtype_column (--subtype-column)"
    heading = require_column(columns, name, option, path)
    subtypes = columns.pop(heading)
    # Subtypes become class names, which are stored and sent to language models.
    reason = get_exclusion_reason(heading, subtypes)
    if reason in {"names", "dates", "free text", "file names"} or (reason and get_id_kind(heading)):
        raise InputError(
            f'{path}: the column "{heading}" holds {reason}. Give a column of categories as {option}.'
        )
    markers = find_missing_markers(subtypes, layout.missing_values)
    return unify_spelling(strip_zero_decimals(subtypes.mask(subtypes.isin(markers), "")))


def _select_annotations(
    columns: pd.DataFrame,
    excluded: Mapping[str, str],
    layout: Layout,
    vocabulary: Vocabulary | None,
    path: Path,
) -> tuple[pd.DataFrame, frozendict[str, str]]:
    """Return the possible annotations among `columns`, and the reasons for skipping, as in `excluded`."""
    concepts = vocabulary.concepts if vocabulary else ()
    names = [name for concept in concepts for name in (concept.name, *concept.aliases)]
    groups = [name for concept in concepts for name in (concept.id, concept.group, *concept.group_aliases)]
    declared_headings = set(map(normalize_heading, [*names, *groups]))
    declared_answers = set(map(normalize_value, names))
    annotations, skipped, messages = {}, {}, []
    for heading in columns.columns:
        column = columns[heading]
        reason = excluded.get(heading)
        if reason is None and normalize_heading(heading) not in declared_headings:
            reason = get_exclusion_reason(heading, column)
        if reason:
            skipped[heading] = reason
            continue
        if markers := find_missing_markers(column, layout.missing_values, declared_answers):
            is_missing = column.isin(markers)
            column = column.mask(is_missing, "")
            messages.append(
                f'column "{heading}": {format_names(markers)} in {format_count(int(is_missing.sum()), "row")}'
            )
        annotations[heading] = column
    if messages:
        log.info(f'{path}: read as "not annotated":\n{format_indented_list(messages, 10)}')
    return pd.DataFrame(annotations, index=columns.index), frozendict(skipped)


def _check_cells(column: pd.Series[str], is_invalid: pd.Series[bool], remedy: str, path: Path) -> None:
    errors = [
        f'row {row}, column "{column.name}": {f'"{cell}" is unknown' if cell else "empty"}. {remedy}'
        for row, cell in column[is_invalid].items()
    ]
    if errors:
        raise InputError(f"{path} has invalid cells:\n{format_indented_list(errors)}")
