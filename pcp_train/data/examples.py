"""`--examples`: the annotations of a few images, which training may use."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.annotations import parse_annotations
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Manifest, read_manifest, unify_spelling
from pcp_priors.manifest.headings import find_column
from pcp_priors.text import format_indented_list, format_names, format_spelling_hint, normalize_name
from pcp_train.data.image_codes import (
    CANNOT_TELL,
    VERIFICATION_PREFIX,
    parse_image_codes,
    resolve_image_codes,
)
from pcp_train.data.paths import resolve_image_paths
from pcp_train.images.loading import compute_image_digests

log = logging.getLogger(__name__)

# Columns that describe a row and hold no answer. `PriorTable.get_unique_heading` gives each one's heading.
RECORD_COLUMNS = ("reader", "time", "sha256", "index", "note", "purpose")
VERIFICATION_PURPOSE = "verification"


def read_examples(sheets: Sequence[Sheet], rows: pd.DataFrame, table: PriorTable) -> NDArray[np.float64]:
    """Return `average_reader_labels` of `read_reader_labels`, for `sheets`, `rows` and `table`."""
    return average_reader_labels(read_reader_labels(sheets, rows, table), rows)


def read_reader_labels(sheets: Sequence[Sheet], rows: pd.DataFrame, table: PriorTable) -> pd.DataFrame:
    """Read sheets of annotated examples.

    A row's reader is named in its `reader` column. The other rows of each sheet are one reader, "sheet N".

    Args:
        sheets: Manifests, which need no labels, or blinded workbooks.
        rows: The data's rows, with the columns `image` and `digest`.
        table: The concepts to read.

    Returns:
        A row for each `reader` and `digest`, which are the index, and a column for each concept id: 1 if
        present, 0 if absent, and NaN if not annotated.

    Raises:
        InputError: A sheet is for verification or has an unknown image or answer, or a reader's rows differ.
    """
    index = pd.MultiIndex.from_arrays([[], []], names=["reader", "digest"])
    frames = [pd.DataFrame(index=index, columns=[*table.ids], dtype=float)]
    sheet_numbers: dict[object, int] = {}
    for number, sheet in enumerate(sheets, 1):
        key = id(sheet) if isinstance(sheet, pd.DataFrame) else Path(sheet).resolve()
        if sheet_numbers.setdefault(key, number) == number:  # a repeated sheet is not a second reader
            frames.append(_read_sheet_labels(sheet, f"sheet {number}", rows, table))
    labels = pd.concat(frames)
    readers = unify_spelling(labels.index.get_level_values("reader").to_series(), normalize_name)
    grouped = labels.groupby([pd.Index(readers, name="reader"), labels.index.get_level_values("digest")])
    maxima = grouped.max()
    if len(conflicts := maxima.index[(maxima > grouped.min()).any(axis=1)]):
        names = rows.loc[rows["digest"].isin(conflicts.get_level_values("digest")), "image"]
        raise InputError(
            f"The examples annotate {format_names(names, 5)} twice, with different answers from one reader "
            f"({format_names(conflicts.unique('reader'), 3)}). Keep one row, or name each row's reader in a "
            'column "reader".'
        )
    return maxima


def average_reader_labels(reader_labels: pd.DataFrame, rows: pd.DataFrame) -> NDArray[np.float64]:
    """Combine the readers' answers. A disagreement becomes a soft label.

    Args:
        reader_labels: The result of `read_reader_labels`.
        rows: The data's rows, with the column `digest`.

    Returns:
        Shape (n_rows, n_concepts): the fraction of the answers that say present, or NaN if there is none.
    """
    return reader_labels.groupby(level="digest").mean().reindex(rows["digest"]).to_numpy()


def _read_sheet_labels(
    sheet: Sheet, default_reader: str, rows: pd.DataFrame, table: PriorTable
) -> pd.DataFrame:
    layout = Layout(missing_values=(CANNOT_TELL,))
    manifest = read_manifest(sheet, layout, labelled=False, vocabulary=table.vocabulary)
    _check_not_verification(manifest, table)
    labels = pd.DataFrame(_parse_answers(manifest, table), manifest.rows.index, [*table.ids])
    is_annotated = labels.notna().any(axis=1)
    manifest = manifest.select_rows(is_annotated)
    readers = _get_record_column(manifest, "reader", table).replace("", default_reader)
    index = pd.MultiIndex.from_arrays(
        [readers, _find_digests(manifest, rows, table)], names=["reader", "digest"]
    )
    return labels[is_annotated].set_axis(index)


def _get_record_column(manifest: Manifest, name: str, table: PriorTable) -> pd.Series[str]:
    heading = find_column(manifest.metadata, table.get_unique_heading(name))
    return manifest.metadata[heading] if heading else pd.Series("", manifest.rows.index, dtype=object)


def _check_not_verification(manifest: Manifest, table: PriorTable) -> None:
    has_purpose = _get_record_column(manifest, "purpose", table).map(normalize_name).eq(VERIFICATION_PURPOSE)
    has_prefix = parse_image_codes(manifest.rows["image"])["prefix"].eq(VERIFICATION_PREFIX)
    if (is_verification := has_purpose | has_prefix).any():
        raise InputError(
            f"{manifest.source}, row {is_verification.idxmax()}: a held-out image for verification cannot be "
            "one of the examples (--examples), as a model that is trained on it cannot be scored on it. "
            f"Give this sheet to `pcp-train evaluate RUN --data {manifest.source}`."
        )


def _parse_answers(manifest: Manifest, table: PriorTable) -> NDArray[np.float64]:
    parsed = parse_annotations(manifest.annotations, table.concepts)
    if parsed.unknown:
        errors = (f'column "{heading}": {", ".join(answers)}' for heading, answers in parsed.unknown.items())
        raise InputError(
            f"{manifest.source} has answers that the table does not know:\n{format_indented_list(errors)}\n"
            "Write a concept's name in a group's column, yes or no in a yes/no concept's column, or leave "
            "the cell empty."
        )
    columns = [variable.column for variable in table.variables]
    record_headings = {table.get_unique_heading(name) for name in RECORD_COLUMNS}
    for heading, cells in manifest.annotations.items():
        is_known = heading in parsed.columns or normalize_name(str(heading)) in record_headings
        if not is_known and cells.ne("").any():
            hint = format_spelling_hint(str(heading), columns)
            log.warning(
                f'{manifest.source}: the column "{heading}" is not in the table{hint}, so it is ignored.'
            )
    if np.isnan(parsed.concept_labels).all():
        raise InputError(
            f"{manifest.source} has no annotations yet. "
            f"Fill in some cells of the columns {format_names(columns)}."
        )
    return parsed.concept_labels


def _find_digests(manifest: Manifest, rows: pd.DataFrame, table: PriorTable) -> pd.Series[str]:
    """Identify each image by its code or `sha256` cell, else by its file's content, else by its name."""
    names = manifest.rows["image"]
    stated = _get_record_column(manifest, "sha256", table).str.lower()
    digests = resolve_image_codes(names, rows["digest"]).fillna(stated)
    if (is_unmatched := ~digests.isin(rows["digest"])).any():
        files = resolve_image_paths(
            manifest.select_rows(is_unmatched), manifest.source.parent, search_subdirectories=False
        ).rows
        by_path = compute_image_digests(files["path"])[0]
        by_name = dict(zip(rows["image"], rows["digest"], strict=True))
        pairs = zip(files["image"], files["path"], strict=True)
        matches = [by_path.get(path) or by_name.get(name, "") for name, path in pairs]
        digests[is_unmatched] = pd.Series(matches, files.index)
    if len(unknown := names[~digests.isin(rows["digest"])]):
        errors = format_indented_list((f'row {row}: "{name}"' for row, name in unknown.items()), 20)
        remedy = "correct their paths, which are relative to the sheet's directory"
        if parse_image_codes(unknown)["prefix"].notna().all():
            remedy = "give the unchanged image files that the workbook was made from as data (--data)"
        raise InputError(
            f"{manifest.source} has examples that are not among the data's images:\n{errors}\n"
            f"Delete these rows, or {remedy}."
        )
    return digests
