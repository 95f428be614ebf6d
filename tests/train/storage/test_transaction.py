import itertools
import json
import os
from pathlib import Path

import pytest

from pcp_priors import InputError
from pcp_train.storage.transaction import JOURNAL_FILE, lock_directory, replace_files, wait_for_transaction

NAMES = ("config.json", "a.csv", "stale.csv", "added.csv")
OLD_FILES = {"config.json": "old", "a.csv": "old", "stale.csv": "old", "notes.txt": "user"}
NEW_FILES = {"config.json": "new", "a.csv": "new", "added.csv": "new", "notes.txt": "user"}
MOVE_COUNT = 6
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture
def directory(tmp_path):
    for name, text in OLD_FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def read_files(directory, pattern="*"):
    return {path.name: path.read_text() for path in directory.glob(pattern)}


def publish_new_files(directory):
    with lock_directory(directory), replace_files(directory, NAMES) as staging:
        for name in NEW_FILES.keys() & set(NAMES):
            (staging / name).write_text("new")


def make_failing_replace(move_index, fail):
    """Return a `Path.replace` that calls `fail` in place of one move. The journal's write is not counted."""
    counter = itertools.count()
    original_replace = Path.replace

    def replace_path(source, target):
        if source.name in NAMES and next(counter) == move_index:
            fail()
        original_replace(source, target)

    return replace_path


def kill_at_move(move_index, function, directory):
    if (pid := os.fork()) == 0:
        try:
            Path.replace = make_failing_replace(move_index, lambda: os._exit(9))
            function(directory)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 9


def test_transaction_replaces_and_deletes_only_the_named_files(directory):
    publish_new_files(directory)
    assert read_files(directory) == NEW_FILES


@pytest.mark.parametrize("move_index", range(MOVE_COUNT))
def test_failed_move_restores_every_old_file(directory, monkeypatch, move_index):
    def raise_permission_error():
        raise PermissionError(13, "used by another process")

    monkeypatch.setattr(Path, "replace", make_failing_replace(move_index, raise_permission_error))
    with pytest.raises((InputError, PermissionError), match="used by another process"):
        publish_new_files(directory)
    assert read_files(directory) == OLD_FILES


@needs_fork
@pytest.mark.parametrize("move_index", range(MOVE_COUNT))
def test_killed_transaction_shows_no_mix_and_is_rolled_back(directory, move_index):
    kill_at_move(move_index, publish_new_files, directory)
    assert not {"old", "new"} <= set(read_files(directory, "[!.]*").values())
    wait_for_transaction(directory)
    assert read_files(directory) == OLD_FILES


@needs_fork
@pytest.mark.parametrize("move_index", range(MOVE_COUNT - 1))
def test_killed_rollback_is_completed(directory, move_index):
    kill_at_move(MOVE_COUNT - 1, publish_new_files, directory)
    kill_at_move(move_index, wait_for_transaction, directory)
    wait_for_transaction(directory)
    assert read_files(directory) == OLD_FILES


@needs_fork
def test_rollback_keeps_a_file_that_the_user_added_after_the_kill(directory):
    kill_at_move(3, publish_new_files, directory)
    (directory / "a.csv").write_text("user")
    with pytest.raises(InputError, match="Rename the new file"):
        wait_for_transaction(directory)
    assert (directory / "a.csv").read_text() == "user"


def test_journal_cannot_move_files_outside_the_directory(directory):
    journal = directory / "run" / JOURNAL_FILE
    journal.parent.mkdir(parents=True)
    journal.write_text(json.dumps({"../a.csv": True}))
    wait_for_transaction(directory / "run")
    assert (directory / "a.csv").read_text() == "old"


def test_lock_is_exclusive_and_leaves_no_empty_directory(tmp_path):
    with (
        lock_directory(tmp_path / "a/b"),
        pytest.raises(InputError, match="Another job is writing"),
        lock_directory(tmp_path / "a/b"),
    ):
        pass
    assert not any(tmp_path.iterdir())
