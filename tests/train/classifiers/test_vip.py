import numpy as np
import pytest
import torch

from pcp_priors import Concept, PriorTable
from pcp_train import Settings
from pcp_train.classifiers import vip
from pcp_train.classifiers.base import ConceptInput
from pcp_train.progress import ignore_progress

TABLE = PriorTable(("a", "b", "c"), tuple(Concept("", name) for name in "stuvwxyz"), np.full((3, 8), 0.5))


@pytest.fixture(scope="module")
def trained_vip():
    """Of eight answers, index 3 says whether the class is 0, and index 5 separates 1 from 2."""
    answers = torch.randint(2, (600, 8), generator=torch.manual_seed(0)) * 2.0 - 1
    labels = torch.where(answers[:, 3] > 0, 0, torch.where(answers[:, 5] > 0, 1, 2))
    model = vip.InformationPursuit(TABLE, Settings(classifier="vip"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vip, "TRAINING_STEPS", 600)
        model.fit(ConceptInput(answers, lambda: answers > 0), labels, torch.ones(3), ignore_progress)
    return model.requires_grad_(False), answers, labels


def test_it_queries_only_informative_concepts_and_stops_when_confident(trained_vip):
    model, answers, labels = trained_vip
    first, second = model.iter_queries(answers, 0.9)
    assert first.concepts.unique().tolist() == [3]
    assert second.concepts.unique().tolist() == [5]
    assert second.samples.tolist() == (labels > 0).nonzero()[:, 0].tolist()
    assert torch.equal(second.class_probabilities.argmax(1), labels[second.samples])


def test_no_concept_is_queried_twice(trained_vip):
    model, answers, _ = trained_vip
    queries = torch.stack([step.concepts for step in model.iter_queries(answers)], 1)
    assert (queries.sort(1).values == torch.arange(8)).all()


def test_an_unqueried_answer_has_no_effect(trained_vip):
    model, answers, _ = trained_vip
    flipped = -answers
    flipped[:, [3, 5]] = answers[:, [3, 5]]
    for step, flipped_step in zip(
        model.iter_queries(answers, 0.9), model.iter_queries(flipped, 0.9), strict=True
    ):
        assert torch.equal(step.class_probabilities, flipped_step.class_probabilities)
