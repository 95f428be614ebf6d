import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pcp_train
from pcp_priors import Concept, InputError, PriorTable
from pcp_train import PriorGuidedClassifier

CONCEPTS = (Concept("", "w"), Concept("", "v"))
TABLE = PriorTable(("rare", "common"), CONCEPTS, np.array([[0.3, 0.7], [0.6, 0.1]]))


def make_samples(n_samples, n_features, period, shift, seed=0):
    is_rare = np.arange(n_samples) % period == 0
    X = np.random.default_rng(seed).normal(size=(n_samples, n_features)) + shift * is_rare[:, None]
    return X, np.where(is_rare, "rare", "common")


@pytest.fixture(scope="module")
def samples():
    return make_samples(120, 10, 3, 1.5)


@pytest.fixture(scope="module")
def estimator(samples):
    return PriorGuidedClassifier(TABLE).fit(*samples)


def test_columns_follow_classes_and_concepts(estimator, samples):
    X, y = samples
    assert estimator.classes_.tolist() == ["common", "rare"]
    assert estimator.concepts_.tolist() == ["w", "v"]
    assert estimator.predict(X).tolist() == estimator.classes_[estimator.predict_proba(X).argmax(1)].tolist()
    assert estimator.score(X, y) > 0.95
    assert estimator.predict_concept_proba(X)[y == "rare"].mean(0) == pytest.approx([0.3, 0.7], abs=0.05)


def test_clones_and_pickles_predict_the_same(estimator, samples):
    X, y = samples
    unfitted = clone(estimator)
    with pytest.raises(NotFittedError):
        unfitted.predict(X)
    for copy in unfitted.fit(X, y), pickle.loads(pickle.dumps(estimator)):
        np.testing.assert_array_equal(copy.predict_concept_proba(X), estimator.predict_concept_proba(X))


def test_it_works_in_pipelines_and_model_selection(samples):
    pipeline = make_pipeline(StandardScaler(), PriorGuidedClassifier(TABLE.to_frame()))
    assert cross_val_score(pipeline, *samples, cv=3, scoring="roc_auc").min() > 0.95
    search = GridSearchCV(PriorGuidedClassifier(TABLE), {"random_state": [0, 1]}, cv=2, error_score="raise")
    assert search.fit(*samples).best_score_ > 0.9


def test_predictions_are_spelled_as_y_is(samples):
    X, y = samples
    assert set(PriorGuidedClassifier(TABLE).fit(pd.DataFrame(X), pd.Series(y).str.upper()).classes_) == {
        "RARE",
        "COMMON",
    }
    numbered = PriorTable(("1", "0"), CONCEPTS, TABLE.priors)
    labels = (y == "rare").astype(int)
    assert (PriorGuidedClassifier(numbered).fit(X, labels).predict(X) == labels).mean() > 0.95


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.full((120, 10), np.nan)}, "contains NaN"),
        ({"X": np.zeros(120)}, "2D array"),
        ({"y": ["rare"] * 5}, r"y must have shape \(120,\)"),
        ({"y": ["rare", "comon"] * 60}, 'not classes of priors: "comon"'),
        ({"y": ["rare"] * 120}, 'no training sample of "common"'),
        ({"concept_labels": np.zeros((120, 3))}, r"concept_labels must have shape \(120, 2\)"),
        ({"concept_labels": np.full((120, 2), -1)}, "from 0 to 1"),
        ({"groups": [1, 2]}, "groups must have shape"),
    ],
)
def test_invalid_arrays_are_value_errors_that_name_the_parameter(samples, arguments, message):
    with pytest.raises(ValueError, match=message) as raised:
        PriorGuidedClassifier(TABLE).fit(**dict(zip("Xy", samples, strict=True)) | arguments)
    assert isinstance(raised.value, InputError)


def test_prediction_needs_the_same_number_of_features(estimator):
    with pytest.raises(ValueError, match="expecting 10 features"):
        estimator.predict(np.zeros((2, 9)))


@pytest.mark.parametrize(
    ("method", "value", "message"), [("paper", 1, "does not use"), ("supervised", np.nan, "needs")]
)
def test_concept_labels_must_suit_the_method(samples, method, value, message):
    with pytest.raises(ValueError, match=message):
        PriorGuidedClassifier(TABLE, method).fit(*samples, np.full((120, 2), value))


def test_extracted_features_fit_an_estimator(synthetic_dataset, synthetic_manifest, default_settings):
    X = pcp_train.extract_features(
        [synthetic_dataset / name for name in synthetic_manifest["image"]], default_settings
    )
    estimator = PriorGuidedClassifier(synthetic_dataset / "priors.csv").fit(X, synthetic_manifest["label"])
    assert estimator.score(X, synthetic_manifest["label"]) > 0.4  # chance is 0.2


@pytest.mark.parametrize("method", ["contrast", "paper"])
@pytest.mark.parametrize("classifier", ["cbm", "vip"])
def test_a_rare_class_is_not_ignored(method, classifier):
    estimator = PriorGuidedClassifier(TABLE, method, classifier).fit(*make_samples(280, 20, 10, 0.6))
    X, y = make_samples(400, 20, 10, 0.6, seed=1)
    is_predicted_rare = estimator.predict(X) == "rare"
    assert is_predicted_rare[y == "rare"].mean() > 0.3
    assert is_predicted_rare[y == "common"].mean() < 0.2


@pytest.mark.parametrize("method", ["contrast", "paper", "black-box"])
def test_a_rare_class_is_predicted_about_as_often_as_it_occurs(method):
    options = {} if method == "contrast" else {"epochs": 20, "learning_rate": 0.005}
    estimator = PriorGuidedClassifier(TABLE, method, options=options)
    estimator.fit(*make_samples(4000, 10, 10, 0.45), validation_mask=np.arange(4000) >= 3500)
    assert 0.04 < (estimator.predict(make_samples(1000, 10, 10, 0.45, seed=1)[0]) == "rare").mean() < 0.2


@pytest.mark.parametrize("method", ["contrast", "paper"])
@pytest.mark.parametrize("n_validation", [0, 120], ids=["out of fold", "on validation samples"])
def test_features_that_can_only_be_memorized_give_no_confidence(method, n_validation):
    X, y = make_samples(140 + n_validation, 600, 2, 0)
    estimator = PriorGuidedClassifier(TABLE, method).fit(
        X, y, validation_mask=np.arange(len(y)) < n_validation
    )
    assert estimator.predict_proba(make_samples(200, 600, 2, 0, seed=1)[0]).max(axis=1).mean() < 0.65


def test_groups_stay_together_in_the_inner_folds():
    X, y = (np.repeat(values, 3, axis=0) for values in make_samples(60, 300, 2, 0))
    X_new = make_samples(200, 300, 2, 0, seed=1)[0]
    grouped = PriorGuidedClassifier(TABLE).fit(X, y, groups=np.arange(180) // 3).predict_proba(X_new)
    ungrouped = PriorGuidedClassifier(TABLE).fit(X, y).predict_proba(X_new)
    assert grouped.max(axis=1).mean() < 0.65 < ungrouped.max(axis=1).mean()


def test_a_target_sensitivity_applies_to_one_class_among_many():
    table = PriorTable(("a", "b", "c"), CONCEPTS, np.array([[0.1, 0.1], [0.9, 0.1], [0.1, 0.9]]))
    labels = np.arange(900) % 3
    X = np.random.default_rng(0).normal(size=(900, 3)) + np.eye(3)[labels]
    y, is_validation = np.array(table.classes)[labels], np.arange(900) >= 600
    estimator = PriorGuidedClassifier(table, options={"sensitivity": 0.9, "positive": "B"})
    predicted = estimator.fit(X, y, validation_mask=is_validation).predict(X[is_validation])
    assert (predicted[y[is_validation] == "b"] == "b").mean() == pytest.approx(0.9)
    assert set(predicted) == {"a", "b", "c"}
