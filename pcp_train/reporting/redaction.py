"""Removes file names, directories and patient ids from text for a report that may be forwarded."""

import re
from collections.abc import Iterable
from pathlib import Path

from pcp_priors import PriorTable
from pcp_priors.manifest import Manifest
from pcp_train.hierarchy import get_diagnoses

PLACEHOLDER = "[omitted]"
# These directory names identify nobody, and occur as ordinary words in messages.
GENERIC_NAMES = frozenset({"", ".", "..", "/", "data", "dataset", "image", "images", "test", "train", "val"})
_SUFFIX = (
    r"\.(?i:png|jpe?g|jp2|tiff?|bmp|gif|webp|avif|heic|dcm|dicom|ima|nii|gz|mha|mhd|nrrd|npy|p[bgp]m|svs)\b"
)
_PATH_START = r"(?<![^\s(\[='\"])(?:[A-Za-z]:|~|\.{1,2})?[/\\](?=\S)"
_QUOTED = re.compile(r'"([^"\n]*)"')
_PATH_SIGN = re.compile(rf"{_SUFFIX}|{_PATH_START}")
# A path may contain spaces, so it extends to its file suffix, or else to the end of the clause.
_UNQUOTED_PATH = re.compile(
    rf"{_PATH_START}(?:[^\"\n]*?{_SUFFIX}|.*?(?=[.,:;](?:\s|$)| \(|\)|$))|[^\s(]+{_SUFFIX}"
)


def redact_messages(messages: Iterable[str], manifest: Manifest, table: PriorTable) -> list[str]:
    """Replace what may identify a patient or the user with `PLACEHOLDER`.

    Files that were skipped are not in `manifest`, so anything that looks like a path is replaced too.

    Args:
        messages: Text with one or more lines each. Names in it are in double quotes, or are paths.
        manifest: The images, whose names, directories and ids are replaced.
        table: Its class and concept names are kept, although directories are often named after classes.

    Returns:
        The redacted messages.
    """
    messages = list(messages)
    text = "\n".join(messages)
    public_names = {*table.classes, *get_diagnoses(table), *table.ids, *GENERIC_NAMES}
    paths, identifiers = _list_private_names(manifest)
    private_names = {name.casefold() for name in (paths | identifiers) - public_names}
    occurring = sorted((path for path in paths - public_names if path in text), key=len, reverse=True)
    # A name without a letter cannot be distinguished from a count, unless it is quoted.
    known_paths = [re.escape(path) for path in occurring if not path.isdecimal()]
    known_pattern = re.compile(rf"(?<![\w/\\])(?:{'|'.join(known_paths) or '(?!)'})(?!\w)")

    def redact_quoted(name: str) -> str:
        is_private = name.casefold() in private_names or _PATH_SIGN.search(name) or known_pattern.search(name)
        has_separator = re.search(r"\w\w[/\\]", name) and name not in manifest.metadata.columns
        return PLACEHOLDER if name not in public_names and (is_private or has_separator) else f'"{name}"'

    def redact_unquoted(part: str) -> str:
        # The rest of a path under a known directory is then matched as an absolute path.
        part = re.sub(rf"{re.escape(PLACEHOLDER)}(?=[/\\])", "", known_pattern.sub(PLACEHOLDER, part))
        return _UNQUOTED_PATH.sub(PLACEHOLDER, part)

    def redact_line(line: str) -> str:
        parts = _QUOTED.split(line)
        redacted = [
            redact_quoted(part) if index % 2 else redact_unquoted(part) for index, part in enumerate(parts)
        ]
        if line.startswith(" ") and PLACEHOLDER in redacted[0]:  # a list item that starts with a file name
            redacted[0] = "  " + redacted[0][redacted[0].index(PLACEHOLDER) :]
        return "".join(redacted)

    return ["\n".join(dict.fromkeys(map(redact_line, message.splitlines()))) for message in messages]


def _list_private_names(manifest: Manifest) -> tuple[set[str], set[str]]:
    """Return the paths and file names of `manifest`, and its ids and the parts of its paths."""
    files = [Path(path) for path in manifest.rows["path"]]
    directories = {manifest.source, manifest.source.parent, *{path.parent for path in files}}
    paths = {*manifest.rows["image"], *map(str, [*files, *directories]), *(path.name for path in files)}
    identifiers = {
        *(path.stem for path in files),
        *(part for directory in directories for part in directory.parts),
        *manifest.rows["patient"],
        *manifest.identifiers.to_numpy().ravel(),
    }
    return paths, identifiers
