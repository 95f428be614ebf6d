"""How far each concept can be relied on, by the test annotations."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri

from pcp_train.metrics.jackknife import ERROR_RATE, Estimate, Interval, Jackknife, compute_ratio
from pcp_train.outputs import Floats, Labels

MIN_AUROC = 0.6  # within the class
MAX_INTERVAL_WIDTH = 0.4  # of that AUROC; a wider interval cannot show that a concept follows the class
MIN_RELEVANT_GAIN = 0.1  # in that AUROC, over the lookup
MIN_ANNOTATIONS_PER_CLASS = 20  # to conclude that a concept does not vary
# By this much, two classes must differ in opposite directions for a concept to be inverted between them.
MIN_ANNOTATED_GAP = 0.2
MIN_PREDICTED_GAP = 0.1


class ConceptReliability(StrEnum):
    """The values of `trust` in metrics.json."""

    DISCRIMINATIVE = "tells images apart"
    INVERTED = "inverted"
    CLASS_DETERMINED = "follows the class"
    NO_VARIATION = "fixed by the class"
    TOO_FEW = "too few to tell"
    UNCHECKED = "unchecked"


MEANINGS = frozendict(
    {
        ConceptReliability.DISCRIMINATIVE: (
            f"its within-class AUROC is at least {MIN_AUROC}, and clearly above both chance and the lookup."
        ),
        ConceptReliability.INVERTED: (
            "it is clearly below chance, within a class or between two classes. Do not rely on it."
        ),
        ConceptReliability.CLASS_DETERMINED: "it reflects the predicted class, and little else of the image.",
        ConceptReliability.NO_VARIATION: "by the annotations, it hardly varies within any class.",
        ConceptReliability.TOO_FEW: "too few test images are annotated with it to decide.",
        ConceptReliability.UNCHECKED: "no test image is annotated with it.",
    }
)


class ClassMeans(NamedTuple):
    """Over the annotated images of each true class. Each array has shape (n_concepts, n_classes)."""

    annotated: Floats  # the concept's frequency; NaN without annotations
    predicted: Floats  # its mean predicted probability
    counts: Floats  # the number of images


def compute_class_means(probabilities: Floats, concept_labels: Floats, labels: Labels) -> ClassMeans:
    """Average (n_samples, n_concepts) `probabilities` and `concept_labels` by the class indices `labels`."""
    membership = np.eye(labels.max() + 1)[labels]
    is_annotated = ~np.isnan(concept_labels)
    counts = is_annotated.T @ membership
    return ClassMeans(
        compute_ratio((concept_labels == 1).T @ membership, counts),
        compute_ratio((probabilities * is_annotated).T @ membership, counts),
        counts,
    )


def find_inverted_concepts(means: ClassMeans, auroc: Estimate, jackknife: Jackknife) -> dict[int, list[int]]:
    """Find the concepts that are clearly below chance.

    Args:
        means: The concepts' means by class.
        auroc: (n_concepts,) within-class AUROC.
        jackknife: The samples' blocks.

    Returns:
        By concept index, the indices of the two classes whose priors are most likely wrong.
    """
    # Without Bonferroni's correction, 1 in 40 uninformative concepts would be reported.
    _, _, high = auroc.compute_interval(ERROR_RATE / len(auroc.score))
    has_low_auroc = (auroc.score <= 1 - MIN_AUROC) & (high < 0.5)
    inverted = {}
    for concept, (annotated, predicted, counts) in enumerate(zip(*means, strict=True)):
        if pair := _find_reversed_pair(annotated, predicted, jackknife.count_independent(counts)):
            inverted[concept] = pair
        elif has_low_auroc[concept]:
            ranking = np.argsort(-np.abs(annotated - predicted))
            inverted[concept] = ranking[counts[ranking] > 0][:2].tolist()
    return inverted


def classify_reliability(
    auroc: Interval, gain: Interval, is_inverted: bool, annotated_counts: Floats
) -> ConceptReliability:
    """Classify one concept.

    Args:
        auroc: Its within-class AUROC.
        gain: The paired gain of that AUROC over the better lookup.
        is_inverted: Whether `find_inverted_concepts` found it.
        annotated_counts: (n_classes,) numbers of annotated images.

    Returns:
        Its reliability.
    """
    if not annotated_counts.any():
        return ConceptReliability.UNCHECKED
    if is_inverted:
        return ConceptReliability.INVERTED
    if np.isnan(auroc.score):
        if annotated_counts[annotated_counts > 0].mean() >= MIN_ANNOTATIONS_PER_CLASS:
            return ConceptReliability.NO_VARIATION
        return ConceptReliability.TOO_FEW
    if auroc.score >= MIN_AUROC and auroc.low > 0.5 and gain.low > 0:
        return ConceptReliability.DISCRIMINATIVE
    # A concept below chance is not class-determined, even if the evidence for an inversion is too weak.
    is_precise = auroc.high - auroc.low < MAX_INTERVAL_WIDTH
    if is_precise and auroc.high >= 0.5 and (auroc.score < MIN_AUROC or gain.high < MIN_RELEVANT_GAIN):
        return ConceptReliability.CLASS_DETERMINED
    return ConceptReliability.TOO_FEW


def _find_reversed_pair(annotated: Floats, predicted: Floats, sample_sizes: Floats) -> list[int]:
    """Return the two classes that one concept's predictions order most clearly against its annotations."""
    first, second = np.nonzero(predicted[None, :] - predicted[:, None] >= MIN_PREDICTED_GAP)
    if not len(first):
        return []
    gaps = annotated[first] - annotated[second]
    positives = annotated * sample_sizes
    pooled = (positives[first] + positives[second]) / (sample_sizes[first] + sample_sizes[second])
    standard_errors = np.sqrt(pooled * (1 - pooled) * (1 / sample_sizes[first] + 1 / sample_sizes[second]))
    z_scores = np.where(gaps >= MIN_ANNOTATED_GAP, compute_ratio(gaps, standard_errors), 0)
    best = z_scores.argmax()
    if z_scores[best] < -ndtri(ERROR_RATE / 2 / len(first)):
        return []
    return [int(first[best]), int(second[best])]
