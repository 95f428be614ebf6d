import copy
import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pcp_priors import Concept, InputError, PriorTable, count_table, read_table, start, write_table
from pcp_priors.table_io import list_table_warnings

SUBTYPE_TABLE = "concept,benign,Benign:2,malignant:4a,malignant:5\nx,0.1,0.2,0.7,0.9\n"


def get_parents(table):
    return [diagnosis.parent for diagnosis in table.vocabulary.diagnoses]


def test_a_table_built_in_python_is_validated(tmp_path):
    with pytest.raises(InputError, match="empty-cell"):
        read_table(start(tmp_path))
    valid = read_table("ph2-paper")
    with pytest.raises(InputError, match="out-of-range"):
        read_table(replace(valid, priors=valid.priors - 1))
    grouped = read_table("wbcatt")
    with pytest.raises(InputError):
        read_table(grouped.reorder(grouped.classes, grouped.ids[1:]))


def test_a_table_is_validated_only_once(monkeypatch):
    table = read_table(PriorTable(("b", "a"), (Concept("", "x"),), np.array([[0.2], [0.7]])))
    monkeypatch.delattr("pcp_priors.table_io.check_table")
    for same in table, table.sort(), copy.deepcopy(table), pickle.loads(pickle.dumps(table)):
        assert read_table(same) is same


def test_warnings_are_listed_without_the_directory(write_file, tmp_path):
    lines = list_table_warnings(write_file("t.csv", "concept,a,b,p value\nx,0.5,0.5,1\nfold,0,1,0.01\n"))
    assert [line.split()[1] for line in lines] == [
        "[ignored-column]",
        "[constant-concept]",
        "[reserved-name]",
    ]
    assert all("] t.csv" in line for line in lines)
    assert list_table_warnings(write_file("t.csv", "concept,a,b\nx,0,1\n")) == []


def test_label_value_columns_are_subtypes_without_a_concept_file(write_file, tmp_path):
    write_table(read_table(write_file("t.csv", SUBTYPE_TABLE)), tmp_path / "copy.csv")
    table = read_table(tmp_path / "copy.csv")
    assert get_parents(table) == ["", "benign", "malignant", "malignant"]
    assert not (tmp_path / "copy.yaml").exists()
    assert [table.find_class(label) for label in ("benign: 2.0", "Malignant:4A")] == [
        "Benign:2",
        "malignant:4a",
    ]


def test_classes_with_one_common_prefix_are_not_subtypes(write_file):
    assert get_parents(read_table(write_file("t.csv", "concept,grade:1,grade:2\nx,0,1\n"))) == ["", ""]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.yaml", {"classes": SUBTYPE_TABLE.split()[0].split(",")[1:], "groups": [{"concepts": ["x"]}]}),
        (
            "t.provenance.json",
            {"format_version": 1, "source": "annotations", "sheet": "s", "rows": "all", "counts": {}},
        ),
    ],
)
def test_a_stored_table_with_colons_keeps_its_classes(write_file, tmp_path, name, content):
    write_file(name, json.dumps(content))
    write_table(read_table(write_file("t.csv", SUBTYPE_TABLE)), tmp_path / "copy.csv")
    table = read_table(tmp_path / "copy.csv")
    assert get_parents(table) == [""] * 4
    assert get_parents(table.resolve_parents(["benign", "malignant"]))[-1] == "malignant"


def test_data_that_is_labeled_with_full_names_keeps_them_as_diagnoses(write_file):
    table = read_table(write_file("t.csv", SUBTYPE_TABLE))
    assert get_parents(table.resolve_parents(["benign", "malignant:5"])) == [""] * 4
    assert table.resolve_parents(["benign", "malignant"]) is table


def write_table_without_concept_file(directory, classes, format_version):
    sheet = pd.DataFrame({"image": [*"xyz"], "label": classes, "ring": ["yes", "no", "yes"]})
    path = directory / "t.csv"
    write_table(count_table(sheet), path)
    (directory / "t.yaml").unlink(missing_ok=True)
    provenance_path = directory / "t.provenance.json"
    record = json.loads(provenance_path.read_text()) | {
        "concepts": "t.yaml",
        "format_version": format_version,
    }
    provenance_path.write_text(json.dumps(record))
    return path


@pytest.mark.parametrize(
    ("classes", "format_version"),
    [(["common", "atypical", "melanoma"], 2), (["benign:2", "benign:3", "malignant:5"], 1)],
)
def test_a_missing_concept_file_that_may_declare_parents_is_an_error(tmp_path, classes, format_version):
    with pytest.raises(InputError, match=r"t\.yaml is missing.*Restore it"):
        read_table(write_table_without_concept_file(tmp_path, classes, format_version))


def test_a_format_1_table_opens_without_its_concept_file(tmp_path, caplog):
    assert read_table(write_table_without_concept_file(tmp_path, [*"abc"], 1)).classes == ("a", "b", "c")
    assert "t.yaml is missing" in caplog.text
