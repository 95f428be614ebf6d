"""Confidence intervals from a delete-a-group jackknife over patients.

The jackknife gives a score's variance in one pass over the images. The interval is Wilson's, at the effective
sample size that this variance implies (Korn and Graubard, 1998). A percentile bootstrap would have zero width
at a score of 1, and too little coverage near it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, override

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
lazy from scipy.sparse import csr_array
lazy from scipy.special import stdtrit

from pcp_train.outputs import Floats

MAX_BLOCKS = 200  # with more patients, several are deleted at a time
ERROR_RATE = 0.05  # two-sided
PSEUDO_ERROR_COUNT = 0.5  # added to the observed errors, so that a variance of 0 is not taken as certainty


class Interval(NamedTuple):
    """Scores with their confidence limits: arrays of one shape, NaN where undefined."""

    score: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True)
class Estimate:
    """Scores from 0 to 1, of any shape, with their jackknife replicates.

    Attributes:
        replicates: (1 + n_blocks, *shape): the scores on all samples, then without each block of patients.
        sample_size: The number of independent observations behind each score, if patients' images are alike.
    """

    replicates: Floats
    sample_size: Floats

    @property
    def score(self) -> Floats:
        return np.asarray(self.replicates[0])

    @property
    def variance(self) -> Floats:
        return _compute_variance(self.replicates)

    def average(self, axis: int | tuple[int, ...] = -1) -> Estimate:
        """Return the mean of the defined scores along `axis`, which counts from the end."""
        is_defined = ~np.isnan(self.replicates)
        inverse_size = np.nansum(compute_ratio(is_defined[0], self.sample_size), axis)
        return Estimate(
            compute_ratio(np.nansum(self.replicates, axis), is_defined.sum(axis)),
            compute_ratio(is_defined[0].sum(axis) ** 2, inverse_size),
        )

    def compute_interval(self, error_rate: float = ERROR_RATE) -> Interval:
        """Return the scores with limits that miss the true values with probability `error_rate`."""
        score = self.score
        error_weight = compute_ratio(1, self.sample_size)
        inverse_size = compute_ratio(
            self.variance + PSEUDO_ERROR_COUNT * error_weight**2,
            score * (1 - score) + PSEUDO_ERROR_COUNT * error_weight,
        )
        spread = _get_critical_value(self.replicates, error_rate) ** 2 * inverse_size
        radius = np.sqrt(spread * score * (1 - score) + spread**2 / 4)
        low, high = ((score + spread / 2 + sign * radius) / (1 + spread) for sign in (-1, 1))
        return Interval(score, np.clip(low, 0, score), np.clip(high, score, 1))

    def compare_with(self, baseline: Estimate) -> Interval:
        """Return the paired difference from `baseline`, which is on the same samples and blocks."""
        differences = self.replicates - baseline.replicates
        variance = _compute_variance(differences)
        pseudo_variance = compute_ratio(2 * PSEUDO_ERROR_COUNT, self.sample_size**2)  # for each of the two
        variance = np.where(variance > 0, variance + pseudo_variance, 0)  # equal predictions differ by 0
        radius = _get_critical_value(differences, ERROR_RATE) * np.sqrt(variance)
        return Interval(differences[0], *(np.clip(differences[0] + sign * radius, -1, 1) for sign in (-1, 1)))

    @classmethod
    def from_columns(cls, columns: Sequence[Estimate]) -> Self:
        """Stack `columns`, which have one shape, along a new last axis."""
        return cls(
            np.stack([column.replicates for column in columns], axis=-1),
            np.stack([column.sample_size for column in columns], axis=-1),
        )


@dataclass(frozen=True)
class BiasedEstimate(Estimate):
    """A distance that sampling error inflates by `bias`. Unlike Wilson's, its interval can reach 0."""

    bias: float

    @override
    def compute_interval(self, error_rate: float = ERROR_RATE) -> Interval:
        variance = self.variance + compute_ratio(PSEUDO_ERROR_COUNT, self.sample_size**2)
        radius = _get_critical_value(self.replicates, error_rate) * np.sqrt(variance)
        low = np.maximum(self.score - self.bias - radius, 0)
        return Interval(self.score, low, np.minimum(self.score + radius, 1))


class Jackknife:
    """Partitions samples into blocks of whole patients, and computes statistics without each block.

    Args:
        patients: (n_samples,) ids. The blocks depend on their sort order, and not on the samples' order.

    Attributes:
        blocks: (n_samples,) block indices.
        n_blocks: At most `MAX_BLOCKS`.
        cluster_size: The mean number of samples per patient.
    """

    def __init__(self, patients: ArrayLike) -> None:
        codes, distinct_patients = pd.factorize(np.asarray(patients), sort=True)
        self.blocks = codes % MAX_BLOCKS
        self.n_blocks = min(len(distinct_patients), MAX_BLOCKS)
        self.cluster_size = len(codes) / len(distinct_patients)
        self._membership = csr_array((np.ones(len(codes)), (self.blocks, np.arange(len(codes)))))

    @classmethod
    def from_single_block(cls, n_samples: int) -> Self:
        """Return a jackknife of one block of `n_samples`, which gives only the scores."""
        return cls(np.zeros(n_samples, int))

    def compute_totals(self, values: NDArray[Any]) -> Floats:
        """Sum (n_samples, ...) `values` to (1 + n_blocks, ...): over all samples, then without each block."""
        block_sums = self._membership @ values
        total = block_sums.sum(axis=0, keepdims=True)
        return np.concatenate([total, total - block_sums])

    def estimate_ratio(self, numerator: Floats, denominator: Floats) -> Estimate:
        """Divide two results of `compute_totals`, of which `denominator` counts samples."""
        return Estimate(compute_ratio(numerator, denominator), self.count_independent(denominator[0]))

    def count_independent(self, n_samples: ArrayLike) -> Floats:
        """Return the number of independent observations in `n_samples`, if a patient's are identical."""
        cluster_count, lower_bound = np.divide(n_samples, self.cluster_size), np.minimum(n_samples, 1)
        return np.maximum(cluster_count, lower_bound)


def compute_ratio(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Divide `numerator` by `denominator`, giving NaN where that is not positive."""
    is_positive = np.asarray(denominator) > 0
    divisor = np.where(is_positive, denominator, np.nan)
    return np.divide(numerator, divisor)


def _compute_variance(replicates: Floats) -> Floats:
    n_blocks = len(replicates) - 1
    return np.nansum((replicates[1:] - replicates[0]) ** 2, axis=0) * (n_blocks - 1) / n_blocks


def _get_critical_value(replicates: Floats, error_rate: float) -> float:
    """Return Student's t for the number of blocks in `replicates`: NaN for one block."""
    return float(stdtrit(len(replicates) - 2, 1 - error_rate / 2))
