"""Annotation columns to a matrix of concept labels."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
lazy from difflib import get_close_matches
lazy from shlex import quote

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors.annotations.answers import (
    EXTENDED_BINARY_ANSWERS,
    FRACTION,
    are_contrasting_terms,
    find_intended_answer,
    normalize_answer,
)
from pcp_priors.concepts import NONE_ANSWER, Concept, Kind, Vocabulary, build_variables
from pcp_priors.io.values import normalize_heading
from pcp_priors.manifest.cells import is_missing_marker
from pcp_priors.text import format_names, format_spelling_hint

log = logging.getLogger(__name__)

MAX_LISTED_ANSWERS = 10
MIN_HEADING_SIMILARITY = 0.8
UNCERTAIN_ANSWERS = frozenset(
    {
        "-1",
        "maybe",
        "possible",
        "probable",
        "unsure",
        "not sure",
        "uncertain",
        "unclear",
        "equivocal",
        "indeterminate",
    }
)


class ParsedAnnotations(NamedTuple):
    """Annotation columns, matched to concepts.

    Attributes:
        concept_labels: Shape (n_rows, n_concepts): 1 if present, 0 if absent, and NaN if the cell is empty
            or its answer is unknown.
        has_column: Shape (n_concepts,): whether any column answers the concept.
        unknown: By heading, answers that name no concept, each with its nearest spelling.
        columns: By heading, the indices of the concepts that the column answers.
    """

    concept_labels: NDArray[np.float64]
    has_column: NDArray[np.bool_]
    unknown: dict[str, list[str]]
    columns: dict[str, list[int]]


def encode_concept_labels(
    annotations: pd.DataFrame, concepts: Sequence[Concept], aliases: Vocabulary | None = None
) -> NDArray[np.float64]:
    """Encode annotations for scoring or training.

    A variable whose column has an unknown answer is left out in every row, with a warning: the rows with
    known answers are a biased sample. Headings that nearly match a concept are named too.

    Args:
        annotations: The `annotations` of a manifest.
        concepts: The table's concepts.
        aliases: A concept file whose aliases add to those of the concepts with the same ids.

    Returns:
        Shape (n_rows, n_concepts): 1 if present, 0 if absent, and NaN if not annotated.
    """
    if aliases is not None:
        concepts = _add_aliases(concepts, aliases)
    parsed = parse_annotations(annotations, concepts)
    concept_labels = parsed.concept_labels
    for heading, answers in parsed.unknown.items():
        variables = {concepts[index].column for index in parsed.columns[heading]}
        concept_labels[:, [concept.column in variables for concept in concepts]] = np.nan
        log.warning(
            f"The annotations of {format_names(sorted(variables))} are left out, because the column "
            f'"{heading}" has answers that the table does not know: {", ".join(answers)}. Map them with '
            '`aliases` in a concept file (--concepts), or pass those that mean "not annotated" as '
            "missing_values (--missing-value)."
        )
    _warn_about_near_matches(annotations.columns, concepts, parsed)
    return concept_labels


def parse_annotations(annotations: pd.DataFrame, concepts: Sequence[Concept]) -> ParsedAnnotations:
    """Match the columns and answers of `annotations` to `concepts`, by name or alias.

    If several columns answer one concept, it is present where any of them says so.
    """
    groups = defaultdict(list)
    for concept in concepts:
        groups[concept.group].append(concept)
    concept_labels = np.full((len(annotations), len(concepts)), np.nan)
    has_column = np.zeros(len(concepts), dtype=bool)
    unknown, columns = {}, {}
    for heading, matches in _match_columns(annotations.columns, concepts).items():
        codes, answers = pd.factorize(annotations[heading].fillna(""))
        keys = [normalize_answer(answer) for answer in answers]
        known_answers: dict[str, int] = {}
        for index, is_group_column in matches.items():
            concept = concepts[index]
            encoding: Mapping[str, int]
            if is_group_column:
                encoding = _build_group_encoding(concept, groups[concept.group], keys)
            else:
                encoding = EXTENDED_BINARY_ANSWERS
            labels = np.array([encoding.get(key, np.nan) for key in keys])[codes]
            concept_labels[:, index] = np.fmax(concept_labels[:, index], labels)
            known_answers.update(encoding)
        columns[heading] = [*matches]
        has_column[columns[heading]] = True
        unknown_answers = [
            answer
            for answer, key in zip(answers, keys, strict=True)
            if key and key not in known_answers and not is_missing_marker(answer)
        ]
        if unknown_answers:
            unknown[heading] = [
                _describe_answer(each, known_answers) for each in unknown_answers[:MAX_LISTED_ANSWERS]
            ]
    return ParsedAnnotations(concept_labels, has_column, unknown, columns)


def _match_columns(headings: Iterable[str], concepts: Sequence[Concept]) -> dict[str, dict[int, bool]]:
    """Return, by heading and concept index, whether the column is the group's and not the concept's own."""
    headings_by_key = defaultdict(list)
    for heading in headings:
        headings_by_key[normalize_heading(heading)].append(heading)

    def find_headings(names: Iterable[str]) -> list[str]:
        return [heading for name in names for heading in headings_by_key.get(normalize_heading(name), ())]

    matches: dict[str, dict[int, bool]] = {}
    for index, concept in enumerate(concepts):
        group_names = (concept.group, *concept.group_aliases) if concept.group else ()
        own_headings = find_headings(
            f"{group}:{name}" for group in group_names for name in _get_names(concept)
        )
        group_headings = [] if own_headings else find_headings(group_names)
        if concept.kind is Kind.INDEPENDENT and not group_headings:
            own_headings += find_headings(concept.aliases if concept.group else _get_names(concept))
        for heading in (*own_headings, *group_headings):
            matches.setdefault(heading, {})[index] = heading in group_headings
    return matches


def _get_names(concept: Concept) -> tuple[str, ...]:
    return concept.name, *concept.aliases


def _build_group_encoding(
    concept: Concept, group: Sequence[Concept], answers: Collection[str]
) -> dict[str, int]:
    """Return the label of `concept` for each known answer. `answers` are those in its group's column."""
    names = [normalize_answer(name) for name in _get_names(concept)]
    if len(group) > 1:
        others = {normalize_answer(name): 0 for member in group for name in _get_names(member)}
    elif (polarity := EXTENDED_BINARY_ANSWERS.get(names[0])) is not None:
        others = dict.fromkeys(_find_alternatives(names, answers), 0)
        others |= {answer: int(label == polarity) for answer, label in EXTENDED_BINARY_ANSWERS.items()}
    else:
        others = dict.fromkeys(_find_alternatives(names, answers), 0) | dict(EXTENDED_BINARY_ANSWERS)
    return others | {NONE_ANSWER: 0} | dict.fromkeys(names, 1)


def _find_alternatives(names: Sequence[str], answers: Collection[str]) -> list[str]:
    """Return the `answers` that clearly name something other than a group's only concept, called `names`."""
    # If no cell names the concept, the column may use other words for it.
    is_named = not set(names).isdisjoint(answers)
    return [
        answer
        for answer in answers
        if answer
        and (is_named or are_contrasting_terms(answer, names[0]))
        and answer not in UNCERTAIN_ANSWERS
        and not is_missing_marker(answer)
        and not FRACTION.fullmatch(answer)
        and not find_intended_answer(answer, [*names, "yes", "true", "present"])
        and not _is_qualified_name(answer, names)
    ]


def _is_qualified_name(answer: str, names: Sequence[str]) -> bool:
    """Return whether `answer` contains one of `names` without negating it, as "mildly atypical" does."""
    tokens = answer.replace(",", " ").replace(";", " ").split()
    return {"no", "non", "not"}.isdisjoint(tokens) and any(
        f" {name} " in f" {' '.join(tokens)} " for name in names
    )


def _describe_answer(answer: str, known_answers: Mapping[str, int]) -> str:
    key = normalize_answer(answer)
    if key in UNCERTAIN_ANSWERS:
        return f'{answer} (if it means "not annotated", pass --missing-value {quote(key)})'
    # A number that is close in spelling is not close in meaning.
    return answer + format_spelling_hint(answer, known_answers) if any(map(str.isalpha, key)) else answer


def _add_aliases(concepts: Sequence[Concept], vocabulary: Vocabulary) -> list[Concept]:
    concepts_by_id = {normalize_heading(concept.id): concept for concept in vocabulary.concepts}
    concepts_by_group = {normalize_heading(concept.group): concept for concept in vocabulary.concepts}
    table_ids = {normalize_heading(concept.id) for concept in concepts}
    extended = []
    for concept in concepts:
        aliases = concepts_by_id.get(normalize_heading(concept.id), concept).aliases
        group_aliases = concepts_by_group.get(normalize_heading(concept.group), concept).group_aliases
        # An alias must not capture an answer that is another concept of the same group in the table.
        aliases = tuple(
            alias for alias in aliases if normalize_heading(replace(concept, name=alias).id) not in table_ids
        )
        extended.append(
            replace(
                concept,
                aliases=(*concept.aliases, *aliases),
                group_aliases=(*concept.group_aliases, *group_aliases),
            )
        )
    return extended


def _warn_about_near_matches(
    headings: Iterable[str], concepts: Sequence[Concept], parsed: ParsedAnnotations
) -> None:
    unused = {normalize_heading(heading): heading for heading in headings if heading not in parsed.columns}
    for variable in build_variables(concepts):
        if parsed.has_column[list(variable.members)].any():
            continue
        if keys := get_close_matches(normalize_heading(variable.column), unused, 1, MIN_HEADING_SIMILARITY):
            log.warning(
                f'No column is named "{variable.column}", so it is not annotated. If the column '
                f'"{unused[keys[0]]}" is meant, rename it or add it to `aliases` in a concept file.'
            )
