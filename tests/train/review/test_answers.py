import errno
import os

import pandas as pd
import pytest

from pcp_priors import InputError, read_table
from pcp_train.review.answers import Annotation, encode_annotations, open_answer_store

TABLE = read_table(
    pd.DataFrame(
        {
            "group": ["", "shape", "shape", ""],
            "concept": ["=1+1", "round", "oval", "time"],
            "a": [0.1, 0.2, 0.8, 0.5],
            "b": [0.9, 0.7, 0.3, 0.1],
        }
    )
)
BLANK = Annotation("f" * 64, "=Ann", is_verification=False)


@pytest.fixture
def store(tmp_path):
    with open_answer_store(tmp_path, TABLE) as opened:
        opened.save_answers(BLANK, {"shape": "round"}, False, {"image": "a.png"})
        yield opened


def test_answers_and_the_seed_survive_a_restart(tmp_path):
    answers = {"=1+1": "yes", "shape": "?", "time": "no"}
    with open_answer_store(tmp_path, TABLE) as first:
        first.save_answers(BLANK, answers, True, {"image": "a.png"})
    with open_answer_store(tmp_path, TABLE) as second:
        (annotation,) = second.list_annotations()
    assert (annotation.answers, annotation.reader, annotation.is_finished) == (answers, "=Ann", True)
    assert second.seed == first.seed
    assert ",=" not in (tmp_path / "examples.csv").read_text()


def test_the_file_and_its_directory_are_synchronized_before_a_save_returns(store, monkeypatch):
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    store.save_answers(BLANK, {"time": "no"}, False, {})
    assert inodes == [store.get_path(False).stat().st_ino, store.directory.stat().st_ino]


def test_a_full_disk_changes_nothing(store, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = {path: path.read_bytes() for path in store.directory.iterdir()}
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space left"):
        store.save_answers(BLANK, {"shape": "oval"}, True, {})
    assert {path: path.read_bytes() for path in store.directory.iterdir()} == before
    assert store.list_annotations()[0].answers == {"shape": "round"}


def test_edits_in_a_spreadsheet_are_kept(store):
    sheet = pd.read_csv(store.get_path(False)).assign(shape="OVAL", remark="ask Bob")
    sheet.to_csv(store.get_path(False), sep=";", index=False)
    store.save_answers(BLANK, {"time": "no"}, True, {})
    row = pd.read_csv(store.get_path(False)).iloc[0]
    assert (row["shape"], row["remark"], row["time"]) == ("oval", "ask Bob", "no")


def test_an_unknown_answer_in_a_sheet_is_located(store):
    pd.read_csv(store.get_path(False)).assign(shape="square").to_csv(store.get_path(False), index=False)
    with pytest.raises(InputError, match=r'examples\.csv, row 2, column "shape": "square"'):
        store.list_annotations()


def test_a_second_server_is_refused(store):
    with (
        pytest.raises(InputError, match="Another review is using"),
        open_answer_store(store.directory, TABLE),
    ):
        pass


def test_two_readers_give_a_soft_label_and_cannot_tell_gives_none(store):
    store.save_answers(Annotation(BLANK.digest, "Bob", False), {"shape": "oval", "time": "?"}, True, {})
    labels = encode_annotations(store.list_annotations(), TABLE)
    assert labels.fillna(-1).to_numpy().tolist() == [[-1, 0.5, 0.5, -1]]
