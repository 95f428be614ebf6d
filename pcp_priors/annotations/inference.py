"""Concepts from a sheet's annotation columns, where no concept file declares them."""

import logging
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pcp_priors.annotations.answers import (
    BINARY_ANSWERS,
    EXTENDED_BINARY_ANSWERS,
    FRACTION,
    YES_NO,
    find_intended_answer,
    normalize_answer,
)
from pcp_priors.concepts import NONE_ANSWER, Concept, Kind
from pcp_priors.errors import InputError
from pcp_priors.manifest import Manifest, unify_spelling
from pcp_priors.manifest.cells import strip_zero_decimals
from pcp_priors.manifest.headings import split_heading
from pcp_priors.manifest.labels import has_label_heading
from pcp_priors.text import format_indented_list, format_names, normalize_name

log = logging.getLogger(__name__)

MAX_ANSWER_COUNT = 20
MAX_MEAN_WORD_COUNT = 6
MISSING_CODES = frozenset({"-1", "-9", "-99", "-999", "9", "99", "999"})
CHECK_MARKS = frozenset({"x", "\N{CHECK MARK}", "\N{HEAVY CHECK MARK}", "\N{MULTIPLICATION SIGN}"})
# These describe the patient or the acquisition, and not the disease.
COVARIATE_TOKENS = frozenset(
    """sex gender race ethnicity fitzpatrick side laterality view fold site hospital center centre clinic
    institution country source dataset batch scanner device manufacturer vendor camera modality magnification
    protocol localization localisation width height""".split()
)
# A heading with any other word may be a finding, such as "white center" or "cell width".
COVARIATE_QUALIFIERS = frozenset(
    """patient subject biological anatom anatomic anatomical body general image imaging acquisition data
    medical clinical skin type model name code id position of origin""".split()
)


def infer_concepts(manifest: Manifest) -> tuple[Concept, ...]:
    """Return the concepts of `manifest`'s annotation columns, in its spelling, and log the columns used.

    Raises:
        InputError: If an answer is probably a typo, a code for "not annotated", or neither yes nor no in
            a yes/no column.
    """
    annotations = manifest.annotations
    annotated_row_count = int(annotations.ne("").sum().max()) if len(annotations.columns) else 0
    concepts: list[Concept] = []
    skipped = dict(manifest.skipped_columns)
    errors = []
    for heading in annotations.columns:
        column = annotations[heading]
        answers = unify_spelling(strip_zero_decimals(column[column.ne("")]), normalize_answer)
        reason = get_non_categorical_reason(heading, answers, annotated_row_count, MAX_ANSWER_COUNT)
        if _is_covariate_heading(heading):
            reason = "demographics or acquisition"
        if reason or has_label_heading(heading):
            skipped[heading] = reason or "another label"
            continue
        if column_errors := _find_suspect_answers(heading, answers):
            errors += column_errors
        else:
            concepts += _infer_column_concepts(heading, answers, manifest.source)
    if errors:
        raise InputError(
            f"{manifest.source} has answers that would become concepts:\n{format_indented_list(errors, 20)}\n"
            "If they are concepts, declare them in a concept file (--concepts)."
        )
    log_column_usage(
        [heading for heading in annotations.columns if heading not in skipped], skipped, logging.WARNING
    )
    return tuple(concepts)


def get_non_categorical_reason(
    heading: str, answers: pd.Series[str], annotated_row_count: int, max_answer_count: int
) -> str | None:
    """Return why a column does not hold categories, or None if it does.

    Args:
        heading: The column's heading.
        answers: Its filled cells, in one spelling each.
        annotated_row_count: The number of filled cells in the sheet's fullest annotation column.
        max_answer_count: The most distinct answers that it may have.
    """
    unique_answers = answers.unique()
    if len(unique_answers) > max_answer_count or (
        len(answers) >= 10 and len(unique_answers) > 0.8 * len(answers)
    ):
        return "too many distinct values"
    keys = set(map(normalize_answer, unique_answers))
    if keys <= {NONE_ANSWER}:
        return "empty"
    if keys <= {*EXTENDED_BINARY_ANSWERS, *CHECK_MARKS}:
        return None
    if "age" in split_heading(heading) or any(map(FRACTION.fullmatch, keys)):
        return "measurements or fractions"
    is_sparse = len(answers) < annotated_row_count / 4 and len(keys) > len(answers) / 2
    if is_sparse or sum(len(key.split()) for key in keys) > MAX_MEAN_WORD_COUNT * len(keys):
        return "free text"
    return None


def log_column_usage(used_headings: list[str], skip_reasons: Mapping[str, str], level: int) -> None:
    """Log the `used_headings`, and at `level` each heading of `skip_reasons` with its reason."""
    if used_headings:
        log.info(f"Columns counted: {format_names(used_headings)}.")
    for reason in dict.fromkeys(skip_reasons.values()):
        headings = [heading for heading in skip_reasons if skip_reasons[heading] == reason]
        log.log(level, f"Columns skipped ({reason}): {format_names(headings)}.")


def _is_covariate_heading(heading: str) -> bool:
    tokens = set(split_heading(heading)) - COVARIATE_QUALIFIERS
    return bool(tokens) and tokens <= COVARIATE_TOKENS


def _is_mostly_yes_no(counts: Mapping[str, int]) -> bool:
    """Return whether yes and no both occur in `counts`, by normalized answer, and are most of the cells."""
    binary_keys = counts.keys() & {*BINARY_ANSWERS, "y", "n"}
    if all(map(str.isdigit, binary_keys)) and any(map(str.isdigit, counts.keys() - binary_keys)):
        return False  # 0, 1 and 2 are grades.
    has_both = {EXTENDED_BINARY_ANSWERS[key] for key in binary_keys} == {0, 1}
    return has_both and sum(counts[key] for key in binary_keys) > sum(counts.values()) / 2


def _infer_column_concepts(heading: str, answers: pd.Series[str], source: Path) -> list[Concept]:
    keys = {answer: normalize_answer(answer) for answer in answers.unique()}
    # "absent" and "present" alone are the names of a group's concepts. Beside "yes" or "no" they are not.
    if EXTENDED_BINARY_ANSWERS.keys() >= {*keys.values()} and BINARY_ANSWERS.keys() & keys.values():
        group, _, name = (part.strip() for part in heading.partition(":"))
        return [Concept(group, name) if group and name else Concept("", heading)]
    names = sorted((answer for answer in keys if keys[answer] != NONE_ANSWER), key=normalize_name)
    other_answers = [name for name in names if keys[name] not in BINARY_ANSWERS and not keys[name].isdigit()]
    if other_answers and {BINARY_ANSWERS.get(key) for key in keys.values()} >= {0, 1}:
        log.warning(
            f'{source}, row {answers.index[answers.isin(other_answers)][0]}, column "{heading}": '
            f"{format_names(other_answers)} is neither yes nor no, so each answer in this column becomes a "
            "concept. If the column is one yes/no concept, correct such cells or pass --missing-value."
        )
    if len(names) == 1:
        return [Concept(heading, names[0], Kind.INDEPENDENT)]
    kind = Kind.AT_MOST_ONE if NONE_ANSWER in keys.values() else Kind.EXACTLY_ONE
    return [Concept(heading, name, kind) for name in names]


def _find_suspect_answers(heading: str, answers: pd.Series[str]) -> list[str]:
    """Return an error for each of `answers` that is probably not meant as a concept."""
    counts = answers.value_counts().to_dict()
    keys = {answer: normalize_answer(answer) for answer in answers.unique()}
    is_binary = BINARY_ANSWERS.keys() >= {*keys.values()} - MISSING_CODES
    is_mostly_yes_no = _is_mostly_yes_no({key: counts[answer] for answer, key in keys.items()})
    errors = []
    for answer, key in keys.items():
        # A typo is much rarer than the word that was meant.
        min_count = counts[answer] + 1 if counts[answer] <= 2 else 10 * counts[answer]
        choices = {keys[other]: other for other in keys if counts[other] >= min_count}
        if YES_NO.keys() & keys.values() and key not in EXTENDED_BINARY_ANSWERS:
            choices |= {word: word for word in YES_NO}
        if is_binary and key in MISSING_CODES:
            problem = f'is neither yes nor no. If it means "not annotated", pass --missing-value {key}.'
        elif intended := find_intended_answer(key, choices):
            problem = f'may be a typo of "{choices[intended]}". Correct it.'
        elif is_mostly_yes_no and key not in EXTENDED_BINARY_ANSWERS:
            problem = (
                'is neither yes nor no. Correct it or, if it means "not annotated", pass '
                f'--missing-value "{answer}".'
            )
        else:
            continue
        errors.append(f'row {answers.index[answers.eq(answer)][0]}, column "{heading}": "{answer}" {problem}')
    return errors
