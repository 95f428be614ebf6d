import logging
from dataclasses import replace

import pytest

from pcp_priors import InputError, Layout, count_table
from pcp_priors.concepts import Diagnosis
from pcp_priors.table_io import read_table
from pcp_train.data.dataset import adapt_table
from pcp_train.data.folds import prepare_folds
from pcp_train.data.held_out import load_evaluation_data
from pcp_train.data.subtypes import select_classes
from pcp_train.settings import Settings

LABELS = ["a"] * 46 + ["b"] * 40
GRADES = ["x"] * 20 + ["y"] * 20 + ["", "", "", "rare", "other", "other"] + ["x"] * 20 + ["z"] * 20
SUBTYPES = ("a:x", "a:y", "a:rare", "b:x", "b:z", "b:unseen")


@pytest.fixture
def sheet(write_manifest):
    return write_manifest(label=LABELS, grade=GRADES, ring=["yes", "no"] * 43)


def test_rows_without_a_usable_subtype_train_under_the_mean_of_the_subtypes(sheet, make_table, split_data):
    table = make_table(*SUBTYPES)
    dataset = split_data(sheet, table, subtype_column="grade")
    assert dataset.table.classes == ("a:x", "a:y", "b:x", "b:z", "a")
    assert dataset.table.to_dict()["a"]["ring"] == pytest.approx(table.priors[:3].mean(), abs=1e-6)
    rows = dataset.manifest.rows
    assert rows["label"].tolist() == ["a:x"] * 20 + ["a:y"] * 20 + ["a"] * 6 + ["b:x"] * 20 + ["b:z"] * 20
    assert rows["diagnosis"].tolist() == LABELS
    assert adapt_table(table, dataset).to_dict() == dataset.table.to_dict()


def test_the_labels_own_column_is_preferred_to_the_mean(sheet, make_table, split_data):
    dataset = split_data(sheet, make_table(*SUBTYPES, "a"), subtype_column="grade")
    assert dataset.table.to_dict()["a"]["ring"] == 0.9


def test_the_split_does_not_depend_on_subtypes(sheet, make_table, split_data):
    by_subtype = split_data(sheet, make_table(*SUBTYPES), subtype_column="grade")
    assert by_subtype.manifest.rows["split"].equals(split_data(sheet).manifest.rows["split"])


def test_held_out_rows_need_no_subtype(write_manifest, make_table, split_data):
    splits = ["train"] * 12 + ["val", "test"] * 2
    sheet = write_manifest(label=[*"aaaaaabbbbbbaabb"], grade=[*"xxxyyyxxxyyy"] + [""] * 4, split=splits)
    table = make_table("a:x", "a:y", "b:x", "b:y")
    dataset = split_data(sheet, table, subtype_column="grade")
    assert dataset.table.classes == table.classes
    assert dataset.get_split_diagnoses("test") in (["a", "b"], ["b", "a"])
    other_site = load_evaluation_data(write_manifest("other.csv", label=[*"ab"]), None, [table], False)
    assert other_site.match_diagnoses(table).tolist() == ["a", "b"]


def test_a_counted_table_is_recounted_with_the_same_classes_in_every_fold(sheet):
    layout = Layout(subtype_column="grade")
    _, folds, final = prepare_folds(sheet, count_table(sheet, layout), Settings(), (), layout, False, 4)
    for dataset in (*folds, final):
        assert dataset.recounted
        assert set(dataset.get_labels(dataset.get_split_indices("train"))) == set(dataset.table.classes)
        assert dataset.table.classes == final.table.classes


def test_the_subtype_column_is_detected_or_requested(sheet, write_manifest, make_table, split_data):
    table = make_table(*SUBTYPES)
    assert "b:z" in split_data(sheet, table).table.classes
    with pytest.raises(InputError, match=r'"grade", "second".*--subtype-column'):
        split_data(write_manifest(label=LABELS, grade=GRADES, second=["y", *GRADES[1:]]), table)
    with pytest.raises(InputError, match=r"table is by subtype.*--subtype-column"):
        split_data(write_manifest(label=LABELS), table)


def test_an_unused_subtype_column_is_mentioned(sheet, split_data, caplog):
    caplog.set_level(logging.INFO, "pcp_train")
    split_data(sheet)
    assert '"grade" divides the classes' in caplog.text


def test_a_finding_with_uncertain_answers_is_not_offered_as_a_subtype(write_manifest, split_data, caplog):
    caplog.set_level(logging.INFO, "pcp_train")
    split_data(write_manifest(label=[*"ab"] * 15, edema=[0.0, 1.0, -1.0] * 10))
    assert "divides the classes" not in caplog.text


def test_labels_may_be_subtypes_with_declared_parents(write_manifest, make_table, split_data):
    diagnoses = tuple(Diagnosis(name, parent="a") for name in "xyz")
    table = replace(make_table(*"xyzb"), diagnoses=diagnoses)
    dataset = split_data(write_manifest(label=["x"] * 10 + ["y"] + ["b"] * 10), table)
    assert dataset.table.classes == ("x", "y", "b")
    assert set(dataset.get_split_diagnoses("train")) == {"a", "b"}


def test_the_mean_of_rounded_subtypes_is_a_valid_column():
    table = select_classes(read_table("breast-ultrasound"), ["benign", "malignant"])
    assert read_table(table).classes == ("benign", "malignant")
