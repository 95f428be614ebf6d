import gzip
import tracemalloc

import pandas as pd
import pytest

from pcp_priors import InputError, count_table, read_concepts, read_replies, read_table, validate
from pcp_priors.concepts import MAX_TABLE_DIMENSION


def format_rows(count):
    return "".join(f"g{n},x,0.25,0.75\n" for n in range(count))


def test_a_table_at_the_limit_is_read_and_one_past_it_is_not(write_file):
    text = f"group,concept,a,b\n{format_rows(MAX_TABLE_DIMENSION)},,,\ng,(total),1,1\n"
    assert len(read_table(write_file("t.csv", text)).concepts) == MAX_TABLE_DIMENSION
    assert [finding.code for finding in validate(write_file("t.csv", text + ",y,0,1")).findings] == [
        "too-large"
    ]


@pytest.mark.parametrize(
    ("start", "repeated", "cause"),
    [
        ("group,concept,a,b\n", "g,xx,0.25,0.75\n", "2,000 concepts"),
        ("concept" + ",class" * 2001 + "\n", "xx,0.25,0.75\n", "2,000 classes"),
        ("concept,a,b", ",a,b,c,d,e", "a line of over 1,000,000"),
        ("concept" + "," * 5000 + "\n", ",,,,,,,,,\n", "10,000,000 cells"),
    ],
    ids=["concepts", "classes", "line", "cells"],
)
def test_a_large_table_is_rejected_in_little_more_memory_than_its_bytes(write_file, start, repeated, cause):
    path = write_file("t.csv", start + repeated * 500_000)
    tracemalloc.start()
    try:
        (finding,), (_, peak) = validate(path).findings, tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (finding.code, cause in finding.message) == ("too-large", True)
    assert peak < 2 * path.stat().st_size


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("c.yaml", "#" * 2_000_001, "larger than 2 MB"),
        ("c.yaml", "classes: [" + "a," * 100_001 + "]", "100,000 values"),
        ("c.json", '{"classes": [' + "1," * 100_001 + "1]}", "100,000 values"),
        ("c.yaml", f"images: &a {'x' * 100_000}\nclasses: [{'*a,' * 60}]", "5,000,000 characters"),
    ],
    ids=["bytes", "yaml", "json", "references"],
)
def test_a_large_concept_file_is_rejected(write_file, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_concepts(write_file(name, text))


def test_a_long_reply_is_rejected(write_file, concepts):
    with pytest.raises(InputError, match="limit of 1,000,000 characters"):
        read_replies([write_file("r.txt", "x" * 1_000_001)], "m", concepts)


def test_a_column_of_ids_is_not_counted_as_classes():
    sheet = pd.DataFrame({"image": "a.png", "label": range(MAX_TABLE_DIMENSION + 1), "veil": "yes"})
    with pytest.raises(InputError, match=r"2,001 different labels.*--label-column"):
        count_table(sheet)


@pytest.mark.parametrize(("row_count", "column_count"), [(2001, 2), (2100, 2), (1, 2001)])
def test_an_oversized_workbook_is_rejected_before_its_cells_are_read(
    write_workbook, monkeypatch, row_count, column_count
):
    rows = [["concept", *range(column_count)], *([f"x{n}", *[0] * column_count] for n in range(row_count))]
    monkeypatch.delattr("pcp_priors.io.workbooks.read_rows")
    assert [finding.code for finding in validate(write_workbook("t.xlsx", rows)).findings] == ["too-large"]


def test_a_workbook_at_the_limit_is_read(write_workbook):
    rows = [["Title"], ["concept", "a", "b"], *([f"x{n}", 0, 1] for n in range(MAX_TABLE_DIMENSION))]
    path = write_workbook("t.xlsx", [*rows, ["(total)", "=SUM(B3:B9)", "=SUM(C3:C9)"]], Data=[[1]] * 3000)
    assert len(read_table(path).concepts) == MAX_TABLE_DIMENSION


def test_the_size_limit_applies_after_decompression(write_file, monkeypatch):
    monkeypatch.setattr("pcp_priors.io.formats.MAX_SHEET_MEGABYTES", 1)
    with pytest.raises(InputError, match="decompresses to over 1 MB"):
        read_table(write_file("t.csv.gz", gzip.compress(b"," * 2_000_000)))
