"""The definitions of the concept and class scores, each computed with its jackknife replicates."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcp_train.metrics.jackknife import BiasedEstimate, Estimate, Jackknife, compute_ratio
from pcp_train.outputs import ConceptPredictions, Floats, Labels

VARYING_FREQUENCY_RANGE = (0.05, 0.95)  # annotated frequencies at which a concept varies within a class
N_CALIBRATION_BINS = 10
MEAN_RANK_ERROR = 0.4  # the fraction of its pairs that a misranked sample is taken to have out of order


class Estimates(NamedTuple):
    """Estimates by score name."""

    overall: dict[str, Estimate]  # scalars
    by_column: dict[str, Estimate]  # of shape (n_concepts,) or (n_classes,)


def estimate_concept_scores(
    predictions: ConceptPredictions, concept_labels: Floats, labels: Labels, jackknife: Jackknife
) -> Estimates:
    """Estimate accuracy, F1, within-class AUROC and the Brier score.

    Args:
        predictions: The concept predictions.
        concept_labels: (n_samples, n_concepts) annotations, NaN where not annotated.
        labels: (n_samples,) indices of the classes within which AUROC is computed.
        jackknife: The samples' blocks.

    Returns:
        The overall estimates, and those of each concept.
    """
    probabilities, answers = predictions
    overall, by_concept = estimate_answer_scores(answers, concept_labels, jackknife)
    auroc = _estimate_within_class_auroc(probabilities, concept_labels, labels, jackknife)
    brier = jackknife.estimate_ratio(
        jackknife.compute_totals(np.nansum((probabilities - concept_labels) ** 2, axis=1)),
        jackknife.compute_totals((~np.isnan(concept_labels)).sum(axis=1)),
    )
    return Estimates(
        overall | {"within_class_auroc": auroc.average((-2, -1)), "brier": brier},
        by_concept | {"within_class_auroc": auroc.average()},
    )


def estimate_answer_scores(
    answers: NDArray[np.bool_], concept_labels: Floats, jackknife: Jackknife
) -> Estimates:
    """Estimate the accuracy and F1 of `answers` against `concept_labels`, with `jackknife`'s blocks."""
    is_annotated = ~np.isnan(concept_labels)
    correct = jackknife.compute_totals(answers == concept_labels)
    annotated = jackknife.compute_totals(is_annotated)
    f1 = _estimate_f1(answers & is_annotated, concept_labels == 1, jackknife)
    return Estimates(
        {
            "accuracy": jackknife.estimate_ratio(correct.sum(axis=1), annotated.sum(axis=1)),
            "f1": f1.average(),
        },
        {"accuracy": jackknife.estimate_ratio(correct, annotated), "f1": f1},
    )


def estimate_class_scores(
    predicted: Labels,
    labels: Labels,
    n_classes: int,
    jackknife: Jackknife,
    probabilities: Floats | None = None,
) -> Estimates:
    """Estimate the class scores. Each class is scored against the rest.

    Args:
        predicted: (n_samples,) predicted class indices.
        labels: (n_samples,) true class indices.
        n_classes: The number of classes.
        jackknife: The samples' blocks.
        probabilities: (n_samples, n_classes). If given, AUROC and the calibration error are estimated too.

    Returns:
        The overall estimates, and those of each class. Macro averages are over the classes that have samples.
    """
    is_predicted = np.eye(n_classes, dtype=bool)[predicted]
    is_true = np.eye(n_classes, dtype=bool)[labels]

    def estimate_rate(event: NDArray[np.bool_], condition: NDArray[np.bool_]) -> Estimate:
        return jackknife.estimate_ratio(
            jackknife.compute_totals(event & condition), jackknife.compute_totals(condition)
        )

    by_class = {
        "f1": _estimate_f1(is_predicted, is_true, jackknife),
        "sensitivity": estimate_rate(is_predicted, is_true),
        "specificity": estimate_rate(~is_predicted, ~is_true),
        "ppv": estimate_rate(is_true, is_predicted),
        "npv": estimate_rate(~is_true, ~is_predicted),
    }
    macro_f1 = by_class["f1"].average()
    overall = {
        "macro_f1": Estimate(macro_f1.replicates, macro_f1.sample_size / 2),  # an error counts in two classes
        "accuracy": estimate_rate(predicted == labels, np.ones(len(labels), bool)),
    }
    if probabilities is not None:
        by_class["auroc"] = Estimate.from_columns(
            [
                _estimate_auroc(scores, is_positive, jackknife.blocks, jackknife)
                for scores, is_positive in zip(probabilities.T, is_true.T, strict=True)
            ]
        )
        overall["macro_auroc"] = by_class["auroc"].average()
        overall["calibration_error"] = _estimate_calibration_error(probabilities, labels, jackknife)
    return Estimates(overall, by_class)


def aggregate_calibration_bins(
    probabilities: Floats, labels: Labels, jackknife: Jackknife
) -> tuple[Floats, Floats, Floats]:
    """Bin samples by their highest class probability, in bins of equal width.

    Args:
        probabilities: (n_samples, n_classes).
        labels: (n_samples,) true class indices.
        jackknife: The samples' blocks.

    Returns:
        The sample counts, summed confidences and correct counts, each (1 + n_blocks, N_CALIBRATION_BINS).
    """
    confidence = probabilities.max(axis=1)
    bins = np.minimum(confidence * N_CALIBRATION_BINS, N_CALIBRATION_BINS - 1).astype(int)
    in_bin = np.eye(N_CALIBRATION_BINS)[bins]
    is_correct = probabilities.argmax(axis=1) == labels
    return (
        jackknife.compute_totals(in_bin),
        jackknife.compute_totals(in_bin * confidence[:, None]),
        jackknife.compute_totals(in_bin * is_correct[:, None]),
    )


def _estimate_calibration_error(probabilities: Floats, labels: Labels, jackknife: Jackknife) -> Estimate:
    """Estimate the top-label expected calibration error (Guo et al., 2017)."""
    counts, confidence, correct = aggregate_calibration_bins(probabilities, labels, jackknife)
    n_samples = counts.sum(axis=1)
    sample_size = jackknife.count_independent(n_samples[0])
    gaps = Estimate(compute_ratio(correct - confidence, n_samples[:, None]), sample_size)
    replicates = np.abs(gaps.replicates).sum(axis=1)
    # Sampling error inflates each bin's absolute gap, even if the model is perfectly calibrated.
    debiased = np.sqrt(np.maximum(gaps.score**2 - gaps.variance, 0)).sum()
    return BiasedEstimate(replicates, sample_size, float(replicates[0] - debiased))


def _estimate_f1(
    is_predicted: NDArray[np.bool_], is_true: NDArray[np.bool_], jackknife: Jackknife
) -> Estimate:
    """Estimate each column's F1, which is undefined if the column has no true sample."""
    positives = jackknife.compute_totals(is_true)
    denominator = np.where(positives[0] > 0, positives + jackknife.compute_totals(is_predicted), 0)
    return jackknife.estimate_ratio(2 * jackknife.compute_totals(is_predicted & is_true), denominator)


def _estimate_within_class_auroc(
    probabilities: Floats, concept_labels: Floats, labels: Labels, jackknife: Jackknife
) -> Estimate:
    """Estimate (n_concepts, n_classes) AUROCs, which are NaN where the concept does not vary in the class."""
    shape = (concept_labels.shape[1], labels.max() + 1)
    replicates = np.full((1 + jackknife.n_blocks, *shape), np.nan)
    sample_size = np.full(shape, np.nan)
    minimum, maximum = VARYING_FREQUENCY_RANGE
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        blocks = jackknife.blocks[rows]
        scores = np.ascontiguousarray(probabilities[rows].T)
        annotations = np.ascontiguousarray(concept_labels[rows].T)
        is_annotated = ~np.isnan(annotations)
        frequencies = compute_ratio(np.nansum(annotations, axis=1), is_annotated.sum(axis=1))
        for concept in np.flatnonzero((frequencies >= minimum) & (frequencies <= maximum)):
            mask = is_annotated[concept]
            auroc = _estimate_auroc(
                scores[concept][mask], annotations[concept][mask] == 1, blocks[mask], jackknife
            )
            replicates[:, concept, label] = auroc.replicates
            sample_size[concept, label] = auroc.sample_size
    return Estimate(replicates, sample_size)


def _estimate_auroc(
    scores: Floats, is_positive: NDArray[np.bool_], blocks: Labels, jackknife: Jackknife
) -> Estimate:
    """Estimate the AUROC of `scores`, counting a tie as half.

    The replicates come from the placement values (DeLong et al., 1988), so one sort serves all blocks.
    """
    order = scores.argsort()
    positives = order[is_positive[order]]
    negatives = order[~is_positive[order]]
    if not (len(positives) and len(negatives)):
        return Estimate(np.full(1 + jackknife.n_blocks, np.nan), np.array(np.nan))
    positive_placements = _compute_placements(scores[positives], scores[negatives])
    negative_placements = 1 - _compute_placements(scores[negatives], scores[positives])
    auroc = positive_placements.mean()
    replicates = np.full(1 + jackknife.n_blocks, auroc)
    for indices, placements in ((positives, positive_placements), (negatives, negative_placements)):
        deviations = np.bincount(blocks[indices], placements - auroc, jackknife.n_blocks)
        remaining = len(indices) - np.bincount(blocks[indices], minlength=jackknife.n_blocks)
        # Without its only positive or negative, the AUROC is undefined, and drops out of a mean.
        replicates[1:] -= compute_ratio(deviations, remaining)
    sample_size = jackknife.count_independent(min(len(positives), len(negatives)))
    return Estimate(replicates, sample_size / MEAN_RANK_ERROR)


def _compute_placements(scores: Floats, sorted_reference: Floats) -> Floats:
    """Return the fraction of `sorted_reference` that is below each of `scores`, counting a tie as half."""
    ranks = sorted_reference.searchsorted(scores, "left") + sorted_reference.searchsorted(scores, "right")
    return ranks / (2 * len(sorted_reference))
