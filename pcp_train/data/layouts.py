"""Reads whatever `--data` and `predict` may point at."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.tabular import Sheet, get_sheet_path
from pcp_priors.manifest import Layout, Manifest, read_manifest
from pcp_priors.manifest.layout import NO_COLUMN
from pcp_priors.text import normalize_name
from pcp_train.data import check_data_exists
from pcp_train.data.directories import (
    MANIFEST_SUFFIXES,
    decode_file_name,
    describe_unsupported_files,
    find_images,
    read_class_directories,
)
from pcp_train.data.huggingface import METADATA_FILES, assign_directory_splits, read_huggingface_directory
from pcp_train.data.paths import resolve_image_paths
from pcp_train.data.patients import link_patient_directories
from pcp_train.data.published import detect_layout


def read_data(source: Sheet, layout: Layout, vocabulary: Vocabulary | None = None) -> Manifest:
    """Read labeled images.

    Args:
        source: A manifest, or the directory of a published data set, of Hugging Face metadata files, or of
            class directories.
        layout: Overrides the detection of columns.
        vocabulary: The expected classes and concepts, which decide between candidate columns.

    Returns:
        The manifest, with its paths resolved and its rows linked by patient.
    """
    path = get_sheet_path(source)
    if isinstance(source, pd.DataFrame) or path.is_file():
        manifest = read_manifest(source, layout, vocabulary=vocabulary)
        manifest = resolve_image_paths(manifest, layout.image_root or path.parent)
        if path.name in METADATA_FILES:
            manifest = assign_directory_splits(manifest)
        manifest = link_patient_directories(manifest, layout)
    elif published := detect_layout(path):
        manifest = published.read(path, layout)
    else:
        check_data_exists(path)
        manifest = read_huggingface_directory(path, layout, vocabulary) or _read_directories(path, layout)
        manifest = link_patient_directories(manifest, layout)
    if normalize_name(layout.split_column or "") == NO_COLUMN:
        return replace(manifest, rows=manifest.rows.assign(split=""))
    return manifest


def to_sheet_list(sheets: Sheet | Iterable[Sheet]) -> list[Sheet]:
    """Return `sheets`, which is one sheet or several, as a list."""
    return [sheets] if isinstance(sheets, str | os.PathLike | pd.DataFrame) else [*sheets]


def list_images(inputs: Iterable[Sheet], layout: Layout) -> pd.DataFrame:
    """Return the `image` and `path` of each image in `inputs`: files, directories or sheets in `layout`."""
    images: list[tuple[str, Path]] = []
    for source in inputs:
        path = get_sheet_path(source)
        if path.is_dir():
            if not (files := find_images([path])[path]):
                hint = describe_unsupported_files(path) or " Check the path."
                raise InputError(f"{path} holds no images.{hint}")
            images += [(decode_file_name(str(file)), file) for file in files]
        elif isinstance(source, pd.DataFrame) or path.name.lower().endswith((*MANIFEST_SUFFIXES, ".txt")):
            manifest = read_manifest(source, layout, labelled=False)
            rows = resolve_image_paths(manifest, layout.image_root or path.parent).rows
            images += zip(rows["image"], rows["path"], strict=True)
        else:
            images.append((decode_file_name(str(path)), path))
    return pd.DataFrame(images, columns=["image", "path"])


def _read_directories(root: Path, layout: Layout) -> Manifest:
    """Read class directories, and refuse the options of `layout` that need a sheet's column."""
    options = {
        "patient_columns (--patient-column)": layout.patient_columns and layout.detects_patients,
        "subtype_column (--subtype-column)": layout.subtype_column,
    }
    manifest = read_class_directories(root)
    for option, is_given in options.items():
        if is_given:
            raise InputError(
                f"{root} holds class directories, which have no column for {option}. "
                "List the images in a manifest, or omit the option."
            )
    return manifest
