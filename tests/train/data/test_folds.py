import numpy as np
import pandas as pd
import pytest

from pcp_priors import InputError, count_table
from pcp_train.data.folds import prepare_folds
from pcp_train.settings import Settings


def make_folds(data, table, n_folds, examples=()):
    return prepare_folds(data, table, Settings(), examples, None, False, n_folds)[1:]


@pytest.mark.parametrize("n_folds", [2, 3, 10])
def test_folds_are_grouped_and_stratified_and_override_the_sheets_split(write_manifest, make_table, n_folds):
    sheet = write_manifest(label=["a"] * 120 + ["b"] * 60, patient=np.arange(180) // 2, split="train")
    folds, final = make_folds(sheet, make_table("a", "b"), n_folds)
    assert sorted(np.concatenate([fold.scored_indices for fold in folds])) == list(range(180))
    for dataset in (*folds, final):
        assert dataset.manifest.rows.groupby("patient")["split"].nunique().max() == 1
        assert set(dataset.get_split_diagnoses("val")) == {"a", "b"}
    assert {fold.get_split_diagnoses("test").count("b") for fold in folds} == {60 // n_folds}
    assert final.manifest.rows["split"].value_counts().to_dict() == {"train": 162, "val": 18}


def test_leave_one_out_has_no_empty_fold(write_manifest, make_table):
    folds, _ = make_folds(write_manifest(label=[*"aaabbb"]), make_table("a", "b"), 6)
    assert [len(fold.scored_indices) for fold in folds] == [1] * 6


def test_each_fold_recounts_the_table_and_keeps_a_rare_answer(write_manifest):
    sheet = write_manifest(label=[*"ab"] * 15, shape=["star"] + ["round", "oval", "oval"] * 9 + ["round"] * 2)
    table = count_table(sheet)
    folds, _ = make_folds(sheet, table, 3)
    for fold in folds:
        assert fold.table.ids == table.ids
        training = fold.manifest.rows["split"].eq("train") & fold.manifest.rows["label"].eq("a")
        expected = fold.manifest.annotations.loc[training, "shape"].eq("star").mean()
        assert fold.table.to_dict()["a"]["shape:star"] == pytest.approx(expected, abs=1e-4)


def test_examples_are_never_scored_and_never_used_in_their_own_fold(write_manifest, make_table, tmp_path):
    sheet = write_manifest(label=[*"ab"] * 15)
    examples = tmp_path / "examples.csv"
    pd.DataFrame({"image": [f"{index:03}.png" for index in range(6)], "ring": "yes"}).to_csv(examples)
    folds, final = make_folds(sheet, make_table("a", "b"), 3, [examples])
    assert sorted(np.concatenate([fold.scored_indices for fold in folds])) == list(range(6, 30))
    assert sum(fold.is_example for fold in folds).tolist() == [2] * 6 + [0] * 24
    assert final.is_example.sum() == 6


@pytest.mark.parametrize(
    ("n_folds", "patients", "message"),
    [
        (1, "pqrstu", "at least 2, got 1"),
        (2.5, "pqrstu", "integer"),
        (5, "ppqrrs", "only 4 independent groups"),
        (2, "pppqrs", 'all images of "a" fall into one fold'),
    ],
)
def test_impossible_folds_are_refused(write_manifest, make_table, n_folds, patients, message):
    sheet = write_manifest(label=[*"aaabbb"], patient=[*patients])
    with pytest.raises(InputError, match=message):
        make_folds(sheet, make_table("a", "b"), n_folds)


@pytest.mark.parametrize("n_folds", [2, 5])
def test_no_patient_is_a_validation_patient_in_two_folds(write_manifest, make_table, n_folds):
    folds, _ = make_folds(write_manifest(label=[*"ab"] * 50), make_table("a", "b"), n_folds)
    indices = np.concatenate([fold.get_split_indices("val") for fold in folds])
    assert len(set(indices)) == len(indices) >= 4 * n_folds
