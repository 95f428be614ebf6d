"""The classifier of a concept bottleneck model (CBM): linear in the concept probabilities.

Its weights are a multiple of the table's log-likelihoods plus a penalized residual. An intervention adds the
log-likelihood of the confirmed answer to each class's logit.
"""

from typing import Self, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pcp_priors import Kind, PriorTable
from pcp_priors.table import to_categorical
from pcp_train.classifiers.base import Classification, ConceptInput, LabelPredictor, LogOddsTerms
from pcp_train.decisions import find_allowed_answers
from pcp_train.outputs import Floats
from pcp_train.progress import Progress
from pcp_train.settings import Settings
from pcp_train.stratification import assign_folds
from pcp_train.training.device import use_single_thread

LIKELIHOOD_SMOOTHING = 0.02  # added to each answer's prior, so that no single answer rules out a class
STRONG_RESIDUAL_PENALTY = 5.0
WEAK_RESIDUAL_PENALTY = 0.1  # used only where it is better by more than two standard errors
SCALE_L2_PENALTY = 0.1
MAX_ITERATIONS = 300
# Concepts are correlated, so their log-likelihoods are tempered: more so in a table with many variables.
EVIDENCE_WEIGHT = 0.5
FULL_WEIGHT_VARIABLE_COUNT = 12


class LinearLabelPredictor(LabelPredictor):
    def __init__(self, table: PriorTable, settings: Settings) -> None:
        super().__init__(table, settings)
        self.weight = nn.Parameter(torch.zeros(table.priors.shape))
        self.bias = nn.Parameter(torch.zeros(len(table.classes)))

    @override
    @use_single_thread()
    def fit(self, concepts: ConceptInput, labels: Tensor, class_weights: Tensor, progress: Progress) -> Self:
        inputs, class_weights = concepts.probabilities, class_weights.double()
        table_weight = torch.from_numpy(compute_table_weights(self.table))
        penalty = _choose_residual_penalty(inputs, labels, class_weights, table_weight)
        weight, bias = _fit_hybrid_regression(inputs, labels, class_weights, table_weight, penalty)
        self.load_state_dict({"weight": weight, "bias": bias}, assign=True)
        return self

    @override
    def classify(self, concepts: ConceptInput) -> Classification:
        logits = functional.linear(concepts.probabilities, self.weight, self.bias)
        if concepts.interventions is not None:
            for index in self._find_confirmed_variables(concepts.interventions):
                logits += torch.from_numpy(self._compute_evidence(concepts.interventions, index))
        return Classification(logits.softmax(1))

    @override
    def compute_log_odds_terms(self, concepts: ConceptInput, label: int, other_label: int) -> LogOddsTerms:
        weight = (self.weight[label] - self.weight[other_label]).numpy()
        mean_priors = self.table.priors.mean(axis=0)
        confirmed = np.zeros(len(self.table.variables))
        if concepts.interventions is not None:
            for index in self._find_confirmed_variables(concepts.interventions):
                evidence = self._compute_evidence(concepts.interventions, index)[0]
                confirmed[index] = evidence[label] - evidence[other_label]
        return LogOddsTerms(
            float(self.bias[label] - self.bias[other_label]) + float(weight @ mean_priors),
            weight * (concepts.probabilities[0].numpy() - mean_priors),
            confirmed,
        )

    def _find_confirmed_variables(self, interventions: Floats) -> list[int]:
        is_confirmed = ~np.isnan(interventions).all(axis=0)
        return [
            index for index, each in enumerate(self.table.variables) if is_confirmed[[*each.members]].any()
        ]

    def _compute_evidence(self, interventions: Floats, variable_index: int) -> Floats:
        """Return the (n_samples, n_classes) tempered log-likelihoods of one variable's confirmed answers."""
        variable = self.table.variables[variable_index]
        allowed = find_allowed_answers(interventions[:, variable.members], variable.kind)
        allowed |= ~allowed.any(axis=1, keepdims=True)  # contradictory annotations are no evidence
        likelihoods = allowed @ (to_categorical(self.table.priors, variable) + LIKELIHOOD_SMOOTHING).T
        weight = EVIDENCE_WEIGHT * min(1, FULL_WEIGHT_VARIABLE_COUNT / len(self.table.variables)) ** 0.25
        return weight * np.log(likelihoods)


def compute_table_weights(table: PriorTable) -> Floats:
    """Return the (n_classes, n_concepts) naive Bayes weights of `table`, centered over the classes."""
    weights = np.empty(table.priors.shape)
    for variable in table.variables:
        log_likelihoods = np.log(to_categorical(table.priors, variable) + LIKELIHOOD_SMOOTHING)
        if variable.kind is not Kind.EXACTLY_ONE:
            log_likelihoods = log_likelihoods[:, :-1] - log_likelihoods[:, -1:]
        weights[:, variable.members] = log_likelihoods
    return weights - weights.mean(axis=0)


def _choose_residual_penalty(
    inputs: Tensor, labels: Tensor, class_weights: Tensor, table_weight: Tensor
) -> float:
    """Choose by two-fold cross-validated log loss."""
    is_first = torch.from_numpy(assign_folds(labels.numpy(), np.arange(len(labels)), 2) == 0)
    is_scored = labels.bincount()[labels] > 1
    if is_first.all():
        return STRONG_RESIDUAL_PENALTY
    gains = torch.zeros(len(labels), dtype=torch.double)
    for is_training in is_first, ~is_first:
        for penalty, sign in (STRONG_RESIDUAL_PENALTY, 1), (WEAK_RESIDUAL_PENALTY, -1):
            fitted = _fit_hybrid_regression(
                inputs[is_training], labels[is_training], class_weights, table_weight, penalty
            )
            logits = functional.linear(inputs[~is_training], *fitted)
            gains[~is_training] += sign * functional.cross_entropy(
                logits, labels[~is_training], class_weights, reduction="none"
            )
    gains = gains[is_scored]
    return (
        WEAK_RESIDUAL_PENALTY
        if gains.mean() > 2 * gains.std() / len(gains) ** 0.5
        else STRONG_RESIDUAL_PENALTY
    )


def _fit_hybrid_regression(
    inputs: Tensor, labels: Tensor, class_weights: Tensor, table_weight: Tensor, residual_penalty: float
) -> tuple[Tensor, Tensor]:
    """Fit a logistic regression whose weight is a multiple of `table_weight` plus a penalized residual."""
    mean = inputs.mean(0)
    centered = inputs - mean
    # This unit makes the curvature in `scale` comparable to that in the other parameters.
    unit = 1 / max(1, float((centered @ table_weight.T).square().mean().sqrt()))
    scale = torch.zeros((), dtype=torch.double, requires_grad=True)
    residual = torch.zeros_like(table_weight, requires_grad=True)
    bias = torch.zeros(len(table_weight), dtype=torch.double, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [scale, residual, bias],
        max_iter=MAX_ITERATIONS,
        history_size=10,
        line_search_fn="strong_wolfe",
        tolerance_grad=1e-4,
    )

    def compute_weight() -> Tensor:
        return unit * scale * table_weight + residual

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        logits = functional.linear(centered, compute_weight(), bias)
        penalty = residual_penalty * residual.square().sum() + SCALE_L2_PENALTY * (unit * scale).square()
        loss = (functional.cross_entropy(logits, labels, class_weights, reduction="sum") + penalty / 2) / len(
            labels
        )
        loss.backward()
        return loss.detach()

    optimizer.step(compute_loss)
    weight = compute_weight().detach()
    return weight, bias.detach() - weight @ mean
