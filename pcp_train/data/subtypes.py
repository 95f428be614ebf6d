"""Chooses the class that each row trains under, when a table's classes are subtypes of diagnoses."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pcp_priors import InputError, PriorTable
from pcp_priors.annotations import find_subtype_candidates
from pcp_priors.annotations.subtypes import MIN_SUBTYPE_SIZE
from pcp_priors.concepts import Diagnosis
from pcp_priors.counting.frequencies import match_rows
from pcp_priors.manifest import Manifest
from pcp_priors.provenance import DECIMALS
from pcp_priors.table import to_categorical
from pcp_priors.text import format_count, format_names
from pcp_train.hierarchy import get_diagnoses, get_parent_indices

log = logging.getLogger(__name__)

SUBTYPE_OPTION = "subtype_column (--subtype-column)"


def detect_subtype_column(manifest: Manifest, table: PriorTable) -> str | None:
    """Find the column of `manifest` that holds the subtypes of `table`.

    Returns:
        Its heading, or None if `table` has no subtypes, the labels are the subtypes, or no column has any.

    Raises:
        InputError: If several columns hold most of the subtypes, and disagree.
    """
    table = table.resolve_parents(manifest.rows["label"].unique())
    subtypes = _get_subtypes(table)
    if not subtypes or match_rows(manifest.rows, table.vocabulary)["class"].isin(subtypes).any():
        return None
    matches = {}
    for heading in manifest.annotations.columns:
        classes = match_rows(manifest.rows.assign(subtype=manifest.annotations[heading]), table.vocabulary)
        matches[heading] = classes["class"].where(classes["class"].isin(subtypes), "")
    counts = {heading: len(set(classes) - {""}) for heading, classes in matches.items()}
    # A column of 0 and 1 may match a few numbered subtypes by coincidence.
    headings = [heading for heading, count in counts.items() if count > max(counts.values()) * 0.75]
    if any(not matches[heading].equals(matches[headings[0]]) for heading in headings):
        raise InputError(
            f"{manifest.source}: each of the columns {format_names(headings)} could hold the table's "
            f"subtypes. Choose one with {SUBTYPE_OPTION}."
        )
    if not headings:
        return None
    is_filled = manifest.annotations[headings[0]].ne("")
    covers_majority = counts[headings[0]] > len(subtypes) / 2
    return headings[0] if covers_majority or matches[headings[0]][is_filled].ne("").all() else None


def log_subtype_candidates(manifest: Manifest, table: PriorTable) -> None:
    """Mention a column of `manifest` that could divide the classes of `table`, if it has no subtypes."""
    if _get_subtypes(table) or manifest.has_subtypes:
        return
    if candidates := find_subtype_candidates(manifest, table.concepts):
        log.info(
            f'The column "{candidates[0].column}" divides the classes into {len(candidates[0].sizes)} '
            "possible subtypes. A table by subtype can identify more concepts: see `pcp-priors init --data` "
            "and --subtype-column. Do not use a column that is one of the concepts."
        )


def assign_training_classes(
    manifest: Manifest, table: PriorTable, training_masks: Sequence[pd.Series[bool]]
) -> pd.DataFrame:
    """Choose each row's class, such that every class has training rows in every split of the data.

    A row whose subtype is empty, rare or not in `table` gets its diagnosis. If all such rows of a diagnosis
    are held out in some split, they get its largest subtype instead.

    Args:
        manifest: Rows with labels from `align_labels`. Each diagnosis has training rows in each split.
        table: The table, with its parents resolved.
        training_masks: The training rows of each split.

    Returns:
        The columns `label`, the class, and `diagnosis`.
    """
    rows = manifest.rows
    diagnoses = pd.Series(
        np.array(get_diagnoses(table))[get_parent_indices(table, rows["label"])], rows.index
    )
    if not (subtypes := _get_subtypes(table)):
        if manifest.has_subtypes:
            log.warning(f"The table has no classes named LABEL:VALUE, so {SUBTYPE_OPTION} has no effect.")
        return pd.DataFrame({"label": rows["label"], "diagnosis": diagnoses})
    classes = match_rows(rows, table.vocabulary)["class"]
    if not classes.isin(subtypes).any():
        raise InputError(
            f"The table is by subtype ({format_names(subtypes, 5)}), and no row of {manifest.source} has one "
            f"of them. Give the manifest's column of these subtypes as {SUBTYPE_OPTION}, or use a table by "
            "diagnosis."
        )

    def count_training_rows(labels: pd.Series[str]) -> pd.Series[int]:
        counts = [mask.groupby(labels).sum() for mask in training_masks]
        return pd.concat(counts, axis=1).min(axis=1)

    # A subtype that is itself the label was chosen as a class, however small.
    min_sizes = np.where(rows["label"].isin(subtypes), 1, MIN_SUBTYPE_SIZE)
    is_kept = classes.isin(subtypes) & classes.map(count_training_rows(classes)).ge(min_sizes)
    labels = classes.where(is_kept, diagnoses)
    sizes = count_training_rows(labels)
    for name in sizes.index[sizes.eq(0)]:
        largest = sizes[sizes.index.isin(labels[diagnoses.eq(name)])].idxmax()
        labels = labels.mask(labels.eq(name), largest)
    if fallback_count := int((~is_kept & diagnoses.isin(subtypes.values())).sum()):
        log.info(
            f"Subtype empty, rare or not in the table: {format_count(fallback_count, 'image')}, used by "
            "diagnosis."
        )
    used = set(labels)
    if dropped := [name for name in subtypes if name not in used]:
        log.warning(
            f"Subtypes left out of the table, with too few training images: {format_names(dropped, 10)}."
        )
    return pd.DataFrame({"label": labels, "diagnosis": diagnoses})


def select_classes(table: PriorTable, names: Sequence[str]) -> PriorTable:
    """Return `table` with the classes `names` only. A diagnosis without a column gets its subtypes' mean."""
    subtypes = _get_subtypes(table)
    if added := [
        name for name in dict.fromkeys(subtypes.values()) if name in names and name not in table.classes
    ]:
        parents = np.array([subtypes.get(name, "") for name in table.classes])
        means = np.array([table.priors[parents == name].mean(axis=0) for name in added])
        for variable in table.variables:  # a rounded group may miss its sum by more than more digits allow
            means[:, variable.members] = to_categorical(means, variable)[:, : len(variable.members)]
        table = replace(
            table,
            classes=(*table.classes, *added),
            priors=np.vstack([table.priors, *np.round(means, DECIMALS)]),
            diagnoses=(*table.vocabulary.diagnoses, *map(Diagnosis, added)),
        )
    classes = [name for name in table.classes if name in names]
    return table if len(classes) == len(table.classes) else table.reorder(classes, table.ids)


def _get_subtypes(table: PriorTable) -> dict[str, str]:
    """Return the parent of each class that has one."""
    return {each.name: each.parent for each in table.vocabulary.diagnoses if each.parent}
