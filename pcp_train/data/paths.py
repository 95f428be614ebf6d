"""Resolves a manifest's paths that name no file: Windows paths, ids without an extension, and bare names."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path, PureWindowsPath

import pandas as pd

from pcp_priors.errors import InputError
from pcp_priors.manifest import Manifest
from pcp_priors.text import format_indented_list, format_names, normalize_name
from pcp_train.data.derived_files import is_derived_name
from pcp_train.data.directories import iter_files
from pcp_train.images.loading import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

MAX_SEARCH_DEPTH = 3

type Parts = tuple[str, ...]
type Matches = dict[Hashable, list[Path]]


def resolve_image_paths(manifest: Manifest, root: Path, search_subdirectories: bool = True) -> Manifest:
    """Replace each path that names no file by the one file that it means.

    Args:
        manifest: The rows.
        root: The directory that relative paths start from.
        search_subdirectories: Whether to search below `root` if the rows are bare names and none is in it.

    Returns:
        The manifest with its `path` column updated. A path without a match is unchanged.

    Raises:
        InputError: If a row matches several files.
    """
    rows = manifest.rows
    given = zip(rows.index, rows["image"], rows["path"], strict=True)
    names = {row: PureWindowsPath(image) for row, image, path in given if not _is_file(path)}
    if not names:
        return manifest
    matches = _match_paths(names, root, manifest.source)
    are_bare = len(names) == len(rows) and all(len(name.parts) == 1 for name in names.values())
    if search_subdirectories and are_bare and not any(matches.values()):
        matches = _search_subdirectories(names, root)
    errors = [
        f'row {row}, "{rows["image"][row]}": {format_names(files, 3)}'  # type: ignore[call-overload]
        for row, files in matches.items()
        if len(files) > 1
    ]
    if errors:
        raise InputError(
            f"{manifest.source} has rows that match several images:\n{format_indented_list(errors, 10)}\n"
            "Write each file's path with its extension, remove the other files, or give the images' "
            "directory as image_root (--image-root)."
        )
    paths = [(matches.get(row) or [path])[0] for row, path in rows["path"].items()]
    return replace(manifest, rows=rows.assign(path=pd.Series(paths, rows.index)))


def _match_paths(names: Mapping[Hashable, PureWindowsPath], root: Path, source: Path) -> Matches:
    """Match `names` ignoring case and image extensions, with `root` in place of a Windows drive."""

    @cache
    def index_directory(directory: Path) -> dict[str, list[Path]]:
        return _index_by_name(sorted(directory.glob("*")))

    def find_files(parts: Parts) -> list[Path]:
        directory = root
        for part in parts[:-1]:
            if not (directory / part).is_dir():
                entries = [*filter(Path.is_dir, index_directory(directory).get(normalize_name(part), []))]
                if len(entries) != 1:
                    return []
                part = entries[0].name
            directory = directory / part
        return [*filter(Path.is_file, index_directory(directory).get(normalize_name(parts[-1]), []))]

    matches: Matches = {}
    for row, name in names.items():
        if name.parts and not name.drive:
            with suppress(OSError, ValueError):  # Hashing reports an invalid path.
                matches[row] = find_files(tuple(part.replace("\\", "/") for part in name.parts))
    drive_paths = {row: name.parts for row, name in names.items() if name.drive}
    for prefix in _list_common_prefixes(drive_paths.values()):
        relocated = {row: find_files(parts[len(prefix) :]) for row, parts in drive_paths.items()}
        if any(relocated.values()):
            log.warning(f"{source}: reading {PureWindowsPath(*prefix)} as {root.absolute()}.")
            return matches | relocated
    return matches


def _search_subdirectories(names: Mapping[Hashable, PureWindowsPath], root: Path) -> Matches:
    @cache
    def is_mask_directory(directory: Path) -> bool:
        return any(map(is_derived_name, directory.relative_to(root).parts))

    files: list[Path] = []
    with suppress(OSError):  # The rows are then reported as missing files.
        files = [file for file in iter_files(root, MAX_SEARCH_DEPTH) if not is_mask_directory(file.parent)]
    index = _index_by_name(files)
    matches = {row: index.get(normalize_name(name.name), []) for row, name in names.items()}
    if directories := sorted({file.parent for files in matches.values() for file in files}):
        log.info(f"The images were found by name in {format_names(directories, 3)}.")
    return matches


def _index_by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """Index `paths` by normalized name, and image files also by that name without its extension."""
    index = defaultdict(list)
    for path in paths:
        name = normalize_name(path.name)
        index[name].append(path)
        if name.endswith(IMAGE_SUFFIXES):
            index[name.removesuffix(".gz").rpartition(".")[0]].append(path)
    return index


def _list_common_prefixes(paths: Iterable[Parts]) -> list[Parts]:
    """Return the directories that hold all `paths`, outermost first. Removing one keeps paths distinct."""
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    common_levels = takewhile(lambda level: len({*map(normalize_name, level)}) == 1, levels)
    prefix = tuple(level[0] for level in common_levels)
    return [prefix[: depth + 1] for depth in range(len(prefix))]


def _is_file(path: Path) -> bool:
    return path.exists() and not path.is_dir()
