import shutil

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcp_priors import (
    Concept,
    Diagnosis,
    InputError,
    Kind,
    PriorTable,
    Vocabulary,
    export_workbook,
    pool,
    read_table,
    validate,
    write_table,
)

SPECIAL_NAMES = [
    "=1+1",
    "'=x",
    "'",
    "-",
    "@a",
    "<b>",
    "[/bold]",
    "$x_$",
    'a"b',
    "a,b",
    "a;b",
    "é",
    "细胞",
    "NA",
    "None",
]
SPECIAL_NAMES += [
    "no",
    "1",
    "1.0",
    "010",
    "1e3",
    "TRUE",
    "#N/A",
    "x\ny",
    "x\ry2",
    "a\x1bb",
    "_x0041_",
    "a: b",
    "{",
    "*",
]


@settings(max_examples=25)
@given(st.permutations(SPECIAL_NAMES), st.sampled_from(Kind), st.integers(0, 10**6))
def test_a_table_written_exported_and_read_back_is_the_same(tmp_path_factory, names, kind, millionths):
    a, b, group, first, second, alone, loose, *texts = names
    concepts = (
        Concept(group, first, kind, texts[0], texts[1], (texts[2],), texts[3], (texts[4],)),
        Concept(alone, first),
        Concept("", loose, notes=texts[5]),
        Concept(group, second, kind, group_description=texts[3], group_aliases=(texts[4],)),
    )
    diagnoses = Diagnosis(a, texts[6], (texts[7],), texts[8]), Diagnosis(b)
    priors = np.array([[millionths, 10**6, 0, 10**6 - millionths], [0, 1, millionths, 10**6]]) / 10**6
    table = PriorTable.from_vocabulary(Vocabulary(diagnoses, concepts, texts[9], texts[10]), priors)
    directory = tmp_path_factory.mktemp("trip")
    write_table(table, directory / "t.csv")
    export_workbook(directory / "t.csv", directory / "book.xlsx")
    reloaded = read_table(directory / "book.xlsx")
    assert (reloaded.vocabulary, reloaded.to_dict()) == (table.vocabulary, table.to_dict())
    cells = [
        cell for sheet in openpyxl.load_workbook(directory / "book.xlsx") for row in sheet for cell in row
    ]
    assert all(cell.value.startswith("=SUM(") for cell in cells if cell.data_type == "f")


def test_the_workbook_guides_the_expert(table_path, tmp_path):
    export_workbook(table_path, tmp_path / "book.xlsx")
    book = openpyxl.load_workbook(tmp_path / "book.xlsx")
    rows, (check,) = list(book["Priors"].values), book["Priors"].data_validations.dataValidation
    assert rows[2][:6] == ("network", "typical", "exactly_one", "thin, even lines", 0.6, 0.1)
    assert rows[4][:6] == ("network", "(total)", None, "must be 1", "=SUM(E3:E4)", "=SUM(F3:F4)")
    assert (check.formula1, check.formula2, check.showErrorMessage) == ("0", "1", True)
    assert ["E3" in check, "F9" in check, "E5" in check] == [True, True, False]
    assert ("nevus: a benign mole",) in list(book["Instructions"].values)


def test_an_experts_edits_and_notes_survive_renaming(tmp_path):
    export_workbook("ph2-paper", tmp_path / "book.xlsx")
    book = openpyxl.load_workbook(tmp_path / "book.xlsx")
    book["Priors"]["F13"], book["Priors"]["G13"] = 0.5, "rarer than that"
    book["Priors"].append([None, "ulcer", None, "a raw patch", 0, 0.2])
    book.save(tmp_path / "book.xlsx")
    table = read_table(shutil.move(tmp_path / "book.xlsx", tmp_path / "from Dr Smith.xlsx"))
    assert (table.concepts[7].notes, table.concepts[8].description) == ("rarer than that", "a raw patch")
    assert np.argwhere(table.edited).tolist() == [[0, 8], [1, 7], [1, 8]]
    assert (table.find_class("nv"), table.provenance) == ("nevus", read_table("ph2-paper").provenance)


def test_a_concept_file_gives_a_workbook_to_fill_in(priors_command, concepts, tmp_path):
    assert priors_command("export", concepts, "-o", tmp_path / "book.xlsx").exit_code == 0
    assert [finding.code for finding in validate(tmp_path / "book.xlsx").findings] == ["empty-cell"] * 10


def test_an_unfinished_table_is_exported_and_an_invalid_one_is_not(write_file, tmp_path):
    export_workbook(write_file("t.csv", "concept,a,b\nx,0.5,\n"), tmp_path / "book.xlsx")
    assert validate(tmp_path / "book.xlsx").cells == {"a": {"x": 0.5}, "b": {"x": None}}
    with pytest.raises(InputError, match="not a number"):
        export_workbook(write_file("t.csv", "concept,a,b\nx,0.5,few\n"), tmp_path / "other.xlsx")


def test_disputed_cells_are_marked(write_file, tmp_path):
    tables = write_file("a.csv", "concept,a,b\nx,0.1,0.9\n"), write_file("b.csv", "concept,a,b\nx,0.7,0.8\n")
    export_workbook(pool(tables), tmp_path / "book.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "book.xlsx")["Priors"]
    assert (sheet["E3"].comment.text, sheet["F3"].comment) == ("Opinions ran from 0.10 to 0.70.", None)


def test_an_experts_workbook_is_not_overwritten(priors_command, write_file):
    book = write_file("book.xlsx", "an hour's work")
    assert (priors_command("export", "ph2", "-o", book).exit_code, book.read_text()) == (1, "an hour's work")
