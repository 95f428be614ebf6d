"""Exports a table as a workbook that an expert can fill in or correct in Excel."""

import os
from pathlib import Path

import numpy as np
import openpyxl
from openpyxl.comments import Comment
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from pcp_priors.concept_file import is_concept_file, read_concepts, to_record
from pcp_priors.concepts import TOTAL, ConceptVariable, Kind, Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.files import PathLike, check_output_is_not_input, check_overwrite, write_bytes
from pcp_priors.io.workbook_writing import serialize_workbook, write_text_cell
from pcp_priors.io.workbooks import write_metadata
from pcp_priors.table import PriorTable, disputes
from pcp_priors.table_io import ConceptSource, TableSource, inspect_table

SHEET_TITLE = (
    "What share of each diagnosis's images shows the finding? Type 0.25 for 25 in 100. See Instructions."
)
INSTRUCTIONS = (
    "On the sheet Priors, each row is a finding and each column is a diagnosis.",
    "Picture 100 images of that diagnosis, as you meet them in practice. In how many do you see the finding? "
    "For 25 of them, type 0.25. A rough figure is enough.",
    "Fill in every yellow cell. Type 0 for never and 1 for always.",
    "In a group marked exactly_one, every image shows one of the findings, so they must add up to 1. "
    "In a group marked at_most_one, an image may show none, so they add up to 1 or less. "
    "The grey total turns red when they do not. All other findings are judged one by one.",
    "Look first at any orange cell: earlier opinions of it differ. Point at it to see how much.",
    "Write doubts and sources under notes. Leave the names as they are. Save as .xlsx and send it back.",
)
# The columns before the classes, and their widths.
NAME_COLUMN_WIDTHS = frozendict(group=22, concept=26, kind=13, description=46)
HEADER_ROW = 2
BOLD = Font(bold=True)
GRAY, YELLOW, ORANGE, RED = (PatternFill("solid", c, c) for c in ("EDEDED", "FFF2B3", "FCD5A5", "F4A6A6"))


def export_workbook(
    table: TableSource | Vocabulary, out: PathLike, concepts: ConceptSource = None, *, force: bool = False
) -> PriorTable:
    """Write a workbook that reads back as the same table.

    Args:
        table: A table, which may have empty cells, or a concept file.
        out: The .xlsx file to write.
        concepts: A concept file to use instead of the table's own.
        force: Whether to overwrite `out`.

    Returns:
        The table that was exported.
    """
    out = Path(out)
    if out.suffix.lower() != ".xlsx":
        raise InputError(f"{out}: a workbook's name ends in .xlsx.")
    if isinstance(table, str | os.PathLike):
        check_output_is_not_input(out, [Path(table)])
        table = read_concepts(table) if is_concept_file(table) else table
    table = _read_draft(table, concepts)
    check_overwrite(out, force)
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.worksheets[0])
    _fill_priors(workbook.create_sheet("Priors"), table)
    _fill_instructions(workbook.create_sheet("Instructions"), table)
    provenance = table.provenance.to_record() if table.provenance else None
    write_metadata(workbook, {"concepts": to_record(table.vocabulary), "provenance": provenance})
    write_bytes(out, serialize_workbook(workbook, out))
    return table


def _read_draft(table: TableSource | Vocabulary, concepts: ConceptSource) -> PriorTable:
    if isinstance(table, PriorTable):
        return table
    if isinstance(table, Vocabulary):
        return PriorTable.create_blank(table)
    validation = inspect_table(table, concepts)
    return validation.draft or validation.require_table()


def _fill_priors(sheet: Worksheet, table: PriorTable) -> None:
    text_columns = ["notes", "source"] if any(concept.source for concept in table.concepts) else ["notes"]
    widths = {**NAME_COLUMN_WIDTHS, **dict.fromkeys(table.classes, 14), **dict.fromkeys(text_columns, 40)}
    write_text_cell(sheet, 1, 1, SHEET_TITLE).alignment = Alignment()
    for column, (heading, width) in enumerate(widths.items(), 1):
        cell = write_text_cell(sheet, HEADER_ROW, column, heading)
        cell.font, cell.fill = BOLD, GRAY
        sheet.column_dimensions[cell.column_letter].width = width
    sheet.freeze_panes = f"C{HEADER_ROW + 1}"

    in_range = DataValidation(
        "decimal", "0", "1", operator="between", showErrorMessage=True, allow_blank=True
    )
    in_range.error = "Type a share from 0 to 1, such as 0.25 for 25 images in 100."
    sheet.add_data_validation(in_range)
    variables_by_last_index = {v.members[-1]: v for v in table.variables if v.kind is not Kind.INDEPENDENT}
    disputed_cells = {(dispute.label, dispute.id): dispute for dispute in disputes(table)}
    rows: list[int] = []
    row = HEADER_ROW
    for index, concept in enumerate(table.concepts):
        row += 1
        rows.append(row)
        names = concept.group, concept.name, concept.kind.value if concept.group else "", concept.description
        remarks = enumerate(
            (getattr(concept, name) for name in text_columns),
            len(NAME_COLUMN_WIDTHS) + len(table.classes) + 1,
        )
        for column, text in *enumerate(names, 1), *remarks:
            write_text_cell(sheet, row, column, text)
        for column, (label, prior) in enumerate(zip(table.classes, table.priors[:, index], strict=True)):
            cell = sheet.cell(
                row, len(NAME_COLUMN_WIDTHS) + 1 + column, None if np.isnan(prior) else float(prior)
            )
            if dispute := disputed_cells.get((label, concept.id)):
                cell.fill = ORANGE
                cell.comment = Comment(
                    f"Opinions ran from {dispute.low:.2f} to {dispute.high:.2f}.", "pcp-priors"
                )
        in_range.add(_get_value_range(table, row))
        if variable := variables_by_last_index.get(index):
            row += 1
            _add_total(sheet, table, variable, [rows[member] for member in variable.members], row)
    first = _get_value_range(table, rows[0]).partition(":")[0]
    cells = f"{first}:{_get_value_range(table, row).partition(':')[2]}"
    sheet.conditional_formatting.add(cells, FormulaRule([f"ISBLANK({first})"], fill=YELLOW))  # type: ignore[no-untyped-call]


def _add_total(
    sheet: Worksheet, table: PriorTable, variable: ConceptVariable, members: list[int], row: int
) -> None:
    is_exact = variable.kind is Kind.EXACTLY_ONE
    for column, text in enumerate(
        [variable.column, TOTAL, "", "must be 1" if is_exact else "must be 1 or less"], 1
    ):
        write_text_cell(sheet, row, column, text).fill = GRAY
    is_contiguous = members[-1] - members[0] < len(members)
    for column in range(len(NAME_COLUMN_WIDTHS) + 1, len(NAME_COLUMN_WIDTHS) + 1 + len(table.classes)):
        parts = [f"{get_column_letter(column)}{member}" for member in members]
        cell = sheet.cell(
            row, column, f"=SUM({f'{parts[0]}:{parts[-1]}' if is_contiguous else '+'.join(parts)})"
        )
        cell.font, cell.fill, cell.number_format = BOLD, GRAY, "0.00"
    excess = f"{_get_value_range(table, row).partition(':')[0]}-1"
    error_condition = f"{f'ABS({excess})' if is_exact else excess}>{0.005 * len(members) + 0.0001:.4f}"
    sheet.conditional_formatting.add(_get_value_range(table, row), FormulaRule([error_condition], fill=RED))  # type: ignore[no-untyped-call]


def _fill_instructions(sheet: Worksheet, table: PriorTable) -> None:
    vocabulary = table.vocabulary
    provenance = table.provenance
    sections = {
        "What to do": INSTRUCTIONS,
        "The images": [vocabulary.images],
        "The diagnoses": [
            f"{diagnosis.name}: {diagnosis.description}"
            for diagnosis in vocabulary.diagnoses
            if diagnosis.description
        ],
        "The subtypes": [
            f"{diagnosis.name} is a subtype of {diagnosis.parent}."
            for diagnosis in vocabulary.diagnoses
            if diagnosis.parent
        ],
        "The groups": [
            *{f"{c.group}: {c.group_description}": 0 for c in vocabulary.concepts if c.group_description}
        ],
        "Where this came from": [provenance.summary if provenance else "", vocabulary.caveat],
    }
    sheet.column_dimensions["A"].width = 120
    row = 1
    for title, lines in sections.items():
        if any(lines):
            for offset, line in enumerate([title, *filter(None, lines), ""]):
                write_text_cell(sheet, row, 1, line).font = Font(bold=offset == 0)
                row += 1


def _get_value_range(table: PriorTable, row: int) -> str:
    """Return the range of the class columns in `row`, such as "E3:F3"."""
    first = get_column_letter(len(NAME_COLUMN_WIDTHS) + 1)
    last = get_column_letter(len(NAME_COLUMN_WIDTHS) + len(table.classes))
    return f"{first}{row}:{last}{row}"
