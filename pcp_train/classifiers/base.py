"""The interface of a classifier over concepts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import pandas as pd
import torch
from torch import Tensor, nn

from pcp_priors import PriorTable
from pcp_train.hierarchy import build_membership_matrix
from pcp_train.outputs import Floats, Labels
from pcp_train.progress import Progress
from pcp_train.settings import Settings


@dataclass(frozen=True)
class ConceptInput:
    """A classifier's input. Each array has shape (n_samples, n_concepts)."""

    probabilities: Tensor  # as predicted, without interventions
    get_answers: Callable[[], Tensor]  # boolean, with interventions
    interventions: Floats | None = None  # 1 or 0 where a concept is confirmed, otherwise NaN


class Classification(NamedTuple):
    probabilities: Tensor  # (n_samples, n_classes)
    questions: pd.DataFrame | None = None  # a sequential classifier's queries, one row each


class LogOddsTerms(NamedTuple):
    """The log-odds of one class over another for one sample: the sum of all three fields."""

    baseline: float  # for a sample whose concepts are at their mean priors
    predicted: Floats  # (n_concepts,) from the predicted probabilities
    confirmed: Floats  # (n_variables,) from the interventions


class LabelPredictor(nn.Module):
    """Predicts the classes of `table` from its concepts.

    A classifier implements `fit` and `classify`, has a `bias`, and explains itself through either
    `Classification.questions` or `compute_log_odds_terms`.
    """

    def __init__(self, table: PriorTable, settings: Settings) -> None:
        super().__init__()
        self.table = table
        self.settings = settings
        self._membership = build_membership_matrix(table)

    def get_bias(self) -> Tensor:
        """Return the (n_classes,) bias of the logits, which logit adjustment changes in place."""
        return self.get_parameter("bias")

    def fit(self, concepts: ConceptInput, labels: Tensor, class_weights: Tensor, progress: Progress) -> Self:
        """Train in place.

        Args:
            concepts: Predictions for samples that the concept predictor was not trained on.
            labels: (n_samples,) class indices.
            class_weights: (n_classes,) loss weights.
            progress: Called after each step.

        Returns:
            This classifier.
        """
        raise NotImplementedError

    def classify(self, concepts: ConceptInput) -> Classification:
        """Return the class probabilities for `concepts`."""
        raise NotImplementedError

    def compute_log_odds_terms(self, concepts: ConceptInput, label: int, other_label: int) -> LogOddsTerms:
        """Decompose the log-odds of class `label` over `other_label`, for the one sample in `concepts`."""
        raise NotImplementedError

    def compute_diagnostics(
        self, concepts: ConceptInput, decide: Callable[[Tensor], Labels]
    ) -> dict[str, Labels]:
        """Return named (n_steps, n_samples) predictions, which metrics.json reports as class F1 curves.

        `decide` maps class probabilities to predicted labels.
        """
        return {}

    def sum_by_diagnosis(self, probabilities: Tensor) -> Tensor:
        """Sum (n_samples, n_classes) `probabilities` to (n_samples, n_diagnoses)."""
        return probabilities @ torch.from_numpy(self._membership).to(probabilities.dtype)
