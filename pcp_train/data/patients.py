"""Patient ids from outside a manifest's columns: DICOM headers and directory names."""

import logging
import re
from dataclasses import replace
from itertools import zip_longest

import pandas as pd

from pcp_priors.manifest import SPLITS, Layout, Manifest, find_connected_components, normalize_identifiers
from pcp_priors.manifest.identifiers import link_rows
from pcp_priors.text import format_count, format_names, normalize_name

log = logging.getLogger(__name__)

DICOM_ID = "DICOM patient id"
DIRECTORY_ID = "patient subdirectory"
MAX_DOMINANT_PATIENT_SIZE = 20  # One real patient may have most images of a data set, up to this many.
# One patient's examinations: a word such as "series", a date or a DICOM UID.
SESSION_DIRECTORY = re.compile(
    r"(series|study|exam|visit|ses(sion)?|scan|slide|lesion)[-_ \d].*|(19|20)\d\d([-_.]?\d\d){2}.*|[\d.]{16,}"
)
CATEGORY_DIRECTORY = re.compile(
    r"\d+ ?x|x ?\d+|(.*[-_ ])?"
    r"(batch|part|fold|set|site|cent(er|re)|hospital|scanner|camera|device|mag(nification)?|level|zoom|images?"
    r"|cohort|source|grade|stage|(sub)?type|view|stain|axial|coronal|sagittal|frontal|lateral|left|right)"
    r"[-_ ]?(\d+|[a-z])?"
)
# Years, months, magnifications and MRI sequences. They may be ids too, unless they recur across classes.
NUMBERED_CATEGORY = re.compile(r"(19|20)\d\d([-_]\d\d)?|[124]00?|1000|t[12][a-z]{0,2}")
# Names that recur across classes are categories if, for one (count, size) pair, a class has at most `count`
# of them with a mean of at least `size` images. Otherwise they are patients with images of several classes.
CATEGORY_LIMITS = ((10, 1), (20, 200))
MIN_PATIENTS_PER_CATEGORY = 3


def link_dicom_patients(manifest: Manifest, header_ids: pd.Series[str]) -> Manifest:
    """Return `manifest` with its rows also linked by `header_ids`, each row's DICOM patient id or ""."""
    ids = _clear_placeholder_ids(header_ids)
    if ids.eq("").all():
        return manifest
    patients = _merge_ids(manifest.rows["patient"], ids, manifest.identifiers.get("patient"))
    return replace(
        manifest,
        rows=manifest.rows.assign(patient=patients),
        identifiers=manifest.identifiers.assign(**{DICOM_ID: ids}),
        group_columns=(*manifest.group_columns, DICOM_ID),
    )


def link_patient_directories(manifest: Manifest, layout: Layout) -> Manifest:
    """Link the rows of a manifest without ids by their paths, as in `CLASS/PATIENT/image`.

    The outermost level of subdirectories that is not categories, such as magnifications or
    batches, holds the patients. Without one, an id in the file names, such as "patient12", links rows.

    Args:
        manifest: The rows. If an id column links them already, it is returned unchanged.
        layout: Its `patient_columns` override detection.

    Returns:
        The manifest with `patient`, `identifiers` and `group_columns` set, if any id was found.
    """
    if manifest.group_columns or layout.patient_columns:
        return manifest
    rows = manifest.rows
    directories = [normalize_name(image).replace("\\", "/").split("/")[:-1] for image in rows["image"]]
    parents = pd.Series("", rows.index, dtype=object)
    categories: list[str] = []
    levels = [pd.Series(parts, rows.index, dtype=object) for parts in zip_longest(*directories, fillvalue="")]
    for level, next_level in zip_longest(levels, levels[1:]):
        names = level.mask(level.isin(SPLITS), "")
        counts = names[names.ne("")].groupby(rows["label"]).nunique()
        if not counts.empty and counts.max() > 1:
            if not _is_category_level(names, rows["label"], next_level):
                ids = _prefix_counters(normalize_identifiers(names), parents)
                return replace(
                    manifest,
                    rows=rows.assign(patient=ids),
                    identifiers=ids.to_frame("patient"),
                    group_columns=(DIRECTORY_ID,),
                )
            categories += filter(None, names.unique())
        parents = parents + level + "/"
    links = link_rows(rows[[]], rows["image"], layout, manifest.source)
    if categories and not links.group_columns:
        log.info(
            f"The subdirectories {format_names(categories, 3)} are read as categories, not as patients. "
            'If they are patients, list the images in a manifest with a "patient" column.'
        )
    return replace(
        manifest,
        rows=rows.assign(patient=links.patients),
        identifiers=links.identifiers,
        group_columns=links.group_columns,
    )


def _is_category_level(
    names: pd.Series[str], labels: pd.Series[str], subdirectories: pd.Series[str] | None
) -> bool:
    """Return whether one level's directory `names` are categories.

    Size alone is no evidence, as one patient may have hundreds of slices.

    Args:
        names: Each row's directory name at this level, or "".
        labels: Each row's class.
        subdirectories: Each row's name at the next level, if there is one.
    """
    names = names[names.ne("")]
    class_counts = labels.groupby(names).nunique()
    distinct = class_counts.index.to_series()
    if distinct.map(CATEGORY_DIRECTORY.fullmatch).notna().mean() > 0.5:
        return True
    is_id_like = distinct.str.contains(r"\d") & distinct.map(NUMBERED_CATEGORY.fullmatch).isna()
    if is_id_like.mean() > 0.5:
        return False
    if class_counts.gt(1).mean() <= 0.5:
        return subdirectories is not None and _has_patient_subdirectories(subdirectories[names.index], names)
    count = names.groupby(labels).nunique().median()
    mean_size = len(names) / class_counts.sum()
    return any(count <= max_count and mean_size >= min_size for max_count, min_size in CATEGORY_LIMITS)


def _has_patient_subdirectories(names: pd.Series[str], parents: pd.Series[str]) -> bool:
    """Return whether `parents` are subtypes above patients, as in `benign/adenosis/SOB-22549`."""
    is_id = names.str.contains(r"\d") & names.map(SESSION_DIRECTORY.fullmatch).isna()
    parent_counts = parents[is_id].groupby(names[is_id]).nunique()
    return bool(
        parent_counts.eq(1).all() and len(parent_counts) >= MIN_PATIENTS_PER_CATEGORY * parents.nunique()
    )


def _prefix_counters(ids: pd.Series[str], parents: pd.Series[str]) -> pd.Series[str]:
    """Prefix `ids` with their `parents` directory if they are numbers that restart in each one."""
    filled = ids[ids.ne("")]
    if not filled.str.fullmatch(r"[0-9]{1,6}").all():
        return ids
    ranges = filled.astype(int).groupby(parents).agg(["min", "max", "nunique"])
    is_counter = ranges["min"].le(1) & (ranges["max"] - ranges["min"]).lt(ranges["nunique"])
    return (parents + ids).where(ids.ne(""), "") if len(ranges) > 1 and is_counter.all() else ids


def _clear_placeholder_ids(header_ids: pd.Series[str]) -> pd.Series[str]:
    ids = normalize_identifiers(header_ids)
    sizes = ids[ids.ne("")].value_counts()
    ids = ids.mask(ids.isin(sizes.index[sizes > max(MAX_DOMINANT_PATIENT_SIZE, sizes.sum() / 2)]), "")
    if cleared_count := int((ids.eq("") & header_ids.ne("")).sum()):
        log.warning(
            f"The patient id of {format_count(cleared_count, 'DICOM file')} is ignored, as it looks like an "
            "anonymizer's placeholder. To keep a patient's images in one split, give a manifest with a "
            "`patient` column."
        )
    return ids


def _merge_ids(
    patients: pd.Series[str], header_ids: pd.Series[str], sheet_ids: pd.Series[str] | None
) -> pd.Series[str]:
    """Return group numbers, so that no id from a header is stored.

    `sheet_ids` are the manifest's own patient ids, if `patients` holds merged groups instead.
    """
    patients = patients.map(normalize_name)
    sheet_ids = normalize_identifiers(patients) if sheet_ids is None else sheet_ids
    # Each row is added again with its manifest id as the header's, which links equal ids across the two.
    components = find_connected_components(
        pd.concat([patients, patients], ignore_index=True),
        pd.concat([header_ids, sheet_ids], ignore_index=True),
    )
    return components.iloc[: len(patients)].set_axis(patients.index).astype(str)
