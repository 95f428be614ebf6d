"""Messages on what links the rows of a data set, and on its effect on the splits."""

import logging

import pandas as pd

from pcp_priors.manifest import Manifest
from pcp_priors.text import format_count, format_names
from pcp_train.data.splits import get_group_ids, make_splits

log = logging.getLogger(__name__)


def describe_grouping(manifest: Manifest) -> str:
    """Return what links the hashed rows of `manifest`, in sentences without any file name or id."""
    rows = manifest.rows
    sources = [
        f'the column "{name}"' if name in manifest.metadata else f"the {name}"
        for name in manifest.group_columns
    ]
    if sources:
        group_count = format_count(get_group_ids(rows).nunique(), "group")
        text = f"Images are grouped by {' and '.join(sources)}: {len(rows):,} images in {group_count}."
    else:
        text = "Images are not grouped by patient: no patient, case, study or lesion id is in use."
    digest_count = rows["digest"].nunique()
    copy_counts = {
        "identical file": len(rows) - digest_count,
        "re-saved image": digest_count - rows.get("canonical_digest", rows["digest"]).nunique(),
    }
    if copies := [format_count(count, noun) for noun, count in copy_counts.items() if count]:
        text += f" Copies are grouped with their original: {' and '.join(copies)}."
    return text


def log_grouping(manifest: Manifest) -> None:
    """Log `describe_grouping(manifest)`, with the remedy if no id is in use."""
    remedy = "" if manifest.group_columns else " If a patient has several images, give --patient-column."
    log.info(describe_grouping(manifest) + remedy)


def warn_about_missing_splits(rows: pd.DataFrame) -> None:
    """Name the classes of `rows`, split by `make_splits`, that lack a split only because of grouping."""
    labels = rows["label"]
    for split, noun in {"test": "test", "val": "validation"}.items():
        if not (missing := set(labels) - set(labels[rows["split"].eq(split)])):
            continue
        ungrouped = pd.DataFrame({"label": labels, "patient": "", "digest": rows.index.astype(str)})
        if names := sorted(missing & set(labels[make_splits(ungrouped).eq(split)])):
            log.warning(
                f"Grouping leaves no {noun} image of {format_names(names, 10)}: a patient's images and an "
                "image's copies stay in one split, and there are too few groups. Add patients, or check "
                "--patient-column."
            )
