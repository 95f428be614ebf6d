"""Name normalization and message formatting."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
lazy import difflib


def normalize_name(name: str) -> str:
    """Return the comparison key of `name`, which ignores case, spacing and Unicode composition."""
    return unicodedata.normalize("NFC", " ".join(name.split()).casefold())


def normalize_concept_id(concept_id: str) -> str:
    """Return the comparison key of `concept_id`, which also ignores spaces around a colon."""
    return ":".join(normalize_name(part) for part in concept_id.split(":"))


def normalize_kind(kind: str) -> str:
    """Return a typed `kind`, such as "At most one", in the spelling of `Kind`."""
    return "_".join(normalize_name(kind).replace("-", " ").split())


def find_missing_names(names: Sequence[str], among: Sequence[str]) -> list[str]:
    """Return the `names` that do not occur in `among`, compared by `normalize_name`."""
    known = set(map(normalize_name, among))
    return [name for name in names if normalize_name(name) not in known]


def get_indices(names: Iterable[str], among: Sequence[str]) -> list[int]:
    """Return the index in `among` of each of `names`. Raises `KeyError` for a missing name."""
    indices = {normalize_name(name): index for index, name in enumerate(among)}
    return [indices[normalize_name(name)] for name in names]


def replace_surrogates(text: str) -> str:
    """Return `text` with surrogate pairs joined, and lone surrogates, which UTF-8 lacks, as U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters as escape sequences, so that a terminal does not execute them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def format_names(names: Iterable[object], max_count: int = 30) -> str:
    """Return the first `max_count` of `names`, quoted and on one line, and the number omitted."""
    quoted = [f'"{name}"' for name in names]
    suffix = f" and {len(quoted) - max_count} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_indented_list(lines: Iterable[str], max_count: int = 50) -> str:
    """Return the first `max_count` of `lines`, indented, and the number omitted."""
    items = list(lines)
    omitted = [f"and {len(items) - max_count} more"] if len(items) > max_count else []
    return "\n".join(f"  {item}" for item in items[:max_count] + omitted)


def format_count(number: int, noun: str) -> str:
    """Return `number` followed by `noun`, in the plural unless `number` is 1."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}{'es' if noun.endswith('s') else 's'}"


def format_spelling_hint(name: str, choices: Iterable[str]) -> str:
    """Return a parenthesis that names the one of `choices` nearest to `name`, or "" if none is near."""
    by_key = {normalize_name(choice): choice for choice in choices}
    matches = difflib.get_close_matches(normalize_name(name), by_key, n=1, cutoff=0.5)
    return f' (nearest spelling: "{by_key[matches[0]]}")' if matches else ""


def truncate_lines(lines: Iterable[str], max_count: int = 10) -> str:
    """Return the first `max_count` of `lines`, joined, and the number omitted."""
    items = list(lines)
    omitted = [f"... and {len(items) - max_count:,} more."] if len(items) > max_count else []
    return "\n".join(items[:max_count] + omitted)


def truncate_text(text: str, max_length: int = 60) -> str:
    """Return `text` as one printable line of at most `max_length` characters."""
    text = escape_control_characters(" ".join(text.split()))
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."
