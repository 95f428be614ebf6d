import gzip
import io
import zipfile

import numpy as np
import pytest

from pcp_priors import InputError, count_table, read_table, validate, write_table

CLEAN = "group,concept,nævus,NA\ng,None,0.25,1\ng,1,0.75,0\n,yes,0.5,0.125\n"
CELLS = {"nævus": {"g:None": 0.25, "g:1": 0.75, "yes": 0.5}, "NA": {"g:None": 1, "g:1": 0, "yes": 0.125}}


@pytest.mark.parametrize(
    "saved_content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        pytest.param(gzip.compress(CLEAN.encode()), id="gzip"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("0.25", '"0,25"').replace("0.125", "12.5 %"),
        "Concept\nPriors, by Dr Smith\n\n" + CLEAN,
        CLEAN.replace("\n", ",,\n,,,\n\n"),
        CLEAN.replace("group,concept", " Group , CONCEPT"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(write_file, saved_content):
    assert read_table(write_file("t.csv", saved_content)).to_dict() == CELLS


def test_rows_are_numbered_as_a_spreadsheet_shows_them(write_file):
    (finding,) = validate(write_file("t.csv", 'Title\n\nconcept,a,b\n"two\nlines",0,1\n\nx,0,7\n')).findings
    assert finding.row == 6


@pytest.mark.parametrize(
    ("saved_content", "cause"),
    [
        (CLEAN.encode("cp1252"), "CSV UTF-8"),
        (CLEAN.replace("æ", "").encode("utf-16-le"), "CSV UTF-8"),
        pytest.param(gzip.compress(CLEAN.encode())[:-9], "damaged gzip", id="truncated gzip"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", r"an \.xls or"),
        (b"%PDF-1.7", "a PDF document"),
        ("g,x,0.25,1\n", "add a header row that"),
        ("", "is empty"),
        ('concept,a,b\n"x,0,1\ny,0,1\n', "unclosed quote"),
    ],
)
def test_an_unreadable_file_names_the_cause(write_file, saved_content, cause):
    with pytest.raises(InputError, match=cause):
        read_table(write_file("t.csv", saved_content))


ROWS = [
    ["Group", "concept", "nævus", "NA"],
    ["g", "None", 0.25, 1],
    ["g", 1, "75%", 0],
    [None, "yes", 0.5, 0.125],
]


def test_a_workbook_reads_like_a_clean_table(write_workbook):
    rows = [["Priors"], [], *([None, *row] for row in ROWS)]
    path = write_workbook("t.xlsx", rows, merged=["A1:E1", "B4:B5"], Notes=[["concept"], ["a finding"]])
    assert read_table(path).to_dict() == CELLS


def test_a_workbook_with_two_tables_is_ambiguous(write_workbook):
    with pytest.raises(InputError, match='worksheets "Old", "Sheet" could be meant'):
        read_table(write_workbook("t.xlsx", ROWS, Old=ROWS))


def test_a_damaged_workbook_names_the_cause(write_workbook, write_file):
    with pytest.raises(InputError, match="is damaged"):
        read_table(write_file("cut.xlsx", write_workbook("t.xlsx", ROWS).read_bytes()[:-200]))


def test_a_workbook_past_the_limit_is_rejected(write_workbook):
    with pytest.raises(InputError, match="more than the limit"):
        read_table(write_workbook("t.xlsx", [*ROWS, *[[]] * 1000, {"XFD": 1}]))


def test_an_annotation_sheet_may_be_a_workbook(write_workbook):
    rows = [["Image", " LABEL", "veil"], [1, "a", True], [2, None, None], [3, "b", 0]]
    assert count_table(write_workbook("s.xlsx", rows, merged=["B2:B3"])).to_dict() == {
        "a": {"veil": 1},
        "b": {"veil": 0},
    }


def replace_in_workbook(book, old, new):
    content = io.BytesIO()
    with zipfile.ZipFile(book) as before, zipfile.ZipFile(content, "w") as after:
        assert old in before.read("xl/worksheets/sheet1.xml")
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return content.getvalue()


@pytest.mark.parametrize(
    ("old", "new"), [(b'<dimension ref="A1:D7"', b'<dimension ref="A1:B2"'), (b'"A6:B7"', b'"A6:XFD1048576"')]
)
def test_a_wrong_stated_size_or_a_huge_merged_range_is_ignored(write_workbook, write_file, old, new):
    book = write_workbook("t.xlsx", ROWS, merged=["A6:B7"])
    assert read_table(write_file("odd.xlsx", replace_in_workbook(book, old, new))).to_dict() == CELLS


def test_an_emoji_that_a_workbook_stores_as_surrogates_is_decoded(write_workbook):
    rows = [["concept", "a", "b"], ["_xD83D__xDE00_", 0, 1]]
    assert read_table(write_workbook("t.xlsx", rows)).ids == ("\N{GRINNING FACE}",)


def test_a_gzip_table_finds_its_concept_file(table_path, write_file):
    assert (
        read_table(write_file("moles.csv.gz", gzip.compress(table_path.read_bytes()))).find_class("nv")
        == "nevus"
    )


@pytest.mark.parametrize("name", ["data.npz", "data.xlsx"])
def test_numpy_arrays_are_named_as_such(tmp_path, name):
    with (tmp_path / name).open("wb") as file:
        np.savez(file, images=np.zeros(3))
    with pytest.raises(InputError, match="NumPy arrays"):
        count_table(tmp_path / name)


def test_a_manifest_without_a_header_needs_a_header_row(write_file):
    with pytest.raises(InputError, match="add a header row") as error:
        count_table(write_file("s.csv", "1.png,a,yes\n2.png,b,no\n"))
    assert "--label-column" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "prefix"), [(CLEAN, b"\xef\xbb\xbfgroup"), (CLEAN.replace("æ", ""), b"group")]
)
def test_only_a_non_ascii_csv_gets_a_byte_order_mark(write_file, tmp_path, text, prefix):
    write_table(read_table(write_file("t.csv", text)), tmp_path / "copy.csv")
    assert (tmp_path / "copy.csv").read_bytes().startswith(prefix)
