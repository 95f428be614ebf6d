"""All scores of one prediction: the classes, the concepts beside the lookups, and the distribution shift."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.metrics.estimates import Estimates, estimate_concept_scores
from pcp_train.metrics.jackknife import Estimate, Interval, Jackknife
from pcp_train.metrics.reliability import (
    ConceptReliability,
    classify_reliability,
    compute_class_means,
    find_inverted_concepts,
)
from pcp_train.metrics.scores import (
    Record,
    build_concept_record,
    build_record,
    compute_class_scores,
    estimate_macro_f1,
    to_interval_record,
)
from pcp_train.outputs import Floats, Labels, Prediction

DIAGNOSIS_LOOKUPS = ("lookup", "hard_lookup")  # fields of `Prediction`; a score must beat both
CONCEPT_SOURCES = ("concepts", *DIAGNOSIS_LOOKUPS, "subtype_lookup")
LOSSES = frozenset({"brier"})  # scores for which lower is better


def score_prediction(prediction: Prediction, labels: Sequence[str], concept_labels: Floats) -> Record:
    """Score `prediction` without intervals, against the class names `labels` and the `concept_labels`.

    Returns:
        The `classes`, `concepts` and `lookup` of metrics.json.
    """
    true_labels = get_parent_indices(prediction.table, labels)
    jackknife = Jackknife.from_single_block(len(labels))
    return Scorer(prediction, true_labels, concept_labels, jackknife, ("concepts", "lookup")).build_scores()


def build_unscored_record(prediction: Prediction) -> Record:
    """Return the record of a `prediction` for which there is nothing to score."""
    has_concepts = prediction.concepts is not None
    return {
        "verdict": "concepts unverified" if has_concepts else "no concepts",
        **dict.fromkeys(["classes", *CONCEPT_SOURCES]),
        "trust": dict.fromkeys(
            prediction.table.ids if has_concepts else (), ConceptReliability.UNCHECKED.value
        ),
        "inverted": {},
    }


@dataclass(frozen=True)
class Scorer:
    """Scores a prediction of at least one sample. Each estimate is computed once.

    Attributes:
        prediction: The model's output.
        labels: (n_samples,) indices of the true diagnoses.
        concept_labels: (n_samples, n_concepts) annotations, NaN where not annotated.
        jackknife: The samples' blocks.
        sources: The fields of `prediction` whose concepts are scored.
    """

    prediction: Prediction
    labels: Labels
    concept_labels: Floats
    jackknife: Jackknife
    sources: tuple[str, ...] = CONCEPT_SOURCES

    @cached_property
    def concept_estimates(self) -> dict[str, Estimates]:
        """By source. Empty without concepts or annotations."""
        if self.prediction.concepts is None or np.isnan(self.concept_labels).all():
            return {}
        return {
            source: estimate_concept_scores(predictions, self.concept_labels, self.labels, self.jackknife)
            for source in self.sources
            if (predictions := getattr(self.prediction, source)) is not None
        }

    @cached_property
    def headline_estimates(self) -> dict[str, Estimate]:
        """Class macro F1 and the overall concept scores, by their names in `intervals`."""
        n_classes = self.prediction.class_probabilities.shape[1]
        estimates = {
            "class_f1": estimate_macro_f1(self.prediction.labels, self.labels, n_classes, self.jackknife)
        }
        for source, (overall, _) in self.concept_estimates.items():
            estimates |= {f"{source.removesuffix('s')}_{name}": each for name, each in overall.items()}
        return estimates

    def build_scores(self) -> Record:
        """Return the class scores, and the concept scores of each source: None if there are none."""
        prediction = self.prediction
        diagnoses = get_diagnoses(prediction.table)
        scores = dict.fromkeys(self.sources) | {
            "classes": compute_class_scores(
                prediction.labels, self.labels, diagnoses, self.jackknife, prediction.class_probabilities
            )
        }
        for source, estimates in self.concept_estimates.items():
            scores[source] = build_concept_record(estimates, self.concept_labels, prediction.table.ids)
        return scores

    def build_full_record(self) -> Record:
        """Return the scores with the gains over the lookups, each concept's reliability and the shift."""
        headline = self.headline_estimates
        record = build_unscored_record(self.prediction) | self.build_scores()
        record["shift"] = self._summarize_shift()
        record["intervals"] = {
            name: to_interval_record(estimate.compute_interval()) for name, estimate in headline.items()
        }
        record["over_lookup"] = {
            name: to_interval_record(estimate.compare_with(headline[name.replace("concept", "lookup")]))
            for name, estimate in headline.items()
            if name.startswith("concept")
        }
        if not self.concept_estimates:
            return record
        record["verdict"] = "concepts scored against annotations"
        for source in self.concept_estimates.keys() - DIAGNOSIS_LOOKUPS:
            record[source] |= build_record(self._compute_gains(source, "overall"))
        gains = self._compute_gains("concepts", "by_column")
        for index, scores in enumerate(record["concepts"]["by_concept"].values()):
            scores |= build_record(gains, index)
        return record | self._classify_concepts(gains["within_class_auroc_gain"])

    def _compute_gains(self, source: str, level: str) -> dict[str, Interval]:
        """Return the paired differences between `source` and the better lookup, for each score of `level`.

        Each limit is the less favorable of the two lookups', so a gain is clear only if it is over both.
        """
        gains = {}
        for name, estimate in getattr(self.concept_estimates[source], level).items():
            differences = [
                estimate.compare_with(getattr(self.concept_estimates[lookup], level)[name])
                for lookup in DIAGNOSIS_LOOKUPS
            ]
            select_worse = np.max if name in LOSSES else np.min
            gains[f"{name}_gain"] = Interval(*select_worse(differences, axis=0))
        return gains

    def _classify_concepts(self, auroc_gain: Interval) -> Record:
        assert self.prediction.concepts
        table = self.prediction.table
        diagnoses = get_diagnoses(table)
        auroc = self.concept_estimates["concepts"].by_column["within_class_auroc"]
        means = compute_class_means(self.prediction.concepts.probabilities, self.concept_labels, self.labels)
        inverted = find_inverted_concepts(means, auroc, self.jackknife)
        aurocs = np.column_stack(auroc.compute_interval())
        gains = np.column_stack(auroc_gain)
        return {
            "trust": {
                concept_id: classify_reliability(
                    Interval(*aurocs[index]), Interval(*gains[index]), index in inverted, means.counts[index]
                ).value
                for index, concept_id in enumerate(table.ids)
            },
            "inverted": {
                table.ids[index]: {
                    diagnoses[label]: {
                        "annotated": float(means.annotated[index, label]),
                        "predicted": float(means.predicted[index, label]),
                    }
                    for label in labels
                }
                for index, labels in inverted.items()
            },
        }

    def _summarize_shift(self) -> Record | None:
        scores, is_ood = self.prediction.ood_scores, self.prediction.is_ood
        if scores is None or is_ood is None:
            return None
        rate = self.jackknife.estimate_ratio(
            self.jackknife.compute_totals(is_ood), self.jackknife.compute_totals(np.ones(len(is_ood)))
        )
        return {
            "median_ood_score": float(np.median(scores)),
            "out_of_distribution": int(is_ood.sum()),
            **build_record({"out_of_distribution_rate": rate.compute_interval()}),
        }
