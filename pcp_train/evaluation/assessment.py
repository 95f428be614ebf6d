"""The scores on the test images: of one model, or pooled over the folds of a cross-validation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from pcp_train.evaluation.folds import Fold, PooledFolds
from pcp_train.evaluation.interventions import evaluate_interventions
from pcp_train.evaluation.linear_baseline import evaluate_linear_baseline
from pcp_train.evaluation.subgroups import Columns, read_subgroups, score_subgroups
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.metrics.estimates import estimate_answer_scores
from pcp_train.metrics.jackknife import Estimate, Jackknife
from pcp_train.metrics.scores import Record, build_record, compute_class_scores, estimate_macro_f1
from pcp_train.metrics.summary import Scorer, build_unscored_record


def evaluate_folds(folds: Sequence[Fold], by: Columns = None) -> Record:
    """Score the test rows of `folds`.

    Args:
        folds: One fitted model, or one for each fold of the same rows.
        by: Manifest columns. The scores are also given for each of their values.

    Returns:
        The scores of metrics.json, with 95% intervals.
    """
    pooled = PooledFolds(folds)
    if not len(pooled.labels):
        return build_unscored_record(pooled.prediction) | {"corrections": None}
    dataset, model, _ = folds[0]
    scorer = Scorer(pooled.prediction, pooled.labels, pooled.concept_labels, pooled.jackknife)
    scores = scorer.build_full_record()
    scores["linear_baseline"] = evaluate_linear_baseline(pooled)
    scores["corrections"] = evaluate_interventions(pooled)
    if by:
        subgroups = read_subgroups(dataset.manifest, by).iloc[pooled.row_indices]
        scores["by"] = score_subgroups(scorer, pooled.patients, subgroups)
    if scores["concepts"]:
        scores["concepts"]["each_at_one_half"] = _score_at_one_half(pooled)
    if diagnostics := _summarize_diagnostics(pooled):
        scores["diagnostics"] = diagnostics
    if model.settings.classifier_spec.is_sequential:
        scores["questions"] = _evaluate_queries(pooled)
    if model.settings.sensitivity is not None:
        scores["threshold"] = _evaluate_threshold(pooled, scores["classes"]["by_class"])
    return scores


def _score_at_one_half(pooled: PooledFolds) -> Record:
    """Score the concepts with each probability thresholded at 0.5, as the paper does."""
    assert pooled.prediction.concepts
    answers = pooled.prediction.concepts.probabilities > 0.5
    overall, _ = estimate_answer_scores(answers, pooled.concept_labels, pooled.jackknife)
    return build_record({name: estimate.compute_interval() for name, estimate in overall.items()})


def _summarize_diagnostics(pooled: PooledFolds) -> Record | None:
    """Average the method's diagnostics by true class, beside each concept's distance from its prior."""
    by_fold = [
        model.concept_predictor.compute_diagnostics(
            torch.from_numpy(features[dataset.scored_indices]).double()
        )
        for dataset, model, features in pooled.folds
    ]
    table, concepts = pooled.prediction.table, pooled.prediction.concepts
    if not by_fold[0] or concepts is None:
        return None
    priors = pd.DataFrame(table.priors, table.classes, table.ids)
    labels = np.array(pooled.class_names)
    class_means = pd.DataFrame(concepts.probabilities, columns=table.ids).groupby(labels).mean()
    # A test row with a diagnosis but no subtype has no priors to compare with.
    class_means = class_means.loc[[name for name in table.classes if name in class_means.index]]
    if class_means.empty:
        return None
    diagnostics = pd.concat(map(pd.DataFrame, by_fold), ignore_index=True).groupby(labels).mean()
    diagnostics = diagnostics.loc[class_means.index]
    diagnostics.insert(0, "prior_gap", (class_means - priors).abs().mean(axis=1))
    by_class = {
        name: diagnostics.loc[name].to_dict() | {"class_means": class_means.loc[name].to_dict()}
        for name in class_means.index
    }
    return {str(name): value for name, value in diagnostics.mean().items()} | {"by_class": by_class}


def _evaluate_queries(pooled: PooledFolds) -> Record:
    """Return a sequential classifier's mean number of queries, and class F1 after each query."""
    by_fold = [
        model.label_predictor.compute_diagnostics(
            model.build_classifier_input(model.predict_concepts(features[dataset.scored_indices])),
            model.decide_classes,
        )
        for dataset, model, features in pooled.folds
    ]
    n_classes = len(get_diagnoses(pooled.prediction.table))
    curves = {}
    for name in by_fold[0]:
        estimates = [
            estimate_macro_f1(predicted, pooled.labels, n_classes, pooled.jackknife)
            for predicted in np.hstack([fold_curves[name] for fold_curves in by_fold])
        ]
        curves[name] = Estimate.from_columns(estimates).compute_interval()
    query_count = sum(len(each.questions) for each in pooled.fold_predictions if each.questions is not None)
    return {"mean_asked": query_count / len(pooled.labels)} | build_record(curves)


def _evaluate_threshold(pooled: PooledFolds, test_scores: Record) -> Record:
    """Return each fold's threshold for `sensitivity`, and the positive class's pooled scores."""
    first_dataset, first_model, _ = pooled.folds[0]
    positive = first_dataset.get_positive_class(first_model.settings)
    thresholds, predicted, labels, patients = [], [], [], []
    for dataset, model, features in pooled.folds:
        indices = dataset.get_split_indices("val")
        thresholds.append(float(model.class_thresholds[get_diagnoses(model.sorted_table).index(positive)]))
        predicted.append(model.predict(features[indices]).labels)
        labels.append(get_parent_indices(model.table, dataset.get_labels(indices)))
        patients.append(pooled.row_patients[indices])
    validation_scores = compute_class_scores(
        np.concatenate(predicted),
        np.concatenate(labels),
        get_diagnoses(first_model.table),
        Jackknife(np.concatenate(patients)),
    )
    return {
        "class": positive,
        "wanted_sensitivity": first_model.settings.sensitivity,
        "probability": float(np.median(thresholds)),
        "probability_by_fold": thresholds,
        "validation": validation_scores["by_class"][positive],
        "test": test_scores[positive],
    }
