"""Converts between concept files (YAML or JSON) and `Vocabulary`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

lazy import yaml

from pcp_priors.concepts import (
    MAX_TABLE_DIMENSION,
    NONE_ANSWER,
    RESERVED_HEADINGS,
    ROW_COLUMNS,
    TOTAL,
    Concept,
    Diagnosis,
    Kind,
    Vocabulary,
)
from pcp_priors.errors import InputError
from pcp_priors.io.documents import Document, parse_json, parse_yaml
from pcp_priors.io.files import PathLike, decode_text, read_bytes
from pcp_priors.io.formats import strip_gzip_suffix
from pcp_priors.io.json_schema import JsonPath, iter_schema_errors
from pcp_priors.io.resources import resolve_table_path
from pcp_priors.text import normalize_concept_id, normalize_kind, normalize_name, truncate_lines

CONCEPT_FILE_SUFFIXES = (".yaml", ".yml", ".json")
MAX_CONCEPT_FILE_MEGABYTES = 2
OPTIONAL_KEYS = frozenset({"name", "kind", "aliases", "parent"})  # a blank value counts as an absent key

type Record = dict[str, Any]


def read_concepts(concepts: PathLike | Vocabulary) -> Vocabulary:
    """Return the vocabulary of `concepts`: a concept file's path, a built-in name or a `Vocabulary`."""
    if isinstance(concepts, Vocabulary):
        return concepts
    path = resolve_table_path(concepts, ".yaml")
    text = decode_text(read_bytes(path, MAX_CONCEPT_FILE_MEGABYTES), path)
    return build_vocabulary(
        (parse_json if path.suffix.lower() == ".json" else parse_yaml)(text, str(concepts))
    )


def is_concept_file(path: PathLike) -> bool:
    """Return whether `path` has the suffix of a concept file."""
    return Path(path).suffix.lower() in CONCEPT_FILE_SUFFIXES


def find_concept_file(table: Path) -> Path | None:
    """Return the concept file that has the same stem as the path `table`, if there is one."""
    stem = strip_gzip_suffix(table).stem
    return next(
        (path for suffix in CONCEPT_FILE_SUFFIXES if (path := table.parent / (stem + suffix)).is_file()), None
    )


def build_vocabulary(document: Document) -> Vocabulary:
    """Return the vocabulary in `document`. Raises `InputError` with its errors."""
    content = _normalize_content(document.content)
    _raise_errors(document, iter_schema_errors(content, "concepts"))
    classes = [_to_entry(item) for item in content["classes"]]
    groups = [group | {"concepts": [*map(_to_entry, group["concepts"])]} for group in content["groups"]]
    _raise_errors(document, [*_iter_class_errors(classes), *_iter_group_errors(groups)])
    spelling = {
        normalize_name(name): name for role in ("parent", "name") for c in classes if (name := c.get(role))
    }
    diagnoses = tuple(
        Diagnosis(
            c["name"],
            *_get_description_and_aliases(c),
            parent=spelling.get(normalize_name(c.get("parent", "")), ""),
        )
        for c in classes
    )
    concepts = tuple(
        Concept(
            group.get("name", ""),
            concept["name"],
            _get_kind(group),
            "",
            *_get_description_and_aliases(concept),
            *_get_description_and_aliases(group),
        )
        for group in groups
        for concept in group["concepts"]
    )
    open_kinds = frozenset(normalize_name(group.get("name", "")) for group in groups if "kind" not in group)
    return Vocabulary(
        diagnoses, concepts, content.get("images", ""), content.get("drafted_by", ""), open_kinds
    )


def to_record(vocabulary: Vocabulary) -> Record:
    """Return `vocabulary` as the lists and dicts of a concept file."""

    def drop_empty_fields(**fields: Any) -> Record:
        return {
            name: [*value] if isinstance(value, tuple) else value for name, value in fields.items() if value
        }

    # A group's rows need not be adjacent in a table. Each group is listed once, at its first row.
    first_indices: dict[object, int] = {}
    ordered = sorted(
        enumerate(vocabulary.concepts),
        key=lambda item: first_indices.setdefault(item[1].group or item, item[0]),
    )
    groups = []
    for name, group_concepts in groupby((concept for _, concept in ordered), lambda concept: concept.group):
        members = list(group_concepts)
        groups.append(
            drop_empty_fields(
                name=name,
                kind=members[0].kind.value,
                aliases=members[0].group_aliases,
                description=members[0].group_description,
                concepts=[
                    drop_empty_fields(name=c.name, aliases=c.aliases, description=c.description)
                    for c in members
                ],
            )
        )
    classes = [
        drop_empty_fields(
            name=item.name, aliases=item.aliases, parent=item.parent, description=item.description
        )
        for item in vocabulary.diagnoses
    ]
    return drop_empty_fields(
        drafted_by=vocabulary.drafted_by, images=vocabulary.images, classes=classes, groups=groups
    )


def to_yaml(vocabulary: Vocabulary) -> str:
    """Return `vocabulary` as the text of a concept file."""
    warning = "# Model-drafted, not clinically reviewed. Delete `drafted_by` once an expert has checked it.\n"
    text = format_yaml(to_record(vocabulary))
    return warning + text if vocabulary.drafted_by else text


def format_yaml(record: Record) -> str:
    """Return `record` as YAML, with its keys in their order."""
    return yaml.dump(record, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True, width=110)


def _normalize_content(value: Any, parent_key: str = "") -> Any:
    if isinstance(value, dict):
        return {
            key: _normalize_content(item, key)
            for key, item in value.items()
            if item != "" or key not in OPTIONAL_KEYS
        }
    if isinstance(value, list):
        return [*map(_normalize_content, value)]
    return normalize_kind(value) if parent_key == "kind" else value


def _to_entry(entry: str | Record) -> Record:
    return {"name": entry} if isinstance(entry, str) else entry


def _get_description_and_aliases(entry: Record) -> tuple[str, tuple[str, ...]]:
    return entry.get("description", ""), tuple(entry.get("aliases", ()))


def _get_kind(group: Record) -> Kind:
    has_several_concepts = "name" in group and len(group["concepts"]) > 1
    return Kind(group.get("kind", Kind.EXACTLY_ONE)) if has_several_concepts else Kind.INDEPENDENT


def _raise_errors(document: Document, errors: Iterable[tuple[JsonPath, str]]) -> None:
    if messages := [document.format_error(json_path, problem) for json_path, problem in errors]:
        raise InputError(truncate_lines(messages))


def _register_names(
    entry: Record, json_path: JsonPath, owners: dict[str, Record], prefix: str = ""
) -> Iterator[tuple[JsonPath, str]]:
    """Add the name and aliases of `entry` to `owners`, and yield an error for each that is taken."""
    for key in entry["name"], *entry.get("aliases", ()):
        owner = owners.setdefault(normalize_concept_id(prefix + key), entry)
        if owner is not entry:
            yield json_path, f'"{key}" already means "{owner["name"]}". Delete or rename one of them.'


def _iter_class_errors(classes: list[Record]) -> Iterator[tuple[JsonPath, str]]:
    owners: dict[str, Record] = {}
    for index, entry in enumerate(classes):
        yield from _register_names(entry, ("classes", index), owners)
        if normalize_name(entry["name"]) in ROW_COLUMNS:
            yield (
                ("classes", index),
                f'"{entry["name"]}" is a standard column of tables. Rename the class.',
            )
    for index, entry in enumerate(classes):
        if "parent" in entry and (parent := owners.get(normalize_concept_id(entry["parent"]))):
            json_path = "classes", index, "parent"
            if normalize_name(parent["name"]) != normalize_name(entry["parent"]):
                yield (
                    json_path,
                    f'"{entry["parent"]}" is an alias of "{parent["name"]}". Use a name of its own.',
                )
            elif parent is entry:
                yield json_path, "a class cannot be its own parent. Delete this."
            elif "parent" in parent:
                yield (
                    json_path,
                    f'"{parent["name"]}" is a subtype itself. Name the diagnosis above them both.',
                )


def _iter_group_errors(groups: list[Record]) -> Iterator[tuple[JsonPath, str]]:
    if (total := sum(len(group["concepts"]) for group in groups)) > MAX_TABLE_DIMENSION:
        yield (
            ("groups",),
            f"there are {total:,} concepts, and the limit is {MAX_TABLE_DIMENSION:,}. Delete some.",
        )
    headings: dict[str, Record] = {}  # groups and concept ids can all head a column, so they share names
    for group_index, group in enumerate(groups):
        json_path: JsonPath = "groups", group_index
        name = group.get("name", "")
        if name:
            yield from _register_names(group, json_path, headings)
        elif group.keys() & {"aliases", "description"} or group.get("kind", "independent") != "independent":
            yield (
                json_path,
                "with no name, these are separate yes/no findings. Name the group, or delete all "
                "but its `concepts`.",
            )
        for concept_index, concept in enumerate(group["concepts"]):
            concept_path = *json_path, "concepts", concept_index
            yield from _register_names(concept, concept_path, headings, f"{name}:" if name else "")
            if normalize_name(concept["name"]) in (NONE_ANSWER, TOTAL):
                yield (
                    concept_path,
                    f'"{concept["name"]}" has a meaning of its own. Rename or delete the concept.',
                )
            if not name and normalize_name(concept["name"]) in RESERVED_HEADINGS:
                yield (
                    concept_path,
                    f'"{concept["name"]}" is a standard column of manifests. Rename the concept.',
                )
        if normalize_name(name) in RESERVED_HEADINGS and _get_kind(group) is not Kind.INDEPENDENT:
            yield json_path, f'"{name}" is a standard column of manifests. Rename the group.'
