"""Extracts concept counts from the text of a model response."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcp_priors.concepts import Kind, Vocabulary, build_variables
from pcp_priors.llm.partitioning import TablePart
from pcp_priors.text import format_names, normalize_concept_id

MAX_RESPONSE_CHARACTERS = 1_000_000
MAX_JSON_OBJECTS = 2000
MAX_KEY_DEPTH = 5
OBJECT_START_PATTERN = re.compile(r'\{\s*"')
COUNT_PATTERN = re.compile(r"([+-]?[0-9]{1,9}(?:\.[0-9]+)?(?:e-?[0-9]{1,2})?)\s*%?", re.IGNORECASE)

type CellValues = dict[tuple[str, str], list[Any]]  # by (class, concept id), in the response's order


class InvalidResponseError(Exception):
    """A model response is unusable. The message is a clause that can be sent back to the model."""


class PartEstimate(NamedTuple):
    frequencies: NDArray[np.float64]  # (n_classes, n_concepts) of the part, from 0 to 1
    rescaled: list[str]  # one message per exactly_one group whose counts did not total 100


class _KeyValuePairs(list[tuple[str, Any]]):
    """A JSON object that preserves duplicate keys."""


def extract_cell_values(text: str, vocabulary: Vocabulary, default_class: str | None = None) -> CellValues:
    """Collect the JSON values that a response assigns to table cells.

    Args:
        text: The response.
        vocabulary: The classes and concepts to match. Other keys are ignored.
        default_class: The class of values whose keys name none.

    Returns:
        All values of each cell that occurs in `text`, not yet validated.
    """
    concept_ids = {normalize_concept_id(concept_id): concept_id for concept_id in vocabulary.ids}
    class_names = {
        normalize_concept_id(name): diagnosis.name
        for diagnosis in vocabulary.diagnoses
        for name in (diagnosis.name, *diagnosis.aliases)
    }
    cells: CellValues = {}
    for record in extract_json_objects(
        text, object_pairs_hook=_KeyValuePairs, parse_int=str, parse_float=str
    ):
        for path, value in _iter_leaves(record, ()):
            label, concept_key = _split_key_path(path, class_names)
            label = label or default_class
            if label and concept_key in concept_ids:
                cells.setdefault((label, concept_ids[concept_key]), []).append(value)
    return cells


def compute_part_estimate(cells: CellValues, part: TablePart) -> PartEstimate:
    """Convert the counts in `cells` to the frequencies of `part`.

    Raises:
        InvalidResponseError: A count is missing, invalid or inconsistent. No cell is imputed.
    """
    concept_ids = part.vocabulary.ids
    rows = []
    for label in part.classes:
        if missing_ids := [concept_id for concept_id in concept_ids if (label, concept_id) not in cells]:
            raise InvalidResponseError(f'it has no count for {format_names(missing_ids, 5)} in "{label}"')
        rows.append([_parse_count(cells[label, concept_id], label, concept_id) for concept_id in concept_ids])
    counts = np.array(rows)

    group_totals = [
        counts[:, variable.members].sum(axis=1)
        for variable in build_variables(part.vocabulary.concepts)
        if variable.kind is Kind.EXACTLY_ONE
    ]
    groups_total_one = bool(group_totals) and np.all(np.array(group_totals) == 1)
    if counts.max() <= 1 and ((counts % 1).any() or groups_total_one):
        raise InvalidResponseError("it gives fractions from 0 to 1, not counts out of 100")
    return _normalize_counts(counts, part)


def extract_json_objects(text: str, **decoder_options: Any) -> list[Any]:
    """Return the JSON objects in `text`, decoded by `json.JSONDecoder(**decoder_options)`.

    Prose, code fences and the model's reasoning are skipped.

    Raises:
        InvalidResponseError: `text` is too long or contains no valid JSON object.
    """
    if len(text) > MAX_RESPONSE_CHARACTERS:
        raise InvalidResponseError(f"it exceeds the limit of {MAX_RESPONSE_CHARACTERS:,} characters")
    text = text.rpartition("</think>")[2].replace("\\_", "_").replace("\N{NO-BREAK SPACE}", " ")
    if not OBJECT_START_PATTERN.search(text):  # word processors substitute typographic quotation marks
        text = re.sub("[\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}]", '"', text)
    text = re.sub(r",(?=\s*+[}\]])", "", text)  # trailing commas

    decoder = json.JSONDecoder(**decoder_options)
    records = []
    offset = 0
    error_message = "it contains no JSON object"
    for _ in range(MAX_JSON_OBJECTS):
        if not (start := OBJECT_START_PATTERN.search(text, offset)):
            break
        try:
            record, offset = decoder.raw_decode(text, start.start())
            records.append(record)
        except json.JSONDecodeError as error:
            offset = max(error.pos, start.end())
            error_message = f"its JSON is malformed or truncated in line {error.lineno} ({error.msg})"
        except (RecursionError, ValueError) as error:
            raise InvalidResponseError("its JSON is nested too deeply or has an overlong number") from error
    if not records:
        raise InvalidResponseError(error_message)
    return records


def _iter_leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not isinstance(value, _KeyValuePairs):
        yield path, value
    elif len(path) < MAX_KEY_DEPTH:
        for key, child in value:
            yield from _iter_leaves(child, (*path, normalize_concept_id(key)))


def _split_key_path(path: tuple[str, ...], class_names: Mapping[str, str]) -> tuple[str | None, str]:
    """Return the class and the normalized concept id in the nested keys `path`.

    Models put either one first, nest a concept under its group, and nest a subtype under its diagnosis.
    """
    for start in range(len(path)):
        for end in (start + 2, start + 1):
            concept_keys = path[end:] or path[:start]
            if concept_keys and (label := class_names.get(":".join(path[start:end]))):
                return label, ":".join(concept_keys)
    return None, ":".join(path)


def _parse_count(values: list[Any], label: str, concept_id: str) -> float:
    cell_name = f'"{concept_id}" in "{label}"'
    counts = set()
    for value in values:
        match = COUNT_PATTERN.fullmatch(value.strip()) if isinstance(value, str) else None
        if not match or not 0 <= float(match[1]) <= 100:
            raise InvalidResponseError(
                f"the value for {cell_name} is {str(value)[:40]}, not a count from 0 to 100"
            )
        counts.add(float(match[1]))
    if len(counts) > 1:
        raise InvalidResponseError(f"it has two different counts for {cell_name}, as if it were two replies")
    return counts.pop()


def _normalize_counts(counts: NDArray[np.float64], part: TablePart) -> PartEstimate:
    frequencies = counts / 100
    rescaled = []
    classes = part.classes
    for variable in build_variables(part.vocabulary.concepts):
        for row_index, total in enumerate(counts[:, variable.members].sum(axis=1).round(6)):
            message = f'the counts of "{variable.column}" in "{classes[row_index]}" total {total:g}'
            if variable.kind is Kind.AT_MOST_ONE and total > 100:
                raise InvalidResponseError(f"{message}, but an image has at most one")
            if variable.kind is Kind.EXACTLY_ONE and total != 100:
                if total == 0:
                    raise InvalidResponseError(f"{message}, but every image has exactly one")
                frequencies[row_index, variable.members] *= 100 / total
                rescaled.append(message)
    return PartEstimate(frequencies.clip(max=1), rescaled)
