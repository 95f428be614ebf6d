"""Hugging Face image directories: a metadata file at the top, or in each split directory."""

from dataclasses import replace
from pathlib import Path

from pcp_priors.concepts import Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.manifest import SPLITS, Layout, Manifest, concatenate_manifests, read_manifest
from pcp_priors.manifest.labels import has_label_heading
from pcp_priors.manifest.sheet import read_manifest_sheet
from pcp_priors.text import format_names
from pcp_train.data.directories import list_directory
from pcp_train.data.paths import resolve_image_paths

METADATA_FILES = ("metadata.csv", "metadata.jsonl")
IMAGE_COLUMN = "file_name"


def read_huggingface_directory(root: Path, layout: Layout, vocabulary: Vocabulary | None) -> Manifest | None:
    """Read a directory in the ImageFolder layout.

    Args:
        root: The directory.
        layout: Describes the columns of its metadata files.
        vocabulary: The expected classes and concepts, as in `read_manifest`.

    Returns:
        The manifest, or None if no metadata file labels the images of `root`.
    """
    if sheet := _find_metadata(root, layout):
        manifest = read_manifest(sheet, layout, vocabulary=vocabulary)
        return assign_directory_splits(resolve_image_paths(manifest, layout.image_root or root))
    directories = [path for path in list_directory(root)[0] if path.name.lower() in SPLITS]
    sheets = {directory: sheet for directory in directories if (sheet := _find_metadata(directory, layout))}
    if not sheets:
        return None
    if missing := [directory for directory in directories if directory not in sheets]:
        raise InputError(
            f"{format_names(missing)} has no metadata.csv or metadata.jsonl with labels, as the other splits "
            "do. Add one, or move the directory elsewhere."
        )
    parts = []
    for directory, sheet in sheets.items():
        part = read_manifest(sheet, replace(layout, image_root=None), vocabulary=vocabulary)
        part = resolve_image_paths(part, directory)
        split = SPLITS[directory.name.lower()] if len(sheets) > 1 else part.rows["split"]
        rows = part.rows.assign(image=f"{directory.name}/" + part.rows["image"], split=split)
        parts.append(replace(part, rows=rows))
    return concatenate_manifests(parts, root, layout)


def assign_directory_splits(manifest: Manifest) -> Manifest:
    """Return `manifest` with the splits that its paths name, as "test/1.png" does, if it has no others."""
    if manifest.has_splits:
        return manifest
    splits = [
        next((SPLITS[part] for part in image.lower().split("/")[:-1] if part in SPLITS), "")
        for image in manifest.rows["image"]
    ]
    if not all(splits) or len(set(splits)) < 2:
        return manifest
    return replace(manifest, rows=manifest.rows.assign(split=splits))


def _find_metadata(directory: Path, layout: Layout) -> Path | None:
    path = next((directory / name for name in METADATA_FILES if (directory / name).is_file()), None)
    if path is None or not (subdirectories := list_directory(directory)[0]):
        return path
    # Class directories may have an unrelated metadata file beside them.
    try:
        headings = read_manifest_sheet(path, layout).columns
    except InputError:
        return None
    has_labels = layout.label_column or any(map(has_label_heading, headings)) or len(subdirectories) < 2
    return path if has_labels and (layout.image_column or IMAGE_COLUMN in headings) else None
