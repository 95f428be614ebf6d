"""The column that names each row's image."""

import re
from pathlib import Path

import pandas as pd

from pcp_priors.errors import InputError
from pcp_priors.manifest.headings import find_column, get_compact_heading, require_column
from pcp_priors.manifest.layout import Layout
from pcp_priors.text import format_names

IMAGE_OPTION = "image_column (--image-column)"
IMAGE_HEADINGS = (
    *("image", "images", "img", "file", "path", "file name", "file path", "id code", "isic id", "dicom id"),
    *(
        f"{noun} {suffix}"
        for noun in ("image", "img")
        for suffix in ("id", "index", "name", "path", "file", "file name", "file path")
    ),
)
IMAGE_FILE = re.compile(r".+\.(?:png|jpe?g|tiff?|bmp|dcm|dicom|webp|gif|jp2|avif|p[gp]m)", re.IGNORECASE)


def find_image_column(sheet: pd.DataFrame, layout: Layout, path: Path) -> str:
    """Return the heading of the image column: `layout.image_column`, "image", or the one usual heading.

    `sheet` is the sheet as text, and `path` its file, for error messages.
    """
    if layout.image_column is not None:
        return require_column(sheet, layout.image_column, IMAGE_OPTION, path)
    if heading := find_column(sheet, "image"):
        return heading
    usual_headings = set(map(get_compact_heading, IMAGE_HEADINGS))
    candidates = [heading for heading in sheet.columns if get_compact_heading(heading) in usual_headings]
    # Of an id, a file name and a path, the last locates the file.
    for pattern in (IMAGE_FILE, re.compile(r".*[/\\].*")):
        candidates = [h for h in candidates if _has_majority_match(sheet[h], pattern)] or candidates
    candidates = candidates or [
        h for h in sheet.columns if has_image_file_names(sheet[h]) and "mask" not in h.lower()
    ]
    if len(candidates) > 1:
        raise InputError(
            f"{path}: each of the columns {format_names(candidates)} could name the images. "
            f"Choose one with {IMAGE_OPTION}."
        )
    return candidates[0] if candidates else require_column(sheet, "image", IMAGE_OPTION, path)


def has_image_file_names(column: pd.Series[str]) -> bool:
    """Return whether most filled cells of `column` are names of image files."""
    return _has_majority_match(column, IMAGE_FILE)


def _has_majority_match(column: pd.Series[str], pattern: re.Pattern[str]) -> bool:
    values = [value for value in column.unique() if value]
    return sum(pattern.fullmatch(value) is not None for value in values) > len(values) / 2
