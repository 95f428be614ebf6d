"""Subtypes: the classes `LABEL:VALUE` that a finer label makes, and the columns that could be one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from pcp_priors.annotations.answers import EXTENDED_BINARY_ANSWERS, normalize_answer
from pcp_priors.annotations.encoding import UNCERTAIN_ANSWERS, parse_annotations
from pcp_priors.annotations.inference import COVARIATE_TOKENS, get_non_categorical_reason
from pcp_priors.concepts import Concept, Diagnosis
from pcp_priors.manifest import Manifest, unify_spelling
from pcp_priors.manifest.cells import strip_zero_decimals
from pcp_priors.manifest.headings import get_compact_heading, split_heading
from pcp_priors.text import normalize_name

MAX_SUBTYPE_COUNT = 100
MIN_SUBTYPE_SIZE = 3
SUBTYPE_STEMS = (
    "subtype",
    "subclass",
    "histolog",
    "patholog",
    "diagnos",
    "grade",
    "stage",
    "rads",
    "gleason",
)


@dataclass(frozen=True)
class SubtypeCandidate:
    """A column that could be the subtype.

    Attributes:
        column: Its heading.
        sizes: The number of rows of each `LABEL:VALUE`, sorted by name. Empty cells are not counted.
    """

    column: str
    sizes: Mapping[str, int]


def find_subtype_candidates(manifest: Manifest, concepts: Sequence[Concept] = ()) -> list[SubtypeCandidate]:
    """List the columns that divide a class into categories.

    Ids, names, dates, free text, measurements, yes/no columns and covariates such as sex are never listed.

    Args:
        manifest: The sheet.
        concepts: The table's concepts, whose columns are not listed either.

    Returns:
        The candidates: those with a heading such as "histology" or "grade" first, then in the sheet's order.
    """
    concept_headings = parse_annotations(manifest.annotations.iloc[:0], concepts).columns
    candidates = []
    for heading in manifest.annotations.columns:
        if heading in concept_headings or not COVARIATE_TOKENS.isdisjoint(split_heading(heading)):
            continue
        column = manifest.annotations[heading]
        values = unify_spelling(strip_zero_decimals(column[column.ne("")]))
        answers = set(map(normalize_answer, values.unique())) - UNCERTAIN_ANSWERS
        if EXTENDED_BINARY_ANSWERS.keys() >= answers:
            continue
        if get_non_categorical_reason(heading, values, len(column), MAX_SUBTYPE_COUNT):
            continue
        sizes = _count_subtypes(manifest.rows["label"][column.ne("")], values)
        parents = [label for (label, _), size in sizes.items() if size >= MIN_SUBTYPE_SIZE]
        if len(set(parents)) < len(parents):
            names = {format_subtype_name(*pair): size for pair, size in sizes.items()}
            candidates.append(SubtypeCandidate(heading, frozendict(names)))
    return sorted(
        candidates,
        key=lambda each: not any(stem in get_compact_heading(each.column) for stem in SUBTYPE_STEMS),
    )


def build_diagnoses(manifest: Manifest) -> tuple[Diagnosis, ...]:
    """Return the classes of `manifest`, sorted by name.

    Rows with a subtype give the class `LABEL:VALUE`, whose parent is the label. Other rows give the label.
    """
    return tuple(
        Diagnosis(format_subtype_name(label, subtype), parent=label) if subtype else Diagnosis(label)
        for label, subtype in _count_subtypes(manifest.rows["label"], manifest.rows["subtype"])
    )


def format_subtype_name(label: str, subtype: str) -> str:
    """Return the name of the class of the rows with this `label` and `subtype`."""
    return f"{label}:{subtype}"


def _count_subtypes(labels: pd.Series[str], subtypes: pd.Series[str]) -> dict[tuple[str, str], int]:
    sizes = Counter(zip(labels, subtypes, strict=True))
    return {pair: sizes[pair] for pair in sorted(sizes, key=lambda pair: [*map(normalize_name, pair)])}
