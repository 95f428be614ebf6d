"""Concept and class scores as the records of metrics.json.

Scores are fractions, and None where the data does not define them. If the samples have two or more patients,
a score `NAME` has its 95% limits beside it as `NAME_interval`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pcp_train.metrics.estimates import Estimates, estimate_class_scores, estimate_concept_scores
from pcp_train.metrics.jackknife import Estimate, Interval, Jackknife
from pcp_train.outputs import ConceptPredictions, Floats, Labels

type Record = dict[str, Any]


def compute_concept_scores(
    predictions: ConceptPredictions, concept_labels: Floats, labels: Labels, ids: Sequence[str]
) -> Record:
    """Score concepts, without intervals.

    Args:
        predictions: The concept predictions.
        concept_labels: (n_samples, n_concepts) annotations, NaN where not annotated.
        labels: (n_samples,) indices of the true diagnoses.
        ids: The concept ids.

    Returns:
        The overall scores, and each concept's under `by_concept`.
    """
    jackknife = Jackknife.from_single_block(len(labels))
    estimates = estimate_concept_scores(predictions, concept_labels, labels, jackknife)
    return build_concept_record(estimates, concept_labels, ids)


def compute_class_scores(
    predicted: Labels,
    labels: Labels,
    classes: Sequence[str],
    jackknife: Jackknife | None = None,
    probabilities: Floats | None = None,
) -> Record:
    """Score class predictions.

    Args:
        predicted: (n_samples,) predicted indices into `classes`.
        labels: (n_samples,) true indices into `classes`.
        classes: The class names.
        jackknife: If given, the scores have intervals.
        probabilities: (n_samples, n_classes). If given, AUROC and the calibration error are included.

    Returns:
        The overall scores, each class's under `by_class`, and `confusion` with a row for each true class.
    """
    n_classes = len(classes)
    jackknife = jackknife or Jackknife.from_single_block(len(labels))
    estimates = estimate_class_scores(predicted, labels, n_classes, jackknife, probabilities)
    image_counts = np.bincount(labels, minlength=n_classes).tolist()
    confusion = np.bincount(labels * n_classes + predicted, minlength=n_classes**2)
    by_class = _compute_intervals(estimates.by_column)
    return build_record(_compute_intervals(estimates.overall)) | {
        "by_class": {
            name: {"images": image_counts[index]} | build_record(by_class, index)
            for index, name in enumerate(classes)
        },
        "confusion": confusion.reshape(n_classes, n_classes).tolist(),
    }


def estimate_macro_f1(predicted: Labels, labels: Labels, n_classes: int, jackknife: Jackknife) -> Estimate:
    """Estimate the macro F1 of `predicted` against `labels`, among `n_classes`, with `jackknife`'s blocks."""
    return estimate_class_scores(predicted, labels, n_classes, jackknife).overall["macro_f1"]


def build_concept_record(estimates: Estimates, concept_labels: Floats, ids: Sequence[str]) -> Record:
    """Return the record of `estimates`, with the number of `concept_labels` of each concept in `ids`."""
    annotated_counts = (~np.isnan(concept_labels)).sum(axis=0).tolist()
    by_concept = _compute_intervals(estimates.by_column)
    return build_record(_compute_intervals(estimates.overall)) | {
        "by_concept": {
            concept_id: {"annotated": annotated_counts[index]} | build_record(by_concept, index)
            for index, concept_id in enumerate(ids)
        }
    }


def build_record(intervals: Mapping[str, Interval], index: int | tuple[()] = ()) -> Record:
    """Return the scores and limits of `intervals`: those at `index`, or by default all of them."""
    record = {}
    for name, (score, low, high) in intervals.items():
        record[name] = _to_json_value(score[index])
        if not np.isnan(low[index]).all():
            record[f"{name}_interval"] = np.stack([low[index], high[index]], axis=-1).tolist()
    return record


def to_interval_record(interval: Interval) -> Record:
    """Return a scalar `interval` with the keys `score`, `low` and `high`."""
    return {name: _to_json_value(value) for name, value in interval._asdict().items()}


def _compute_intervals(estimates: Mapping[str, Estimate]) -> dict[str, Interval]:
    return {name: estimate.compute_interval() for name, estimate in estimates.items()}


def _to_json_value(scores: Floats) -> Any:
    return None if np.isnan(scores).all() else scores.tolist()
