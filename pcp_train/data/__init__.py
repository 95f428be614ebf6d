"""Data sets: layouts, label matching, patient grouping and splits. Nothing in this package imports torch."""

from pathlib import Path

from pcp_priors import InputError

FORMS = "a manifest, a directory of class directories, or the directory of a published data set"


def check_data_exists(data: Path) -> None:
    """Raise an `InputError` if the path `data` does not exist. Commands call this before importing pandas."""
    if not (data.is_file() or data.is_dir()):
        raise InputError(f"{data}: no such file or directory. --data takes {FORMS}.")
