"""Variational Information Pursuit (Chattopadhyay et al., ICLR 2023): a class from a few chosen queries.

`answers` has shape (n_samples, n_concepts), +1 for yes and -1 for no. In a history, an unasked query is 0.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self, override

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from pcp_priors import PriorTable
from pcp_train.classifiers.base import Classification, ConceptInput, LabelPredictor
from pcp_train.hierarchy import get_diagnoses
from pcp_train.outputs import Labels
from pcp_train.progress import Progress
from pcp_train.settings import Settings
from pcp_train.training.device import use_single_thread
from pcp_train.training.loop import Schedule, train_model

HIDDEN_WIDTH = 128
TRAINING_STEPS = 2000  # whatever the size of the data set
BATCH_SIZE = 128
LEARNING_RATE = 1e-3
RANDOM_HISTORY_FRACTION = 0.6  # of the epochs use random histories; the rest use the querier's
MAX_QUERIER_HISTORY = 16  # each query costs a forward pass; longer histories are random
TEMPERATURE_RANGE = (1.0, 0.2)


class QueryStep(NamedTuple):
    """One query for each sample that has not stopped."""

    samples: Tensor
    concepts: Tensor
    class_probabilities: Tensor  # (n_samples, n_classes) after the answer


class InformationPursuit(LabelPredictor):
    def __init__(self, table: PriorTable, settings: Settings) -> None:
        super().__init__(table, settings)
        n_classes, n_concepts = table.priors.shape
        self.querier = _build_mlp(n_concepts, n_concepts)
        self.classifier = _build_mlp(n_concepts, n_classes)

    @override
    def get_bias(self) -> Tensor:
        return self.classifier[-1].get_parameter("bias")

    @override
    @use_single_thread()
    def fit(self, concepts: ConceptInput, labels: Tensor, class_weights: Tensor, progress: Progress) -> Self:
        answers = _encode_answers(concepts).float()
        generator = torch.default_generator.clone_state()
        epochs = max(round(TRAINING_STEPS / math.ceil(len(answers) / BATCH_SIZE)), 5)
        temperatures = torch.linspace(*TEMPERATURE_RANGE, epochs).tolist()
        optimizer = torch.optim.Adam(self.parameters(), LEARNING_RATE, fused=True)

        def iter_losses(epoch: int, batches: Sequence[Tensor]) -> Iterator[Tensor]:
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 2 * (1 - epoch / epochs))
            for batch in batches:
                batch_answers = answers[batch]
                history = sample_random_histories(batch_answers, generator)
                if epoch >= RANDOM_HISTORY_FRACTION * epochs:
                    # A quarter stays random, so that the classifier keeps learning from late queries.
                    count = 3 * len(batch) // 4
                    history[:count] = self._sample_querier_histories(batch_answers[:count], generator)
                losses = self._compute_losses(history, batch_answers, labels[batch], temperatures[epoch])
                yield (losses * class_weights[labels[batch]]).mean()

        schedule = Schedule("Training V-IP", len(answers), epochs, BATCH_SIZE)
        train_model(self, optimizer, iter_losses, schedule, generator, progress)
        return self

    @override
    def classify(self, concepts: ConceptInput) -> Classification:
        answers = _encode_answers(concepts)
        steps = [*self.iter_queries(answers, self.settings.confidence)]
        probabilities = steps[0].class_probabilities.clone()
        for step in steps:
            probabilities[step.samples] = step.class_probabilities
        return Classification(probabilities, self._tabulate_queries(steps, answers))

    @override
    def compute_diagnostics(
        self, concepts: ConceptInput, decide: Callable[[Tensor], Labels]
    ) -> dict[str, Labels]:
        answers = _encode_answers(concepts)
        random_order = sample_query_order(answers, Generator().manual_seed(self.settings.seed))
        return {
            name: np.array(
                [decide(step.class_probabilities) for step in self.iter_queries(answers, order=order)]
            )
            for name, order in (("class_f1", None), ("random_order_class_f1", random_order))
        }

    def iter_queries(
        self, answers: Tensor, confidence: float = math.inf, order: Tensor | None = None
    ) -> Iterator[QueryStep]:
        """Query each sample until a diagnosis has probability `confidence`, or no query is left.

        The querier chooses the queries, unless `order` gives (n_samples, n_concepts) concept indices.
        """
        history = torch.zeros_like(answers)
        samples = torch.arange(len(answers))
        for step in range(answers.shape[1]):
            queries = (
                self._score_queries(history[samples]).argmax(1) if order is None else order[samples, step]
            )
            history[samples, queries] = answers[samples, queries]
            probabilities = self.classifier(history[samples]).softmax(1)
            yield QueryStep(samples, queries, probabilities)
            samples = samples[self.sum_by_diagnosis(probabilities).amax(1) < confidence]
            if not len(samples):
                return

    def _score_queries(self, history: Tensor) -> Tensor:
        return self.querier(history).masked_fill(history != 0, -1e9)

    def _compute_losses(self, history: Tensor, answers: Tensor, labels: Tensor, temperature: float) -> Tensor:
        """Return each sample's cross-entropy after one more query, chosen by a straight-through softmax."""
        soft_query = (self._score_queries(history) / temperature).softmax(1)
        query = (
            functional.one_hot(soft_query.argmax(1), soft_query.shape[1]) + soft_query - soft_query.detach()
        )
        return functional.cross_entropy(self.classifier(history + query * answers), labels, reduction="none")

    @torch.no_grad()
    def _sample_querier_histories(self, answers: Tensor, generator: Generator) -> Tensor:
        max_length = min(answers.shape[1], MAX_QUERIER_HISTORY)
        lengths = torch.randint(max_length, [len(answers)], generator=generator)
        history = torch.zeros_like(answers)
        for step in range(max_length - 1):
            samples = (lengths > step).nonzero()[:, 0]
            queries = self._score_queries(history[samples]).argmax(1)
            history[samples, queries] = answers[samples, queries]
        return history

    def _tabulate_queries(self, steps: Sequence[QueryStep], answers: Tensor) -> pd.DataFrame:
        samples, concepts, probabilities = (torch.cat(parts) for parts in zip(*steps, strict=True))
        confidence, labels = self.sum_by_diagnosis(probabilities).max(1)
        questions = pd.DataFrame(
            {
                "image": samples.numpy(),
                "question": np.repeat(np.arange(len(steps)) + 1, [len(step.samples) for step in steps]),
                "concept": np.array(self.table.ids)[concepts.numpy()],
                "answer": np.where(answers[samples, concepts].numpy() > 0, "yes", "no"),
                "label": np.array(get_diagnoses(self.table))[labels.numpy()],
                "confidence": confidence.numpy().round(6),
            }
        )
        return questions.sort_values(["image", "question"], ignore_index=True)


def sample_query_order(answers: Tensor, generator: Generator) -> Tensor:
    """Return a random permutation of the concept indices for each row of `answers`."""
    return torch.rand(answers.shape, generator=generator).argsort(1)


def sample_random_histories(answers: Tensor, generator: Generator) -> Tensor:
    """Return `answers` with a random subset of random size kept in each row, and the rest set to 0."""
    lengths = torch.randint(answers.shape[1], [len(answers), 1], generator=generator)
    return answers * (sample_query_order(answers, generator) < lengths)


def _encode_answers(concepts: ConceptInput) -> Tensor:
    return 2 * concepts.get_answers().double() - 1


def _build_mlp(n_inputs: int, n_outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(n_inputs, HIDDEN_WIDTH), nn.LayerNorm(HIDDEN_WIDTH), nn.ReLU()),
        *(nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH), nn.LayerNorm(HIDDEN_WIDTH), nn.ReLU()),
        nn.Linear(HIDDEN_WIDTH, n_outputs),
    )
