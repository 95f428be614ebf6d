import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from pcp_priors import InputError, read_table
from pcp_train.data.examples import read_examples, read_reader_labels

TABLE_CELLS = {
    "group": ["color", "color", ""],
    "concept": ["red", "blue", "halo"],
    "a": [0.9, 0.1, 0.2],
    "b": [0.2, 0.8, 0.7],
}
ROWS = pd.DataFrame({"image": ["x.png", "y.png"], "digest": ["a1" * 32, "b2" * 32]})


@pytest.fixture(scope="module")
def table():
    return read_table(pd.DataFrame(TABLE_CELLS))


def test_disagreement_between_sheets_is_a_soft_label(table, write_file):
    first = write_file("first.csv", "image,color,halo\nx.png,red,yes\ny.png,blue,cannot tell\n")
    second = write_file("second.csv", "image,halo,color\ny.png,no,blue\nx.png,yes,blue\n")
    assert_array_equal(read_examples([first, second], ROWS, table), [[0.5, 0.5, 1], [0, 1, 0]])


def test_repeated_sheet_is_one_reader(table, write_file):
    sheet = write_file("sheet.csv", "image,halo\nx.png,yes\n")
    assert read_reader_labels([sheet, str(sheet)], ROWS, table).index.tolist() == [("sheet 1", "a1" * 32)]


def test_no_sheets_give_no_labels(table):
    assert_array_equal(read_examples([], ROWS, table), np.full((2, 3), np.nan))


def test_review_sheet_is_matched_by_digest_without_warnings(table, write_file, caplog):
    sheet = write_file(
        "examples.csv",
        "image,color,halo,reader,time,sha256,index,note\n"
        f"/moved/1.png,red,?,Ann,2026-01-02T10:00:00+01:00,{'b2' * 32},1,\n"
        f"/moved/1.png,blue,no,Bo,2026-01-02T10:01:00+01:00,{'b2' * 32},2,unfinished\n"
        f"/moved/2.png,,,Bo,2026-01-02T10:02:00+01:00,{'c3' * 32},3,skipped\n",
    )
    assert_array_equal(read_examples([sheet], ROWS, table), [[np.nan] * 3, [0.5, 0.5, 0]])
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["image,color\nx.png,redd\n"], 'column "color": redd'),
        (["image,color\nx.png,cannot tell\n"], "no annotations yet"),
        (["image,color\nlost.png,red\n"], 'row 2: "lost.png"\n.*correct their paths'),
        (["image,color\nimg-0123456789ab,red\n"], "that the workbook was made from"),
        (["image,halo\nx.png,yes\nx.png,no\n"], '"x.png" twice, with different answers'),
        (["image,halo,reader\nx.png,yes,Ann\n", "image,halo,Reader\nx.png,no,ann\n"], "from one reader"),
        (["image,halo,Purpose\nx.png,yes,\ny.png,,Verification\n"], "row 3: a held-out image"),
        (["image,halo\nVER-A1A1A1A1A1A1,yes\n"], "row 2: a held-out image"),
    ],
)
def test_invalid_sheets_are_refused(table, write_file, texts, message):
    sheets = [write_file(f"{index}.csv", text) for index, text in enumerate(texts)]
    with pytest.raises(InputError, match=message):
        read_examples(sheets, ROWS, table)


def test_misspelled_column_is_named(table, write_file, caplog):
    read_examples([write_file("sheet.csv", "image,color,halos\nx.png,red,yes\n")], ROWS, table)
    assert '"halos" is not in the table (nearest spelling: "halo")' in caplog.text
