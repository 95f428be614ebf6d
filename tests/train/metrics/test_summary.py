import json

import numpy as np
import pytest
from scipy.special import expit

from pcp_priors import Concept, PriorTable
from pcp_train.metrics.jackknife import Jackknife
from pcp_train.metrics.summary import Scorer
from pcp_train.outputs import ConceptPredictions, Prediction
from pcp_train.reporting.verdict import build_verdict

PRIORS = np.array([[0.8], [0.2], [0.5], [0.3], [0.7]])
TABLE = PriorTable(tuple("abcde"), (Concept("", "veil"),), PRIORS)


def score_simulation(
    n_samples, signal, lookup_signal=0, subtype_signal=None, priors=PRIORS, true_priors=PRIORS
):
    """Score predictions that are `priors` plus noise plus `signal` times the true concept, in logits."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_samples) % 5
    concept_labels = (rng.random((n_samples, 1)) < true_priors[labels]).astype(float)
    logits = np.log(priors / (1 - priors))[labels] + 0.3 * rng.normal(size=(n_samples, 1))

    def predict(strength):
        probabilities = expit(logits + strength * (concept_labels - 0.5))
        return ConceptPredictions(probabilities, probabilities > 0.5)

    prediction = Prediction(
        table=TABLE,
        labels=labels,
        class_probabilities=np.eye(5)[labels],
        concepts=predict(signal),
        lookup=predict(lookup_signal),
        hard_lookup=ConceptPredictions(priors[labels], priors[labels] > 0.5),
        subtype_lookup=None if subtype_signal is None else predict(subtype_signal),
    )
    record = Scorer(prediction, labels, concept_labels, Jackknife(np.arange(n_samples))).build_full_record()
    return json.loads(json.dumps(record, allow_nan=False)) | {"classifier": "cbm"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"n_samples": 1000, "signal": 0.5}, "tells images apart"),
        ({"n_samples": 1000, "signal": 0}, "follows the class"),
        ({"n_samples": 1000, "signal": 0.5, "lookup_signal": 0.5}, "follows the class"),
        ({"n_samples": 1000, "signal": -0.5}, "inverted"),
        ({"n_samples": 15, "signal": 0.1}, "too few to tell"),
        ({"n_samples": 1, "signal": 1}, "too few to tell"),
        ({"n_samples": 1000, "signal": 0, "true_priors": PRIORS.round()}, "fixed by the class"),
    ],
)
def test_reliability_needs_a_score_a_gain_and_a_sample_size(arguments, expected):
    assert score_simulation(**arguments)["trust"] == {"veil": expected}


def test_two_swapped_columns_are_inverted_although_the_within_class_auroc_is_high():
    metrics = score_simulation(200, signal=0.5, priors=PRIORS[[1, 0, 2, 3, 4]])
    assert metrics["concepts"]["within_class_auroc"] > 0.7
    assert metrics["trust"] == {"veil": "inverted"}
    conclusion, pointer, _ = build_verdict(metrics)
    assert "1 concept is inverted" in conclusion
    assert '"veil" in "a", "b"' in pointer


@pytest.mark.parametrize(
    ("signal", "lookup_signal", "expected"),
    [
        (2, 0, "the model beats the class lookup in concept F1, accuracy and within-class AUROC."),
        (1, 1, "the model does not beat the class lookup."),
        (1, 3, "the model does not beat the class lookup, and is worse in concept F1, accuracy and"),
    ],
)
def test_the_verdict_leads_with_the_paired_comparison(signal, lookup_signal, expected):
    assert build_verdict(score_simulation(1000, signal, lookup_signal))[0].startswith(f"Verdict: {expected}")


def test_a_gain_is_over_the_better_lookup():
    metrics = score_simulation(1000, signal=0, lookup_signal=-2)
    assert metrics["over_lookup"]["concept_f1"]["low"] > 0
    for name in ("f1", "brier"):
        expected = metrics["concepts"][name] - metrics["hard_lookup"][name]
        assert metrics["concepts"][f"{name}_gain"] == pytest.approx(expected)
    assert "does not beat" in build_verdict(metrics)[0]


def test_the_verdict_gives_the_subtype_lookups_share_of_the_gain():
    metrics = score_simulation(1000, signal=2, subtype_signal=1)
    lookup = max(metrics["lookup"]["f1"], metrics["hard_lookup"]["f1"])
    share = (metrics["subtype_lookup"]["f1"] - lookup) / (metrics["concepts"]["f1"] - lookup)
    assert f"{share:.0%} of the gain in F1" in build_verdict(metrics)[1]
