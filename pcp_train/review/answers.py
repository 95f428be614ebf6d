"""The answer sheets. They are the only record of the answers, so a user may edit or delete rows."""

import json
import os
import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from pcp_priors import InputError, PriorTable
from pcp_priors.annotations import parse_annotations
from pcp_priors.annotations.answers import normalize_answer
from pcp_priors.io.files import make_write_error
from pcp_priors.io.tabular import format_sheet, read_sheet
from pcp_priors.manifest.cells import is_missing_marker
from pcp_priors.text import format_names
from pcp_train.data.examples import RECORD_COLUMNS
from pcp_train.outputs import Floats
from pcp_train.storage.migration import FORMAT_VERSION
from pcp_train.storage.transaction import DirectoryLockedError, lock_directory

EXAMPLES_FILE = "examples.csv"
VERIFICATION_FILE = "verification.csv"
SESSION_FILE = "review.json"
CANNOT_TELL = "?"  # a missing marker for every reader of sheets
UNFINISHED_NOTE = "unfinished"
SKIPPED_NOTE = "skipped"


@dataclass(frozen=True)
class Annotation:
    """One reader's answers for one image: a row of a sheet."""

    digest: str
    reader: str
    is_verification: bool
    index: int = 0  # the order of the rows of both sheets
    answers: Mapping[str, str] = frozendict()  # by column, without empty cells
    is_finished: bool = False  # the reader has moved on
    cells: Mapping[str, str] = frozendict()  # the whole row, with any columns that a user has added

    @property
    def has_labels(self) -> bool:
        return any(answer != CANNOT_TELL for answer in self.answers.values())


class AnswerStore:
    """The two sheets of an answers directory. Get one from `open_answer_store`. Thread-safe.

    Attributes:
        directory: The answers directory.
        seed: Determines the order of the held-out images. It is fixed when the directory is created.
    """

    def __init__(self, directory: Path, table: PriorTable, seed: int) -> None:
        self.directory = directory
        self.seed = seed
        self._choices = {variable.column: table.get_answer_names(variable) for variable in table.variables}
        self._headings = {name: table.get_unique_heading(name) for name in RECORD_COLUMNS}
        self._lock = threading.RLock()
        self._sheets: dict[bool, tuple[object, list[Annotation]]] = {}  # each with its file's signature

    def get_path(self, is_verification: bool) -> Path:
        """Return the path of the verification sheet if `is_verification`, else of the examples sheet."""
        return self.directory / (VERIFICATION_FILE if is_verification else EXAMPLES_FILE)

    def list_annotations(self) -> list[Annotation]:
        """Return the rows of both sheets, in the order in which they were begun."""
        with self._lock:
            return sorted([*self._load_sheet(False), *self._load_sheet(True)], key=lambda each: each.index)

    def save_answers(
        self, blank: Annotation, changes: Mapping[str, str], is_finished: bool, details: Mapping[str, str]
    ) -> None:
        """Update one row, and return when it is on disk. If that fails, the sheet is unchanged.

        Args:
            blank: The row to add if its reader has none for its image.
            changes: New answers by column; "" clears one. Other columns keep theirs, which another tab may
                have set.
            is_finished: Marks the row as finished. False keeps its state.
            details: Cells that describe the image, such as its path.
        """
        for column, answer in changes.items():
            if column not in self._choices or answer not in ("", CANNOT_TELL, *self._choices[column]):
                raise InputError(f'"{answer}" is not an answer to a question "{column}". Reload the page.')
        with self._lock:
            annotations = self.list_annotations()
            previous = next(
                (each for each in annotations if (each.digest, each.reader) == (blank.digest, blank.reader)),
                replace(blank, index=max((each.index for each in annotations), default=0) + 1),
            )
            answers = {column: answer for column, answer in {**previous.answers, **changes}.items() if answer}
            updated = replace(previous, answers=answers, is_finished=previous.is_finished or is_finished)
            updated = replace(updated, cells={**previous.cells, **details, **self._format_cells(updated)})
            rows = [each for each in self._load_sheet(updated.is_verification) if each is not previous]
            rows = sorted([*rows, updated], key=lambda each: each.index)
            self._write_sheet(updated.is_verification, rows)

    def update_paths(self, paths: Mapping[str, Path]) -> None:
        """Point each row at its image's current path, which `paths` gives by digest."""
        with self._lock:
            for is_verification in False, True:
                rows = self._load_sheet(is_verification)
                updated = [
                    replace(each, cells={**each.cells, "image": str(paths[each.digest].absolute())})
                    if each.digest in paths
                    else each
                    for each in rows
                ]
                if updated != rows:
                    self._write_sheet(is_verification, updated)

    def _format_cells(self, annotation: Annotation) -> dict[str, str]:
        note = "" if annotation.answers else SKIPPED_NOTE
        record = {
            "reader": annotation.reader,
            "time": datetime.now(UTC).astimezone().isoformat(timespec="seconds"),
            "sha256": annotation.digest,
            "index": str(annotation.index),
            "note": note if annotation.is_finished else UNFINISHED_NOTE,
        }
        answers = {column: annotation.answers.get(column, "") for column in self._choices}
        return answers | {self._headings[name]: value for name, value in record.items()}

    def _write_sheet(self, is_verification: bool, rows: list[Annotation]) -> None:
        path = self.get_path(is_verification)
        write_durably(path, format_sheet(pd.DataFrame([each.cells for each in rows], dtype=object), path))
        self._sheets[is_verification] = _get_file_signature(path), rows

    def _load_sheet(self, is_verification: bool) -> list[Annotation]:
        """Return a sheet's rows. The file is read again if another program has changed it."""
        path = self.get_path(is_verification)
        signature = _get_file_signature(path)
        if signature is None:
            return []
        if is_verification not in self._sheets or self._sheets[is_verification][0] != signature:
            advice = "Restore that column, or choose another directory as answers (--answers)."
            sheet = read_sheet(path, [self._headings["sha256"]], advice)
            rows = [
                self._parse_row(
                    dict(zip(sheet.columns, cells, strict=True)), is_verification, f"{path}, row {number}"
                )
                for number, *cells in sheet.itertuples(name=None)
            ]
            self._sheets[is_verification] = signature, rows
        return self._sheets[is_verification][1]

    def _parse_row(self, cells: dict[str, str], is_verification: bool, location: str) -> Annotation:
        answers = {}
        for column, choices in self._choices.items():
            if not (cell := cells.get(column)):
                continue
            matches = (choice for choice in choices if normalize_answer(choice) == normalize_answer(cell))
            answers[column] = next(matches, CANNOT_TELL)
            if answers[column] == CANNOT_TELL and not is_missing_marker(cell):
                raise InputError(
                    f'{location}, column "{column}": "{cell}" is not one of {format_names(choices)}. '
                    "Correct the cell, or choose another directory as answers (--answers)."
                )
        record = {name: cells.get(heading, "") for name, heading in self._headings.items()}
        index = int(record["index"]) if record["index"].isdecimal() else 0
        is_finished = record["note"] != UNFINISHED_NOTE
        return Annotation(
            record["sha256"], record["reader"], is_verification, index, answers, is_finished, cells
        )


@contextmanager
def open_answer_store(directory: Path, table: PriorTable) -> Iterator[AnswerStore]:
    """Create and lock the answers `directory`, and yield its sheets for the questions of `table`."""
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_directory(directory))
        except DirectoryLockedError as error:
            raise InputError(
                f"Another review is using {directory}. Use the address that it printed, stop it, or choose "
                "another directory as answers (--answers)."
            ) from error
        yield AnswerStore(directory, table, _load_seed(directory / SESSION_FILE))


def encode_annotations(annotations: Sequence[Annotation], table: PriorTable) -> pd.DataFrame:
    """Return the concept labels of `annotations`, by digest in order of first occurrence.

    The columns are the indices of `table`'s concepts. A label is the mean over the readers, or NaN.
    """
    columns = [variable.column for variable in table.variables]
    cells = [[each.answers.get(column, "") for column in columns] for each in annotations]
    labels: Floats = np.empty((0, len(table.ids)))
    if cells:
        sheet = pd.DataFrame(cells, columns=columns, dtype=object)
        labels = parse_annotations(sheet, table.concepts).concept_labels
    by_digest = pd.DataFrame(labels, [each.digest for each in annotations]).groupby(level=0, sort=False)
    return by_digest.mean().dropna(how="all")


def write_durably(path: Path, text: str) -> None:
    """Replace the file at `path` with `text`, atomically and so that it survives a power failure."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(text.encode(errors="backslashreplace"))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
        if os.name == "posix":  # Windows cannot open a directory
            descriptor = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    except OSError as error:
        with suppress(OSError):
            temporary_path.unlink()
        raise make_write_error(path, error) from error


def _load_seed(path: Path) -> int:
    if not path.exists():
        write_durably(path, json.dumps({"format_version": FORMAT_VERSION, "seed": secrets.randbits(48)}))
    try:
        return abs(int(json.loads(path.read_bytes())["seed"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} has no valid seed. Delete the file: it holds no answers.") from error


def _get_file_signature(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
