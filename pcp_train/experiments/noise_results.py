"""The records of a noise study, their aggregation, and its conclusion. This module imports no torch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pcp_priors import PriorTable
from pcp_priors.annotations import encode_concept_labels
from pcp_priors.io.files import compute_sha256
from pcp_priors.manifest import Manifest
from pcp_priors.text import format_count, get_indices
from pcp_train.data.dataset import SplitDataset
from pcp_train.experiments.uncertainty import INTERVAL_QUANTILES, MEASURED_MODEL_ERRORS
from pcp_train.outputs import Floats

BASELINE_KIND = "as-given"
COMPARISON_PREFIX = "compare:"
UNCERTAINTY_KIND = "uncertainty"
SCORE_COLUMNS = ("concept_f1", "concept_accuracy", "within_class_auroc", "lookup_f1", "class_f1")
LOSS_THRESHOLDS = (1, 5)  # in percentage points
SENSITIVITY_DELTA = MEASURED_MODEL_ERRORS["PH2"]


@dataclass(frozen=True)
class NoiseTrial:
    """One fit on one table."""

    kind: str
    level: float  # for `UNCERTAINTY_KIND`, the scenario's `model_error`
    seed: int
    table: PriorTable  # in the order of the data set's table

    @cached_property
    def key(self) -> str:
        """Identifies the fit: trials with equal tables and seeds share it."""
        content = repr((self.table.classes, self.table.ids)).encode() + self.table.priors.tobytes()
        return f"{compute_sha256(content)[:16]}-{self.seed}"


class TrialResult(NamedTuple):
    scores: Floats  # in the order of `SCORE_COLUMNS`, NaN where undefined
    answers: NDArray[np.bool_]  # (n_images, n_concepts)


@dataclass(frozen=True)
class EvaluationSet:
    """The images that every fit is scored on."""

    files: list[tuple[Path, str]]
    labels: list[str]
    concept_labels: Floats

    @classmethod
    def from_manifest(cls, manifest: Manifest, labels: Iterable[str], dataset: SplitDataset) -> Self:
        """Take the images of `manifest`, their `labels`, and their annotations of `dataset`'s concepts."""
        files = [*zip(manifest.rows["path"], manifest.rows["digest"], strict=True)]
        concepts = dataset.original_concepts  # an answer that recounting dropped is still a valid annotation
        columns = get_indices(dataset.table.ids, [concept.id for concept in concepts])
        return cls(files, [*labels], encode_concept_labels(manifest.annotations, concepts)[:, columns])

    @property
    def digest(self) -> str:
        lines = [*(digest for _, digest in self.files), *self.labels]
        return compute_sha256("\n".join(lines).encode() + self.concept_labels.tobytes())


@dataclass(frozen=True)
class NoiseStudy:
    folder: Path
    fits: pd.DataFrame  # as in noise.csv
    cells: pd.DataFrame  # as in cells.csv
    tolerances: pd.DataFrame  # by kind: the table's error at which 1 and 5 points are lost
    conclusion: str
    uncertainty: pd.DataFrame  # as in uncertainty.csv; empty if no table was drawn


def build_fit_table(
    trials: Sequence[NoiseTrial], results: Mapping[str, TrialResult], table: PriorTable, method: str
) -> pd.DataFrame:
    """Return a row of noise.csv for each of `trials`, from `results`, the unchanged `table` and `method`."""
    baselines = {trial.seed: results[trial.key].answers for trial in trials if trial.kind == BASELINE_KIND}
    rows = []
    for trial in trials:
        result = results[trial.key]
        is_same = result.answers == baselines[trial.seed]
        stability = np.mean([is_same[:, variable.members].all(axis=1).mean() for variable in table.variables])
        error = np.abs(trial.table.priors - table.priors).mean()
        rows.append((trial.kind, trial.level, trial.seed, error, *result.scores, stability))
    fits = pd.DataFrame(rows, columns=["kind", "level", "seed", "prior_error", *SCORE_COLUMNS, "stability"])
    return fits.round(6).assign(method=method)


def build_cell_frame(table: PriorTable, columns: Mapping[str, Floats]) -> pd.DataFrame:
    """Return the rows of cells.csv: the cells of `table` with `columns`, sorted by "images_changed"."""
    index = pd.MultiIndex.from_product([table.classes, table.ids], names=["class", "concept"])
    values = {name: column.ravel().round(6) for name, column in columns.items()}
    cells = pd.DataFrame({"prior": table.priors.ravel(), **values}, index)
    return cells.sort_values("images_changed", ascending=False, kind="stable").reset_index()


def get_primary_score(fits: pd.DataFrame) -> str:
    """Return the column of `fits` that the study reports: concept F1 or, without annotations, stability."""
    return "concept_f1" if fits["concept_f1"].notna().any() else "stability"


def group_curves(fits: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the `fits` of each kind of noise, preceded by those of the unchanged table."""
    is_baseline = fits["kind"].eq(BASELINE_KIND)
    perturbed = fits[~is_baseline & ~fits["kind"].str.startswith(COMPARISON_PREFIX)]
    return {
        str(kind): pd.concat([fits[is_baseline], rows])
        for kind, rows in perturbed.groupby("kind", sort=False)
    }


def average_comparisons(fits: pd.DataFrame) -> pd.DataFrame:
    """Return each compared table's means over the seeds in `fits`, indexed by its name."""
    rows = fits[fits["kind"].str.startswith(COMPARISON_PREFIX)]
    return rows.groupby(rows["kind"].str.removeprefix(COMPARISON_PREFIX), sort=False).mean(numeric_only=True)


def compute_tolerances(fits: pd.DataFrame) -> pd.DataFrame:
    """Return, by kind in `fits`, the largest error tried and the error that costs each of `LOSS_THRESHOLDS`.

    The latter is interpolated, and NaN if the mean score never loses that much.
    """
    rows = {}
    for kind, curve in group_curves(fits).items():
        errors, scores = curve.groupby("level")[["prior_error", get_primary_score(fits)]].mean().to_numpy().T
        losses = 100 * (scores[0] - scores)
        rows[kind] = {"largest_error": errors.max()}
        for threshold in LOSS_THRESHOLDS:
            index = int(np.argmax(losses >= threshold))
            segment = slice(index - 1, index + 1)
            tolerance = np.interp(threshold, losses[segment], errors[segment]) if index else np.nan
            rows[kind][f"loses_{threshold}"] = tolerance
    return pd.DataFrame.from_dict(rows, orient="index")


def format_conclusion(fits: pd.DataFrame, uncertainty: pd.DataFrame) -> str:
    """Summarize the rows of noise.csv (`fits`) and of uncertainty.csv (`uncertainty`) in a paragraph."""
    baseline = fits[fits["kind"].eq(BASELINE_KIND)].mean(numeric_only=True)
    tolerances = compute_tolerances(fits)
    has_annotations = get_primary_score(fits) == "concept_f1"
    method = fits["method"].iloc[0]
    if has_annotations:
        sentences = [
            f"With the table as given, the {method} method has a concept F1 of {baseline['concept_f1']:.3f} "
            f"(class lookup {baseline['lookup_f1']:.3f})."
        ]
    else:
        sentences = [
            "Concepts unverified: without annotations there is no concept F1. With the table as given, the "
            f"{method} method has a class F1 of {baseline['class_f1']:.3f}. Neither that nor stability "
            "proves the concepts right."
        ]
    for threshold in LOSS_THRESHOLDS:
        if has_annotations:
            loss = f"loses {format_count(threshold, 'point')} of F1"
        else:
            loss = f"changes {threshold}% of its answers"
        errors = tolerances[f"loses_{threshold}"].dropna()
        if len(errors):
            sentences.append(
                f"At worst ({errors.idxmin()}), it {loss} at a mean error of {errors.min():.3f} a cell."
            )
        else:
            largest_error = tolerances["largest_error"].max()
            sentences.append(f"It never {loss} at the errors tried, up to {largest_error:.3f}.")
    for name, row in average_comparisons(fits).iterrows():
        if has_annotations:
            result = f"F1 {row['concept_f1']:.3f} (lookup {row['lookup_f1']:.3f})"
        else:
            result = f"stability {row['stability']:.3f}"
        sentences.append(f"{name} differs by {row['prior_error']:.3f}, and gives {result}.")
    for _, draws in uncertainty.groupby("model_error", dropna=False):
        sentences.append(_describe_draws(draws, has_annotations))
    return " ".join(sentences)


def _describe_draws(draws: pd.DataFrame, has_annotations: bool) -> str:
    def format_interval(score: str) -> str:
        low, high = draws[score].quantile([*INTERVAL_QUANTILES])
        return f"{low:.3f} to {high:.3f}"

    if has_annotations:
        result = f"a concept F1 of {format_interval('concept_f1')} (lookup {format_interval('lookup_f1')})"
    else:
        result = f"a stability of {format_interval('stability')}"
    sources = {error: name for name, error in MEASURED_MODEL_ERRORS.items()}
    model_error = draws["model_error"].iloc[0]
    if np.isnan(model_error):
        assumption = "Under the uncertainty of the table's counts and ranges"
    else:
        assumption = (
            f"Assuming that model-labelled cells are off by {model_error} on average, as measured on "
            f"{sources[model_error]}"
        )
    coverage = INTERVAL_QUANTILES[1] - INTERVAL_QUANTILES[0]
    tables = format_count(len(draws), "drawn table")
    return f"{assumption}, the central {coverage:.0%} of {tables} give {result}."
