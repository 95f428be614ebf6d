"""Reads, validates and writes a table together with its concept file and its provenance."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from pcp_priors.concept_file import (
    build_vocabulary,
    find_concept_file,
    is_concept_file,
    read_concepts,
    to_record,
    to_yaml,
)
from pcp_priors.concepts import MAX_TABLE_DIMENSION, Diagnosis, Vocabulary, infer_parents
from pcp_priors.errors import InputError, SizeLimitError
from pcp_priors.io.documents import parse_json
from pcp_priors.io.files import PathLike, check_overwrite, write_files
from pcp_priors.io.resources import resolve_table_path
from pcp_priors.io.tabular import DATA_FRAME_PATH, Sheet, format_sheet, read_sheet
from pcp_priors.io.workbooks import read_metadata
from pcp_priors.provenance import Provenance, get_provenance_path, parse_provenance, read_provenance
from pcp_priors.table import PriorTable
from pcp_priors.validation.headings import HEADER_ADVICE, HEADER_NAMES, check_table_size
from pcp_priors.validation.quality import find_quality_warnings
from pcp_priors.validation.report import Finding, Validation
from pcp_priors.validation.rules import check_sheet, check_table

log = logging.getLogger(__name__)

# A path, a built-in name, a data frame shaped like the file, or a table.
type TableSource = Sheet | PriorTable
type ConceptSource = PathLike | Vocabulary | None


def get_table_name(table: TableSource) -> str:
    """Return the name of `table` in messages."""
    if isinstance(table, PriorTable):
        return "the table"
    return str(DATA_FRAME_PATH if isinstance(table, pd.DataFrame) else table)


def validate(table: TableSource, concepts: ConceptSource = None, *, strict: bool = False) -> Validation:
    """Find every error and warning of a table.

    Args:
        table: A path, a built-in name, a data frame or a `PriorTable`.
        concepts: A concept file to use instead of the one beside the table.
        strict: Whether to report every warning as an error.

    Returns:
        The findings, and the cells as far as they could be read.
    """
    validation = inspect_table(table, concepts)
    findings = validation.findings
    if validation.table:
        findings += tuple(find_quality_warnings(validation.table, validation.rows, get_table_name(table)))
    if strict:
        findings = tuple(replace(finding, severity="error") for finding in findings)
    return replace(validation, findings=findings)


def list_table_warnings(table: TableSource) -> list[str]:
    """Return the warnings of `validate` for `table` as lines, naming its file without the directory."""
    name = get_table_name(table)
    warnings = tuple(
        replace(finding, message=finding.message.replace(name, Path(name).name, 1))
        for finding in validate(table).findings
        if finding.severity == "warning"
    )
    return Validation(warnings).to_text().replace("\n  and ", " And ").splitlines()


def read_table(table: TableSource, concepts: ConceptSource = None) -> PriorTable:
    """Read and validate a table.

    Args:
        table: A path, a built-in name, a data frame, or a `PriorTable`, which is validated only once.
        concepts: A concept file to use instead of the table's own.

    Returns:
        The valid table.

    Raises:
        InputError: With all the errors of the table.
    """
    if isinstance(table, PriorTable) and concepts is None:
        if not table.is_validated:
            inspect_table(table).require_table()
        return table.mark_validated()
    validation = inspect_table(table, concepts)
    if validation.valid and validation.findings:
        log.warning(validation.to_text())
    return validation.require_table()


def read_partial_table(table: TableSource, concepts: ConceptSource = None) -> PriorTable:
    """Read `table` with `concepts` as `read_table` does, but with NaN in the cells that are not reported."""
    validation = inspect_table(table, concepts)
    validation = replace(validation, findings=tuple(f for f in validation.findings if f.code != "empty-cell"))
    if validation.table is None:
        raise InputError(validation.to_text())
    if validation.findings:
        log.warning(validation.to_text())
    return validation.table


def read_format1_table(path: Path) -> PriorTable:
    """Read the table at `path` in a format-1 run, in which every heading is a class name as it stands."""
    return inspect_table(path, has_literal_classes=True).require_table()


def inspect_table(
    table: TableSource, concepts: ConceptSource = None, *, has_literal_classes: bool = False
) -> Validation:
    """Read a table with its provenance and its concept file, and find its errors.

    Args:
        table: A path, a built-in name, a data frame or a `PriorTable`.
        concepts: A concept file to use instead of the table's own.
        has_literal_classes: Passed to `check_sheet`.
    """
    name = get_table_name(table)
    if isinstance(table, PriorTable):
        return check_table(table, name, read_concepts(concepts) if concepts else None)
    try:
        source = table if isinstance(table, pd.DataFrame) else resolve_table_path(table, ".csv")
        sheet = read_sheet(
            source,
            HEADER_NAMES,
            HEADER_ADVICE,
            lambda rows: check_table_size(rows, name),
            MAX_TABLE_DIMENSION,
        )
        path = source if isinstance(source, Path) else None
        metadata = read_metadata(path) if path else {}
    except (InputError, OSError) as error:
        code = "too-large" if isinstance(error, SizeLimitError) else "unreadable"
        return Validation((Finding("error", code, str(error)),))
    errors = []
    provenance = None
    try:
        provenance = _load_provenance(path, metadata) if path else None
    except (InputError, OSError) as error:
        errors.append(Finding("error", "bad-provenance", str(error)))
    try:
        vocabulary, is_binding = _load_vocabulary(path, concepts, provenance, metadata)
    except (InputError, OSError) as error:
        vocabulary, is_binding = None, True
        errors.append(Finding("error", "bad-concept-file", str(error)))
    validation = check_sheet(
        sheet, name, provenance, vocabulary, is_binding=is_binding, has_literal_classes=has_literal_classes
    )
    return replace(validation, findings=(*errors, *validation.findings), draft=None) if errors else validation


def write_table(table: PriorTable, path: PathLike, *, force: bool = False) -> None:
    """Write `table` to `path` as CSV, with the provenance and the concept file that `read_table` needs.

    Existing files are overwritten only if `force` is True.
    """
    path = Path(path)
    concept_path = check_destination(path, table.vocabulary, force)
    if concept_path is None:
        write_table_files(table, path, None)
    elif concept_path.suffix == ".json":
        text = json.dumps(to_record(table.vocabulary), indent=2, ensure_ascii=False) + "\n"
        write_table_files(table, path, (concept_path, text))
    else:
        write_table_files(table, path, (concept_path, to_yaml(table.vocabulary)))


def write_table_files(table: PriorTable, path: Path, concept_file: tuple[Path, str | bytes] | None) -> None:
    """Write `concept_file` (its path and content), the provenance of `table`, and last the CSV at `path`.

    In this order, the CSV never exists without the other files.
    """
    files = dict([concept_file] if concept_file else [])
    if table.provenance:
        concept_path = concept_file[0] if concept_file else find_concept_file(path)
        provenance = replace(table.provenance, concept_file=concept_path.name if concept_path else "")
        files[get_provenance_path(path)] = provenance.to_json()
    write_files(files | {path: format_sheet(table.to_sheet(), path)})
    if not table.provenance:
        get_provenance_path(path).unlink(missing_ok=True)


def check_destination(path: Path, vocabulary: Vocabulary | None, force: bool) -> Path | None:
    """Raise `InputError` if writing a table would overwrite a user's file.

    Args:
        path: The table's file.
        vocabulary: The table's vocabulary, or None if it is not known yet.
        force: Whether overwriting is allowed.

    Returns:
        The concept file to write, or None if none is needed.
    """
    if path.suffix.lower() in {".xlsx", ".xls", ".gz"} or is_concept_file(path):
        raise InputError(f"{path}: tables are written as CSV. Give a name that ends in .csv.")
    check_overwrite(path, force)
    if any(path.with_suffix(suffix).exists() for suffix in (".csv", ".tsv", ".xlsx", ".csv.gz")):
        check_overwrite(get_provenance_path(path), force)  # It belongs to that other table.
    if vocabulary is None:
        return None
    if (existing := find_concept_file(path)) is None:
        return None if vocabulary.is_bare else path.with_suffix(".yaml")
    if _has_vocabulary(existing, vocabulary):
        return None  # The file keeps its comments.
    if vocabulary.is_bare:  # Even with `force`: the table has no concept file to replace it with.
        raise InputError(
            f"{existing} would be read as the concept file of {path}, and does not describe that table. "
            "Move it away, choose another name, or give it the table's classes (pcp-priors init --data)."
        )
    check_overwrite(existing, force)
    return existing


def _load_provenance(path: Path, metadata: dict[str, Any]) -> Provenance | None:
    if metadata:  # An exported workbook contains its provenance, and ignores a file beside it.
        return parse_provenance(metadata["provenance"], path) if metadata.get("provenance") else None
    provenance_path = get_provenance_path(path)
    return read_provenance(provenance_path) if provenance_path.exists() else None


def _load_vocabulary(
    path: Path | None, concepts: ConceptSource, provenance: Provenance | None, metadata: dict[str, Any]
) -> tuple[Vocabulary | None, bool]:
    """Return the content of the table's concept file, and whether the table must match it."""
    if concept_file := concepts or (path and find_concept_file(path)):
        return read_concepts(concept_file), True
    if "concepts" in metadata:  # This copy is hidden from the expert, who may add or delete rows.
        document = parse_json(json.dumps(metadata["concepts"]), f"the concept file inside {path}")
        return build_vocabulary(document), False
    if path and provenance and provenance.concept_file:
        concept_path = path.parent / provenance.concept_file
        if concept_path.exists():
            return read_concepts(concept_path), True
        _check_missing_concept_file(concept_path, path, provenance)
    return None, True


def _check_missing_concept_file(concept_path: Path, path: Path, provenance: Provenance) -> None:
    """Raise `InputError`, as only that file tells subtypes from diagnoses.

    A table with literal classes could always be read by itself, so it still is, unless they name subtypes.
    """
    diagnoses = infer_parents([Diagnosis(name) for name in provenance.cells])
    if not provenance.has_literal_classes or any(diagnosis.parent for diagnosis in diagnoses):
        raise InputError(
            f"{concept_path} is missing. It is the concept file of {path}, and without it any subtypes would "
            "be read as diagnoses. Restore it, or pass concepts (--concepts). If no class has a parent, you "
            f'may instead delete the "concepts" line of {get_provenance_path(path).name}.'
        )
    log.warning(f"{concept_path} is missing, so {path} is read without any aliases, descriptions or parents.")


def _has_vocabulary(concept_file: Path, vocabulary: Vocabulary) -> bool:
    try:
        return read_concepts(concept_file).is_equivalent_to(vocabulary)
    except InputError:
        return False
