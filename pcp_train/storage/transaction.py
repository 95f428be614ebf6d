"""Locks an output directory, and replaces a set of files in it as one transaction.

New files are staged, old files are moved to a backup, and then the new ones are moved in. A journal exists
for the duration of the moves, so a transaction that failed or was killed can be rolled back.
"""

import json
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import filelock

from pcp_priors import InputError
from pcp_priors.io.files import write_text

LOCK_FILE = ".pcp-train.lock"
TRANSACTION_DIRECTORY = ".pcp-train.transaction"
STAGED_DIRECTORY = f"{TRANSACTION_DIRECTORY}/staged"
BACKUP_DIRECTORY = f"{TRANSACTION_DIRECTORY}/backup"
JOURNAL_FILE = f"{TRANSACTION_DIRECTORY}/journal.json"
POLL_INTERVAL_SECONDS = 0.05


class DirectoryLockedError(InputError):
    """Another job holds the lock of an output directory."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, and roll back any interrupted transaction in it.

    Directories that were created here are removed on exit if they are still empty.

    Raises:
        DirectoryLockedError: Another job holds the lock.
    """
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / LOCK_FILE, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise DirectoryLockedError(
            f"Another job is writing to {directory}. Wait until it ends, or choose another out (--out)."
        ) from error
    try:
        _roll_back_transaction(directory)
        yield
    finally:
        # Unlinked while still held: filelock rejects an unlinked inode, so two jobs cannot lock two inodes.
        with suppress(OSError):
            (directory / LOCK_FILE).unlink()
        lock.release()
        for path in created_directories:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def replace_files(directory: Path, names: Sequence[str]) -> Iterator[Path]:
    """Replace files in `directory`, which the caller has locked: either all of them or none.

    Args:
        directory: The output directory.
        names: The files that belong together. One that is not staged is deleted. The first name is moved
            out first and moved in last, so its presence marks a complete set.

    Yields:
        The staging directory, in which the caller writes the new files.
    """
    staged = directory / STAGED_DIRECTORY
    backup = directory / BACKUP_DIRECTORY
    try:
        staged.mkdir(parents=True)
        backup.mkdir()
        yield staged
        staged_names = [path.name for path in staged.iterdir()]
        all_names = [*dict.fromkeys([*names, *staged_names])]
        write_text(directory / JOURNAL_FILE, json.dumps({name: name in staged_names for name in all_names}))
        for name in all_names:
            if (directory / name).exists():
                _move_to_backup(directory / name, backup)
        for name in reversed(all_names):
            if name in staged_names:
                (staged / name).replace(directory / name)
        (directory / JOURNAL_FILE).unlink()  # the commit
    finally:
        _roll_back_transaction(directory)


def wait_for_transaction(directory: Path) -> None:
    """Return once no transaction is open in `directory`. One whose writer was killed is rolled back."""
    while (directory / JOURNAL_FILE).exists():
        try:
            with lock_directory(directory):
                return
        except DirectoryLockedError:
            time.sleep(POLL_INTERVAL_SECONDS)


def _move_to_backup(path: Path, backup: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a directory, where a file must be written. Rename it.")
    try:
        path.replace(backup / path.name)
    except OSError as error:
        raise InputError(
            f"{path} cannot be replaced ({error.strerror}), so {path.parent} is unchanged. "
            "Close the program that has the file open, and repeat the command."
        ) from error


def _roll_back_transaction(directory: Path) -> None:
    """Undo the moves of an uncommitted transaction. Idempotent, as it can be interrupted too."""
    journal = directory / JOURNAL_FILE
    if journal.exists():
        # A journal may come with a downloaded run, so it is not trusted to stay inside `directory`.
        is_staged = {Path(name).name: value for name, value in json.loads(journal.read_bytes()).items()}
        for name in filter(is_staged.get, is_staged):
            staged_file = directory / STAGED_DIRECTORY / name
            if not staged_file.exists() and (directory / name).is_file():
                (directory / name).replace(staged_file)
        for name in reversed(is_staged):
            backup_file = directory / BACKUP_DIRECTORY / name
            if backup_file.exists():
                if (directory / name).exists():
                    raise InputError(
                        f"An interrupted job moved {directory / name} to {backup_file}, and a new file has "
                        "that name now. Rename the new file, and repeat the command."
                    )
                backup_file.replace(directory / name)
        journal.unlink()
    shutil.rmtree(directory / TRANSACTION_DIRECTORY, ignore_errors=True)
