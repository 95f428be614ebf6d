"""The options that describe a sheet's columns."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from pcp_priors.text import normalize_name

NO_COLUMN = "none"
REPEATABLE_FIELDS = ("patient_columns", "ignore_columns", "missing_values")


@dataclass(frozen=True)
class Layout:
    """How to read a sheet whose columns or images differ from a manifest's defaults.

    Attributes:
        image_column: The column of image paths or ids. None detects it.
        label_column: The column of classes. None detects it.
        image_root: The directory that image paths start from. None is the sheet's directory.
        patient_columns: Rows that share a value in any of these columns stay in one split. Empty detects
            the columns, and "none" disables grouping.
        split_column: The column of train, val and test. None detects it, and "none" disables detection.
        subtype_column: The column of a finer label, such as histology or grade.
        ignore_columns: Columns that are never read as annotations.
        missing_values: Further answers that mean "not annotated", such as "-1".
        skip_unknown_classes: Whether to leave out rows whose label is not a class of the table.
    """

    image_column: str | None = None
    label_column: str | None = None
    image_root: Path | None = None
    patient_columns: tuple[str, ...] = ()
    split_column: str | None = None
    subtype_column: str | None = None
    ignore_columns: tuple[str, ...] = ()
    missing_values: tuple[str, ...] = ()
    skip_unknown_classes: bool = False

    def __post_init__(self) -> None:
        if self.image_root is not None:
            object.__setattr__(self, "image_root", Path(self.image_root))
        for name in REPEATABLE_FIELDS:
            object.__setattr__(self, name, _to_string_tuple(getattr(self, name)))

    @property
    def detects_patients(self) -> bool:
        """False if `patient_columns` is "none", which disables grouping by patient."""
        return [*map(normalize_name, self.patient_columns)] != [NO_COLUMN]

    def to_record(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        record = asdict(self) | {name: [*getattr(self, name)] for name in REPEATABLE_FIELDS}
        return record | {"image_root": None if self.image_root is None else str(self.image_root)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Return the layout that `record` stores. Fields that it lacks take their defaults."""
        return cls(**{field.name: record[field.name] for field in fields(cls) if field.name in record})


def _to_string_tuple(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, str) or not isinstance(value, Iterable):
        return (str(value),)
    return tuple(map(str, value))
