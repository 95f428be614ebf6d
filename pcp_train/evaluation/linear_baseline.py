"""A linear classifier on the features. Its class F1 shows what routing through concepts costs."""

import numpy as np
lazy from sklearn.linear_model import RidgeClassifier
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

from pcp_train.evaluation.folds import Fold, PooledFolds
from pcp_train.hierarchy import get_parent_indices
from pcp_train.metrics.scores import Record, build_record, estimate_macro_f1
from pcp_train.outputs import Labels


def evaluate_linear_baseline(pooled: PooledFolds) -> Record:
    """Return the baseline's `macro_f1` on `pooled`, and the model's paired gain over it, `macro_f1_gain`."""
    n_classes = pooled.prediction.class_probabilities.shape[1]
    predicted = np.concatenate([_predict_fold(fold) for fold in pooled.folds if len(fold[0].scored_indices)])
    baseline = estimate_macro_f1(predicted, pooled.labels, n_classes, pooled.jackknife)
    model = estimate_macro_f1(pooled.prediction.labels, pooled.labels, n_classes, pooled.jackknife)
    return build_record(
        {"macro_f1": baseline.compute_interval(), "macro_f1_gain": model.compare_with(baseline)}
    )


def _predict_fold(fold: Fold) -> Labels:
    dataset, _, features = fold
    training_indices = dataset.get_split_indices("train")
    # Ridge regression has a closed form, so its cost hardly depends on the number of classes.
    classifier = RidgeClassifier(alpha=features.shape[1], class_weight="balanced")
    pipeline = make_pipeline(StandardScaler(), classifier)
    pipeline.fit(
        features[training_indices], get_parent_indices(dataset.table, dataset.get_labels(training_indices))
    )
    return pipeline.predict(features[dataset.scored_indices])
