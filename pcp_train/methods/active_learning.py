"""Selection of the training images whose annotation is most informative."""

from collections.abc import Iterator

import torch
from torch import Tensor

from pcp_train.methods.class_statistics import ClassStatistics

UNIFORM_BUDGET_FRACTION = 0.5  # spread evenly over the classes, so that every cell of the table is checked
LABEL_NOISE_VARIANCE = 0.5  # relative to the variance of one image's features


def select_annotation_batch(
    statistics: ClassStatistics, priors: Tensor, annotated: Tensor, count: int
) -> list[int]:
    """Select images to annotate.

    Args:
        statistics: Of the training images.
        priors: (n_classes, n_concepts).
        annotated: (n_samples,) mask of the images that are already annotated.
        count: The number of images to select.

    Returns:
        Up to `count` sample indices, the most informative first.
    """
    class_sequence = _allocate_class_budget(statistics.labels, priors, annotated, count)
    candidates = {}
    for label in set(class_sequence):
        members = (statistics.labels == label).nonzero()[:, 0]
        candidates[label] = _iter_informative(
            statistics.offsets[members], annotated[members], members.tolist()
        )
    return [next(candidates[label]) for label in class_sequence]


def _allocate_class_budget(labels: Tensor, priors: Tensor, annotated: Tensor, count: int) -> list[int]:
    """Return the class of each selection. A class whose concepts vary more gets more."""
    variance = (priors * (1 - priors)).sum(1).square() + 1e-9
    quota = UNIFORM_BUDGET_FRACTION / len(priors) + (1 - UNIFORM_BUDGET_FRACTION) * variance / variance.sum()
    selected_counts = labels[annotated].bincount(minlength=len(priors))
    remaining_counts = labels[~annotated].bincount(minlength=len(priors))
    class_sequence = []
    for _ in range(min(count, int(remaining_counts.sum()))):
        label = int((quota / (selected_counts + 0.5) * (remaining_counts > 0)).argmax())
        class_sequence.append(label)
        selected_counts[label] += 1
        remaining_counts[label] -= 1
    return class_sequence


def _iter_informative(offsets: Tensor, annotated: Tensor, indices: list[int]) -> Iterator[int]:
    """Greedy A-optimal design: each yielded sample most reduces a linear model's variance on `offsets`."""
    offsets = offsets / offsets.square().sum(1).mean().sqrt().clamp(min=1e-9)
    scatter = offsets.T @ offsets
    annotated = annotated.clone()
    precision = torch.eye(len(scatter)) + offsets[annotated].T @ offsets[annotated] / LABEL_NOISE_VARIANCE
    # Each sample times the posterior covariance of the weights, and that product times `scatter`.
    covariances = torch.linalg.solve(precision, offsets.T).T
    scattered = covariances @ scatter
    while True:
        variance = (covariances * offsets).sum(1) + LABEL_NOISE_VARIANCE
        best = int(((scattered * covariances).sum(1) / variance).masked_fill(annotated, -1).argmax())
        yield indices[best]
        annotated[best] = True
        gain = offsets @ covariances[best] / variance[best]
        covariances = covariances.addr(gain, covariances[best], alpha=-1)
        scattered = scattered.addr(gain, scattered[best], alpha=-1)
