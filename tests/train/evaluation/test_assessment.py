import json
from dataclasses import replace

import numpy as np
import pytest

from pcp_priors import read_table
from pcp_train import Settings
from pcp_train.data.dataset import load_training_data, split_dataset
from pcp_train.evaluation.assessment import evaluate_folds
from pcp_train.fitting import fit_estimator
from pcp_train.progress import ignore_progress
from pcp_train.reporting.verdict import build_verdict


@pytest.fixture(scope="module")
def table(synthetic_dataset):
    return read_table(synthetic_dataset / "priors.csv")


@pytest.fixture(scope="module")
def fit_folds(synthetic_dataset, table):
    """Fits five folds. By default, the features are the true concepts and class, with noise."""
    data = load_training_data(synthetic_dataset / "manifest.csv", table, None, skip_unreadable=False)
    dataset = split_dataset(data, table)
    rows = np.arange(100)
    signal = np.column_stack(
        [dataset.get_concept_labels(rows), np.equal.outer(dataset.get_labels(rows), table.classes)]
    )
    default_features = signal + np.random.default_rng(0).normal(0, 0.2, signal.shape)

    def fit(priors=table, features=default_features, **settings):
        features = features.astype(np.float32)
        datasets = [split_dataset(data, priors, fold) for fold in range(5)]
        return [
            (each, fit_estimator(each, features, Settings(**settings), ignore_progress).model_, features)
            for each in datasets
        ]

    return fit


def test_folds_score_every_image_once_with_an_interval_beside_each_score(fit_folds):
    metrics = evaluate_folds(fit_folds(), by="label")
    json.dumps(metrics, allow_nan=False)
    assert np.sum(metrics["classes"]["confusion"]) == 100
    assert metrics["inverted"] == {}
    assert metrics["linear_baseline"]["macro_f1"] > 0.9
    records = [
        *(metrics[name] for name in ("classes", "concepts", "lookup", "hard_lookup", "linear_baseline")),
        *metrics["classes"]["by_class"].values(),
        *metrics["concepts"]["by_concept"].values(),
        metrics["by"]["label"]["alpha"]["concepts"],
    ]
    for record in records:
        for name, score in record.items():
            if isinstance(score, float):
                low, high = record[f"{name}_interval"]
                assert low <= score <= high
    assert metrics["corrections"]["class_f1"][0] == metrics["classes"]["macro_f1"]


def test_a_table_with_two_swapped_columns_does_not_pass(fit_folds, table):
    metrics = evaluate_folds(fit_folds(replace(table, priors=table.priors[[1, 0, 2, 3, 4]])))
    differing = np.array(table.ids)[np.abs(table.priors[0] - table.priors[1]) > 0.6]
    assert len(differing) > 0
    assert {metrics["trust"][concept_id] for concept_id in differing} == {"inverted"}
    assert all(set(classes) & set(table.classes[:2]) for classes in metrics["inverted"].values())
    assert "inverted" in build_verdict(metrics | {"classifier": "cbm"})[0]


def test_the_linear_baseline_is_not_fitted_to_test_rows(fit_folds):
    memorizable = np.random.default_rng(0).normal(size=(100, 300))
    assert evaluate_folds(fit_folds(features=memorizable))["linear_baseline"]["macro_f1"] < 0.4


def test_a_threshold_is_reported_for_one_class_among_many_over_folds(fit_folds):
    metrics = evaluate_folds(fit_folds(sensitivity=0.9, positive="beta"))
    threshold = metrics["threshold"]
    assert len(set(threshold["probability_by_fold"])) == 5
    assert threshold["validation"]["sensitivity"] >= 0.9
    assert threshold["test"] == metrics["classes"]["by_class"]["beta"]
