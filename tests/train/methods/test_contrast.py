from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from pcp_priors import Concept, Kind, PriorTable
from pcp_train import Settings
from pcp_train.decisions import decide_concepts, tune_decision_weights
from pcp_train.methods.active_learning import select_annotation_batch
from pcp_train.methods.base import Targets, TrainingSet
from pcp_train.methods.class_statistics import compute_class_means, compute_class_statistics
from pcp_train.methods.contrast import ClassContrastPredictor, compute_shrinkage, fit_initial_directions
from pcp_train.methods.prior_update import count_annotations, find_prior_conflicts, update_priors
from pcp_train.progress import ignore_progress

CONCEPTS = (Concept("", "varies"), Concept("", "other"), Concept("", "alike"))
TABLE = PriorTable(("a", "b", "c"), CONCEPTS, np.array([[0.2, 0.3, 0.4], [0.8, 0.3, 0.4], [0.5, 0.9, 0.4]]))
LABELS = torch.arange(1800) % 3
NO_EXAMPLES = torch.full((len(LABELS), 3), torch.nan)


@pytest.fixture(scope="module")
def synthetic_features():
    """Features in which each concept has a direction, and each class one of its own."""
    generator = torch.Generator().manual_seed(0)
    concept_labels = torch.bernoulli(torch.tensor(TABLE.priors)[LABELS].float(), generator=generator)
    signal = torch.cat([2 * concept_labels, torch.eye(3)[LABELS]], 1) @ torch.randn(
        6, 60, generator=generator
    )
    features = signal + torch.randn(signal.shape, generator=generator)
    return features, concept_labels, compute_class_statistics(features, LABELS, 0)


def predict_concepts(synthetic_features, table=TABLE, examples=NO_EXAMPLES):
    features = synthetic_features[0]
    training = TrainingSet(table, features, Targets(LABELS, None, examples, None))
    predictor, _ = ClassContrastPredictor.fit(training, training, Settings(), ignore_progress)
    return predictor.predict_proba(features.numpy())


def compute_auroc(synthetic_features, concepts, index):
    return np.mean(
        [
            roc_auc_score(synthetic_features[1][c == LABELS, index], concepts[c == LABELS, index])
            for c in range(3)
        ]
    )


def test_images_of_one_class_are_discriminated_and_class_means_are_the_priors(synthetic_features):
    concepts = predict_concepts(synthetic_features)
    assert (
        min(compute_auroc(synthetic_features, concepts, 0), compute_auroc(synthetic_features, concepts, 1))
        > 0.85
    )
    assert compute_class_means(concepts, LABELS).numpy() == pytest.approx(TABLE.priors, abs=0.03)


def test_a_concept_that_is_alike_in_all_classes_falls_back_on_the_lookup(synthetic_features):
    assert predict_concepts(synthetic_features)[:, 2].numpy() == pytest.approx(0.4, abs=0.002)


def test_examples_teach_what_no_table_can_and_empty_cells_teach_nothing(synthetic_features):
    examples = NO_EXAMPLES.clone()
    examples[:40, 2] = synthetic_features[1][:40, 2]
    concepts = predict_concepts(synthetic_features, examples=examples)
    assert compute_auroc(synthetic_features, concepts, 2) > 0.9
    torch.testing.assert_close(concepts[:, :2], predict_concepts(synthetic_features)[:, :2])


@pytest.mark.parametrize("kind", [Kind.EXACTLY_ONE, Kind.AT_MOST_ONE])
def test_a_group_keeps_its_sum_with_priors_of_0_and_1(synthetic_features, kind):
    priors = np.array([[1, 0, 0], [0.5, 0.5, 0], [0, 0.3, 0.7 if kind is Kind.EXACTLY_ONE else 0.2]])
    concepts = predict_concepts(
        synthetic_features, PriorTable(TABLE.classes, tuple(Concept("g", n, kind) for n in "xyz"), priors)
    )
    assert compute_class_means(concepts, LABELS).numpy() == pytest.approx(priors, abs=0.04)
    assert concepts.sum(1).max() <= 1 + 1e-5
    assert (concepts.sum(1).min() > 0.999) == (kind is Kind.EXACTLY_ONE)


def test_decision_weights_predict_a_concept_that_is_never_above_one_half():
    probabilities = np.repeat([[0.45, 0.95, 0.01], [0.02, 0.05, 0.01]], [10, 90], axis=0)
    assert decide_concepts(probabilities, TABLE).sum(axis=0).tolist() == [0, 10, 0]
    assert decide_concepts(probabilities, TABLE, tune_decision_weights(probabilities, TABLE)).sum(
        axis=0
    ).tolist() == [
        10,
        10,
        0,
    ]


def test_examples_update_a_wrong_cell_and_no_other(synthetic_features):
    wrong = TABLE.priors.copy()
    wrong[1, 0] = 0.2
    counts = count_annotations(synthetic_features[1][:120].numpy(), LABELS[:120].numpy(), 3)
    assert np.argwhere(find_prior_conflicts(wrong, *counts)).tolist() == [[1, 0]]
    updated = update_priors(replace(TABLE, priors=wrong), *counts).priors
    assert updated[1, 0] == pytest.approx(0.8, abs=0.15)
    assert (updated != wrong).sum() == 1


def test_selection_covers_every_class_favors_varying_ones_and_skips_annotated_images(synthetic_features):
    priors, annotated = (
        torch.tensor([[0.5, 0.5], [0.0, 1.0], [1.0, 0.0]]),
        torch.zeros(len(LABELS), dtype=torch.bool),
    )
    first = select_annotation_batch(synthetic_features[2], priors, annotated, 30)
    assert LABELS[first].bincount().tolist() == [20, 5, 5]
    annotated[first] = True
    assert len({*first, *select_annotation_batch(synthetic_features[2], priors, annotated, 30)}) == 60


def test_a_direction_is_shrunk_if_the_centroids_do_not_follow_its_priors():
    generator = torch.Generator().manual_seed(0)
    priors = torch.rand(60, 2, generator=generator)
    labels = torch.arange(1200) % 60
    centroids = torch.randn(60, 8, generator=generator)
    centroids[:, :3] = 3 * priors[:, :1]
    features = centroids[labels] + 0.5 * torch.randn(1200, 8, generator=generator)
    related, unrelated = compute_shrinkage(compute_class_statistics(features, labels, 0), priors)
    assert related > 0.8
    assert unrelated < 0.05


def test_the_initial_direction_of_overlapping_classes_discounts_a_nuisance_factor():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(2000) % 2
    priors = torch.tensor([[0.2], [0.8]])
    concept = torch.bernoulli(priors[labels], generator=generator)
    nuisance = 2 * torch.randn(2000, 1, generator=generator)
    features = torch.cat([concept + nuisance, nuisance], 1) + 0.2 * torch.randn(2000, 2, generator=generator)
    statistics = compute_class_statistics(features, labels, 0)
    projections = statistics.offsets @ fit_initial_directions(statistics, priors)
    # The first feature, which is the difference of the centroids, has an AUROC of 0.64.
    assert roc_auc_score(concept[labels == 0], projections[labels == 0]) > 0.95


def test_class_probabilities_are_calibrated_with_few_samples_for_each_feature():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(3300) % 3
    features = 0.15 * torch.randn(3, 100, generator=generator)[labels]
    features += torch.randn(features.shape, generator=generator)
    statistics = compute_class_statistics(features[:300], labels[:300], 0)
    coordinates = (features[300:] - statistics.feature_mean) / statistics.feature_std @ statistics.basis
    confidence, predicted = (
        (coordinates @ statistics.class_weight.T + statistics.class_bias).softmax(1).max(1)
    )
    accuracy = (predicted == labels[300:]).float().mean()
    assert accuracy > 0.6
    assert abs(confidence.mean() - accuracy) < 0.06


@pytest.mark.parametrize("n_samples", [3, 4, 30])
@pytest.mark.parametrize("feature_scale", [0, 1])
def test_single_sample_classes_and_constant_features_give_finite_probabilities(n_samples, feature_scale):
    labels = torch.arange(n_samples).clamp(max=2)
    features = feature_scale * torch.randn(n_samples, 10, generator=torch.Generator().manual_seed(0))
    training = TrainingSet(TABLE, features, Targets(labels, None, NO_EXAMPLES[:n_samples], None))
    predictor, _ = ClassContrastPredictor.fit(training, training, Settings(), ignore_progress)
    assert predictor.predict_proba(features.numpy()).isfinite().all()
