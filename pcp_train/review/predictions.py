"""The features of all of a run's images, and its model's predictions for them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pcp_train.outputs import Features, Floats, Labels
from pcp_train.progress import Progress
from pcp_train.review.reviewed_run import ReviewedRun
from pcp_train.review.worker import Worker

CHUNK_SIZE = 2048  # images; bounds the memory of float64 inference


@dataclass(frozen=True, eq=False)
class RunPredictions:
    """Each array has a row for each image index. The rows of unreadable images are meaningless."""

    is_readable: NDArray[np.bool_]
    features: Features
    labels: Labels  # predicted diagnoses
    confidences: Floats  # their probabilities
    concept_probabilities: NDArray[np.float32]  # (n_images, n_concepts)
    concept_answers: NDArray[np.bool_]
    ood_scores: Floats  # NaN if the run has no detector


def get_run_predictions(run: ReviewedRun, worker: Worker) -> RunPredictions:
    """Return the predictions of `run`, or raise `TaskPendingError` while `worker` computes them."""
    return worker.get_result(("predictions",), partial(_predict_images, run, worker.report_progress))


def _predict_images(run: ReviewedRun, progress: Progress) -> RunPredictions:
    n_images = len(run.rows)
    features, is_readable = run.extract_features(np.arange(n_images), progress)
    if not is_readable.all():
        features = features[np.maximum(is_readable.cumsum() - 1, 0)]
    chunks = []
    for start in range(0, n_images, CHUNK_SIZE):
        progress("Predicting", start, n_images)
        prediction = run.predictor.model.predict(features[start : start + CHUNK_SIZE])
        assert prediction.concepts is not None
        labels, ood_scores = prediction.labels, prediction.ood_scores
        chunks.append(
            (
                labels,
                prediction.class_probabilities[np.arange(len(labels)), labels],
                prediction.concepts.probabilities.astype(np.float32),
                prediction.concepts.answers,
                np.full(len(labels), np.nan) if ood_scores is None else ood_scores,
            )
        )
    return RunPredictions(is_readable, features, *map(np.concatenate, zip(*chunks, strict=True)))
