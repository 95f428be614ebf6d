import json

import numpy as np
import pytest

from pcp_priors import export_workbook, read_table, validate, write_table
from pcp_priors.provenance import LiteratureProvenance

NAN = np.nan


def list_errors(path):
    return [(f.code, f.row, f.column) for f in validate(path).findings if f.severity == "error"]


@pytest.mark.parametrize(
    ("text", "prior", "kind", "sample_size", "low", "high"),
    [
        ("12/40", 0.3, "count", 40, NAN, NAN),
        ("12 of 40", 0.3, "count", 40, NAN, NAN),
        ("1,200 / 4,000", 0.3, "count", 4000, NAN, NAN),
        ("12 (30%)", 0.3, "count", 40, NAN, NAN),
        ("3 (6,0 %)*", 0.06, "count", 50, NAN, NAN),
        ("12\uff0830\uff05\uff09", 0.3, "count", 40, NAN, NAN),
        ("12/40 (30.0)", 0.3, "count", 40, NAN, NAN),
        ("30% (12/40)", 0.3, "count", 40, NAN, NAN),
        ("30\N{EN DASH}50%", 0.4, "range", NAN, 0.3, 0.5),
        ("30% to 50%", 0.4, "range", NAN, 0.3, 0.5),
        ("0.3-0.5", 0.4, "range", NAN, 0.3, 0.5),
        ("<1%", 0.005, "range", NAN, 0, 0.01),
        ("≥ 90%", 0.95, "range", NAN, 0.9, 1),
        ("30%", 0.3, "", NAN, NAN, NAN),
    ],
)
def test_a_published_cell_keeps_its_uncertainty(write_file, text, prior, kind, sample_size, low, high):
    table = read_table(write_file("t.csv", f"concept;a;b\nx;{text};0\n"))
    uncertainty = table.uncertainty
    assert (table.priors[0, 0], uncertainty.kind[0, 0]) == (prior, kind)
    actual = [values[0, 0] for values in (uncertainty.sample_size, uncertainty.low, uncertainty.high)]
    np.testing.assert_array_equal(actual, [sample_size, low, high])


@pytest.mark.parametrize(
    ("heading", "text", "code"),
    [
        ("a", "NR", "empty-cell"),
        ("a", "\N{EM DASH}", "empty-cell"),
        ("a", "0/0", "empty-cell"),
        ("a", "50/40", "out-of-range"),
        ("a", "50-30%", "not-a-number"),
        ("a", "30-50", "not-a-number"),
        ("a", "1 2/40", "not-a-number"),
        ("a", "12 (30)", "not-a-number"),
        ("a", "12/40 (50%)", "count-mismatch"),
        ("a", "0 (50%)", "count-mismatch"),
        ("a (n = 50)", "12 (30%)", "count-mismatch"),
    ],
)
def test_an_invalid_published_cell_is_an_error(write_file, heading, text, code):
    assert list_errors(write_file("t.csv", f"concept,{heading},b\nx,{text},0\n")) == [(code, 2, "a")]


def test_a_column_of_counts_determines_its_class_size(write_file):
    table = read_table(write_file("t.csv", "concept,a,b\nx,12 (30.0),1 (10%)\ny,0 (0),8 (40%)\n"))
    assert table.uncertainty.sample_size.tolist() == [[40, 40], [10, 20]]


def test_row_percentages_are_not_read_as_priors(write_file):
    path = write_file("t.csv", "concept,a,b\nx,3 (20%),12 (80%)\ny,30 (75%),10 (25%)\n")
    assert [code for code, _, _ in list_errors(path)] == ["row-percentage"] * 4


@pytest.mark.parametrize(
    ("rows", "expected_rows"),
    [
        ("w,6%,48%\nx,14%,57%\ny,0.5,19%\nz,1,26%\n", [4, 5]),
        ("w,6%,48%\nx,0,57%\n", []),
        ("w,6/50,4/25\nx,1,5/25\n", [3]),
        ("w,6/50,4/25\nx,0.3,5/25\n", []),
        ("w,0.1,0.2\nx,1,57%\n", []),
    ],
)
def test_a_bare_number_among_percentages_is_an_error(write_file, rows, expected_rows):
    errors = list_errors(write_file("t.csv", f"concept,a,b\n{rows}"))
    assert errors == [("bare-number", row, "a") for row in expected_rows]


def test_ranges_move_only_if_their_group_needs_it(write_file, tmp_path):
    text = "group,concept,a,b\ng,x,20-40%,30-50%\ng,y,50-{}%,50-70%\n"
    write_table(read_table(write_file("t.csv", text.format(70))), tmp_path / "copy.csv")
    assert read_table(tmp_path / "copy.csv").priors.tolist() == [[0.35, 0.65], [0.4, 0.6]]
    assert list_errors(write_file("t.csv", text.format(55))) == [("group-sum", 2, "a")]


def test_counts_ranges_and_sources_survive_writing_and_exporting(write_file, tmp_path):
    table = read_table(write_file("t.csv", "concept,a,b,Source\nx,1/3,30-50%,Lee 2020\ny,10%,2/8,\n"))
    write_table(table, tmp_path / "copy.csv")
    export_workbook(tmp_path / "copy.csv", tmp_path / "book.xlsx")
    copy = read_table(tmp_path / "book.xlsx")
    assert isinstance(copy.provenance, LiteratureProvenance)
    assert (copy.provenance, copy.concepts[0].source, copy.edited.any()) == (
        table.provenance,
        "Lee 2020",
        False,
    )
    assert copy.uncertainty.kind.tolist() == [["count", ""], ["range", "count"]]
    assert json.loads((tmp_path / "copy.provenance.json").read_text())["format_version"] == 2


def test_a_count_typed_into_a_counted_table_is_an_edit_with_its_own_uncertainty(tmp_path):
    path = tmp_path / "t.csv"
    write_table(read_table("ph2"), path)
    path.write_text(path.read_text().replace("0.0375,0.7500", "3/10,0.5"))
    table = read_table(path)
    assert table.provenance.images == read_table("ph2").provenance.images
    assert table.uncertainty.kind[table.edited].tolist() == ["count", ""]
    assert table.uncertainty.sample_size[table.edited][0] == 10
    assert set(table.uncertainty.sample_size[~table.edited]) == {160, 40}
