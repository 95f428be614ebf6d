"""Masks, overlays and thumbnails that are stored beside the image that they were derived from."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from PIL import Image

DERIVED_TOKEN = re.compile(
    r"(mask|seg|segmentation|gt|groundtruth|label|labelmap|annotation|roi|overlay|contour|superpixel"
    r"|thumb|thumbnail|preview|heatmap)s?"
)
# These words may distinguish an image from its mask, as in "001_image.png" and "001_lesion.png".
NEUTRAL_TOKEN = re.compile(r"(image|img|original|orig|raw|lesion|tumou?r)s?")
MAX_MASK_COLORS = 2


def find_derived_files(files: Iterable[Path], root: Path) -> set[Path]:
    """Find the files that were derived from another of `files`.

    Such a file has its image's path, apart from its extension and a word such as "mask" in its name or
    directory. Without such a word, it must be a binary image beside one that is not.

    Args:
        files: Image files below `root`.
        root: The directory whose own name and ancestors are ignored.

    Returns:
        The derived files.
    """

    @cache
    def parse_directory(directory: Path) -> tuple[tuple[str, ...], bool]:
        parts = directory.relative_to(root).parts
        kept = [p for p in parts if not is_derived_name(p) and not any(map(_is_neutral, _split_tokens(p)))]
        return tuple(kept), any(map(is_derived_name, parts))

    originals = defaultdict(list)
    candidates = {}
    for file in files:
        directory_key, is_in_derived_directory = parse_directory(file.parent)
        tokens = [token for token in _split_tokens(file.stem) if not _is_neutral(token)]
        markers = [index for index, token in enumerate(tokens) if DERIVED_TOKEN.fullmatch(token)]
        key = directory_key, tuple(token for index, token in enumerate(tokens) if index not in markers)
        if markers:  # What follows the marker may number several masks, as in "scan_mask_2".
            candidates[file] = [key, (directory_key, tuple(tokens[: markers[0]]))]
        elif is_in_derived_directory:
            candidates[file] = [key]
        else:
            originals[key].append(file)
    derived = {file for file, keys in candidates.items() if any(key in originals for key in keys)}
    for namesakes in originals.values():
        if len(namesakes) > 1 and len(masks := [*filter(_is_binary_image, namesakes)]) < len(namesakes):
            derived.update(masks)
    return derived


def is_derived_name(name: str) -> bool:
    """Return whether the file or directory `name` has a word such as "mask"."""
    return any(map(DERIVED_TOKEN.fullmatch, _split_tokens(name)))


def _split_tokens(name: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", name.casefold())


def _is_neutral(token: str) -> bool:
    return NEUTRAL_TOKEN.fullmatch(token) is not None


def _is_binary_image(path: Path) -> bool:
    try:
        with Image.open(path, formats=("PNG", "BMP", "TIFF", "GIF")) as image:
            return image.mode in {"1", "L", "P", "RGB", "RGBA"} and bool(image.getcolors(MAX_MASK_COLORS))
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return False  # Hashing or decoding reports an unreadable file.
