"""Class F1 as the predicted concepts are corrected to their annotations."""

import numpy as np
import torch

from pcp_train.evaluation.folds import Fold, PooledFolds
from pcp_train.metrics.jackknife import Estimate, Jackknife
from pcp_train.metrics.scores import Record, build_record, estimate_macro_f1
from pcp_train.outputs import Labels

MAX_CURVE_POINTS = 12
MAX_SAMPLES = 5000


def evaluate_interventions(pooled: PooledFolds) -> Record | None:
    """Correct each annotated test sample's variables in `pooled`, from the least certain to the most.

    Returns:
        The curve `class_f1` over `answers_corrected`, and its paired gain over no correction. None without
        concepts or annotations.
    """
    prediction = pooled.prediction
    is_annotated = ~np.isnan(pooled.concept_labels)
    samples = np.flatnonzero(is_annotated.any(axis=1))
    if prediction.concepts is None or not len(samples):
        return None
    # Patient ids derive from digests, so this subset is independent of the row order.
    samples = np.sort(samples[np.argsort(pooled.patients[samples], kind="stable")[:MAX_SAMPLES]])
    variable_counts = sum(
        is_annotated[:, variable.members].any(axis=1) for variable in prediction.table.variables
    )
    counts = np.unique(np.linspace(0, np.max(variable_counts), MAX_CURVE_POINTS).round().astype(int))
    fold_indices, row_indices = pooled.fold_indices[samples], pooled.row_indices[samples]
    predictions = np.hstack(
        [
            _predict_with_interventions(pooled.folds[index], row_indices[fold_indices == index], counts)
            for index in np.unique(fold_indices).tolist()
        ]
    )
    jackknife = Jackknife(pooled.patients[samples])
    n_classes = prediction.class_probabilities.shape[1]
    estimates = [
        estimate_macro_f1(each, pooled.labels[samples], n_classes, jackknife) for each in predictions
    ]
    curve = Estimate.from_columns(estimates)
    intervals = {
        "class_f1": curve.compute_interval(),
        "class_f1_gain": curve.compare_with(Estimate.from_columns(estimates[:1])),
    }
    return {"answers_corrected": counts.tolist()} | build_record(intervals)


def _predict_with_interventions(fold: Fold, row_indices: Labels, counts: Labels) -> Labels:
    """Return (len(counts), len(row_indices)) predicted diagnoses, with `counts` variables corrected."""
    dataset, model, features = fold
    variables = model.sorted_table.variables
    concept_labels = dataset.get_concept_labels(row_indices, model.sorted_table)
    concepts = model.predict_concepts(features[row_indices]).numpy()
    uncertainty = np.where(np.isnan(concept_labels), -1, concepts * (1 - concepts))
    by_variable = np.column_stack([uncertainty[:, variable.members].max(axis=1) for variable in variables])
    ranks = np.empty_like(concepts)
    for variable, rank in zip(variables, (-by_variable).argsort(axis=1).argsort(axis=1).T, strict=True):
        ranks[:, variable.members] = rank[:, None]
    classifications = (
        model.classify(torch.from_numpy(concepts), np.where(ranks < count, concept_labels, np.nan))
        for count in counts
    )
    return np.stack([model.decide_classes(each.probabilities) for each in classifications])
