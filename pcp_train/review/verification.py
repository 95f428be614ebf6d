"""Scores on the reader's answers for held-out images: before the review, after it, and of the lookup."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pcp_priors.text import format_count
from pcp_train.evaluation.folds import get_patient_ids
from pcp_train.metrics.jackknife import Estimate, Interval, Jackknife
from pcp_train.metrics.scores import to_interval_record
from pcp_train.metrics.summary import DIAGNOSIS_LOOKUPS, Scorer
from pcp_train.model import Model
from pcp_train.outputs import Features
from pcp_train.review.answers import encode_annotations
from pcp_train.review.errors import TaskPendingError
from pcp_train.review.predictions import get_run_predictions
from pcp_train.review.sequence import VERIFICATION_FRACTION, AnnotationSequence
from pcp_train.review.worker import Worker
lazy from pcp_train.fitting import fit_estimator

SCORE_NAMES = ("f1", "accuracy", "within_class_auroc")
CURVE_COUNTS = (10, 25, 50, 100, 200, 400, 800)  # training answers at which the curve has a point
MIN_VERIFIED_IMAGES = 10  # with fewer, a variance estimate is too unstable for a verdict
MIN_RELEVANT_DIFFERENCE = 0.03  # in F1
NO_RESERVE_NOTICE = (
    "This run has no held-out images, so nothing can be verified here. To get some, repeat the run without "
    '--folds and with some rows of the split "test", or with no split column. Your training answers carry '
    "over with --examples."
)

type Scores = dict[str, Estimate]


class Verifier:
    """Refits the model on the training answers of `sequence` through `worker`, and scores it."""

    def __init__(self, sequence: AnnotationSequence, worker: Worker) -> None:
        self._sequence = sequence
        self._run = sequence.run
        self._worker = worker
        self._fit_cache: dict[Any, Any] = {}

    def describe_results(self) -> dict[str, Any]:
        """Return the content of the results screen. `is_complete` is False while refits are running."""
        run, sequence = self._run, self._sequence
        training = encode_annotations(sequence.list_training_annotations(), run.table)
        notices = [notice for notice in [self._get_refit_notice()] if notice]
        results = {"training_count": len(training), "verified_count": 0, "notices": notices}
        results |= {"is_complete": True, "curve": [], "lookup": None, "verdicts": []}
        if not sequence.reserve:
            return results | {"notices": [NO_RESERVE_NOTICE]}
        if run.manifest.source == run.directory / "split.csv":
            notices.append(
                "The run's manifest was not found, so images of one patient count as independent and the "
                "intervals may be too narrow. Restart the review with the manifest as --data."
            )
        if (scorer := self.score_model(run.predictor.model)) is None:
            return results | {"verdicts": [self._format_shortage(0, MIN_VERIFIED_IMAGES)]}

        counts = [count for count in CURVE_COUNTS if count < len(training)] + [len(training)]
        if training.empty or self._get_refit_notice():
            counts = []
        models = self._get_refitted_models(training, counts)
        scorers = {0: scorer} | {count: self.score_model(model) or scorer for count, model in models.items()}
        curve = {count: _get_scores(scorers[count], "concepts") for count in sorted(scorers)}
        lookups = [_get_scores(scorer, source) for source in DIAGNOSIS_LOOKUPS]
        best_lookup = {
            name: max((each[name] for each in lookups), key=lambda estimate: float(estimate.score))
            for name in SCORE_NAMES
        }
        n_verified, now = len(scorer.labels), curve[max(curve)]["f1"]
        subject = "the model now" if models else "the model"
        differences = [now.compare_with(each["f1"]) for each in lookups]
        comparisons = {"the lookup": Interval(*np.min(differences, axis=0))}
        if models:
            comparisons["the model before"] = now.compare_with(curve[0]["f1"])
        verdicts = [self._describe_difference(subject, *each, n_verified) for each in comparisons.items()]
        return results | {
            "verified_count": n_verified,
            "is_complete": len(models) == len(counts),
            "curve": [{"count": count, **_to_records(scores)} for count, scores in curve.items()],
            "lookup": _to_records(best_lookup),
            "verdicts": [*dict.fromkeys(verdicts)],
        }

    def score_model(self, model: Model) -> Scorer | None:
        """Return a scorer of `model` on the verification answers, or None if there are none.

        Raises:
            TaskPendingError: The features are being loaded.
        """
        run = self._run
        labels = encode_annotations(self._sequence.list_verification_annotations(), run.table)
        labels = labels.where(labels.isin([0, 1])).dropna(how="all")  # readers who disagree give no truth
        if labels.empty:
            return None
        predictions = get_run_predictions(run, self._worker)
        rows = self._worker.get_result(("rows",), lambda: run.dataset.manifest.rows)
        indices = run.get_indices(labels)
        is_scored = rows["scored"].to_numpy()[indices] & predictions.is_readable[indices]
        if not is_scored.any():
            return None
        indices = indices[is_scored]
        return Scorer(
            model.predict(predictions.features[indices]),
            run.diagnosis_labels[indices],
            labels.to_numpy()[is_scored],
            Jackknife(get_patient_ids(rows.iloc[indices])),
        )

    def _get_refit_notice(self) -> str | None:
        if self._run.takes_examples:
            return self._run.refit_error
        return (
            f'The method "{self._run.predictor.model.settings.method}" does not learn from examples, so only '
            "the run's own model is scored here. Finish trains the default method on your answers."
        )

    def _get_refitted_models(self, training: pd.DataFrame, counts: list[int]) -> dict[int, Model]:
        """Return the finished refits on the first `counts` rows of `training`. The last is always there."""
        features = get_run_predictions(self._run, self._worker).features
        subsets = {count: training.iloc[:count] for count in reversed(counts)}
        keys = {count: ("refit", *rows.index, rows.to_numpy().tobytes()) for count, rows in subsets.items()}
        self._worker.discard_tasks(lambda key: key[0] == "refit" and key not in keys.values())
        models = {}
        for count, labels in subsets.items():
            try:
                models[count] = self._worker.get_result(keys[count], partial(self._refit, features, labels))
            except TaskPendingError:
                if count == len(training):
                    raise
        return models

    def _refit(self, features: Features, labels: pd.DataFrame) -> Model:
        run, progress = self._run, self._worker.report_progress
        progress("Learning from the answers", 0, len(labels))
        examples = run.merge_examples(labels).reindex(run.digests).to_numpy(copy=True)
        examples[~run.is_training] = np.nan
        dataset = run.dataset
        is_readable = get_run_predictions(run, self._worker).is_readable
        rows = dataset.manifest.rows.assign(split=dataset.manifest.rows["split"].where(is_readable, ""))
        dataset = replace(dataset, manifest=replace(dataset.manifest, rows=rows), examples=examples)
        # Only concepts are scored, so the fastest classifier suffices.
        settings = run.predictor.model.settings.derive(classifier="cbm", sensitivity=None, positive=None)
        return fit_estimator(dataset, features, settings, progress, cache=self._fit_cache).model_

    def _describe_difference(self, subject: str, baseline: str, difference: Interval, n_verified: int) -> str:
        score, low, high = map(float, difference)
        if n_verified < MIN_VERIFIED_IMAGES or math.isnan(low):
            return self._format_shortage(n_verified, max(MIN_VERIFIED_IMAGES, n_verified + 1))
        figures = f"F1 {score:+z.2f}, 95% interval {low:+z.2f} to {high:+z.2f}"
        if low > 0 or high < 0:
            return (
                f"{subject.capitalize()} is {'better' if low > 0 else 'worse'} than {baseline} ({figures})."
            )
        if max(-low, high) < MIN_RELEVANT_DIFFERENCE:
            return f"{subject.capitalize()} is about as good as {baseline} ({figures})."
        # The interval's radius shrinks with the square root of the sample size.
        target_radius = max(abs(score), MIN_RELEVANT_DIFFERENCE - abs(score))
        required = n_verified * ((high - low) / 2 / target_radius) ** 2
        question = f" whether {subject} is better than {baseline} ({figures})"
        return self._format_shortage(n_verified, max(math.ceil(required), n_verified + 1), question)

    def _format_shortage(self, n_verified: int, n_required: int, question: str = "") -> str:
        n_missing = 5 * math.ceil((n_required - n_verified) / 5)
        n_remaining = len(self._sequence.reserve) - n_verified
        lead = f"Too few held-out answers to tell{question}. About {n_missing:,} more would"
        lead += " do" if question else " allow a first comparison"
        if n_required - n_verified > n_remaining:
            return f"{lead}, but the test split has only {format_count(n_remaining, 'more image')}."
        return f"{lead}: about {round(n_missing / VERIFICATION_FRACTION):,} more images in Annotate."


def _get_scores(scorer: Scorer, source: str) -> Scores:
    return {name: scorer.concept_estimates[source].overall[name] for name in SCORE_NAMES}


def _to_records(scores: Scores) -> dict[str, Any]:
    return {name: to_interval_record(estimate.compute_interval()) for name, estimate in scores.items()}
