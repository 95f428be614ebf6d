"""Runs the fits of a noise study. Each result is cached on disk, and slow fits run in parallel."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray

from pcp_priors.io.files import compute_sha256
from pcp_train.data.dataset import SplitDataset
from pcp_train.experiments.noise_results import EvaluationSet, NoiseTrial, TrialResult
from pcp_train.outputs import Features, Floats
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import Settings
from pcp_train.storage.resume import Job
lazy from pcp_train.experiments.cell_sensitivity import compute_cell_sensitivity
lazy from pcp_train.features.pipeline import extract_training_features
lazy from pcp_train.fitting import fit_estimator
lazy from pcp_train.metrics.summary import score_prediction
lazy from pcp_train.training.distributed import DistributedContext

MAX_WORKERS = 8  # each imports torch, and uses about 1 GB
MIN_PARALLEL_WORKLOAD = 2_000_000  # fits times images times epochs; starting a worker takes seconds


@dataclass(frozen=True)
class NoiseFitter:
    """Fits tables on one set of features, which is extracted only if a result is not cached."""

    dataset: SplitDataset
    evaluation_set: EvaluationSet
    job: Job
    progress: Progress
    _estimator_cache: dict[Any, Any] = field(default_factory=dict)

    def fit_trials(self, trials: Sequence[NoiseTrial]) -> dict[str, TrialResult]:
        """Return the result of each of `trials`, by its `key`."""
        results = {}
        pending = []
        for key, trial in {trial.key: trial for trial in trials}.items():
            if arrays := self.job.read_cached(f"{key}.npz", _decode_arrays):
                results[key] = TrialResult(*arrays)
            else:
                pending.append(trial)
        if not pending:
            return results
        settings = self.job.settings
        features, test_features = self._features
        workload = len(pending) * len(features) * settings.used_values.get("epochs", 0)
        worker_count = min(joblib.cpu_count(), MAX_WORKERS) if workload > MIN_PARALLEL_WORKLOAD else 1
        fits = joblib.Parallel(worker_count, return_as="generator_unordered", batch_size=1)(
            joblib.delayed(_fit_trial)(
                self.dataset,
                features,
                self.evaluation_set,
                test_features,
                trial,
                settings,
                self._estimator_cache,
            )
            for trial in pending
        )
        for done, (key, result) in enumerate(fits, 1):
            results[key] = result
            self.job.write_cached(f"{key}.npz", _encode_arrays(*result))
            self.progress("Fitting", done, len(pending))
        return results

    def rank_cells(self, alternatives: Sequence[Floats]) -> Floats:
        """Return the result of `compute_cell_sensitivity` for `alternatives`."""
        table = self.dataset.table
        key = compute_sha256(repr((table.classes, table.ids)).encode() + np.array(alternatives).tobytes())
        name = f"cells-{key[:16]}.npz"
        if arrays := self.job.read_cached(name, _decode_arrays):
            return arrays[0]
        sensitivity = compute_cell_sensitivity(
            self.dataset,
            self._features[0],
            self.job.settings,
            alternatives,
            self._estimator_cache,
            self.progress,
        )
        self.job.write_cached(name, _encode_arrays(sensitivity))
        return sensitivity

    @cached_property
    def _features(self) -> tuple[Features, Features]:
        """The features of `dataset`, and those of `evaluation_set`."""
        features = extract_training_features(
            [*self.dataset.files, *self.evaluation_set.files],
            self.job.settings,
            DistributedContext(self.job.settings),
            self.progress,
            training_indices=self.dataset.get_split_indices("train"),
        ).features
        return features[: len(self.dataset.files)], features[len(self.dataset.files) :]


def _fit_trial(
    dataset: SplitDataset,
    features: Features,
    evaluation_set: EvaluationSet,
    test_features: Features,
    trial: NoiseTrial,
    settings: Settings,
    cache: dict[Any, Any],
) -> tuple[str, TrialResult]:
    dataset = replace(dataset, table=trial.table)
    estimator = fit_estimator(
        dataset, features, settings.derive(seed=trial.seed), ignore_progress, cache=cache
    )
    prediction = estimator.model_.predict(test_features)
    assert prediction.concepts
    scores = score_prediction(prediction, evaluation_set.labels, evaluation_set.concept_labels)
    values = [
        *map((scores["concepts"] or {}).get, ("f1", "accuracy", "within_class_auroc")),
        (scores["lookup"] or {}).get("f1"),
        scores["classes"]["macro_f1"],
    ]
    return trial.key, TrialResult(np.array(values, dtype=float), prediction.concepts.answers)


def _encode_arrays(*arrays: NDArray[Any]) -> bytes:
    content = io.BytesIO()
    np.savez(content, *arrays)  # a zip file, whose CRCs are verified on reading
    return content.getvalue()


def _decode_arrays(content: bytes) -> list[NDArray[Any]]:
    with np.load(io.BytesIO(content)) as arrays:
        return [*arrays.values()]
