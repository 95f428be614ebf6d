import pytest

from pcp_priors import InputError
from pcp_train.data.dataset import prepare_dataset
from pcp_train.settings import Settings


def test_sensitivity_may_refer_to_one_of_many_classes(write_manifest, make_table):
    sheet = write_manifest(label=["a"] * 20 + ["b"] * 10 + ["c"] * 2)
    table = make_table(*"abc")
    settings = Settings(sensitivity=0.9, positive="b")
    assert prepare_dataset(sheet, table, settings, (), None, False)[1].get_positive_class(settings) == "b"
    with pytest.raises(InputError, match='has none of "c"'):
        prepare_dataset(sheet, table, Settings(sensitivity=0.9), (), None, False)


def test_one_hot_columns_named_like_the_classes_are_the_label(write_manifest, split_data):
    dataset = split_data(write_manifest(A=[1, 0] * 5, B=[0, 1] * 5, ring=[1, 0] * 5))
    assert dataset.manifest.rows["label"].tolist() == [*"ab"] * 5


def test_a_split_column_under_another_heading_is_used(write_manifest, split_data):
    splits = ["test"] * 6 + ["train"] * 4
    assert split_data(write_manifest(label=[*"ab"] * 5, set=splits)).manifest.rows["split"].tolist() == splits


def test_no_patient_or_lesion_is_in_two_splits(write_manifest, split_data):
    ids = {"PatientID": [f"S{i // 3}" for i in range(60)], "lesion_id": [i % 3 for i in range(60)]}
    dataset = split_data(write_manifest(label=["a"] * 30 + ["b"] * 30, **ids))
    assert dataset.manifest.rows["split"].groupby(ids["PatientID"]).nunique().max() == 1
    assert dataset.grouping == 'Images are grouped by the column "PatientID": 60 images in 20 groups.'
