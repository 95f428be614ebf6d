import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, f1_score, precision_score, roc_auc_score

from pcp_priors import Concept, Kind, PriorTable
from pcp_train.decisions import decide_concepts
from pcp_train.metrics.estimates import estimate_class_scores, estimate_concept_scores
from pcp_train.metrics.jackknife import Jackknife
from pcp_train.metrics.scores import compute_class_scores, compute_concept_scores
from pcp_train.outputs import ConceptPredictions

BINARY_TABLE = PriorTable(
    ("a", "b"), (Concept("", "v"), Concept("", "w")), np.array([[1.0, 0.2], [0.0, 0.6]])
)


@pytest.mark.parametrize(
    ("kind", "answers"),
    [
        (Kind.EXACTLY_ONE, [[0, 1], [1, 0], [1, 0]]),
        (Kind.AT_MOST_ONE, [[0, 1], [0, 0], [1, 0]]),
        (Kind.INDEPENDENT, [[1, 1], [0, 0], [0, 0]]),
    ],
)
def test_each_kind_of_group_has_its_answers(kind, answers):
    table = PriorTable(("a", "b"), (Concept("g", "x", kind), Concept("g", "y", kind)), np.eye(2))
    assert decide_concepts(np.array([[0.8, 0.9], [0.2, 0.1], [0.45, 0.3]]), table).tolist() == answers


def test_each_replicate_is_scikit_learns_score_without_that_patient():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 60)
    probabilities = rng.random(60).round(1)  # with ties
    predicted = (probabilities > 0.5).astype(int)
    jackknife = Jackknife(np.arange(60))
    concepts, _ = estimate_concept_scores(
        ConceptPredictions(probabilities[:, None], predicted[:, None] == 1),
        labels[:, None].astype(float),
        np.zeros(60, int),
        jackknife,
    )
    classes, by_class = estimate_class_scores(
        predicted, labels, 2, jackknife, np.column_stack([1 - probabilities, probabilities])
    )
    for replicate in range(6):
        mask = np.arange(60) != replicate - 1
        y_true, y_pred, y_score = labels[mask], predicted[mask], probabilities[mask]
        for estimate, expected in [
            (concepts["within_class_auroc"], roc_auc_score(y_true, y_score)),
            (concepts["f1"], f1_score(y_true, y_pred)),
            (concepts["brier"], brier_score_loss(y_true, y_score)),
            (classes["macro_f1"], f1_score(y_true, y_pred, average="macro")),
            (classes["macro_auroc"], roc_auc_score(y_true, y_score)),
            (by_class["ppv"], precision_score(y_true, y_pred, average=None)),
            (by_class["npv"], precision_score(y_true, y_pred, average=None)[::-1]),
        ]:
            assert estimate.replicates[replicate] == pytest.approx(expected)


def test_calibration_error_by_hand():
    probabilities = np.array([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 4)
    labels = np.array([0, 0, 1, 1, 1, 1, 1, 0])
    scores = compute_class_scores(probabilities.argmax(axis=1), labels, "ab", probabilities=probabilities)
    assert scores["calibration_error"] == pytest.approx((0.45 + 0.10) / 2)


def test_concept_scores_by_hand():
    labels = np.array([0, 0, 0, 0, 1, 1])
    probabilities = np.array([[0.9, 0.4, 0.6, 0.1, 0.8, 0.7], [0.9, 0.1, 0.1, 0.1, 0.1, 0.9]]).T
    concept_labels = np.array([[1, 1, 0, 0, 1, 1], [0, 0, 0, 0, 0, np.nan]]).T
    scores = compute_concept_scores(
        ConceptPredictions(probabilities, decide_concepts(probabilities, BINARY_TABLE)),
        concept_labels,
        labels,
        BINARY_TABLE.ids,
    )
    # v varies within class a alone, where 3 of its 4 pairs are in order. No image shows w.
    assert scores["by_concept"] == {
        "v": {"annotated": 6, "accuracy": 4 / 6, "f1": 6 / 8, "within_class_auroc": 3 / 4},
        "w": {"annotated": 5, "accuracy": 4 / 5, "f1": None, "within_class_auroc": None},
    }
    assert (scores["accuracy"], scores["f1"], scores["within_class_auroc"]) == (8 / 11, 6 / 8, 3 / 4)


def test_class_scores_by_hand():
    scores = compute_class_scores(np.array([0, 0, 1, 1, 2]), np.array([0, 0, 0, 1, 1]), "abc")
    assert scores["by_class"] == {
        "a": {"images": 3, "f1": 4 / 5, "sensitivity": 2 / 3, "specificity": 1, "ppv": 1, "npv": 2 / 3},
        "b": {
            "images": 2,
            "f1": 1 / 2,
            "sensitivity": 1 / 2,
            "specificity": 2 / 3,
            "ppv": 1 / 2,
            "npv": 2 / 3,
        },
        "c": {"images": 0, "f1": None, "sensitivity": None, "specificity": 4 / 5, "ppv": 0, "npv": 1},
    }
    assert scores["macro_f1"] == pytest.approx(0.65)
