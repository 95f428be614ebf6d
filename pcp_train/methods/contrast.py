"""Class-contrast concept directions, the default method. docs/methods.md gives the equations.

`priors` has shape (n_classes, n_concepts). `directions` has shape (n_components, n_concepts), in the
coordinates of `ClassStatistics`.
"""

import math
from typing import Self, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pcp_priors import Kind, PriorTable
from pcp_priors.table import normalize_rows, to_categorical
from pcp_train.decisions import tune_decision_weights
from pcp_train.methods.base import ConceptPredictor, TrainingSet
from pcp_train.methods.class_statistics import ClassStatistics, compute_class_means, get_class_statistics
from pcp_train.methods.prior_update import count_annotations, update_priors
from pcp_train.progress import Progress
from pcp_train.settings import Settings
from pcp_train.training.device import use_single_thread
from pcp_train.training.loop import History

PRIOR_SMOOTHING = 0.002  # so that no answer has probability 0
CONTRAST_PENALTY_FACTOR = 0.015  # times the class separation
PSEUDO_LABEL_ROUNDS = 8
PSEUDO_LABEL_PENALTY = 0.007
PSEUDO_LABEL_HALF_WEIGHT_CLASS_SIZE = 100  # at this mean class size, pseudo-labels weigh as much as centroids
LOGIT_SCALE = 0.4  # logits for each within-class standard deviation along a direction
SHRINKAGE_SCALE = 0.15  # a concept whose priors span this range has its direction halved
CORRELATION_EXPONENT = 4
DIRECTION_PRIOR_STD = 1.5  # how far examples may move a direction
SCALE_PRIOR_STD = 0.7  # how far examples may rescale it
CALIBRATION_STEPS = 12
N_MIXED_CLASSES = 5  # the most probable classes; the others have negligible probability
MAX_DECISION_TUNING_SAMPLES = 2000


class VariableSoftmax(nn.Module):
    """A softmax within each variable. "no" and "(none)" are reference categories, with logit 0."""

    variable_index: Tensor
    has_reference_category: Tensor

    def __init__(self, n_concepts: int) -> None:
        super().__init__()
        self.register_buffer("variable_index", torch.zeros(n_concepts, dtype=torch.long))
        self.register_buffer("has_reference_category", torch.zeros(n_concepts))

    def set_variables(self, table: PriorTable) -> None:
        for index, variable in enumerate(table.variables):
            self.variable_index[[*variable.members]] = index
            self.has_reference_category[[*variable.members]] = variable.kind is not Kind.EXACTLY_ONE

    def sum_by_variable(self, values: Tensor) -> Tensor:
        """Replace each of (n_samples, n_concepts) `values` with the sum over its variable."""
        return torch.zeros_like(values.T).index_add(0, self.variable_index, values.T)[self.variable_index].T

    def forward(self, logits: Tensor) -> Tensor:
        odds = logits.clamp(-30, 30).exp()
        return odds / (self.sum_by_variable(odds) + self.has_reference_category)


class ClassContrastPredictor(ConceptPredictor):
    """One linear direction for each concept, with a bias for each class and concept."""

    bias: Tensor

    def __init__(self, n_features: int, n_classes: int, n_concepts: int, settings: Settings) -> None:
        super().__init__(n_features, n_classes, n_concepts, settings)
        self.class_logits = nn.Linear(n_features, n_classes)
        self.directions = nn.Linear(n_features, n_concepts, bias=False)
        self.softmax = VariableSoftmax(n_concepts)
        self.register_buffer("bias", torch.zeros(n_classes, n_concepts))

    def forward(self, features: Tensor) -> Tensor:
        """Mix the class-conditional concept probabilities by the class probabilities."""
        standardized = self.standardize(features)
        logits, classes = self.class_logits(standardized).topk(min(N_MIXED_CLASSES, len(self.bias)))
        projections = self.directions(standardized)
        mixture = torch.zeros_like(projections)
        for probability, label in zip(logits.softmax(1).T, classes.T, strict=True):
            mixture = mixture + probability[:, None] * self.softmax(projections + self.bias[label])
        return mixture

    @override
    def compute_logit_gradients(self, features: Tensor) -> Tensor:
        """Return the directions: each logit is a class's bias plus a projection on them."""
        return self.directions.weight / self.feature_std

    @classmethod
    @override
    @use_single_thread()
    def fit(
        cls, training: TrainingSet, validation: TrainingSet, settings: Settings, progress: Progress
    ) -> tuple[Self, History]:
        concept_labels, labels = training.targets.concept_labels, training.targets.labels
        counts = count_annotations(concept_labels.numpy(), labels.numpy(), len(training.table.classes))
        table = update_priors(training.table, *counts)
        statistics = get_class_statistics(training, settings.seed)
        with torch.random.fork_rng(devices=[]):
            predictor = cls(len(statistics.feature_mean), len(table.classes), len(table.ids), settings)
        predictor.requires_grad_(False)
        softmax = predictor.softmax
        softmax.set_variables(table)

        priors = smooth_priors(table)
        # Two exclusive concepts each move their log-odds by half; a yes/no concept moves it alone.
        scales = torch.tensor([2.0 if each.kind is Kind.INDEPENDENT else 1.0 for each in table.concepts])
        slopes = LOGIT_SCALE * scales * compute_shrinkage(statistics, priors)
        directions = fit_directions(statistics, priors) * slopes
        bias = calibrate_class_biases(statistics, directions, priors, softmax)
        if concept_labels.isfinite().any():
            directions = fit_map_directions(statistics, directions, bias, concept_labels, softmax, scales)
            bias = calibrate_class_biases(statistics, directions, priors, softmax)

        predictor.feature_mean = statistics.feature_mean
        predictor.feature_std = statistics.feature_std
        predictor.bias = bias - statistics.centroids @ directions
        predictor.class_logits.weight.copy_(statistics.class_weight @ statistics.basis.T)
        predictor.class_logits.bias.copy_(statistics.class_bias)
        predictor.directions.weight.copy_((statistics.basis @ directions).T)
        predictor.double()
        sample = training.features[:: math.ceil(len(labels) / MAX_DECISION_TUNING_SAMPLES)]
        probabilities = predictor.predict_proba(sample.numpy()).numpy()
        predictor.decision_weights = torch.from_numpy(tune_decision_weights(probabilities, table))
        return predictor, History()


def smooth_priors(table: PriorTable) -> Tensor:
    """Return `table`'s priors with `PRIOR_SMOOTHING` added to each answer."""
    priors = np.empty(table.priors.shape, np.float32)
    for variable in table.variables:
        smoothed = normalize_rows(to_categorical(table.priors, variable) + PRIOR_SMOOTHING)
        priors[:, variable.members] = smoothed[:, : len(variable.members)]
    return torch.from_numpy(priors)


def fit_directions(statistics: ClassStatistics, priors: Tensor) -> Tensor:
    """Return unit-variance directions: the class contrasts, blended with their pseudo-label refits."""
    initial = normalize_directions(statistics, fit_initial_directions(statistics, priors))
    mean_class_size = len(statistics.labels) / len(priors)
    refit_weight = mean_class_size / (mean_class_size + PSEUDO_LABEL_HALF_WEIGHT_CLASS_SIZE)
    directions = initial
    for _ in range(PSEUDO_LABEL_ROUNDS):
        refitted = normalize_directions(statistics, refit_on_pseudo_labels(statistics, directions, priors))
        directions = initial.lerp(refitted, refit_weight)
    return normalize_directions(statistics, directions)


def compute_class_contrasts(statistics: ClassStatistics, priors: Tensor) -> Tensor:
    """Return the covariance, over samples, of the class's centroid with the class's `priors`."""
    fractions = statistics.class_fractions
    return statistics.centroids.T @ (fractions[:, None] * (priors - fractions @ priors))


def fit_initial_directions(statistics: ClassStatistics, priors: Tensor) -> Tensor:
    """Fit a ridge regression of the `priors` of each sample's class on its coordinates.

    The penalty grows with the class separation. Well-separated classes also differ along low-variance
    directions that identify the class but no concept, and a weak penalty would amplify those.
    """
    between, within = statistics.between_scatter, statistics.scatter
    separation = (between * between).sum() / (between * within).sum().clamp(min=1e-12)
    penalty = (CONTRAST_PENALTY_FACTOR * separation).clamp(1e-4, 1e4)
    penalized = between + within + penalty * torch.eye(len(within))
    return torch.linalg.solve(penalized, compute_class_contrasts(statistics, priors))


def refit_on_pseudo_labels(statistics: ClassStatistics, directions: Tensor, priors: Tensor) -> Tensor:
    """Refit `directions` by ridge regression on pseudo-labels.

    In class k, the fraction `priors[k, m]` of samples with the largest projection on `directions[:, m]` is
    labeled positive for concept m.
    """
    projections = statistics.offsets @ directions
    residuals = torch.empty_like(projections)
    for label, prior in enumerate(priors):
        is_member = statistics.labels == label
        order = projections[is_member].argsort(dim=0, descending=True, stable=True)
        by_rank = (prior * len(order) - torch.arange(len(order))[:, None]).clamp(0, 1) - prior
        residuals[is_member] = by_rank.scatter(0, order, by_rank)
    penalized = statistics.scatter + PSEUDO_LABEL_PENALTY * torch.eye(len(statistics.scatter))
    return torch.linalg.solve(penalized, statistics.offsets.T @ residuals / len(residuals))


def normalize_directions(statistics: ClassStatistics, directions: Tensor) -> Tensor:
    """Scale `directions` so that projections have a within-class standard deviation of 1."""
    return directions / (statistics.scatter @ directions * directions).sum(0).clamp(min=1e-12).sqrt()


def compute_shrinkage(statistics: ClassStatistics, priors: Tensor) -> Tensor:
    """Return (n_concepts,) factors from 0 to 1 for the directions. A factor of 0 gives the lookup.

    A factor is small if the concept's `priors` are similar in all classes, or if its class contrast does not
    order the centroids as its `priors` do. Then the contrast mostly reflects other class differences.
    """
    span = priors.amax(0) - priors.amin(0)
    fractions = statistics.class_fractions
    weights = fractions.sqrt()[:, None]
    projections = statistics.centroids @ compute_class_contrasts(statistics, priors)
    # Both arguments have a weighted mean of 0, so this is their weighted correlation over the classes.
    correlation = functional.cosine_similarity(
        weights * projections, weights * (priors - fractions @ priors), dim=0
    )
    return span**2 / (span**2 + SHRINKAGE_SCALE**2) * correlation**CORRELATION_EXPONENT


def calibrate_class_biases(
    statistics: ClassStatistics, directions: Tensor, priors: Tensor, softmax: VariableSoftmax
) -> Tensor:
    """Return (n_classes, n_concepts) biases with which each class's mean probabilities equal its `priors`."""

    def compute_log_odds(probabilities: Tensor) -> Tensor:
        reference = torch.where(
            softmax.has_reference_category > 0, 1 - softmax.sum_by_variable(probabilities), 1
        )
        return (probabilities.clamp(min=1e-9) / reference.clamp(min=1e-6)).log()

    projections = statistics.offsets @ directions
    target = compute_log_odds(priors)
    bias = target.clone()
    for _ in range(CALIBRATION_STEPS):
        means = compute_class_means(softmax(projections + bias[statistics.labels]), statistics.labels)
        bias += target - compute_log_odds(means)
    return bias


def fit_map_directions(
    statistics: ClassStatistics,
    directions: Tensor,
    bias: Tensor,
    concept_labels: Tensor,
    softmax: VariableSoftmax,
    scales: Tensor,
) -> Tensor:
    """Fit a logistic regression to `concept_labels`, with a Gaussian prior centered on `directions`."""
    rows = concept_labels.isfinite().any(1)
    offsets = statistics.offsets[rows]
    bias = bias[statistics.labels[rows]]
    concept_labels = concept_labels[rows]
    weights = concept_labels.isfinite() * scales / 2  # an exclusive answer appears twice: as yes and as no
    step = DIRECTION_PRIOR_STD * (scales / statistics.scatter.trace().clamp(min=1e-6)).sqrt()
    update = torch.zeros(len(directions) + 1, directions.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([update], max_iter=60, history_size=10, line_search_fn="strong_wolfe")

    def apply_update() -> Tensor:
        return directions * (1 + SCALE_PRIOR_STD * update[0]) + step * update[1:]

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        probabilities = 1e-6 + (1 - 2e-6) * softmax(offsets @ apply_update() + bias)
        loss = functional.binary_cross_entropy(
            probabilities, concept_labels.nan_to_num(), weights, reduction="sum"
        )
        loss = loss + update.square().sum() / 2
        loss.backward()
        return loss.detach()

    optimizer.step(compute_loss)
    return apply_update().detach()
