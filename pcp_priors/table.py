"""The prior table: P(concept | class), immutable."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors.concepts import (
    NONE_ANSWER,
    Concept,
    ConceptVariable,
    Diagnosis,
    Kind,
    Vocabulary,
    build_variables,
    infer_parents,
)
from pcp_priors.errors import InputError
from pcp_priors.provenance import AveragedProvenance, Provenance
from pcp_priors.provenance.cells import is_rounded_from
from pcp_priors.provenance.uncertainty import CellUncertainty as CellUncertainty
from pcp_priors.provenance.uncertainty import compute_uncertainty
from pcp_priors.text import get_indices, normalize_name

DISPUTE_THRESHOLD = 0.2  # Estimates of one cell that differ by this much are marked for review.

# Shape (n_rows, n_answers), with rows that sum to 1. The answers are those of `get_answer_names`.
type CategoricalProbabilities = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class PriorTable:
    """The probability of each concept in each class. `read_table` validates one that is built by hand.

    Attributes:
        classes: The class names.
        concepts: The concepts, with their descriptions and aliases.
        priors: A read-only copy of the values, of shape (n_classes, n_concepts).
        provenance: The origin of the values, if it is known.
        images: The concept file's description of the images.
        diagnoses: The concept file's entries for the classes, in any order.
        drafted_by: The model that wrote the concepts, until an expert has reviewed them.
    """

    classes: tuple[str, ...]
    concepts: tuple[Concept, ...]
    priors: NDArray[np.float64]
    provenance: Provenance | None = None
    images: str = ""
    diagnoses: tuple[Diagnosis, ...] = ()
    drafted_by: str = ""
    is_validated: bool = field(default=False, init=False, repr=False)  # `dataclasses.replace` resets it.

    def __post_init__(self) -> None:
        priors = np.array(self.priors, dtype=np.float64)
        expected_shape = len(self.classes), len(self.concepts)
        if priors.shape != expected_shape:
            raise InputError(
                f"priors must have shape (classes, concepts) = {expected_shape}, got {priors.shape}."
            )
        priors.flags.writeable = False
        object.__setattr__(self, "priors", priors)

    def __deepcopy__(self, _: object) -> Self:
        return self  # A copy of `priors`, as in scikit-learn's `clone`, would be writable.

    @classmethod
    def from_vocabulary(
        cls, vocabulary: Vocabulary, priors: NDArray[np.float64], provenance: Provenance | None = None
    ) -> Self:
        """Return the table with the names in `vocabulary`, the values `priors`, and `provenance`."""
        return cls(
            vocabulary.classes,
            vocabulary.concepts,
            priors,
            provenance,
            vocabulary.images,
            vocabulary.diagnoses,
            vocabulary.drafted_by,
        )

    @classmethod
    def create_blank(cls, vocabulary: Vocabulary) -> Self:
        """Return a table for `vocabulary` with empty cells. It is invalid, but can be written."""
        shape = len(vocabulary.classes), len(vocabulary.concepts)
        return cls.from_vocabulary(vocabulary, np.full(shape, np.nan))

    def mark_validated(self) -> Self:
        """Record that the table has passed validation, so that `read_table` skips it. Returns the table."""
        object.__setattr__(self, "is_validated", True)
        return self

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(concept.id for concept in self.concepts)

    @cached_property
    def variables(self) -> tuple[ConceptVariable, ...]:
        return build_variables(self.concepts)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """All of the table except its values."""
        entries = {normalize_name(diagnosis.name): diagnosis for diagnosis in self.diagnoses}
        diagnoses = tuple(
            replace(entries.get(normalize_name(name), Diagnosis(name)), name=name) for name in self.classes
        )
        return Vocabulary(diagnoses, self.concepts, self.images, self.drafted_by)

    @property
    def is_blank(self) -> bool:
        return bool(np.isnan(self.priors).all())

    def find_class(self, label: str) -> str | None:
        """Return the class whose name or alias is `label`, ignoring case and the format of numbers."""
        return self.vocabulary.find_class(label)

    def get_diagnosis(self, name: str) -> Diagnosis:
        """Return the description, aliases and parent of the class `name`."""
        return self.vocabulary.diagnoses[get_indices([name], self.classes)[0]]

    def resolve_parents(self, labels: Iterable[str]) -> Self:
        """Return the table with its LABEL:VALUE classes interpreted as the data's `labels` require.

        If a label is the full name of such a class, these classes are diagnoses. Otherwise each is a
        subtype of LABEL. Parents that a concept file declares are kept.
        """
        diagnoses = tuple(
            replace(diagnosis, parent="", is_parent_inferred=False)
            if diagnosis.is_parent_inferred
            else diagnosis
            for diagnosis in self.vocabulary.diagnoses
        )
        if not any(":" in label and ":" in (self.find_class(label) or "") for label in set(labels)):
            diagnoses = infer_parents(diagnoses)
        return self if diagnoses == self.vocabulary.diagnoses else replace(self, diagnoses=diagnoses)

    def map_provenance(self, measure: Callable[[Any], float | None]) -> NDArray[np.float64]:
        """Return `measure` of each cell's provenance record, shaped like `priors`, NaN where it has none."""
        if self.provenance is None:
            return np.full(self.priors.shape, np.nan)
        return self.provenance.tabulate(self.classes, self.ids, measure)

    @cached_property
    def edited(self) -> NDArray[np.bool_]:
        """The mask of the cells that differ from the provenance by more than rounding."""
        return ~is_rounded_from(self.priors, self._recorded_priors)

    @cached_property
    def uncertainty(self) -> CellUncertainty:
        """Each cell's counts or range, or that it is model-labelled."""
        return compute_uncertainty(self.provenance, self.classes, self.ids, self.priors)

    def reorder(self, classes: Sequence[str], ids: Sequence[str]) -> Self:
        """Return the table with only these `classes` and concept `ids`, in the given order."""
        rows = get_indices(classes, self.classes)
        columns = get_indices(ids, self.ids)
        table = replace(
            self,
            classes=tuple(self.classes[row] for row in rows),
            concepts=tuple(self.concepts[column] for column in columns),
            priors=self.priors[np.ix_(rows, columns)],
        )
        is_permutation = table.priors.shape == self.priors.shape == (len(set(rows)), len(set(columns)))
        return table.mark_validated() if self.is_validated and is_permutation else table

    def sort(self) -> Self:
        """Return the table in canonical order: classes and concept ids sorted by normalized name."""
        return self.reorder(sorted(self.classes, key=normalize_name), sorted(self.ids, key=normalize_name))

    def get_answer_names(self, variable: ConceptVariable) -> tuple[str, ...]:
        """Return the allowed answers of `variable`'s column, in the column order of `to_categorical`."""
        if variable.kind is Kind.INDEPENDENT:
            return "yes", "no"
        names = tuple(self.concepts[index].name for index in variable.members)
        return (*names, NONE_ANSWER) if variable.kind is Kind.AT_MOST_ONE else names

    def get_unique_heading(self, heading: str) -> str:
        """Return `heading` for a column of predictions, with "_" appended while a concept uses it."""
        while normalize_name(heading) in self._concept_headings:
            heading += "_"
        return heading

    def to_dict(self) -> dict[str, dict[str, float]]:
        """Return `{class: {concept id: prior}}`."""
        rows = zip(self.classes, self.priors.tolist(), strict=True)
        return {label: dict(zip(self.ids, row, strict=True)) for label, row in rows}

    def to_frame(self) -> pd.DataFrame:
        """Return the table shaped like its file, with numeric cells. `read_table` accepts the result."""
        sheet = self.to_sheet().reset_index(drop=True).astype(str)
        sheet[list(self.classes)] = self.priors.T
        return sheet

    def to_sheet(self) -> pd.DataFrame:
        """Return the cells of the table's file as text."""
        # Padding a typed 0.33 with zeros would claim a precision that its group's sum lacks.
        is_unedited = np.array_equal(self.priors, self._recorded_priors)
        digits = min(4, self.provenance.decimals) if self.provenance and is_unedited else 1
        columns = {
            "group": [concept.group for concept in self.concepts],
            "concept": [concept.name for concept in self.concepts],
        }
        if self._is_kind_column_required():
            columns["kind"] = [concept.kind.value if concept.group else "" for concept in self.concepts]
        for label, row in zip(self.classes, self.priors, strict=True):
            columns[label] = [
                np.format_float_positional(p, min_digits=digits).replace("nan", "") for p in row
            ]
        if any(concept.notes for concept in self.concepts):
            columns["notes"] = [concept.notes for concept in self.concepts]
        if any(concept.source for concept in self.concepts):
            columns["source"] = [concept.source for concept in self.concepts]
        return pd.DataFrame(columns, index=range(2, len(self.concepts) + 2), dtype=object)

    @cached_property
    def _concept_headings(self) -> frozenset[str]:
        return frozenset(normalize_name(name) for c in self.concepts for name in (c.column, f"p({c.id})"))

    @cached_property
    def _recorded_priors(self) -> NDArray[np.float64]:
        return self.map_provenance(lambda cell: cell.frequency)

    def _is_kind_column_required(self) -> bool:
        sizes = Counter(concept.group for concept in self.concepts)
        has_other_kind = any(
            c.group and sizes[c.group] > 1 and c.kind is not Kind.EXACTLY_ONE for c in self.concepts
        )
        # A group of one above an ungrouped row looks like a merged cell that was saved as CSV.
        return has_other_kind or any(
            a.group and sizes[a.group] == 1 and not b.group for a, b in pairwise(self.concepts)
        )


def to_categorical(probabilities: NDArray[np.float64], variable: ConceptVariable) -> CategoricalProbabilities:
    """Return the distribution of `variable` in each row of `probabilities`, shaped (n_rows, n_concepts)."""
    selected = probabilities[:, variable.members]
    if variable.kind is not Kind.EXACTLY_ONE:
        selected = np.column_stack([selected, (1 - selected.sum(axis=1)).clip(min=0)])
    return normalize_rows(selected)


def normalize_rows(weights: NDArray[np.float64]) -> CategoricalProbabilities:
    """Return `weights` scaled so that each row sums to 1. A row of zeros becomes uniform."""
    weights = weights + (weights.sum(axis=-1, keepdims=True) == 0)
    return weights / weights.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Dispute:
    """A cell, by class and concept id, with its lowest and highest estimate."""

    label: str
    id: str
    low: float
    high: float


def disputes(table: PriorTable) -> list[Dispute]:
    """Return the unedited cells of `table` whose LLM samples or pool members disagree, widest first."""
    if not isinstance(table.provenance, AveragedProvenance):
        return []
    low, high = get_cell_intervals(table)
    cells = [
        Dispute(table.classes[row], table.ids[column], float(low[row, column]), float(high[row, column]))
        for row, column in np.argwhere(high - low >= DISPUTE_THRESHOLD - 1e-9)
    ]
    return sorted(cells, key=lambda dispute: dispute.low - dispute.high)


def get_cell_intervals(table: PriorTable) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the low and high ends of the 95% interval or range of each cell of `table`, NaN if edited."""
    low, high = (
        table.map_provenance(lambda cell: cell.interval[0]),
        table.map_provenance(lambda cell: cell.interval[1]),
    )
    return np.where(table.edited, np.nan, low), np.where(table.edited, np.nan, high)
