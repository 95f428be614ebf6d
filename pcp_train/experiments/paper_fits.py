"""Fits and scores the rows of the paper's tables. Each result is cached in the job's work directory."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from pcp_priors.io.files import compute_sha256
from pcp_train.data.dataset import SplitDataset
from pcp_train.decisions import decide_concepts
from pcp_train.experiments.paper_rows import FIT_SETTINGS, PaperRow
from pcp_train.hierarchy import get_parent_indices
from pcp_train.metrics.scores import compute_concept_scores
from pcp_train.outputs import ConceptPredictions
from pcp_train.progress import Progress, rename_progress
from pcp_train.storage.resume import Job
lazy from pcp_train.evaluation.assessment import evaluate_folds
lazy from pcp_train.experiments.zero_shot import load_vision_language_model, predict_zero_shot
lazy from pcp_train.features.pipeline import ExtractedFeatures, extract_training_features
lazy from pcp_train.fitting import DatasetFit, fit_dataset, fit_estimator
lazy from pcp_train.training.distributed import DistributedContext

type Scores = dict[str, Any]


@dataclass(frozen=True)
class RowScorer:
    """Scores rows on `datasets`, which are folds of one data set. Features are extracted on first use."""

    datasets: Sequence[SplitDataset]
    job: Job
    progress: Progress
    trust_remote_code: bool

    @cached_property
    def context(self) -> DistributedContext:
        return DistributedContext(self.job.settings)

    def score_trained_rows(self, fit_name: str, rows: Sequence[PaperRow], seed: int) -> dict[str, Scores]:
        """Return the scores of `rows` by name. They share the concept predictor `fit_name` with `seed`."""
        name = f"{fit_name}-seed{seed}"
        settings = self.job.settings.derive(seed=seed, **FIT_SETTINGS[fit_name])
        checkpoint_directory = self.job.work_directory / name

        def get_fold_progress(fold: int) -> Progress:
            suffix = f", fold {fold + 1}" if len(self.datasets) > 1 else ""
            return rename_progress(self.progress, f"{{}} ({name}{suffix})")

        @cache
        def fit_fold(fold: int) -> DatasetFit:
            checkpoint = checkpoint_directory / f"{fold}.pt"
            extracted = self._fold_features[fold]
            return fit_dataset(self.datasets[fold], extracted, settings, checkpoint, get_fold_progress(fold))

        def score_row(row: PaperRow) -> Scores:
            folds = []
            for fold, dataset in enumerate(self.datasets):
                fit = fit_fold(fold)
                estimator = fit.estimator
                if row.classifier != settings.classifier:
                    estimator = fit_estimator(
                        dataset,
                        fit.features,
                        settings.derive(classifier=row.classifier),
                        get_fold_progress(fold),
                        concept_fit=estimator.concept_fit_,
                    )
                folds.append((dataset, estimator.model_, fit.features))
            return evaluate_folds(folds)

        scores = {
            row.name: self._load_or_compute(f"{name}-{row.classifier}", partial(score_row, row))
            for row in rows
        }
        if rows and self.job.is_writer:
            shutil.rmtree(checkpoint_directory, ignore_errors=True)
        return scores

    def score_zero_shot(self, model_name: str) -> Scores:
        """Return the concept scores of the vision-language model `model_name` on all test images."""

        def compute_scores() -> Scores:
            datasets = self.datasets
            table = datasets[0].table
            model = load_vision_language_model(model_name, self.context.device, self.trust_remote_code)
            files = [dataset.files[index] for dataset in datasets for index in dataset.scored_indices]
            training_files = [datasets[0].files[index] for index in datasets[0].get_split_indices("train")]
            probabilities = predict_zero_shot(
                model, files, table, self.job.settings.crop, self.context.dtype, self.progress, training_files
            )
            predictions = ConceptPredictions(probabilities, decide_concepts(probabilities, table))
            concept_labels = np.concatenate(
                [dataset.get_concept_labels(dataset.scored_indices, table) for dataset in datasets]
            )
            labels = get_parent_indices(
                table, [label for dataset in datasets for label in dataset.get_labels(dataset.scored_indices)]
            )
            return {"concepts": compute_concept_scores(predictions, concept_labels, labels, table.ids)}

        return self._load_or_compute(f"zero-shot-{compute_sha256(model_name.encode())[:12]}", compute_scores)

    @cached_property
    def _fold_features(self) -> list[ExtractedFeatures]:
        """Each fold's preprocessing is estimated on its own training images. Equal ones share the cache."""
        return [
            extract_training_features(
                dataset.files,
                self.job.settings,
                self.context,
                self.progress,
                training_indices=dataset.get_split_indices("train"),
            )
            for dataset in self.datasets
        ]

    def _load_or_compute(self, name: str, compute_scores: Callable[[], Scores]) -> Scores:
        scores: Scores | None = self.job.read_cached(f"{name}.json", json.loads)
        if scores is None:
            scores = compute_scores()
            self.job.write_cached(f"{name}.json", json.dumps(scores, indent=2).encode())
        return scores
