"""The fitted model: features to concepts to a class."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pcp_priors import PriorTable
from pcp_priors.text import get_indices
from pcp_train.classifiers.base import Classification, ConceptInput, LabelPredictor
from pcp_train.decisions import apply_interventions, decide_concepts
from pcp_train.features.backbone import Backbone
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.methods.base import ConceptPredictor
from pcp_train.novelty import NoveltyDetector
from pcp_train.outputs import ConceptPredictions, Features, Floats, Labels, Prediction
from pcp_train.settings import Settings


class Model(nn.Module):
    """A concept predictor followed by a classifier.

    The weights are in the order of `sorted_table`, so the order of the user's table has no effect. `predict`
    returns the order of `table`; all other methods use that of `sorted_table`. Inference is in float64, so
    that the batch size does not affect rounding.
    """

    class_thresholds: Tensor  # (n_diagnoses,): see `decide_classes`
    class_counts: Tensor  # (n_classes,) training samples, which weight the subtypes of a diagnosis

    def __init__(
        self,
        table: PriorTable,
        settings: Settings,
        concept_predictor: ConceptPredictor,
        label_predictor: LabelPredictor,
        novelty_detector: NoveltyDetector | None,
    ) -> None:
        super().__init__()
        self.table = table
        self.sorted_table = label_predictor.table
        self.settings = settings
        self.concept_predictor = concept_predictor
        self.label_predictor = label_predictor
        self.novelty_detector = novelty_detector
        self.register_buffer("class_counts", torch.ones(len(table.classes)))
        self.register_buffer("class_thresholds", torch.zeros(len(get_diagnoses(table))))
        self.double().requires_grad_(False)

    @classmethod
    def from_weights(cls, table: PriorTable, settings: Settings, weights: Mapping[str, Tensor]) -> Self:
        """Rebuild the model whose `state_dict` is `weights`. The detector and `class_counts` are optional."""
        weights = {"class_counts": torch.ones(len(table.classes), dtype=torch.double), **weights}
        basis = weights.get("novelty_detector.basis")
        n_features = len(weights["concept_predictor.feature_mean"])
        with torch.device("meta"):
            concept_predictor = settings.method_spec.load_class()(n_features, *table.priors.shape, settings)
            label_predictor = settings.classifier_spec.load_class()(table.sort(), settings)
            detector = None if basis is None else NoveltyDetector(*basis.shape)
            model = cls(table, settings, concept_predictor, label_predictor, detector)
        model.load_state_dict(weights, assign=True)
        return model

    @property
    def predicts_concepts(self) -> bool:
        return self.settings.method_spec.predicts_concepts

    def predict(self, features: Features) -> Prediction:
        """Predict concepts and diagnoses from (n_samples, n_features) `features`."""
        table, sorted_table = self.table, self.sorted_table
        ood_scores, is_ood = self.detect_novelty(features)
        concepts = self.predict_concepts(features)
        class_probabilities, questions = self.classify(concepts)
        concept_order = get_indices(table.ids, sorted_table.ids)
        diagnosis_order = get_indices(get_diagnoses(table), get_diagnoses(sorted_table))

        def build_predictions(probabilities: Tensor) -> ConceptPredictions:
            answers = self.decide_concepts(probabilities)
            return ConceptPredictions(
                probabilities.numpy()[:, concept_order], answers.numpy()[:, concept_order]
            )

        labels = self.decide_classes(class_probabilities)
        diagnosis_probabilities = self.label_predictor.sum_by_diagnosis(class_probabilities)[
            :, diagnosis_order
        ]
        diagnosis_priors = self._compute_diagnosis_priors()[diagnosis_order]
        has_subtypes = len(diagnosis_order) < len(table.classes)
        return Prediction(
            table=table,
            labels=labels,
            class_probabilities=diagnosis_probabilities.numpy(),
            concepts=build_predictions(self.shrink_toward_lookup(concepts, class_probabilities, ood_scores))
            if self.predicts_concepts
            else None,
            lookup=build_predictions(diagnosis_probabilities @ diagnosis_priors),
            hard_lookup=build_predictions(diagnosis_priors).select_rows(labels),
            subtype_lookup=build_predictions(class_probabilities @ torch.tensor(sorted_table.priors))
            if has_subtypes
            else None,
            questions=questions,
            ood_scores=ood_scores,
            is_ood=is_ood,
        )

    def predict_concepts(self, features: Features) -> Tensor:
        """Return the (n_samples, n_concepts) probabilities of `features`, as the classifier sees them."""
        return self.concept_predictor.predict_proba(features)

    def detect_novelty(self, features: Features) -> tuple[Floats, NDArray[np.bool_]] | tuple[None, None]:
        """Return the out-of-distribution scores of `features`, and which exceed the threshold."""
        if self.novelty_detector is None:
            return None, None
        scores = self.novelty_detector.compute_scores(features)
        return scores.numpy(), (scores > self.novelty_detector.threshold).numpy()

    def decide_concepts(self, concepts: Tensor) -> Tensor:
        """Return the boolean answers for the (n_samples, n_concepts) probabilities `concepts`."""
        weights = self.concept_predictor.decision_weights.numpy()
        return torch.from_numpy(decide_concepts(concepts.numpy(), self.sorted_table, weights))

    def build_classifier_input(self, concepts: Tensor, interventions: Floats | None = None) -> ConceptInput:
        """Bundle the probabilities `concepts` with `interventions` (see `apply_interventions`)."""

        def get_answers() -> Tensor:
            if interventions is None:
                return self.decide_concepts(concepts)
            corrected = apply_interventions(concepts.numpy(), interventions, self.sorted_table)
            return self.decide_concepts(torch.from_numpy(corrected))

        return ConceptInput(concepts, get_answers, interventions)

    def classify(self, concepts: Tensor, interventions: Floats | None = None) -> Classification:
        """Classify the probabilities `concepts`, given `interventions` (see `apply_interventions`)."""
        return self.label_predictor.classify(self.build_classifier_input(concepts, interventions))

    def decide_classes(self, class_probabilities: Tensor) -> Labels:
        """Map `class_probabilities` to indices into `get_diagnoses(self.table)`.

        A diagnosis with a nonzero threshold is predicted exactly when its probability exceeds it.
        Otherwise the most probable of the others is.
        """
        probabilities = self.label_predictor.sum_by_diagnosis(class_probabilities)
        thresholded = torch.where(probabilities > self.class_thresholds, 2, -1)
        chosen = torch.where(self.class_thresholds == 0, probabilities, thresholded).argmax(1)
        return get_parent_indices(self.table, get_diagnoses(self.sorted_table))[chosen.numpy()]

    def shrink_toward_lookup(
        self, concepts: Tensor, class_probabilities: Tensor, ood_scores: Floats | Tensor | None
    ) -> Tensor:
        """Return the concept probabilities that are reported: nearer the lookup as `ood_scores` are higher.

        On images from another site, the class is more robust than the concepts. The classifier's input is
        not shrunk, so that the class does not depend on the scores.
        """
        if self.novelty_detector is None or ood_scores is None:
            return concepts
        familiarity = self.novelty_detector.compute_familiarity(torch.as_tensor(ood_scores))
        lookup = class_probabilities @ class_probabilities.new_tensor(self.sorted_table.priors.tolist())
        return lookup.lerp(concepts, familiarity[:, None])

    def _compute_diagnosis_priors(self) -> Tensor:
        """Return the (n_diagnoses, n_concepts) means of the subtypes, weighted by `class_counts`."""
        weights = self.label_predictor.sum_by_diagnosis(self.class_counts.diag())
        return (weights / weights.sum(0)).T @ torch.tensor(self.sorted_table.priors)


@dataclass(frozen=True)
class ImageClassifier:
    """Everything that predicts from an image."""

    backbone: Backbone
    model: Model
