import numpy as np
import pytest

from pcp_priors import Concept, PriorTable
from pcp_train import PriorGuidedClassifier

TABLE = PriorTable(("a", "b"), (Concept("", "v"),), np.array([[0.3], [0.7]]))
MIXING = np.random.default_rng(0).normal(size=(20, 200))


def make_samples(n_samples, seed, noise=1.0):
    rng = np.random.default_rng(seed)
    labels = np.arange(n_samples) % 2
    X = (rng.normal(size=(n_samples, 20)) + labels[:, None]) @ MIXING + noise * rng.normal(
        size=(n_samples, 200)
    )
    return X.astype(np.float32), np.array(TABLE.classes)[labels]


@pytest.fixture(scope="module")
def model():
    return PriorGuidedClassifier(TABLE).fit(*make_samples(300, 1)).model_


def test_new_in_domain_samples_score_about_one_and_are_answered(model):
    prediction = model.predict(make_samples(1000, 2)[0])
    assert np.median(prediction.ood_scores) == pytest.approx(1, abs=0.15)
    assert not prediction.is_ood.any()


def test_samples_off_the_training_subspace_get_blank_rows_unless_allowed(model):
    prediction = model.predict(np.vstack([make_samples(2, 2)[0], make_samples(2, 3, noise=3)[0]]))
    rows = prediction.to_frame(allow_ood=False)
    assert rows["out_of_distribution"].tolist() == ["no", "no", "yes", "yes"]
    assert rows.notna().sum(axis=1).tolist() == [rows.shape[1]] * 2 + [2, 2]
    assert prediction.to_frame().notna().all(axis=None)


def test_concepts_approach_the_lookup_as_samples_become_unfamiliar(model):
    def compute_lookup_gap(noise):
        prediction = model.predict(make_samples(200, 2, noise)[0])
        is_confident = prediction.class_probabilities.max(axis=1) > 0.95
        return np.abs(prediction.concepts.probabilities - prediction.lookup.probabilities)[
            is_confident
        ].mean()

    assert compute_lookup_gap(1.5) < compute_lookup_gap(1) / 3


def test_too_few_samples_never_abstain():
    model = PriorGuidedClassifier(TABLE).fit(*make_samples(10, 1)).model_
    assert not model.predict(make_samples(10, 2, noise=10)[0]).is_ood.any()
