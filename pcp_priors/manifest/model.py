"""A manifest after reading."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd


@dataclass(frozen=True, eq=False)
class Manifest:
    """A sheet by role. Annotations are separate, so that training can receive `rows` alone.

    All data frames have the same index: the row numbers that a spreadsheet shows.

    Attributes:
        source: The file or directory that was read.
        rows: The columns `image` (as given), `path`, `label`, `split`, `patient` and `subtype`, with "" for
            no value. `patient` is one id for all rows that any id column links.
        annotations: The columns that may be annotations, as text, with "" for "not annotated".
        metadata: Every column of the sheet, as text.
        identifiers: The normalized ids that link rows, with a column for each kind: "patient", "case",
            "study" or "lesion". A column of another kind, or a second one of a kind, keeps its heading.
        group_columns: The headings of the columns that `identifiers` came from.
        skipped_columns: The reason, by heading, why a column without a role is not in `annotations`.
    """

    source: Path
    rows: pd.DataFrame
    annotations: pd.DataFrame
    metadata: pd.DataFrame = field(default_factory=pd.DataFrame)
    identifiers: pd.DataFrame = field(default_factory=pd.DataFrame)
    group_columns: tuple[str, ...] = ()
    skipped_columns: Mapping[str, str] = frozendict()

    def __post_init__(self) -> None:
        if "subtype" not in self.rows:
            object.__setattr__(self, "rows", self.rows.assign(subtype=""))
        for name in ("metadata", "identifiers"):
            if getattr(self, name).columns.empty:
                object.__setattr__(self, name, pd.DataFrame(index=self.rows.index))

    @property
    def has_splits(self) -> bool:
        return bool(self.rows["split"].ne("").any())

    @property
    def has_subtypes(self) -> bool:
        return bool(self.rows["subtype"].ne("").any())

    def select_rows(self, mask: pd.Series[bool]) -> Self:
        """Return the manifest of the rows where `mask` is True."""
        return replace(
            self,
            rows=self.rows[mask],
            annotations=self.annotations[mask],
            metadata=self.metadata[mask],
            identifiers=self.identifiers[mask],
        )
