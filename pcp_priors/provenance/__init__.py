"""The origin of a table's values, stored in the `.provenance.json` file beside it.

Format 2 adds published values, pooling by counts and shrinkage. Every format-1 record is valid in it.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcp_priors.errors import InputError
from pcp_priors.io.files import read_bytes
from pcp_priors.io.formats import strip_gzip_suffix
from pcp_priors.io.json_schema import format_json_path, iter_schema_errors
from pcp_priors.provenance.cells import (
    DECIMALS,
    CellRecords,
    Count,
    Estimate,
    ReportedValue,
    convert_cells,
    freeze_cells,
    tabulate_cells,
)
from pcp_priors.provenance.fingerprints import (
    FINGERPRINT_LENGTH,
    compute_image_fingerprints,
    compute_name_fingerprint,
    has_generic_name,
)
from pcp_priors.text import format_count, format_names

__all__ = [
    "DECIMALS",
    "AveragedProvenance",
    "CellRecords",
    "Count",
    "CountProvenance",
    "Estimate",
    "Exchange",
    "LLMProvenance",
    "LiteratureProvenance",
    "PoolMember",
    "PoolProvenance",
    "Provenance",
    "ReportedValue",
    "compute_image_fingerprints",
    "freeze_cells",
    "get_provenance_path",
    "parse_provenance",
    "read_provenance",
]

FORMAT_VERSION = 2
MAX_PROVENANCE_MEGABYTES = 500

type Record = dict[str, Any]


@dataclass(frozen=True)
class Exchange:
    """One prompt, and the reply that was used."""

    sample: int
    prompt: str
    reply: str
    prompt_tokens: int | None = None  # unknown for a pasted reply
    reply_tokens: int | None = None


@dataclass(frozen=True, kw_only=True)
class Provenance(ABC):
    """The fields that every source has."""

    decimals: ClassVar[int]  # The precision of its cells.
    sheet: str = ""  # The name of the counted file, without its directory, which may be identifying.
    images: frozenset[str] = frozenset()  # Fingerprints of the counted images.
    reported: CellRecords[ReportedValue] = field(default_factory=frozendict)  # Typed as published.
    concept_file: str = field(default="", compare=False)  # Relative to the table.
    has_literal_classes: bool = field(default=False, compare=False)  # LABEL:VALUE implies no parent.

    @property
    @abstractmethod
    def cells(self) -> CellRecords[Count] | CellRecords[Estimate] | CellRecords[ReportedValue]: ...

    @property
    @abstractmethod
    def summary(self) -> str:
        """The origin of the values, in one line."""

    @abstractmethod
    def _serialize_fields(self) -> Record: ...

    def includes(self, image: Path, content_digest: str) -> bool:
        """Return whether `image`, with SHA-256 `content_digest`, was counted. A generic name is no match."""
        if content_digest[:FINGERPRINT_LENGTH] in self.images:
            return True
        return self.may_include(image, content_digest) and not has_generic_name(image)

    def may_include(self, image: Path, content_digest: str) -> bool:
        """Return whether a counted image has the SHA-256 `content_digest`, or the file name of `image`."""
        return (
            content_digest[:FINGERPRINT_LENGTH] in self.images
            or compute_name_fingerprint(image) in self.images
        )

    def tabulate(
        self, classes: Sequence[str], ids: Sequence[str], measure: Callable[[Any], float | None]
    ) -> NDArray[np.float64]:
        """Return `measure` of each cell's record as a (`classes`, `ids`) array, NaN where there is none."""
        return tabulate_cells(self.cells, classes, ids, measure)

    def to_record(self) -> Record:
        record: Record = {"format_version": FORMAT_VERSION}
        if self.concept_file:
            record["concepts"] = self.concept_file
        record |= self._serialize_fields()
        if self.reported:
            record["reported"] = convert_cells(self.reported, _serialize_cell)
        return record

    def to_json(self) -> str:
        return json.dumps(self.to_record(), indent=2, ensure_ascii=False) + "\n"


@dataclass(frozen=True, kw_only=True)
class CountProvenance(Provenance):
    """The counts behind a table that was made from annotations."""

    decimals = DECIMALS
    rows: str  # "all", or "train" where only training rows were counted
    counts: CellRecords[Count]
    declared: bool = False  # whether a concept file chose the concepts, and not the sheet's answers
    pseudo_counts: float = 0  # the strength of the shrinkage of subtypes toward their parent

    @property
    def cells(self) -> CellRecords[Count]:
        return self.counts

    @property
    def summary(self) -> str:
        rows = "the training rows of " if self.rows == "train" else ""
        return f"Counted from {rows}{self.sheet}."

    def _serialize_fields(self) -> Record:
        return {
            "source": "annotations",
            "sheet": self.sheet,
            "rows": self.rows,
            "declared": self.declared,
            "pseudo_counts": self.pseudo_counts,
            "counts": convert_cells(self.counts, _serialize_cell),
            "images": " ".join(sorted(self.images)),
        }


@dataclass(frozen=True, kw_only=True)
class LiteratureProvenance(Provenance):
    """A table whose cells were typed as publications print them."""

    decimals = 1  # Padding a printed 33% to 0.3300 would claim a precision that its group's sum lacks.

    @property
    def cells(self) -> CellRecords[ReportedValue]:
        return self.reported

    @property
    def summary(self) -> str:
        return "From the literature, with the counts and ranges that were reported."

    def _serialize_fields(self) -> Record:
        return {"source": "literature"}


@dataclass(frozen=True, kw_only=True)
class AveragedProvenance(Provenance):
    """A table whose cells are means of several estimates."""

    estimates: CellRecords[Estimate]

    @property
    def cells(self) -> CellRecords[Estimate]:
        return self.estimates

    def _serialize_estimates(self) -> Record:
        return convert_cells(
            self.estimates, lambda e: {"prior": e.frequency, "spread": e.spread, "opinions": [*e.opinions]}
        )


@dataclass(frozen=True, kw_only=True)
class LLMProvenance(AveragedProvenance):
    """The prompts and replies behind a model-labelled table."""

    decimals = 3
    model: str
    via: str  # "api" or "chat"
    exchanges: tuple[Exchange, ...]
    rescaled: tuple[str, ...] = ()  # a line for each exactly_one group whose counts did not total 100

    @property
    def summary(self) -> str:
        samples = format_count(len({exchange.sample for exchange in self.exchanges}), "sample")
        return f"Model-labelled ({self.model}, {samples}), not clinically reviewed."

    def _serialize_fields(self) -> Record:
        return {
            "source": "model",
            "model": self.model,
            "via": self.via,
            "rescaled": [*self.rescaled],
            "exchanges": [asdict(exchange) for exchange in self.exchanges],
            "cells": self._serialize_estimates(),
        }


class PoolMember(NamedTuple):
    """One pooled table."""

    name: str
    weight: float
    provenance: Provenance | None


@dataclass(frozen=True, kw_only=True)
class PoolProvenance(AveragedProvenance):
    """The tables that were averaged, in the order of each cell's opinions."""

    decimals = 4
    members: tuple[PoolMember, ...]
    by_counts: bool = False  # whether each cell was also weighted by its sample size

    @classmethod
    def from_members(
        cls, members: Sequence[PoolMember], estimates: CellRecords[Estimate], by_counts: bool
    ) -> PoolProvenance:
        """Return the pool of `members` with the cells `estimates`. It includes every member's images."""
        counted = [member.provenance for member in members if member.provenance and member.provenance.images]
        return cls(
            members=tuple(members),
            estimates=estimates,
            by_counts=by_counts,
            sheet=counted[0].sheet if counted else "",
            images=frozenset().union(*(provenance.images for provenance in counted)),
        )

    @property
    def summary(self) -> str:
        names = format_names(member.name for member in self.members)
        summary = f"Pooled {'by counts ' if self.by_counts else ''}from {names}."
        if self._has_llm_member():
            summary += " Partly or wholly model-labelled, not clinically reviewed."
        return summary

    def tabulate_opinions(self, classes: Sequence[str], ids: Sequence[str]) -> NDArray[np.float64]:
        """Return each member's values, shaped (members, `classes`, `ids`), NaN where it reports none."""
        return np.stack(
            [
                self.tabulate(classes, ids, lambda cell, index=index: cell.opinions[index])  # type: ignore[misc]
                for index in range(len(self.members))
            ]
        )

    def _has_llm_member(self) -> bool:
        return any(
            isinstance(provenance, LLMProvenance)
            or (isinstance(provenance, PoolProvenance) and provenance._has_llm_member())
            for _, _, provenance in self.members
        )

    def _serialize_fields(self) -> Record:
        members = [
            {"name": name, "weight": weight} | ({"provenance": provenance.to_record()} if provenance else {})
            for name, weight, provenance in self.members
        ]
        return {
            "source": "pool",
            "by_counts": self.by_counts,
            "members": members,
            "cells": self._serialize_estimates(),
        }


def get_provenance_path(table: Path) -> Path:
    """Return the path of the provenance file that belongs to the file `table`."""
    return strip_gzip_suffix(table).with_suffix(".provenance.json")


def read_provenance(path: Path) -> Provenance:
    """Return the provenance in the file at `path`. Raises `InputError` if it is invalid."""
    try:
        return parse_provenance(json.loads(read_bytes(path, MAX_PROVENANCE_MEGABYTES)), path)
    except (ValueError, RecursionError) as error:
        raise _make_corruption_error(path, f"it is not valid JSON ({error}).") from error


def parse_provenance(record: Any, path: Path) -> Provenance:
    """Return the provenance in the parsed JSON `record`. `path` names it in error messages."""
    for json_path, problem in iter_schema_errors(record, "provenance"):
        if json_path == ("format_version",):
            raise InputError(f"{path} is in a format that this release does not know. Upgrade the toolkit.")
        raise _make_corruption_error(path, f"at {format_json_path(json_path)}, {problem}")
    return _build_provenance(record, path)


def _build_provenance(record: Record, path: Path) -> Provenance:
    return replace(
        _build_source(record, path),
        concept_file=record.get("concepts", ""),
        reported=freeze_cells(convert_cells(record.get("reported", {}), lambda cell: ReportedValue(**cell))),
        has_literal_classes=record["format_version"] == 1,
    )


def _build_source(record: Record, path: Path) -> Provenance:
    if record["source"] == "literature":
        return LiteratureProvenance()
    if record["source"] == "annotations":
        counts = convert_cells(record["counts"], lambda count: Count(**count))
        if any(count.present > count.annotated for row in counts.values() for count in row.values()):
            raise _make_corruption_error(path, "a concept is present in more images than are annotated.")
        if any(count == (0, 0, None) for row in counts.values() for count in row.values()):
            raise _make_corruption_error(path, "a cell has no annotated image and no prior.")
        return CountProvenance(
            sheet=record["sheet"],
            rows=record["rows"],
            declared=record.get("declared", False),
            pseudo_counts=record.get("pseudo_counts", 0),
            counts=freeze_cells(counts),
            images=frozenset(record.get("images", "").split()),
        )
    estimates = freeze_cells(
        convert_cells(record["cells"], lambda cell: Estimate(cell["prior"], tuple(cell["opinions"])))
    )
    if record["source"] == "model":
        return LLMProvenance(
            model=record["model"],
            via=record["via"],
            exchanges=tuple(Exchange(**exchange) for exchange in record["exchanges"]),
            rescaled=tuple(record["rescaled"]),
            estimates=estimates,
        )
    members = [
        PoolMember(
            member["name"],
            member["weight"],
            _build_provenance(member["provenance"], path) if "provenance" in member else None,
        )
        for member in record["members"]
    ]
    if any(len(cell.opinions) != len(members) for row in estimates.values() for cell in row.values()):
        raise _make_corruption_error(path, "a cell does not have one opinion for each pooled table.")
    return PoolProvenance.from_members(members, estimates, record.get("by_counts", False))


def _serialize_cell(cell: Count | ReportedValue) -> Record:
    return {name: value for name, value in cell._asdict().items() if value is not None}


def _make_corruption_error(path: Path, problem: str) -> InputError:
    return InputError(f"{path} is damaged: {problem} Restore it, or make the table again.")
