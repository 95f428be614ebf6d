"""Out-of-distribution detection by the PCA reconstruction error of the features."""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from pcp_train.methods.base import INFERENCE_BATCH_SIZE, compute_standardization
from pcp_train.outputs import Features
from pcp_train.samples import Samples
from pcp_train.stratification import assign_folds
from pcp_train.training.device import use_single_thread
from pcp_train.training.loop import build_seeded

N_COMPONENTS = 64
MAX_PCA_SAMPLES = 4000
N_CALIBRATION_FOLDS = 5
MIN_VALIDATION_SAMPLES = 200  # with fewer, the scores are calibrated out of fold
MIN_CALIBRATION_SAMPLES = 20  # with fewer, no image is out of distribution
THRESHOLD_QUANTILE = 0.99
THRESHOLD_FACTOR = 1.5  # times that quantile of the held-out scores


class NoveltyDetector(nn.Module):
    """Scores features by their residual outside the training set's principal components.

    The score is 1 for the median held-out image.
    """

    feature_mean: Tensor
    feature_std: Tensor
    basis: Tensor  # (n_features, n_components), orthonormal
    median_error: Tensor
    threshold: Tensor

    def __init__(self, n_features: int, n_components: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(n_features))
        self.register_buffer("feature_std", torch.ones(n_features))
        self.register_buffer("basis", torch.zeros(n_features, n_components))
        self.register_buffer("median_error", torch.tensor(1.0))
        self.register_buffer("threshold", torch.tensor(math.inf))

    @classmethod
    def fit(cls, features: Features) -> Self:
        """Fit the principal components of `features`. The result is not calibrated."""
        sample = torch.from_numpy(features[:: math.ceil(len(features) / MAX_PCA_SAMPLES)])
        n_components = min(N_COMPONENTS, *(size // 2 for size in sample.shape))
        detector = cls(sample.shape[1], n_components)
        detector.feature_mean, detector.feature_std = compute_standardization(sample)
        standardized = (sample - detector.feature_mean) / detector.feature_std
        if n_components:
            detector.basis, _ = build_seeded(0, lambda: torch.svd_lowrank(standardized, n_components)[2])
        return detector.double()

    def forward(self, features: Tensor) -> Tensor:
        standardized = (features - self.feature_mean) / self.feature_std
        residual = standardized - standardized @ self.basis @ self.basis.T
        return residual.square().mean(1) / self.median_error

    def compute_scores(self, features: Features) -> Tensor:
        """Return the (n_samples,) scores of `features`."""
        return torch.cat(
            [self(batch.double()) for batch in torch.from_numpy(features).split(INFERENCE_BATCH_SIZE)]
        )

    def compute_familiarity(self, scores: Tensor) -> Tensor:
        """Map `scores` to the weight, from 0 to 1, that the predicted concepts get against the lookup."""
        is_calibrated = self.threshold < math.inf
        return torch.where(is_calibrated, scores.clamp(min=1) ** -2, 1)


@use_single_thread()
def fit_novelty_detector(samples: Samples) -> NoveltyDetector:
    """Fit a detector to the training `samples`, and calibrate it on samples that it was not fitted to."""
    key = (NoveltyDetector, samples.is_validation.tobytes())
    if key in samples.cache:
        return samples.cache[key]
    detector = NoveltyDetector.fit(samples.features[samples.training_indices])
    errors = _compute_held_out_errors(samples, detector)
    if len(errors) >= MIN_CALIBRATION_SAMPLES:
        detector.median_error = errors.median().clamp(min=1e-12)
        scores = (errors / detector.median_error).clamp(min=1)
        detector.threshold = THRESHOLD_FACTOR * scores.quantile(THRESHOLD_QUANTILE)
    samples.cache[key] = detector
    return detector


def _compute_held_out_errors(samples: Samples, detector: NoveltyDetector) -> Tensor:
    errors = [detector.compute_scores(samples.features[samples.validation_indices])]
    if len(samples.validation_indices) < MIN_VALIDATION_SAMPLES:
        indices = samples.training_indices
        folds = assign_folds(np.zeros_like(indices), samples.groups[indices], N_CALIBRATION_FOLDS)
        for fold in np.unique(folds) if folds.any() else ():
            fold_detector = NoveltyDetector.fit(samples.features[indices[folds != fold]])
            errors.append(fold_detector.compute_scores(samples.features[indices[folds == fold]]))
            if sum(map(len, errors)) >= 2 * MIN_VALIDATION_SAMPLES:
                break
    return torch.cat(errors)
