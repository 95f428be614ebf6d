"""Removes the influence of held-out images from a table that was counted from annotations."""

import logging
from collections.abc import Callable
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors import PriorTable
from pcp_priors.annotations import parse_annotations
from pcp_priors.counting import recount_table
from pcp_priors.manifest import Manifest
from pcp_priors.provenance import Provenance
from pcp_priors.text import format_count
from pcp_train.data.splits import get_group_ids, make_splits

log = logging.getLogger(__name__)


def recount_without_held_out_rows(table: PriorTable, manifest: Manifest, quiet: bool = False) -> PriorTable:
    """Recount a table on the training rows, if validation or test annotations may have been counted.

    Args:
        table: The table, with its provenance.
        manifest: Hashed rows with `split` and `scored`.
        quiet: Whether to omit the warning, which an earlier fold has logged.

    Returns:
        The recounted table, or `table` itself.
    """
    rows = manifest.rows
    is_training = rows["split"].eq("train")
    held_out = rows[~rows["digest"].isin(rows.loc[is_training, "digest"])]

    def has_leak(provenance: Provenance) -> bool:
        return bool(provenance.images) and any(match_fingerprints(held_out, provenance.may_include))

    if not table.provenance or not has_leak(table.provenance):
        return table
    level = logging.DEBUG if quiet else logging.WARNING
    scored = rows[rows["scored"]]
    if not _can_recount(table, manifest) and any(match_fingerprints(scored, table.provenance.may_include)):
        log.log(
            level,
            f"The table may have been counted from scored images, and {manifest.source} lacks the "
            f"annotations to recount it. If so, the scores are optimistic. {describe_remedy(table)}",
        )
    if not _find_annotated_concepts(table, manifest).any():
        return table
    log.log(
        level,
        "The table was counted from images that this run holds out: its unedited cells are recounted on the "
        f"{is_training.sum():,} training images.",
    )
    return recount_table(table, manifest.select_rows(is_training), has_leak)


def find_counted_rows(table: PriorTable, manifest: Manifest) -> pd.Series[bool]:
    """Return the hashed rows of `manifest` whose group is in counts of `table` that cannot be recounted."""
    rows = manifest.rows
    if not table.provenance or not table.provenance.images or _can_recount(table, manifest):
        return pd.Series(False, rows.index)
    groups = get_group_ids(rows)
    return groups.isin(groups[match_fingerprints(rows, table.provenance.includes)])


def keep_counted_rows_in_training(rows: pd.DataFrame, is_counted: pd.Series[bool]) -> pd.Series[str]:
    """Split `rows` again with `is_counted` in training, unless a class would lose its test rows."""
    if is_counted.all() or rows.loc[is_counted, "split"].eq("train").all():
        return rows["split"]
    splits = make_splits(rows[~is_counted]).reindex(rows.index, fill_value="train")
    if not set(rows.loc[splits.eq("test"), "label"]) >= set(rows.loc[rows["split"].eq("test"), "label"]):
        return rows["split"]
    log.warning(
        "Images that the table was counted from stay in training, with their patients' other images: "
        f"{is_counted.sum():,} of {len(rows):,}. The validation and test images are drawn from the others."
    )
    return splits


def exclude_counted_rows(
    is_scored: pd.Series[bool], is_counted: pd.Series[bool], table: PriorTable, manifest: Manifest
) -> pd.Series[bool]:
    """Return `is_scored` without `is_counted`, the result of `find_counted_rows(table, manifest)`."""
    remaining = is_scored & ~is_counted
    if count := int((is_scored & is_counted).sum()):
        log.warning(
            f"The table was counted from {format_count(count, 'test image')} or their patients, and "
            f"{manifest.source} lacks the annotations to recount it. They are left out of the scores. "
            + ("" if remaining.any() else "No image remains to score. ")
            + describe_remedy(table)
        )
    return remaining


def describe_remedy(table: PriorTable) -> str:
    """Return how to score the images that `table` was counted from, as a sentence."""
    sheet = table.provenance.sheet if table.provenance else "the annotated sheet"
    return f"Give {sheet} as --data to have the table recounted, or count the table from other images."


def match_fingerprints(rows: pd.DataFrame, includes: Callable[[Path, str], bool]) -> list[bool]:
    """Apply `includes`, a test of a provenance, to each of the hashed `rows`.

    A table that was counted without the image files knows each by its name in the sheet, which may lack the
    extension. So that name is tested too.
    """
    return [
        any(includes(Path(name), digest) for name in {path.name, path.stem, PureWindowsPath(image).name})
        for image, path, digest in zip(rows["image"], rows["path"], rows["digest"], strict=True)
    ]


def _find_annotated_concepts(table: PriorTable, manifest: Manifest) -> NDArray[np.bool_]:
    return parse_annotations(manifest.annotations.iloc[:0], table.concepts).has_column


def _can_recount(table: PriorTable, manifest: Manifest) -> bool:
    """Return whether `manifest` has a column for every concept of `table` that has an unedited cell."""
    return bool((_find_annotated_concepts(table, manifest) | table.edited.all(axis=0)).all())
