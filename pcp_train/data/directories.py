"""Directories of images, and directories of class directories."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from pcp_priors.concepts import STANDARD_COLUMNS
from pcp_priors.errors import InputError
from pcp_priors.manifest import SPLITS, Manifest, unify_spelling
from pcp_priors.text import format_count, format_names
from pcp_train.data.derived_files import find_derived_files
from pcp_train.images.loading import is_image

log = logging.getLogger(__name__)

SYSTEM_FILES = frozenset(
    {"thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"}  # Windows
    | {"__macosx", "icon\r", "@eadir", "dicomdir"}  # macOS, Synology's previews, a DICOM disc's index
)
MANIFEST_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".csv.gz", ".tsv.gz")
EXPORT_REMEDY = "save each image as a PNG, JPEG, TIFF or DICOM file"
UNSUPPORTED_FORMATS = frozendict(
    {
        (".zip", ".tar", ".tgz", ".tar.gz", ".7z", ".rar"): "an archive: unpack it",
        (".npy", ".npz"): f"NumPy arrays: {EXPORT_REMEDY}",
        (".h5", ".hdf5"): f"an HDF5 file: {EXPORT_REMEDY}",
        (".mat",): f"a MATLAB file: {EXPORT_REMEDY}",
        (".parquet", ".arrow"): f"a Parquet or Arrow table: {EXPORT_REMEDY}",
        (".tfrec", ".tfrecord", ".tfrecords"): f"a TFRecord file: {EXPORT_REMEDY}",
        (".mp4", ".avi", ".mov", ".mkv"): "a video: save the frames to use as images",
    }
)


def read_class_directories(root: Path) -> Manifest:
    """Return the manifest of `root`, which holds CLASS/…/image or SPLIT/CLASS/…/image."""
    directories, files = list_directory(root)
    splits = {path: SPLITS[path.name.lower()] for path in directories if path.name.lower() in SPLITS}
    if splits and (others := [path.name for path in directories if path not in splits]):
        raise InputError(
            f"{root} has {format_names(others)} beside its split directories. "
            "Move each into one of them, or elsewhere."
        )
    sheets = [file for file in files if file.name.lower().endswith(MANIFEST_SUFFIXES)]
    hint = f" If {sheets[0]} is a manifest, give that file as --data." if sheets else ""
    class_splits: dict[Path, str] = {}
    for parent, split in (splits or {root: ""}).items():
        class_directories, files = list_directory(parent)
        if unlabeled := [file.name for file in files if is_image(file)]:
            raise InputError(
                f"{parent} has images in no class directory: {format_names(unlabeled, 5)}. "
                f"Move each into the directory of its class.{hint}"
            )
        class_splits |= dict.fromkeys(class_directories, split)
    images = find_images(class_splits)
    if len(labels := {directory.name for directory in class_splits}) < 2:
        found = f"one only, {format_names(labels)}" if labels else "none"
        raise InputError(
            f"{root} needs a directory for each of at least two classes, and has {found}."
            f"{hint}{describe_unsupported_files(root)}"
        )
    nonempty_labels = {directory.name for directory, files in images.items() if files}
    if empty := [directory for directory in class_splits if directory.name not in nonempty_labels]:
        raise InputError(
            f"Empty class: {format_names(empty)} holds no images. Add some, or remove the directory."
            f"{hint}{describe_unsupported_files(empty[0])}"
        )
    prefix_length = len((root / "x").as_posix()) - 1  # `relative_to` would dominate the time of a listing.
    rows = pd.DataFrame(
        [
            (
                decode_file_name(file.as_posix()[prefix_length:]),
                decode_file_name(directory.name.strip()),
                class_splits[directory],
                "",
                file,
            )
            for directory, files in images.items()
            for file in files
        ],
        columns=[*STANDARD_COLUMNS, "path"],
    )
    return Manifest(root, rows.assign(label=unify_spelling(rows["label"])), pd.DataFrame(index=rows.index))


def find_images(directories: Iterable[Path]) -> dict[Path, list[Path]]:
    """Return the images at any depth of each of `directories`, without masks and other derived files."""
    images: dict[Path, list[Path]] = {}
    non_images: list[Path] = []
    derived: set[Path] = set()
    for directory in directories:
        files: list[Path] = []
        for file in iter_files(directory):
            (files if is_image(file) else non_images).append(file)
        derived |= find_derived_files(files, directory)
        images[directory] = [file for file in files if file not in derived]
    if non_images:
        log.warning(f"Left out, as they are not images: {format_names(non_images, 5)}.")
    if derived:
        log.warning(
            f"Left out {format_count(len(derived), 'file')} as masks or other derivatives of an image: "
            f"{format_names(sorted(derived), 3)}. To use such files, list them in a manifest."
        )
    return images


def iter_files(directory: Path, max_depth: int | None = None) -> Iterator[Path]:
    """Yield the files down to `max_depth` levels below `directory`, sorted, following symbolic links."""

    def iter_subtree(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        if (target := path.resolve()) in ancestors:  # A link to an ancestor is a cycle.
            return
        subdirectories, files = list_directory(path)
        yield from files
        if max_depth is None or len(ancestors) < max_depth:
            for subdirectory in subdirectories:
                yield from iter_subtree(subdirectory, ancestors | {target})

    return iter_subtree(directory, frozenset())


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the subdirectories and the files of `directory`, sorted, without hidden and system entries."""
    subdirectories: list[Path] = []
    files: list[Path] = []
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILES:
            (subdirectories if entry.is_dir() else files).append(Path(entry))
    return subdirectories, files


def describe_unsupported_files(directory: Path) -> str:
    """Return a sentence that names a file below `directory` that may hold images in another form, or ""."""
    for file in iter_files(directory):
        for suffixes, description in UNSUPPORTED_FORMATS.items():
            if file.name.lower().endswith(suffixes):
                return f" {file} is {description}."
    return ""


def decode_file_name(name: str) -> str:
    """Return the file `name` with bytes that are not UTF-8 escaped, so that a sheet can hold it."""
    return os.fsencode(name).decode(errors="backslashreplace")
