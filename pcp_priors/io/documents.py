"""Parses YAML and JSON into lists, dicts and text. Scalars such as `no`, `None` and `1` stay text."""

import json
from dataclasses import dataclass, field
from typing import Any

lazy import yaml

from pcp_priors.errors import InputError, SizeLimitError
from pcp_priors.io.json_schema import JsonPath, format_json_path
from pcp_priors.text import replace_surrogates

MAX_DEPTH = 12
MAX_VALUES = 100_000  # with YAML's aliases expanded
MAX_CHARACTERS = 5_000_000  # with YAML's aliases expanded


@dataclass
class Document:
    """Parsed content, with the line number of each value."""

    name: str  # used in messages
    content: Any = None
    lines: dict[JsonPath, int] = field(default_factory=dict)  # line numbers; empty for JSON
    value_count: int = 0
    character_count: int = 0

    def count_value(self, depth: int, text: str = "") -> None:
        """Count a value with `text` at nesting level `depth`. Raises `SizeLimitError` past a limit."""
        self.value_count += 1
        self.character_count += len(text)
        if depth > MAX_DEPTH:
            raise _make_depth_error(self.name)
        if self.value_count > MAX_VALUES or self.character_count > MAX_CHARACTERS:
            raise SizeLimitError(
                f"{self.name} has more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, the "
                "limit, with any *references written out. Shorten it."
            )

    def format_error(self, json_path: JsonPath, problem: str) -> str:
        """Return `problem`, prefixed with the name of the document and the location of `json_path`."""
        line = f", line {self.lines[json_path]}" if json_path in self.lines else ""
        return f"{self.name}{line}, {format_json_path(json_path)}: {problem}"


def parse_json(text: str, name: str) -> Document:
    """Parse `text` as JSON. `name` identifies it in error messages."""

    def build_object(items: list[tuple[str, Any]]) -> dict[str, Any]:
        seen: set[str] = set()
        for key, _ in items:
            if key in seen:
                raise InputError(f'{name}: the key "{key}" is there twice in one object. Delete one.')
            seen.add(key)
        return dict(items)

    def convert_to_text(value: Any, depth: int) -> Any:
        document.count_value(depth)
        if isinstance(value, dict):
            return {key: convert_to_text(item, depth + 1) for key, item in value.items() if item is not None}
        if isinstance(value, list):
            return [convert_to_text(item, depth + 1) for item in value]
        return replace_surrogates(value.strip()) if isinstance(value, str) else json.dumps(value)

    document = Document(name)
    try:
        content = json.loads(text, object_pairs_hook=build_object, parse_int=str, parse_float=str)
    except RecursionError as error:
        raise _make_depth_error(name) from error
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}: not valid JSON ({error.msg}). Check commas, quotes and brackets."
        ) from error
    document.content = convert_to_text(content, 0)
    return document


def parse_yaml(text: str, name: str) -> Document:
    """Parse `text` as YAML. `name` identifies it in error messages."""
    try:
        depth = 0
        unexpanded = Document(name)
        for event in yaml.parse(text, yaml.CBaseLoader):  # before composing, which recurses without a limit
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.NodeEvent):
                unexpanded.count_value(depth)
        root = yaml.compose(text, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{name}{f', line {mark.line + 1}' if mark else ''}: not valid YAML "
            f"({getattr(error, 'problem', error)}). Indent with spaces, not tabs, close every bracket, "
            "and put quotes around text that has a colon."
        ) from error
    document = Document(name)
    document.content = {} if root is None else _convert_node(root, (), document)
    return document


def _convert_node(node: yaml.Node, json_path: JsonPath, document: Document) -> Any:
    document.lines.setdefault(json_path, node.start_mark.line + 1)
    document.count_value(len(json_path), node.value if isinstance(node, yaml.ScalarNode) else "")
    if isinstance(node, yaml.ScalarNode):
        return node.value.strip()
    if isinstance(node, yaml.SequenceNode):
        return [_convert_node(item, (*json_path, index), document) for index, item in enumerate(node.value)]
    pairs: dict[str, Any] = {}
    previous_key = ""
    for key_node, value_node in node.value:
        key = key_node.value if isinstance(key_node, yaml.ScalarNode) else "?"
        child_path = (*json_path, key)
        is_blank = value_node.value == ""
        if is_blank and getattr(node, "flow_style", False) and previous_key == "description":
            # YAML ends the text of {description: thin, even lines} at the comma. Rejoin the parts.
            pairs[previous_key] = f"{pairs[previous_key]}, {key}"
            continue
        document.lines[child_path] = key_node.start_mark.line + 1
        if key in pairs:
            raise InputError(
                document.format_error(child_path, "this key is there twice. Delete one, or add a dash.")
            )
        pairs[key] = _convert_node(value_node, child_path, document)
        previous_key = key
    return pairs


def _make_depth_error(name: str) -> SizeLimitError:
    return SizeLimitError(f"{name} is nested more than {MAX_DEPTH} levels deep, the limit. Flatten it.")
