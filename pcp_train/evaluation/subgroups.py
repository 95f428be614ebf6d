"""Scores for each value of a manifest column, such as site or sex. This module imports no torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors import InputError
from pcp_priors.manifest import Manifest, unify_spelling
from pcp_priors.manifest.headings import require_column
from pcp_train.metrics.jackknife import Jackknife
from pcp_train.metrics.scores import Record
from pcp_train.metrics.summary import DIAGNOSIS_LOOKUPS, Scorer
from pcp_train.outputs import ConceptPredictions, Labels

MAX_SUBGROUPS = 50
MIN_PATIENTS = 3  # a value of fewer may identify them
EMPTY_VALUE = "(empty)"
RARE_VALUE = "(rare values)"

type Columns = str | Sequence[str] | None


def check_subgroup_columns(manifest: Manifest, by: Columns) -> None:
    """Raise `InputError` unless each column named in `by` is in `manifest` and holds categories."""
    read_subgroups(manifest, by)


def read_subgroups(manifest: Manifest, by: Columns) -> pd.DataFrame:
    """Read each row's subgroup.

    Args:
        manifest: The sheet.
        by: The names of columns.

    Returns:
        One column of values for each name, under its heading. Values of fewer than `MIN_PATIENTS` patients
        are pooled as `RARE_VALUE`, so that no id reaches a report.

    Raises:
        InputError: A column is missing, or holds ids or measurements.
    """
    subgroups = {}
    patient_ids = manifest.rows["patient"]
    patients = pd.Series(pd.factorize(patient_ids)[0], patient_ids.index)
    patients = patients.where(patient_ids.ne(""), -1 - np.arange(len(patients)))
    for name in [by] if isinstance(by, str) else by or ():
        heading = require_column(manifest.metadata, name, "by (--by)", manifest.source)
        values = unify_spelling(manifest.metadata[heading].fillna("")).replace("", EMPTY_VALUE)
        is_rare = patients.groupby(values).transform("nunique") < MIN_PATIENTS
        if values[~is_rare].nunique() > MAX_SUBGROUPS or is_rare[values.ne(EMPTY_VALUE)].mean() > 0.5:
            raise InputError(
                f'{manifest.source}, column "{heading}": its {values.nunique():,} distinct values look like '
                f"ids or measurements. by (--by) needs up to {MAX_SUBGROUPS} categories of {MIN_PATIENTS} "
                "or more patients. Add a column of categories, such as age bands."
            )
        subgroups[heading] = values.mask(is_rare, RARE_VALUE)
    return pd.DataFrame(subgroups, manifest.rows.index)


def score_subgroups(scorer: Scorer, patients: Labels, subgroups: pd.DataFrame) -> dict[str, Record]:
    """Score each subgroup.

    Args:
        scorer: The scorer of all samples.
        patients: (n_samples,) patient ids.
        subgroups: The samples' rows of `read_subgroups`.

    Returns:
        By heading and value: `images`, `patients`, and the scores as in metrics.json, except each concept's.
    """
    return {
        str(heading): {
            value: _score_subset(scorer, patients, values.eq(value).to_numpy())
            for value in sorted(set(values))
        }
        for heading, values in subgroups.items()
    }


def _score_subset(scorer: Scorer, patients: Labels, mask: NDArray[np.bool_]) -> Record:
    def select_rows(name: str) -> object:
        values = getattr(scorer.prediction, name)
        if isinstance(values, ConceptPredictions):
            return values.select_rows(mask)
        return values[mask] if isinstance(values, np.ndarray) else values

    prediction = replace(scorer.prediction, **{name: select_rows(name) for name in vars(scorer.prediction)})  # type: ignore[arg-type]
    sources = ("concepts", *DIAGNOSIS_LOOKUPS)
    record = Scorer(
        prediction, scorer.labels[mask], scorer.concept_labels[mask], Jackknife(patients[mask]), sources
    ).build_full_record()
    for source in sources:
        if record[source]:
            del record[source]["by_concept"]
    sizes = {"images": int(mask.sum()), "patients": len(np.unique(patients[mask]))}
    return sizes | {name: record[name] for name in ("classes", *sources, "shift")}
