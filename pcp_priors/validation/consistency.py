"""Compares a table with its concept file, or with another table."""

from collections.abc import Iterator, Sequence

from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.table import PriorTable
from pcp_priors.text import (
    find_missing_names,
    format_indented_list,
    format_names,
    format_spelling_hint,
    normalize_name,
)
from pcp_priors.validation.report import Finding

MAX_SPELLING_HINTS = 20  # Searching for a near spelling is slow.


def align_table(table: PriorTable, reference: PriorTable, name: str, reference_name: str) -> PriorTable:
    """Return `table` in the class and concept order of `reference`.

    Args:
        table: The table to reorder.
        reference: The table whose classes, concepts and kinds `table` must have.
        name: The name of `table` in the error message.
        reference_name: The name of `reference` in the error message.

    Raises:
        InputError: The tables differ in their classes, concepts or kinds.
    """
    errors = []
    for owner, first, second in (reference_name, reference, table), (name, table, reference):
        extra = find_missing_names(first.classes, second.classes) + find_missing_names(first.ids, second.ids)
        if extra:
            errors.append(f"only {owner} has {format_names(extra, 8)}")
    if not errors:
        table = table.reorder(reference.classes, reference.ids)
        errors = [
            f'"{expected.group}" is {expected.kind} in {reference_name}, and {actual.kind} in {name}'
            for expected, actual in zip(reference.concepts, table.concepts, strict=True)
            if expected.kind != actual.kind
        ]
    if errors:
        raise InputError(
            f"{name} does not match {reference_name}:\n{format_indented_list(dict.fromkeys(errors), 10)}\n"
            "Give both the same classes, concepts and kinds, in any order."
        )
    return table


def find_concept_file_mismatches(
    table: Vocabulary, rows: Sequence[int], expected: Vocabulary, name: str
) -> Iterator[Finding]:
    """Yield an error for each difference between a table and its concept file.

    Args:
        table: The table's classes and concepts.
        rows: The row number of each of its concepts.
        expected: The content of the concept file.
        name: The table's name in messages.
    """
    extra_classes, extra_ids = (
        find_missing_names(table.classes, expected.classes),
        find_missing_names(table.ids, expected.ids),
    )
    missing_classes, missing_ids = (
        find_missing_names(expected.classes, table.classes),
        find_missing_names(expected.ids, table.ids),
    )
    if missing_classes and not find_missing_names(expected.classes, table.ids):
        yield make_transposed_error(name)
        return
    for label, hint in _iter_with_hints(extra_classes, missing_classes):
        message = (
            f'{name}, column "{label}": the concept file has no such class{hint}. Rename it, or add it there.'
        )
        yield Finding("error", "unknown-class", message, column=label)
    rows_by_id = dict(zip(table.ids, rows, strict=True))
    for id, hint in _iter_with_hints(extra_ids, missing_ids):
        message = (
            f'{name}, row {rows_by_id[id]}: the concept file has no "{id}"{hint}. Rename it, or add it there.'
        )
        yield Finding("error", "unknown-concept", message, rows_by_id[id], "concept")
    for code, missing, axis in [
        ("missing-class", missing_classes, "column"),
        ("missing-concept", missing_ids, "row"),
    ]:
        if missing:
            message = (
                f"{name} has no {axis} for {format_names(missing, 8)}. "
                "Add it, or delete it from the concept file."
            )
            yield Finding("error", code, message)
    declared = {
        normalize_name(c.id): c.kind
        for c in expected.concepts
        if normalize_name(c.group) not in expected.open_kinds
    }
    reported = set()
    for concept, row in zip(table.concepts, rows, strict=True):
        kind = declared.get(normalize_name(concept.id), concept.kind)
        if kind is not concept.kind and concept.group not in reported and not (extra_ids or missing_ids):
            reported.add(concept.group)
            message = (
                f'{name}, row {row}, column "kind": the group "{concept.group}" is {concept.kind} here, and '
                f"{kind} in the concept file. Choose one."
            )
            yield Finding("error", "kind-mismatch", message, row, "kind")


def make_transposed_error(name: str) -> Finding:
    """Return the error for the table `name`, which has its classes in the rows."""
    message = (
        f"{name} is transposed. Give each class a column and each concept a row (Paste Special, Transpose)."
    )
    return Finding("error", "transposed", message)


def _iter_with_hints(names: list[str], choices: list[str]) -> Iterator[tuple[str, str]]:
    for index, name in enumerate(names):
        yield name, format_spelling_hint(name, choices) if index < MAX_SPELLING_HINTS else ""
