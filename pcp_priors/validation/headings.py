"""Interprets a table's header: which columns are classes, and the headings of published tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from pcp_priors.concepts import (
    COUNT_SUFFIX,
    MAX_TABLE_DIMENSION,
    ROW_COLUMNS,
    SAMPLE_SIZE_SUFFIX,
    SOURCE_HEADING,
    STATISTIC_HEADING,
    TOTAL,
    TOTAL_HEADING,
)
from pcp_priors.errors import SizeLimitError
from pcp_priors.text import normalize_name
from pcp_priors.validation.cell_syntax import Form
from pcp_priors.validation.cells import Cells, read_cells
from pcp_priors.validation.consistency import make_transposed_error
from pcp_priors.validation.report import Finding

# Headings that publications give to the column of concepts.
CONCEPT_SYNONYMS = tuple(
    f"{noun}{ending}{suffix}"
    for noun in ("feature", "finding", "characteristic", "variable", "sign")
    for ending in ("", "s")
    for suffix in ("", ", n (%)")
)
HEADER_NAMES = ("group", "concept", *CONCEPT_SYNONYMS)
HEADER_ADVICE = (
    'A table has the columns "group", "concept" and one for each class, and a row for each concept. '
    "If its classes are in the rows, transpose it."
)
TOTAL_TOLERANCE = 0.011  # The rounding error of two whole percentages.


@dataclass(frozen=True, eq=False)
class Columns:
    """A sheet's columns by role, without its "(total)" rows."""

    names: pd.DataFrame  # `ROW_COLUMNS` and "source", empty where the sheet lacks one.
    classes: pd.DataFrame
    class_sizes: dict[str, int]  # From headings such as "Benign (n = 50)".
    findings: list[Finding]


def split_columns(sheet: pd.DataFrame, known_classes: Iterable[str], name: str) -> Columns:
    """Assign a role to each column of `sheet`.

    Args:
        sheet: The text of a table.
        known_classes: Headings that are classes as they stand, even if named like "Total".
        name: The table's name in messages.
    """
    known = set(map(normalize_name, known_classes))
    parsed = [(h, 0) if normalize_name(h) in known else _parse_heading(h) for h in sheet.columns]
    sheet = sheet.set_axis([heading for heading, _ in parsed], axis=1)
    keys = pd.Index([normalize_name(heading) for heading in sheet.columns])
    if "concept" not in keys and (synonyms := keys[keys.isin(CONCEPT_SYNONYMS)].tolist()):
        keys = keys.where(keys != synonyms[0], "concept")
    is_usable = ~keys.duplicated() & (keys != "")
    names = sheet.set_axis(keys, axis=1).loc[:, is_usable].reindex(columns=ROW_COLUMNS, fill_value="")
    if "concept" not in keys:
        return Columns(names, pd.DataFrame(), {}, [_make_missing_concept_error(names, name)])

    is_concept = names["concept"].map(normalize_name).ne(TOTAL)
    sheet = sheet[is_concept]
    classes = sheet.loc[:, is_usable & ~keys.isin(ROW_COLUMNS)]
    unknown = [heading for heading in classes if normalize_name(str(heading)) not in known]
    sources = [h for h in map(str, unknown) if SOURCE_HEADING.fullmatch(h) and not _is_numeric(classes[[h]])]
    names = names[is_concept].assign(source=classes[sources[0]] if sources else "")
    classes = classes.drop(columns=sources[:1])
    summaries = _find_summary_columns(classes, set(classes.columns).intersection(unknown))
    classes = classes.drop(columns=summaries)
    findings = list(_iter_header_errors(sheet, keys, classes.shape[1], name))
    for heading in summaries:
        message = (
            f'{name}, column "{heading}": this is a total or a test statistic, not a class, so it is left '
            "out. If it is a class, list it in a concept file."
        )
        findings.append(Finding("warning", "ignored-column", message, column=heading))
    return Columns(names, classes, {heading: size for heading, size in parsed if size}, findings)


def check_table_size(rows: Iterator[Sequence[str]], name: str) -> None:
    """Raise `SizeLimitError` for the table `name` at the first of `rows`, header first, past the limit."""
    class_count = sum(normalize_name(heading) not in ("", "source", *ROW_COLUMNS) for heading in next(rows))
    concept_rows = (row for row in rows if any(map(str.strip, row)) and TOTAL not in row)
    has_excess_classes = class_count > MAX_TABLE_DIMENSION
    if has_excess_classes or any(islice(concept_rows, MAX_TABLE_DIMENSION, MAX_TABLE_DIMENSION + 1)):
        axis = "classes" if has_excess_classes else "concepts"
        raise SizeLimitError(
            f"{name} has more than {MAX_TABLE_DIMENSION:,} {axis}, "
            "the limit. A table has a row for each concept and a column for each class."
        )


def _parse_heading(heading: str) -> tuple[str, int]:
    """Split "Benign (n = 50), n (%)" into its name and its sample size, which is 0 if absent."""
    heading = COUNT_SUFFIX.sub("", heading)
    if match := SAMPLE_SIZE_SUFFIX.search(heading):
        return COUNT_SUFFIX.sub("", heading[: match.start()]), int(match[1].replace(",", ""))
    return heading, 0


def _is_numeric(columns: pd.DataFrame) -> bool:
    priors = read_cells(columns).priors
    return bool(((priors >= 0) & (priors <= 1)).all())


def _find_summary_columns(columns: pd.DataFrame, candidates: set[str]) -> list[str]:
    """Return the `candidates` that hold totals or test statistics of the other `columns`."""
    totals = [
        heading for heading in columns.columns if heading in candidates and TOTAL_HEADING.fullmatch(heading)
    ]
    statistics = [h for h in columns.columns if h in candidates and STATISTIC_HEADING.fullmatch(h)]
    others = columns.drop(columns=totals + statistics)
    if not (totals or statistics) or others.shape[1] < 2:
        return [heading for heading in statistics if len(heading) > 1]
    classes = read_cells(others)
    return [heading for heading in totals if _is_total(columns[[heading]], classes)] + [
        heading for heading in statistics if len(heading) > 1 or _is_p_value(columns[[heading]], classes)
    ]


def _is_total(column: pd.DataFrame, classes: Cells) -> bool:
    """A total is a weighted mean of the classes, unlike the class "total" beside "none" and "partial"."""
    values = read_cells(column).priors[0]
    is_outside = (values < classes.priors.min(axis=0) - TOTAL_TOLERANCE) | (
        values > classes.priors.max(axis=0) + TOTAL_TOLERANCE
    )
    return bool(np.mean(is_outside) <= 0.25) or not _is_numeric(column)


def _is_p_value(column: pd.DataFrame, classes: Cells) -> bool:
    """A class may be called "P", but its cells are then written like those of the other classes."""
    cells = read_cells(column)
    fractions = Form.FRACTION, Form.FRACTION_RANGE, Form.MISSING
    is_fraction_table = classes.has_form(*fractions).all()
    if is_fraction_table:
        return bool(cells.has_form(Form.INVALID, Form.FRACTION_RANGE).any())
    return bool(cells.has_form(*fractions, Form.INVALID).all())


def _make_missing_concept_error(names: pd.DataFrame, name: str) -> Finding:
    if names["group"].map(normalize_name).eq("concept").any():
        return make_transposed_error(name)
    return Finding("error", "unreadable", f'{name} has no column "concept". {HEADER_ADVICE}')


def _iter_header_errors(
    sheet: pd.DataFrame, keys: pd.Index[str], class_count: int, name: str
) -> Iterator[Finding]:
    for index, (heading, is_repeated) in enumerate(zip(sheet.columns, keys.duplicated(), strict=True)):
        if not heading:
            row = next(iter(sheet.index[sheet.iloc[:, index].ne("")].tolist()), None)
            advice = "Name its class or delete it. In a comma-separated file, write 0.5, not 0,5."
            message = f"{name}, row {row}: a value is in a column with no name. {advice}"
            yield Finding("error", "unnamed-column", message, row)
        elif is_repeated:
            message = f'{name}: the column "{heading}" is there twice. Delete or rename one of them.'
            yield Finding("error", "repeated-class", message, column=heading)
    if class_count < 2:
        classes = "one class only" if class_count else "no class"
        message = f"{name} has {classes}. Give it a column for each of at least two classes."
        yield Finding("error", "too-few-classes", message)
    if len(sheet) == 0:
        yield Finding("error", "no-concepts", f"{name} has no concepts. Add a row for each finding.")
