"""Statistics of the training features by class. They do not depend on the priors."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcp_train.methods.base import TrainingSet, compute_standardization
from pcp_train.stratification import assign_folds
from pcp_train.training.device import use_single_thread
from pcp_train.training.loop import build_seeded

N_COMPONENTS = 256
MAX_PCA_SAMPLES = 20_000
DISCRIMINANT_PENALTY = 0.6  # divided by n_samples, and added to the within-class variances
TEMPERATURE_GRID = (1, 1.5, 2, 3, 4, 6)
N_TEMPERATURE_FOLDS = 5


@dataclass(frozen=True)
class ClassStatistics:
    """Coordinates are principal components, scaled so that the total variance of the features is 1."""

    feature_mean: Tensor  # (n_features,)
    feature_std: Tensor  # (n_features,)
    basis: Tensor  # (n_features, n_components), from standardized features to coordinates
    labels: Tensor  # (n_samples,)
    centroids: Tensor  # (n_classes, n_components)
    offsets: Tensor  # (n_samples, n_components), each from its class's centroid
    scatter: Tensor  # (n_components, n_components), the within-class covariance
    class_weight: Tensor  # (n_classes, n_components), of a linear discriminant
    class_bias: Tensor  # (n_classes,)

    @property
    def class_fractions(self) -> Tensor:
        """The (n_classes,) fractions of the samples."""
        return self.labels.bincount(minlength=len(self.centroids)) / len(self.labels)

    @property
    def between_scatter(self) -> Tensor:
        """The (n_components, n_components) covariance of the samples' centroids, whose mean is 0."""
        return self.centroids.T @ (self.class_fractions[:, None] * self.centroids)


def compute_class_means(values: Tensor, labels: Tensor) -> Tensor:
    """Average (n_samples, d) `values` by class index in `labels`. Every class must have a sample."""
    class_sizes = labels.bincount()
    sums = values.new_zeros(len(class_sizes), values.shape[1]).index_add_(0, labels, values)
    return sums / class_sizes[:, None]


@use_single_thread()
def compute_class_statistics(features: Tensor, labels: Tensor, seed: int) -> ClassStatistics:
    """Compute the statistics of (n_samples, n_features) `features`. `seed` seeds the randomized PCA."""
    mean, std = compute_standardization(features)
    standardized = (features - mean).div_(std)
    sample = standardized[:: math.ceil(len(features) / MAX_PCA_SAMPLES)]
    n_components = min(N_COMPONENTS, *sample.shape)
    (*_, basis), _ = build_seeded(seed, lambda: torch.svd_lowrank(sample, n_components, niter=1))
    basis /= features.shape[1] ** 0.5
    coordinates = standardized @ basis
    centroids, offsets, scatter = _compute_moments(coordinates, labels)
    weight, bias = _fit_discriminant(centroids, scatter, len(labels))
    temperature = _choose_temperature(coordinates, labels)
    bias = bias / temperature + labels.bincount().log()
    return ClassStatistics(mean, std, basis, labels, centroids, offsets, scatter, weight / temperature, bias)


def get_class_statistics(training: TrainingSet, seed: int) -> ClassStatistics:
    """Return `compute_class_statistics` of `training` and `seed`, through the training set's cache."""
    key = (ClassStatistics, seed)
    if key not in training.cache:
        training.cache[key] = compute_class_statistics(training.features, training.targets.labels, seed)
    return training.cache[key]


def _compute_moments(coordinates: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the `centroids`, `offsets` and `scatter` of `ClassStatistics`."""
    centroids = compute_class_means(coordinates, labels)
    offsets = coordinates - centroids[labels]
    return centroids, offsets, offsets.T @ offsets / len(offsets)


def _fit_discriminant(centroids: Tensor, scatter: Tensor, n_samples: int) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the class log-likelihoods under Gaussians with covariance `scatter`."""
    penalized = scatter + DISCRIMINANT_PENALTY / n_samples * torch.eye(len(scatter))
    weight = torch.linalg.solve(penalized, centroids.T).T
    return weight, -(weight * centroids).sum(1) / 2


def _choose_temperature(coordinates: Tensor, labels: Tensor) -> float:
    """Choose the divisor of the discriminant's log-likelihoods by the out-of-fold Brier score.

    The log loss is not used: the samples of very small classes would dominate it.
    """
    class_sizes = labels.bincount()
    folds = torch.from_numpy(assign_folds(labels.numpy(), np.arange(len(labels)), N_TEMPERATURE_FOLDS))
    losses = torch.zeros(len(TEMPERATURE_GRID))
    for fold in range(N_TEMPERATURE_FOLDS):
        is_held_out = (folds == fold) & (class_sizes[labels] > 1)  # every class keeps a sample
        centroids, offsets, scatter = _compute_moments(coordinates[~is_held_out], labels[~is_held_out])
        weight, bias = _fit_discriminant(centroids, scatter, len(offsets))
        log_likelihoods = functional.linear(coordinates[is_held_out], weight, bias)
        targets = functional.one_hot(labels[is_held_out], len(class_sizes))
        for index, temperature in enumerate(TEMPERATURE_GRID):
            probabilities = (log_likelihoods / temperature + class_sizes.log()).softmax(1)
            losses[index] += (probabilities - targets).square().sum()
    return TEMPERATURE_GRID[int(losses.argmin())]
