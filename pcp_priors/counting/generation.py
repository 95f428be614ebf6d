"""A new table from a sheet's annotations."""

import logging
from dataclasses import replace

import pandas as pd

from pcp_priors.annotations import build_diagnoses, infer_concepts, parse_annotations
from pcp_priors.annotations.answers import EXTENDED_BINARY_ANSWERS, normalize_answer
from pcp_priors.annotations.encoding import ParsedAnnotations
from pcp_priors.annotations.inference import log_column_usage
from pcp_priors.concept_file import read_concepts
from pcp_priors.concepts import MAX_TABLE_DIMENSION, NONE_ANSWER, ROW_COLUMNS, Diagnosis, Vocabulary
from pcp_priors.counting.frequencies import count_frequencies, match_rows, validate_counted_table
from pcp_priors.errors import InputError, SizeLimitError
from pcp_priors.io.files import PathLike
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Layout, Manifest, check_single_labels, read_manifest
from pcp_priors.manifest.labels import find_multi_label_rows
from pcp_priors.table import PriorTable
from pcp_priors.text import format_indented_list, format_names, format_spelling_hint, normalize_name

log = logging.getLogger(__name__)


def count_table(
    annotations: Sheet, layout: Layout | None = None, concepts: PathLike | Vocabulary | None = None
) -> PriorTable:
    """Count P(concept | class) in a sheet: on its training rows, if it has splits.

    Args:
        annotations: A manifest, or a sheet of WBCatt or PH2, as a file or a data frame.
        layout: Describes the sheet's columns. With its `subtype_column`, the classes are `LABEL:VALUE`, and
            the cells of small subtypes are shrunk toward their parent's frequency.
        concepts: A concept file or a built-in name. The table then has its classes and concepts, and its
            aliases translate the sheet. By default, both are inferred from the sheet.

    Returns:
        The validated table, with its counts as provenance.
    """
    layout = layout or Layout()
    declared = None if concepts is None else read_concepts(concepts)
    manifest = read_manifest(annotations, layout, vocabulary=declared)
    if manifest.has_splits:
        manifest = manifest.select_rows(manifest.rows["split"].eq("train"))
    manifest = _filter_unknown_labels(manifest, declared, layout.skip_unknown_classes)
    if len(labels := manifest.rows["label"].unique()) < 2:
        found = (
            f"one class only, {format_names(labels)}" if len(labels) else 'none: no row has the split "train"'
        )
        raise InputError(
            f"{manifest.source}: a table needs two classes or more, and the rows to count have {found}."
        )
    if layout.subtype_column is not None and not manifest.has_subtypes:
        raise InputError(
            f'{manifest.source}: the column "{layout.subtype_column}" is empty in every row to count. '
            "Fill it in, or omit subtype_column (--subtype-column)."
        )
    vocabulary = _infer_vocabulary(manifest) if declared is None else _expand_subtypes(declared, manifest)
    parsed = parse_annotations(manifest.annotations, vocabulary.concepts)
    if declared is not None:
        _check_vocabulary_matches(manifest, vocabulary, parsed)
        unused = {
            heading: "not in the concept file"
            for heading in manifest.annotations.columns
            if heading not in parsed.columns
        }
        log_column_usage([*parsed.columns], {**manifest.skipped_columns, **unused}, logging.INFO)
    table = validate_counted_table(count_frequencies(manifest, vocabulary, declared is not None), manifest)
    _check_for_check_marks(manifest, [*parsed.columns])
    return table


def _filter_unknown_labels(
    manifest: Manifest, declared: Vocabulary | None, skip_unknown_classes: bool
) -> Manifest:
    """Return `manifest` without the rows that cannot be a class, if they may be skipped."""
    labels = manifest.rows["label"]
    if declared is None:
        is_unknown = find_multi_label_rows(labels)
    else:
        is_unknown = match_rows(manifest.rows, declared)["diagnosis"].eq("")
    if not is_unknown.any():
        return manifest
    if not skip_unknown_classes or is_unknown.all():
        check_single_labels(manifest, is_unknown)
        return manifest
    counts = (f'"{label}": {count:,}' for label, count in labels[is_unknown].value_counts().items())
    log.warning(f"Labels left out as unknown classes, with their rows:\n{format_indented_list(counts, 20)}")
    return manifest.select_rows(~is_unknown)


def _infer_vocabulary(manifest: Manifest) -> Vocabulary:
    diagnoses = build_diagnoses(manifest)
    if len(diagnoses) > MAX_TABLE_DIMENSION:
        kind, option = (
            ("subtypes", "--subtype-column") if manifest.has_subtypes else ("labels", "--label-column")
        )
        raise SizeLimitError(
            f"{manifest.source} has {len(diagnoses):,} different {kind}, and the limit is "
            f"{MAX_TABLE_DIMENSION:,}. Name the right column with {option}."
        )
    if reserved := [each.name for each in diagnoses if normalize_name(each.name) in ROW_COLUMNS]:
        raise InputError(
            f"{manifest.source}: {format_names(reserved)} is a standard column of tables. Rename that class."
        )
    if not (concepts := infer_concepts(manifest)):
        raise InputError(
            f"{manifest.source} has no annotations to count. Add a column for each concept, holding yes or "
            "no, or one for each group of concepts, holding the name of the one that the image shows."
        )
    return Vocabulary(diagnoses, concepts)


def _expand_subtypes(declared: Vocabulary, manifest: Manifest) -> Vocabulary:
    """Divide the classes of `declared` by the subtypes in `manifest`, unless it lists subtypes itself."""
    if not manifest.has_subtypes or any(each.parent for each in declared.diagnoses):
        return declared
    rows = manifest.rows.assign(label=match_rows(manifest.rows, declared)["class"])
    found = build_diagnoses(replace(manifest, rows=rows))
    diagnoses: list[Diagnosis] = []
    for parent in declared.diagnoses:
        subtypes = [each for each in found if each.parent == parent.name]
        if not subtypes or Diagnosis(parent.name) in found:
            diagnoses.append(parent)
        for subtype in subtypes:
            suffix = subtype.name.removeprefix(parent.name)
            diagnoses.append(replace(subtype, aliases=tuple(alias + suffix for alias in parent.aliases)))
    return replace(declared, diagnoses=tuple(diagnoses))


def _check_vocabulary_matches(manifest: Manifest, vocabulary: Vocabulary, parsed: ParsedAnnotations) -> None:
    """Refuse labels and answers that `vocabulary` lacks, as leaving them out would bias the counts."""
    matches = match_rows(manifest.rows, vocabulary)
    unknown_labels = sorted(
        manifest.rows.loc[matches["diagnosis"].eq(""), "label"].unique(), key=normalize_name
    )
    diagnoses = dict.fromkeys(each.parent or each.name for each in vocabulary.diagnoses)
    counted_diagnoses = set(matches["diagnosis"])
    missing_columns = dict.fromkeys(
        concept.column
        for concept, has_column in zip(vocabulary.concepts, parsed.has_column, strict=True)
        if not has_column
    )
    errors = [
        *(
            f'the label "{label}" is no class{format_spelling_hint(label, diagnoses)}'
            for label in unknown_labels
        ),
        *(f'the class "{name}" has no rows to count' for name in diagnoses if name not in counted_diagnoses),
        *(
            f'there is no column "{column}"{format_spelling_hint(column, manifest.annotations.columns)}'
            for column in missing_columns
        ),
        *(
            f'column "{heading}" has unknown answers: {", ".join(answers)}'
            for heading, answers in parsed.unknown.items()
        ),
    ]
    if errors:
        remedy = 'An empty cell means "not annotated", as does an answer given as --missing-value.'
        if unknown_labels:
            remedy += " Leave out other classes with skip_unknown_classes=True (--skip-unknown-classes)."
        raise InputError(
            f"{manifest.source} does not fit the concept file:\n{format_indented_list(errors, 20)}\n"
            f"Add the sheet's words to the concept file as `aliases`, or correct the sheet. {remedy}"
        )
    _check_subtypes_match(manifest, vocabulary, matches["class"])


def _check_subtypes_match(manifest: Manifest, vocabulary: Vocabulary, classes: pd.Series[str]) -> None:
    """Name the subtypes that only one of `manifest` and `vocabulary` has. `classes` are the rows' matches."""
    subtypes = [each.name for each in vocabulary.diagnoses if each.parent]
    counted_classes = set(classes)
    empty_subtypes = [name for name in subtypes if name not in counted_classes]
    if subtypes and empty_subtypes == subtypes:
        raise InputError(
            f"{manifest.source}: no row has one of the declared subtypes, {format_names(subtypes, 10)}. "
            "Name their column with subtype_column (--subtype-column)."
        )
    if empty_subtypes:
        log.warning(
            f"Subtypes without rows, which get their parent's frequencies: {format_names(empty_subtypes)}."
        )
    unlisted = manifest.rows.loc[~classes.isin(subtypes) & manifest.rows["subtype"].ne(""), "subtype"]
    if not unlisted.empty:
        log.warning(
            "Subtypes not in the concept file, which count toward their parent only: "
            f"{format_names(unlisted.unique())}."
        )


def _check_for_check_marks(manifest: Manifest, headings: list[str]) -> None:
    """Refuse columns in which an empty cell was meant as "no", since every class would get 1.0."""
    annotations = manifest.annotations[headings]
    is_filled = annotations.ne("")
    answers = {
        heading: set(map(normalize_answer, annotations[heading].unique())) - {""} for heading in headings
    }
    # Rows that are empty in every column are not annotated yet, unless all columns are check marks.
    if any(len(keys) > 1 for keys in answers.values()):
        is_filled = is_filled[is_filled.any(axis=1)]
    errors = [
        f'column "{heading}": "{key}" or empty'
        for heading, keys in answers.items()
        for key in keys
        if len(keys) == 1
        and key != NONE_ANSWER
        and EXTENDED_BINARY_ANSWERS.get(key) != 0
        and not is_filled[heading].all()
    ]
    if errors:
        raise InputError(
            f"{manifest.source} has a column with one answer only:\n{format_indented_list(errors, 20)}\n"
            'An empty cell means "not annotated", never "no", so every class would get 1.0. Write yes or no '
            "in each annotated row, or leave the column out with ignore_columns (--ignore-column)."
        )
