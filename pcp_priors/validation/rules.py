"""Validates the text of a table, and reports all its errors in one pass."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa
from numpy.typing import NDArray
from pandera.errors import SchemaErrors

from pcp_priors.concepts import (
    NONE_ANSWER,
    RESERVED_HEADINGS,
    Concept,
    Diagnosis,
    Kind,
    Vocabulary,
    infer_parents,
    merge_descriptions,
)
from pcp_priors.provenance import LiteratureProvenance, Provenance
from pcp_priors.table import PriorTable
from pcp_priors.text import normalize_concept_id, normalize_kind, normalize_name
from pcp_priors.validation.cell_syntax import Form
from pcp_priors.validation.cells import Cells, collect_reported_values, find_bare_numbers, read_cells
from pcp_priors.validation.consistency import find_concept_file_mismatches
from pcp_priors.validation.groups import (
    MAX_FLOAT_ERROR,
    compute_group_sums,
    find_split_groups,
    fit_ranges_to_sums,
)
from pcp_priors.validation.headings import check_table_size, split_columns
from pcp_priors.validation.report import MAX_FINDINGS_PER_CODE, Finding, Validation, summarize_omitted

INCOMPLETE_CODES = frozenset({"empty-cell", "group-sum"})  # The errors of a table that is being filled in.

# Checks by column. The title of each is the code of its findings.
type Checks = dict[str, list[pa.Check]]

ROW_CHECKS: Checks = {
    "concept_key": [
        pa.Check.ne("", title="no-name", n_failure_cases=1),
        pa.Check.ne(NONE_ANSWER, title="reserved-answer", n_failure_cases=1),
    ],
    "rows_since_first": [pa.Check.eq(0, title="repeated-concept", n_failure_cases=1)],
    "heading_key": [pa.Check.notin(RESERVED_HEADINGS, title="reserved-name", n_failure_cases=1)],
    "groups_with_this_id": [pa.Check.eq(0, title="name-clash", n_failure_cases=1)],
    "declared": [pa.Check.isin(["", *Kind], title="unknown-kind", n_failure_cases=1)],
    "ungrouped_kind": [
        pa.Check.notin([Kind.EXACTLY_ONE, Kind.AT_MOST_ONE], title="kind-without-group", n_failure_cases=1)
    ],
    "deviating_kind": [pa.Check.eq("", title="mixed-kinds", n_failure_cases=1)],
}
CELL_CHECKS: Checks = {
    "form": [
        pa.Check.ne(Form.MISSING, title="empty-cell", n_failure_cases=1),
        pa.Check.ne(Form.INVALID, title="not-a-number", n_failure_cases=1),
        pa.Check.ne(Form.COUNT_MISMATCH, title="count-mismatch", n_failure_cases=1),
        pa.Check.ne(Form.ROW_PERCENT, title="row-percentage", n_failure_cases=1),
    ],
    "prior": [pa.Check.in_range(0, 1, title="out-of-range", n_failure_cases=1)],
    "is_bare": [pa.Check.eq(False, title="bare-number", n_failure_cases=1)],
}
SUM_CHECKS: Checks = {"excess": [pa.Check.le(MAX_FLOAT_ERROR, title="group-sum", n_failure_cases=1)]}

MESSAGES = frozendict(
    {
        "no-name": "the concept has no name. Name it, or delete the row.",
        "reserved-answer": '"{concept}" means "none of these" and cannot be a concept. '
        'Delete the row, and write "at_most_one" in a `kind` column.',
        "repeated-concept": '"{id}" is already in row {first_row}. Delete or rename one of them.',
        "reserved-name": '"{heading}" is a standard column of manifests and predictions. Rename it.',
        "name-clash": '"{id}" is also the name of a group. Rename one of them.',
        "unknown-kind": '"{typed_kind}" is not a kind of group. '
        "Write exactly_one, at_most_one or independent, or leave it empty.",
        "kind-without-group": '"{concept}" has no group, so it is a yes/no finding and cannot be {declared}. '
        "Name its group, or empty this cell.",
        "mixed-kinds": 'the group "{group}" is declared {kind} above, and {declared} here. Choose one.',
        "empty-cell": "the cell is empty or not reported. Fill in the fraction of this class's images that "
        "show the concept, from 0 to 1.{hint}",
        "not-a-number": '"{text}" is not a number. Write a fraction, a percentage, a count or a range, such '
        "as 0.25, 25%, 10/40, 10 of 40 or 20-30%.{hint}",
        "count-mismatch": 'in "{text}", the percentage does not match the count and the class size. Correct '
        "it, or write the count with its own denominator, such as 12/38.",
        "row-percentage": '"{text}" is a percentage of its row, not of its class. Write the count over the '
        "class size, such as 12/40.",
        "bare-number": '"{text}" has no percent sign, among percentages or counts, so it is ambiguous. '
        "Write it as a percentage with its sign, or as a count such as 1/40.",
        "out-of-range": "{text} is not between 0 and 1. Write a fraction such as 0.25, or a percentage with "
        "its sign, such as 25%.",
        "group-sum": 'the "{group}" values add up to {total}, but an image has {allowed}. {fix}',
    }
)


def check_sheet(
    sheet: pd.DataFrame,
    name: str,
    provenance: Provenance | None = None,
    vocabulary: Vocabulary | None = None,
    *,
    is_binding: bool = True,
    has_literal_classes: bool = False,
) -> Validation:
    """Validate the text of a table.

    Args:
        sheet: The cells, as `read_sheet` returns them.
        name: The table's name in messages.
        provenance: The provenance that is stored with the table.
        vocabulary: The content of its concept file.
        is_binding: Whether the table must match `vocabulary`, or only takes descriptions from it.
        has_literal_classes: Whether every heading is a class name as it stands, and implies no parent.

    Returns:
        The findings, and the table as far as it could be read.
    """
    known_classes: list[str] = [
        *(vocabulary.classes if vocabulary else ()),
        *(provenance.cells if provenance else ()),
    ]
    columns = split_columns(sheet, sheet.columns if has_literal_classes else known_classes, name)
    findings = list(columns.findings)
    if columns.classes.empty:
        return Validation(tuple(findings))

    required = vocabulary if is_binding else None
    rows = _build_rows(columns.names, required)
    cells = fit_ranges_to_sums(rows, read_cells(columns.classes, columns.class_sizes))
    sums = compute_group_sums(rows, cells)
    findings += _run_checks(ROW_CHECKS, rows, name, lambda indices: rows.iloc[indices])
    # A valid sum of 1 confirms the scale of a bare number.
    is_confirmed = rows["kind"].eq(Kind.EXACTLY_ONE).to_numpy() & sums["excess"].le(MAX_FLOAT_ERROR).all()
    findings += _check_cells(cells, find_bare_numbers(cells) & ~is_confirmed, name)
    findings += _run_checks(SUM_CHECKS, sums, name, lambda indices: sums.iloc[indices])
    has_literal_classes |= provenance is not None and provenance.has_literal_classes
    actual = _build_vocabulary(rows, cells.classes, has_literal_classes)
    if required:
        findings += find_concept_file_mismatches(actual, rows.index.tolist(), required, name)
    if not required or any(finding.code == "unknown-concept" for finding in findings):
        findings += find_split_groups(rows, cells, name)

    findings.sort(key=lambda finding: (finding.times > 1, finding.row or 0))
    values = np.where(np.isnan(cells.priors), None, cells.priors).tolist()  # type: ignore[call-overload]
    by_class = {
        label: dict(zip(actual.ids, row, strict=True))
        for label, row in zip(actual.classes, values, strict=True)
    }
    if any(finding.severity == "error" and finding.code not in INCOMPLETE_CODES for finding in findings):
        return Validation(tuple(findings), by_class)
    draft = PriorTable.from_vocabulary(
        merge_descriptions(actual, vocabulary or actual),
        cells.priors,
        _add_reported_values(provenance, cells, actual.ids),
    )
    return Validation(tuple(findings), by_class, draft, tuple(rows.index.tolist()))


def check_table(table: PriorTable, name: str, vocabulary: Vocabulary | None = None) -> Validation:
    """Validate `table` as its file would be, under `name` and against `vocabulary` or else its own."""
    sheet = table.to_sheet()
    check_table_size(iter([[*sheet.columns], *sheet.to_numpy().tolist()]), name)
    return check_sheet(sheet, name, table.provenance, vocabulary or table.vocabulary)


def require_valid_table(table: PriorTable, name: str) -> PriorTable:
    """Return `table` as its file would be read. Raises `InputError`, naming it `name`, if it is invalid."""
    return check_table(table, name).require_table()


def _build_rows(names: pd.DataFrame, vocabulary: Vocabulary | None) -> pd.DataFrame:
    """Return one row for each concept, with its id, its group's kind and the columns of `ROW_CHECKS`."""
    is_grouped = names["group"].ne("")
    group = names["group"].groupby(names["group"].map(normalize_name)).transform("first")
    declared = names["kind"].map(normalize_kind)
    valid_kind = declared.where(declared.isin(list(Kind)) & is_grouped)
    file_kinds = {normalize_name(c.group): c.kind for c in (vocabulary.concepts if vocabulary else ())}
    default_kind = group.map(lambda name: file_kinds.get(normalize_name(name), Kind.EXACTLY_ONE))
    group_kind = valid_kind.astype(object).groupby(group).transform("first").fillna(default_kind)
    kind = group_kind.where(is_grouped & group.duplicated(keep=False), Kind.INDEPENDENT)
    concept_id = (group + ":").where(is_grouped, "") + names["concept"]
    id_key = concept_id.map(normalize_concept_id).where(names["concept"].ne(""), "")
    row = names.index.to_series()
    first_row = row.groupby(id_key).transform("first").where(id_key.ne(""), row)
    heading = concept_id.where(kind.eq(Kind.INDEPENDENT), group)
    return names.assign(
        row=row,
        first_row=first_row,
        rows_since_first=row - first_row,
        group=group,
        id=concept_id,
        concept_key=names["concept"].map(normalize_name),
        kind=kind,
        typed_kind=names["kind"],
        declared=declared,
        heading=heading,
        heading_key=heading.map(normalize_name),
        groups_with_this_id=id_key.isin(group[is_grouped].map(normalize_concept_id)).astype(int),
        ungrouped_kind=declared.where(~is_grouped, ""),
        deviating_kind=declared.where(valid_kind.notna() & valid_kind.ne(group_kind), ""),
    )


def _build_vocabulary(rows: pd.DataFrame, classes: Iterable[str], has_literal_classes: bool) -> Vocabulary:
    fields = rows[["group", "concept", "kind", "notes", "description", "source"]].to_numpy()
    concepts = tuple(
        Concept(group, concept, Kind(kind), notes, description, source=source)
        for group, concept, kind, notes, description, source in fields
    )
    diagnoses = tuple(map(Diagnosis, classes))
    return Vocabulary(diagnoses if has_literal_classes else infer_parents(diagnoses), concepts)


def _add_reported_values(
    provenance: Provenance | None, cells: Cells, ids: tuple[str, ...]
) -> Provenance | None:
    """Return `provenance` with the counts and ranges that are typed in `cells`."""
    reported = collect_reported_values(cells, ids, include_plain=provenance is None)
    if not reported:
        return provenance
    provenance = provenance or LiteratureProvenance()
    merged = {label: provenance.reported.get(label, frozendict()) | row for label, row in reported.items()}
    return replace(provenance, reported=provenance.reported | merged)


def _check_cells(cells: Cells, is_bare: NDArray[np.bool_], name: str) -> list[Finding]:
    arrays = {"form": cells.forms, "prior": cells.priors, "is_bare": is_bare}
    frame = pd.DataFrame({column: array.T.ravel() for column, array in arrays.items()})
    findings = _run_checks(CELL_CHECKS, frame, name, cells.describe_cells)
    positive = cells.priors[cells.priors > 0]
    looks_like_percent = (positive > 1) & (positive <= 100)
    if looks_like_percent.sum() < 2 or looks_like_percent.mean() <= 0.5:
        return findings
    first = next(finding for finding in findings if finding.code == "out-of-range")
    message = (
        f"{name}: the values run from 0 to 100 with no percent sign, so a 1 could mean 1% or all images. "
        'Write percentages with their sign, such as "25%", counts as "10/40", or divide them by 100.'
    )
    others = [finding for finding in findings if finding.code != first.code]
    return [Finding("error", "percent-without-sign", message, first.row, first.column), *others]


def _run_checks(
    checks: Checks, frame: pd.DataFrame, name: str, describe: Callable[[Any], pd.DataFrame]
) -> list[Finding]:
    """Apply `checks` to `frame`. `describe` returns the message fields for the given row indices."""
    schema = pa.DataFrameSchema(
        {column: pa.Column(checks=column_checks, nullable=True) for column, column_checks in checks.items()}
    )
    findings = []
    try:
        schema.validate(frame[list(checks)].reset_index(drop=True), lazy=True, inplace=True)
    except SchemaErrors as errors:
        for error in errors.schema_errors:
            code = error.check.title
            indices = error.check_output.index[~error.check_output].to_numpy()
            records = describe(indices[:MAX_FINDINGS_PER_CODE]).to_dict("records")
            findings += [_make_finding(code, fields, name) for fields in records]
            findings += summarize_omitted("error", code, name, len(indices))
    return findings


def _make_finding(code: str, fields: dict[Any, Any], name: str) -> Finding:
    column = fields.get("column", "kind" if "kind" in code else "concept")
    location = f"row {fields['row']}"
    if code == "group-sum":
        location = f"rows {fields['row']}-{fields['last_row']}"
        fields |= {
            "total": np.format_float_positional(round(fields["sum"], 6), min_digits=2),
            "allowed": fields["kind"].replace("_", " "),
            "fix": 'Lower them to a total of 1, or write "independent" in a `kind` column if an image can '
            "show several."
            if fields["sum"] > 1
            else 'Raise them to a total of 1, or write "at_most_one" in a `kind` column if an image can '
            "show none.",
        }
    message = f'{name}, {location}, column "{column}": {MESSAGES[code].format_map(fields)}'
    return Finding("error", code, message, fields["row"], column)
