"""Patient, case, study and lesion ids, which link the rows that must stay in one split."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from pcp_priors.io.values import map_unique_values, normalize_value
from pcp_priors.manifest.cells import is_missing_marker
from pcp_priors.manifest.headings import get_compact_heading, require_column, split_heading
from pcp_priors.manifest.layout import Layout

ID_SUFFIX = "(?:instance)?(?:u?u?ids?|identifier|no|nr|nbr|num|number|code|key|index|idx|hash|barcode)"
# For each kind, widest first: the nouns that are a heading by themselves, and those that need a suffix.
ID_NOUNS = frozendict(
    patient=(
        "patient|subject|participant|mrn|pid|ptid|patientname|patientsname|subjectname",
        "pat|pt|subj|sub|person|individual|donor|medicalrecord|paciente|animal",
    ),
    case=("case|accession", "slide|specimen|biopsy|wsi|encounter"),
    study=("study|exam|examination", "series|scan|video|volume"),
    lesion=("lesion", "abnormality|nodule|tumou?r"),
)
ID_HEADINGS = frozendict(
    {
        kind: re.compile(f"(?:{bare})|(?:{bare}|{suffixed}){ID_SUFFIX}|id(?:{bare}|{suffixed})")
        for kind, (bare, suffixed) in ID_NOUNS.items()
    }
)
PATH_ID = re.compile(r"(?<![a-z])((?:patient|subject|sub|case)[-_ ]?\d+)", re.IGNORECASE)
PLACEHOLDERS = frozenset(
    {"anon", "anonymous", "anonymised", "anonymized", "none", "removed", "redacted", "-1"}
)
MAX_PATIENTS_PER_ID = 3  # A lesion, case or study id of more patients than this is a placeholder.
# A heading such as "study" may name categories: up to 20 large ones. One such as "study_id" may name up to 5.
MAX_CATEGORY_COUNT = 20
FEW_CATEGORIES = 5
SMALL_GROUP_SIZE = 5


class RowLinks(NamedTuple):
    """The fields of `Manifest` that come from ids."""

    patients: pd.Series[str]
    identifiers: pd.DataFrame
    group_columns: tuple[str, ...]


def link_rows(sheet: pd.DataFrame, images: pd.Series[str], layout: Layout, path: Path) -> RowLinks:
    """Find the id columns of a sheet, and merge them into one id for each row.

    Args:
        sheet: The columns that may hold ids, as text.
        images: The image paths, which are searched for patient ids if no column has any.
        layout: Its `patient_columns` override detection.
        path: The sheet's file, for error messages.
    """
    columns: dict[str, pd.Series[str]] = {}
    if layout.detects_patients and layout.patient_columns:
        for name in layout.patient_columns:
            heading = require_column(sheet, name, "patient_columns (--patient-column)", path)
            columns[heading] = normalize_identifiers(sheet[heading])
    elif layout.detects_patients:
        columns = _detect_id_columns(sheet, images)
    identifiers = pd.DataFrame(index=sheet.index)
    for heading, ids in columns.items():
        kind = get_id_kind(heading.removesuffix(" in the image path"))
        identifiers[kind if kind and kind not in identifiers else f"{heading} column"] = ids
    return RowLinks(_merge_identifiers(columns, sheet), identifiers, tuple(columns))


def get_id_kind(heading: str) -> str | None:
    """Return "patient", "case", "study" or "lesion" if `heading` names such an id, and otherwise None."""
    tokens = split_heading(heading.partition("(")[0])
    # A qualifier may precede an explicit id, as in "anon_patient_id", but "skin lesion" is no id.
    has_suffix = bool(tokens) and tokens[-1] in {"id", "uid", "uuid", "identifier", "mrn"}
    for start in range(len(tokens) if has_suffix else 1):
        for kind, pattern in ID_HEADINGS.items():
            if pattern.fullmatch("".join(tokens[start:])):
                return kind
    return None


def normalize_identifiers(ids: pd.Series[str]) -> pd.Series[str]:
    """Return the comparison key of each of `ids`, and "" for a placeholder such as "unknown"."""

    def normalize_identifier(value: str) -> str:
        key = normalize_value(value)
        return "" if key in PLACEHOLDERS or is_missing_marker(key) else key

    return map_unique_values(ids, normalize_identifier)


def find_connected_components(*columns: pd.Series[str]) -> pd.Series[int]:
    """Return a number shared by the rows that a value in one of `columns` links, also through other rows.

    Empty values link nothing, and equal values in different columns are unrelated.
    """
    row_count = len(columns[0])
    row_nodes, value_nodes = [], []
    node_count = row_count
    for column in columns:
        filled = column.ne("").to_numpy()
        codes, values = pd.factorize(column[filled])
        row_nodes.append(np.flatnonzero(filled))
        value_nodes.append(node_count + codes)
        node_count += len(values)
    edges = np.concatenate(row_nodes), np.concatenate(value_nodes)
    graph = coo_array((np.ones(len(edges[0])), edges), (node_count, node_count))
    return pd.Series(connected_components(graph, directed=False)[1][:row_count], index=columns[0].index)


def _detect_id_columns(sheet: pd.DataFrame, images: pd.Series[str]) -> dict[str, pd.Series[str]]:
    kinds = {heading: get_id_kind(heading) for heading in sheet.columns}
    columns = {
        heading: normalize_identifiers(sheet[heading]) for heading in kinds if kinds[heading] == "patient"
    }
    columns = {heading: ids for heading, ids in columns.items() if ids.ne("").any()}
    columns = columns or _extract_path_ids(images)
    patients = next(iter(columns.values()), None)
    for kind in ("case", "study", "lesion"):
        for heading in (heading for heading in kinds if kinds[heading] == kind):
            ids = normalize_identifiers(sheet[heading])
            if ids.eq("0").mean() > 0.5:  # Exports write 0 where there is no id.
                ids = ids.mask(ids.eq("0"), "")
            if _is_categorical(
                ids, is_bare_heading=get_compact_heading(heading) in ID_NOUNS[kind][0].split("|")
            ):
                continue
            if patients is not None:
                ids = _clear_reused_ids(ids, patients)
            elif columns and ids.str.fullmatch(r"\d{0,2}").all():
                ids = _clear_reused_ids(ids, next(iter(columns.values())))
            if ids.ne("").any():
                columns[heading] = ids
    return columns


def _extract_path_ids(images: pd.Series[str]) -> dict[str, pd.Series[str]]:
    """Return the ids in paths such as CheXpert's "patient00001/study1/view1.jpg", if most paths have one."""
    ids = pd.Series(
        [matches[-1].casefold() if (matches := PATH_ID.findall(image)) else "" for image in images],
        images.index,
        dtype=object,
    )
    filled = ids[ids.ne("")]
    if len(filled) <= len(ids) / 2 or filled.nunique() == 1:
        return {}
    if not filled.str.startswith("case").any():
        return {"patient in the image path": ids}
    # "case001.png" only numbers the images of one data set.
    if filled.is_unique or _is_categorical(ids, is_bare_heading=False):
        return {}
    return {"case in the image path": ids}


def _is_categorical(ids: pd.Series[str], is_bare_heading: bool) -> bool:
    """Return whether a column holds a few large categories, such as cohorts or a counter, and not ids."""
    sizes = ids[ids.ne("")].value_counts()
    if sizes.empty or sizes.iloc[0] > max(SMALL_GROUP_SIZE, sizes.sum() / 2):
        return True
    if not is_bare_heading:
        return len(sizes) <= FEW_CATEGORIES and sizes.mean() > 2 * SMALL_GROUP_SIZE
    if len(sizes) > MAX_CATEGORY_COUNT:
        return False
    values = set(map(str, sizes.index))
    is_text = all(len(value) > 1 and not re.search(r"\d", value) for value in values)
    max_mean_size = SMALL_GROUP_SIZE if len(sizes) <= FEW_CATEGORIES else 4 * SMALL_GROUP_SIZE
    return is_text or values <= {"0", "1"} or sizes.mean() > max_mean_size


def _clear_reused_ids(ids: pd.Series[str], patients: pd.Series[str]) -> pd.Series[str]:
    """Clear the ids that recur across patients. A counter links only what its patient's id already links."""
    known = ids.ne("") & patients.ne("")
    patient_counts = patients[known].groupby(ids[known]).nunique()
    if ids[known].map(patient_counts).gt(1).sum() > known.sum() / 2:
        return pd.Series("", ids.index, dtype=object)
    return ids.mask(ids.isin(patient_counts.index[patient_counts > MAX_PATIENTS_PER_ID]), "")


def _merge_identifiers(columns: dict[str, pd.Series[str]], sheet: pd.DataFrame) -> pd.Series[str]:
    if not columns:
        return pd.Series("", sheet.index, dtype=object)
    (heading, ids), *other_columns = columns.items()
    # Runs store this id, so a person's name is replaced by a number.
    if not other_columns and "name" not in get_compact_heading(heading):
        return ids
    has_id = pd.concat(columns, axis=1).ne("").any(axis=1)
    return (
        ("group " + find_connected_components(*columns.values()).astype(str)).where(has_id, "").astype(object)
    )
