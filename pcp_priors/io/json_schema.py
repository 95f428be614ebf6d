"""Validates documents against the JSON Schemas in `schemas/`, with messages that give a remedy."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

lazy import jsonschema

from pcp_priors.io.resources import get_resource_directory
from pcp_priors.text import format_names, format_spelling_hint

type JsonPath = tuple[str | int, ...]  # the keys and indices that lead to a value

TYPE_DESCRIPTIONS = frozendict(
    array="a list, such as [first, second]",
    object="a set of `key: value` pairs",
    string="text (in quotes, if it has a colon or a bracket)",
    integer="a whole number",
    number="a number",
    boolean="true or false",
)


def iter_schema_errors(document: object, schema: str) -> Iterator[tuple[JsonPath, str]]:
    """Yield the path and message of each error of `document` against `schemas/<schema>.schema.json`."""
    reported_paths: set[JsonPath] = set()  # jsonschema reports each missing key separately
    for error in _load_validator(schema).iter_errors(document):
        json_path = tuple(error.absolute_path)
        instance: Any = error.instance
        rule: Any = error.validator_value
        match error.validator:
            case "additionalProperties":
                subschema: Any = error.schema
                known = subschema["properties"]
                for name in instance:
                    if name not in known:
                        hint = format_spelling_hint(name, known)
                        yield (
                            (*json_path, name),
                            f'"{name}" is not a key here{hint}. Use {format_names(known)}.',
                        )
            case "required" if json_path not in reported_paths:
                reported_paths.add(json_path)
                yield (
                    json_path,
                    f"{format_names(name for name in rule if name not in instance)} is missing. Add it.",
                )
            case "required":
                pass
            case "type":
                yield (
                    json_path,
                    f"write this as {TYPE_DESCRIPTIONS[rule if isinstance(rule, str) else rule[0]]}.",
                )
            case "enum":
                yield (
                    json_path,
                    f'"{str(instance)[:80]}" is unknown. Write one of {format_names(rule)}.',
                )
            case "minItems":
                yield json_path, f"this lists {len(instance)}, and needs at least {rule}. Add more."
            case "minLength":
                yield json_path, "this is empty. Fill it in, or delete it."
            case "maxItems":
                yield (
                    json_path,
                    f"its length is {len(instance):,}, and the limit is {rule:,}. Shorten it.",
                )
            case _:
                yield json_path, f"{error.message[:200]}."


def format_json_path(json_path: JsonPath) -> str:
    """Return `json_path` in the form `groups[2].kind`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in json_path)
    return "".join(steps).removeprefix(".") or "top level"


@cache
def _load_validator(schema: str) -> jsonschema.Draft202012Validator:
    return jsonschema.Draft202012Validator(
        json.loads((get_resource_directory("schemas") / f"{schema}.schema.json").read_bytes())
    )
