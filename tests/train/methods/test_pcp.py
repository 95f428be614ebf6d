from math import e, exp, log

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from pcp_train import Settings
from pcp_train.methods import pcp
from pcp_train.methods.base import Targets, TrainingSet
from pcp_train.progress import ignore_progress


def make_targets(labels, priors):
    return Targets(
        labels, priors, torch.full((len(labels), priors.shape[1]), torch.nan), torch.ones(len(priors))
    )


def fit_predictor(features, targets, settings):
    training = TrainingSet(None, features, targets)
    return pcp.PriorGuidedConceptPredictor.fit(training, training, settings, ignore_progress)


def test_surrogates_follow_the_priors_of_each_images_class():
    priors, labels = tensor([[0.0, 1.0, 0.3], [1.0, 0.0, 0.9]]), tensor([0, 1] * 2000)
    surrogates = pcp.sample_surrogates(priors, labels, torch.Generator().manual_seed(0))
    assert surrogates.unique().tolist() == [0, 1]
    assert_close(surrogates.view(-1, 2, 3).mean(0), priors, atol=0.03, rtol=0)


def test_attention_refinement_and_prediction_match_a_worked_example():
    attention = pcp.compute_log_attention(tensor([[log(3), 5.0]]), tensor([[1.0, 0.0]])).exp()
    assert_close(attention, tensor([[0.75, 0.25]]))
    refined = pcp.refine_embeddings(tensor([[2.0, -4.0]]), attention, beta=2)
    assert_close(refined, tensor([[5.0, -6.0]]))
    concepts = pcp.predict_concepts(refined, tensor([[1.0, 1.0], [0.0, 0.0]]))
    assert_close(concepts, tensor([[1 / (1 + exp(1)), 0.5]]))


def test_the_layers_have_no_bias():
    shapes = [
        tuple(weight.shape)
        for weight in pcp.PriorGuidedConceptPredictor(
            7,
            2,
            3,
            Settings(
                method="paper",
            ),
        ).parameters()
    ]
    assert shapes == [(128, 7), (3, 128), (3, 3)]


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 0, 1], [0, 1], [1]])
@pytest.mark.parametrize("scale", [0, 1, 1e4], ids=["identical images", "usual", "saturated"])
def test_gradients_are_finite_with_priors_of_exactly_0_and_1(labels, scale):
    generator = torch.manual_seed(0)
    model = pcp.PriorGuidedConceptPredictor(
        5,
        2,
        3,
        Settings(
            method="paper",
        ),
    )
    priors = tensor([[0.0, 1.0, 0.5], [1.0, 0.0, 1.0]])
    loss = model.compute_loss(
        scale * torch.randn(len(labels), 5), make_targets(tensor(labels), priors), generator
    )
    loss.backward()
    assert loss.isfinite()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_a_few_images_teach_that_a_concept_is_rare_in_every_class():
    labels = torch.arange(120) % 2
    features = torch.randn(120, 60, generator=torch.Generator().manual_seed(0)) + labels[:, None]
    priors = tensor([[0.9, 0.05], [0.1, 0.05]])
    model, _ = fit_predictor(
        features,
        make_targets(labels, priors),
        Settings(
            method="paper",
        ),
    )
    class_means = model(features).view(-1, 2, 2).mean(0)
    assert_close(class_means[:, 0], priors[:, 0], atol=0.1, rtol=0)
    assert class_means[:, 1].max() < 0.25  # from a random predictor it stays near 0.5


def test_fitting_leaves_the_callers_random_state_and_threads_unchanged():
    features, before, threads = torch.eye(4), torch.get_rng_state(), torch.get_num_threads()
    fit_predictor(
        features, make_targets(tensor([0, 0, 1, 1]), torch.eye(2)), Settings(method="paper", epochs=1)
    )
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.get_num_threads() == threads


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def test_triplet_loss_matches_a_worked_example(generator):
    # Anchor 0: 5 - 4 + 1 = 2. Anchor 1: 5 - 3 + 1 = 3. Anchor 2 has no positive.
    refined = tensor([[0.0, 0.0], [3.0, 4.0], [0.0, 4.0]])
    assert pcp.triplet_loss(refined, tensor([0, 0, 1]), 1.0, generator) == pytest.approx(2.5)


def test_triplet_loss_is_zero_beyond_the_margin(generator):
    refined = tensor([[0.0], [1.0], [10.0], [11.0]])
    assert pcp.triplet_loss(refined, tensor([0, 0, 1, 1]), 1.0, generator) == 0


def test_each_anchor_draws_its_own_negative(generator):
    # An anchor of class 0 loses 1 with the near negative, and 0 with the far one.
    refined, labels = tensor([[0.0]] * 201 + [[9.0]]), tensor([0] * 200 + [1, 2])
    assert pcp.triplet_loss(refined, labels, 1.0, generator) == pytest.approx(0.5, abs=0.15)


def test_matching_loss_matches_a_worked_example():
    similarity = pcp.compute_class_similarity(tensor([[1.0, 0.5]]), tensor([[1.0, 1.0], [0.0, 1.0]]))
    assert similarity.tolist() == [[1.5, 0.5]]
    assert pcp.matching_loss(similarity, tensor([1])) == pytest.approx(log(1 + e))


def test_divergence_matches_a_worked_example_over_the_classes_in_the_batch():
    concepts = tensor([[0.2, 0.5], [0.6, 0.5], [0.5, 0.25]])
    priors = tensor([[0.8, 0.5], [0.3, 0.3], [1.0, 0.0]])
    first, last = 0.8 * log(0.8 / 0.4) + 0.2 * log(0.2 / 0.6), log(1 / 0.5) + log(1 / 0.75)
    divergence = pcp.kl_loss(concepts, tensor([0, 0, 2]), priors)
    assert divergence == pytest.approx((first + last) / 2, abs=1e-5)


def test_divergence_is_lowest_at_the_prior_and_not_at_one():
    values = [pcp.kl_loss(tensor([[p]]), tensor([0]), tensor([[0.3]])) for p in (0.3, 1.0)]
    assert values[0] == pytest.approx(0, abs=1e-6)
    assert values[1] > 1


def test_divergence_has_a_finite_gradient_where_predictions_saturate():
    concepts = tensor([[0.0, 1.0, 0.0, 1.0]], requires_grad=True)
    pcp.kl_loss(concepts, tensor([0]), tensor([[1.0, 0.0, 0.0, 1.0]])).backward()
    assert concepts.grad.isfinite().all()
    assert concepts.grad[0, 0] < 0 < concepts.grad[0, 1]


def test_attention_entropy_matches_a_worked_example():
    attention = tensor([[0.5, 0.5], [0.25, 0.75]])
    expected = (log(2) + 0.25 * log(4) + 0.75 * log(4 / 3)) / 2
    assert pcp.entropy_loss(attention.log()) == pytest.approx(expected)


def test_total_loss_matches_a_worked_example():
    assert pcp.total_loss(*tensor([1.0, 2.0, 10.0, 100.0]), 0.3, 0.01) == pytest.approx(7)
