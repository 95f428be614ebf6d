"""The classes and concepts of a prior table, without its values."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property

from pcp_priors.io.values import normalize_value
from pcp_priors.text import normalize_name

NONE_ANSWER = "(none)"  # The answer to an at_most_one group when the image shows none of its concepts.
TOTAL = "(total)"  # The concept name of the row in which a workbook sums a group.
ROW_COLUMNS = ("group", "concept", "kind", "description", "notes")  # A table's columns that are not classes.
STANDARD_COLUMNS = ("image", "label", "split", "patient")  # A manifest's columns that are not annotations.
RESERVED_HEADINGS = (*STANDARD_COLUMNS, "p(label)")
MAX_TABLE_DIMENSION = 2000  # The limit on classes, and on concepts.

# Headings of published tables. They name a class only if a concept file or the values say so.
SOURCE_HEADING = re.compile(r"sources?|references?", re.IGNORECASE)
TOTAL_HEADING = re.compile(
    r"(total|overall)( \w+)?|all (patients|cases|lesions|images|subjects)", re.IGNORECASE
)
STATISTIC_HEADING = re.compile(
    r"(p|p[\W_]*val(ue)?s?|odds ratio.*|(or\W*)?95\s*% ci\)?|chi[\W_]*squared?|χ[2²])[*†‡]*", re.IGNORECASE
)
COUNT_SUFFIX = re.compile(r"[\s,;]+(n|no\.?|n/n)\s*\(%\)$", re.IGNORECASE)
SAMPLE_SIZE_SUFFIX = re.compile(
    r"[\s,;(\[\uff08]+n\s*=\s*([1-9][0-9]{0,2}(?:,?[0-9]{3}){0,2})\s*[)\]\uff09]?$", re.IGNORECASE
)


class Kind(StrEnum):
    """How many concepts of a group an image shows."""

    EXACTLY_ONE = auto()
    AT_MOST_ONE = auto()
    INDEPENDENT = auto()


@dataclass(frozen=True)
class Concept:
    """One row of a table. `kind` is that of its group, or `INDEPENDENT` for a yes/no concept."""

    group: str
    name: str
    kind: Kind = Kind.INDEPENDENT
    notes: str = ""
    description: str = ""
    aliases: tuple[str, ...] = ()  # Its other names in a sheet, as an answer or as a heading.
    group_description: str = ""
    group_aliases: tuple[str, ...] = ()  # Other headings for its group.
    source: str = ""  # The publication that reports its values.

    @property
    def id(self) -> str:
        return f"{self.group}:{self.name}" if self.group else self.name

    @property
    def column(self) -> str:
        """The heading of its answers in manifests and predictions."""
        return self.id if self.kind is Kind.INDEPENDENT else self.group


@dataclass(frozen=True)
class ConceptVariable:
    """A categorical variable with one answer for each image: an exclusive group, or a yes/no concept."""

    column: str
    kind: Kind
    members: tuple[int, ...]  # Concept indices.


@dataclass(frozen=True)
class Diagnosis:
    """A class, with its entry in the concept file."""

    name: str
    description: str = ""
    aliases: tuple[str, ...] = ()
    parent: str = ""  # The diagnosis of which it is a subtype.
    is_parent_inferred: bool = field(default=False, compare=False, repr=False)


@dataclass(frozen=True)
class Vocabulary:
    """The content of a concept file: all of a table except its values."""

    diagnoses: tuple[Diagnosis, ...]
    concepts: tuple[Concept, ...]
    images: str = ""
    drafted_by: str = ""  # The model that wrote the concepts, until an expert has reviewed them.
    open_kinds: frozenset[str] = field(default=frozenset(), compare=False)  # Groups that declare no kind.

    @cached_property
    def classes(self) -> tuple[str, ...]:
        return tuple(diagnosis.name for diagnosis in self.diagnoses)

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(concept.id for concept in self.concepts)

    @cached_property
    def is_bare(self) -> bool:
        """Whether the table's own file, read without a concept file, gives this vocabulary."""
        return not any(map(_is_ambiguous_heading, self.classes)) and self == Vocabulary(
            infer_parents([Diagnosis(name) for name in self.classes]),
            tuple(Concept(c.group, c.name, c.kind, c.notes, source=c.source) for c in self.concepts),
        )

    @property
    def caveat(self) -> str:
        if not self.drafted_by:
            return ""
        return f"The concepts are model-drafted ({self.drafted_by}), not clinically reviewed."

    def find_class(self, label: str) -> str | None:
        """Return the class whose name or alias is `label`, ignoring case and the format of numbers."""
        by_name, by_value = self._class_indexes
        return by_name.get(normalize_name(label)) or by_value.get(_normalize_label(label))

    def is_equivalent_to(self, other: Vocabulary) -> bool:
        """Return whether `other` differs only in order, in the case of names, and in notes and sources."""
        return self._get_comparison_key() == other._get_comparison_key()

    @cached_property
    def _class_indexes(self) -> tuple[dict[str, str], dict[str, str]]:
        pairs = [(alias, entry.name) for entry in self.diagnoses for alias in (entry.name, *entry.aliases)]
        return (
            {normalize_name(alias): name for alias, name in pairs},
            {_normalize_label(alias): name for alias, name in pairs},
        )

    def _get_comparison_key(self) -> set[object]:
        return {
            (self.images, self.drafted_by),
            *(replace(diagnosis, name=normalize_name(diagnosis.name)) for diagnosis in self.diagnoses),
            *(
                replace(c, group=normalize_name(c.group), name=normalize_name(c.name), notes="", source="")
                for c in self.concepts
            ),
        }


def build_variables(concepts: Iterable[Concept]) -> tuple[ConceptVariable, ...]:
    """Return the variables that `concepts` form, in order of first occurrence."""
    members: dict[tuple[str, Kind], list[int]] = {}
    for index, concept in enumerate(concepts):
        members.setdefault((concept.column, concept.kind), []).append(index)
    return tuple(ConceptVariable(column, kind, tuple(indices)) for (column, kind), indices in members.items())


def infer_parents(diagnoses: Sequence[Diagnosis]) -> tuple[Diagnosis, ...]:
    """Return `diagnoses` with LABEL as the parent of each class named LABEL:VALUE.

    They are unchanged if any has a parent already, or if all would have the same one, as "grade:1" and
    "grade:2" would: that would leave nothing to predict.
    """
    spellings = {normalize_name(alias): d.name for d in diagnoses for alias in (d.name, *d.aliases)}
    inferred = []
    for diagnosis in diagnoses:
        label, _, value = map(str.strip, diagnosis.name.partition(":"))
        parent = spellings.setdefault(normalize_name(label), label)
        is_subtype = label and value and ":" not in parent
        inferred.append(
            replace(diagnosis, parent=parent, is_parent_inferred=True) if is_subtype else diagnosis
        )
    if any(d.parent for d in diagnoses) or len({d.parent or d.name for d in inferred}) < 2:
        return tuple(diagnoses)
    return tuple(inferred)


def merge_descriptions(vocabulary: Vocabulary, reference: Vocabulary) -> Vocabulary:
    """Return `vocabulary` with the aliases and parents in `reference`, and the descriptions that it lacks."""
    diagnoses = {normalize_name(diagnosis.name): diagnosis for diagnosis in reference.diagnoses}
    concepts = {normalize_name(concept.id): concept for concept in reference.concepts}
    groups = {normalize_name(concept.group): concept for concept in reference.concepts}

    def merge_concept(concept: Concept) -> Concept:
        match = concepts.get(normalize_name(concept.id), concept)
        sibling = groups.get(normalize_name(concept.group), concept)
        return replace(
            concept,
            description=concept.description or match.description,
            aliases=match.aliases,
            group_description=sibling.group_description,
            group_aliases=sibling.group_aliases,
        )

    return Vocabulary(
        tuple(
            replace(diagnoses.get(normalize_name(name), Diagnosis(name)), name=name)
            for name in vocabulary.classes
        ),
        tuple(map(merge_concept, vocabulary.concepts)),
        reference.images,
        reference.drafted_by,
    )


def _normalize_label(label: str) -> str:
    return ":".join(map(normalize_value, label.split(":")))


def _is_ambiguous_heading(heading: str) -> bool:
    return any(p.fullmatch(heading) for p in (SOURCE_HEADING, TOTAL_HEADING, STATISTIC_HEADING)) or any(
        pattern.search(heading) for pattern in (COUNT_SUFFIX, SAMPLE_SIZE_SUFFIX)
    )
