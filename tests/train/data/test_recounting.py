import numpy as np
import pytest

from pcp_priors import InputError, count_table
from pcp_train.data.folds import prepare_folds
from pcp_train.settings import Settings

LABELS = [*"ab"] * 20


@pytest.fixture
def count_first_rows(write_manifest):
    def count_rows(row_count):
        answers = (["yes", "no", "yes", "yes"] * 10)[:row_count]
        return count_table(
            write_manifest("counted.csv", label=LABELS[:row_count], ring=answers, veil=answers)
        )

    return count_rows


@pytest.mark.parametrize("columns", [{}, {"hair": ["yes", "no"] * 20}, {"ring": ["yes", "no"] * 20}])
def test_counted_images_and_their_patients_stay_in_training(
    write_manifest, split_data, count_first_rows, columns
):
    sheet = write_manifest(label=LABELS, patient=[*range(30), *range(10)], **columns)
    dataset = split_data(sheet, count_first_rows(20))
    splits = dataset.manifest.rows["split"].tolist()
    assert set(splits[:20] + splits[30:]) == {"train"}
    assert set(dataset.get_labels(dataset.scored_indices)) == {"a", "b"}


def test_counted_images_in_a_given_test_split_are_not_scored(
    write_manifest, split_data, count_first_rows, caplog
):
    sheet = write_manifest(label=LABELS, split=["test"] * 10 + ["train"] * 30)
    assert split_data(sheet, count_first_rows(6)).scored_indices.tolist() == [6, 7, 8, 9]
    assert "left out of the scores" in caplog.text


def test_the_remedy_is_named_if_every_image_was_counted(write_manifest, split_data, count_first_rows, caplog):
    sheet, table = write_manifest(label=LABELS), count_first_rows(40)
    assert not len(split_data(sheet, table).scored_indices)
    assert "No image remains to score. Give counted.csv as --data" in caplog.text
    with pytest.raises(InputError, match=r"Give counted\.csv as --data"):
        prepare_folds(sheet, table, Settings(), (), None, False, 2)


def test_counted_images_are_scored_in_no_fold(write_manifest, count_first_rows):
    folds = prepare_folds(write_manifest(label=LABELS), count_first_rows(20), Settings(), (), None, False, 3)[
        1
    ]
    assert sorted(np.concatenate([fold.scored_indices for fold in folds])) == list(range(20, 40))
