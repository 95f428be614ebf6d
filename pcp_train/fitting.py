"""Fits the estimator to a split data set, with a frozen or a fine-tuned backbone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pcp_train.data.dataset import SplitDataset
from pcp_train.data.splits import get_group_ids
from pcp_train.estimator import PriorGuidedClassifier
from pcp_train.features.backbone import Backbone
from pcp_train.features.pipeline import ExtractedFeatures, extract_training_features
from pcp_train.finetuning import ImageDataset, finetune_backbone
from pcp_train.learning import ConceptFitResult, fit_concept_predictor
from pcp_train.methods.base import ConceptPredictor
from pcp_train.outputs import Features, Labels
from pcp_train.progress import Progress, rename_progress
from pcp_train.samples import Samples
from pcp_train.settings import Settings
from pcp_train.training.device import translate_oom_error
from pcp_train.training.loop import History


@dataclass(frozen=True)
class DatasetFit:
    backbone: Backbone
    features: Features  # of all the data set's rows, from `backbone`
    estimator: PriorGuidedClassifier


@translate_oom_error()
def fit_dataset(
    dataset: SplitDataset,
    extracted: ExtractedFeatures,
    settings: Settings,
    checkpoint: Path,
    progress: Progress,
) -> DatasetFit:
    """Fit an estimator, after fine-tuning the backbone if `settings.finetune` is set.

    Args:
        dataset: The data. Its test rows are not used.
        extracted: The pretrained backbone, and its features of all rows of `dataset`.
        settings: The run's settings.
        checkpoint: The file from which fine-tuning resumes.
        progress: Called after each step.

    Returns:
        The final backbone, its features, and the fitted estimator.
    """
    concept_fit = None
    if settings.finetune:
        samples = build_samples(dataset, extracted.features, settings)
        # Gradients from a randomly initialized head would damage the pretrained backbone.
        predictor, _ = fit_concept_predictor(samples, settings, progress)
        rows = _get_fit_rows(dataset)
        training, validation = (
            ImageDataset([dataset.files[row] for row in rows[indices]], samples.build_targets(indices))
            for indices in (samples.training_indices, samples.validation_indices)
        )
        backbone, history = finetune_backbone(
            extracted.backbone,
            predictor,
            training,
            validation,
            settings,
            extracted.context,
            checkpoint,
            progress,
        )
        extracted = extract_training_features(
            dataset.files,
            settings,
            extracted.context,
            rename_progress(progress, "Embedding again"),
            backbone=backbone,
        )
        concept_fit = predictor, history
    estimator = fit_estimator(dataset, extracted.features, settings, progress, concept_fit=concept_fit)
    return DatasetFit(extracted.backbone, extracted.features, estimator)


def fit_estimator(
    dataset: SplitDataset,
    features: Features,
    settings: Settings,
    progress: Progress,
    *,
    concept_fit: ConceptFitResult | tuple[ConceptPredictor, History] | None = None,
    cache: dict[Any, Any] | None = None,
) -> PriorGuidedClassifier:
    """Fit an estimator with `settings` to the training and validation rows of `dataset`.

    `features` has one row for each row of `dataset`. See `PriorGuidedClassifier.fit` for the other
    parameters.
    """
    X, y, concept_labels, groups, validation_mask = _select_arrays(dataset, features, settings)
    return PriorGuidedClassifier.from_settings(dataset.table, settings).fit(
        X,
        y,
        concept_labels,
        groups,
        validation_mask=validation_mask,
        concept_fit=concept_fit,
        cache=cache,
        progress=progress,
    )


def build_samples(
    dataset: SplitDataset, features: Features, settings: Settings, cache: dict[Any, Any] | None = None
) -> Samples:
    """Return the samples that `fit_estimator` would fit with the same arguments: training rows first."""
    return Samples.from_arrays(dataset.table, *_select_arrays(dataset, features, settings), cache)


def _get_fit_rows(dataset: SplitDataset) -> Labels:
    return np.concatenate([dataset.get_split_indices("train"), dataset.get_split_indices("val")])


def _select_arrays(
    dataset: SplitDataset, features: Features, settings: Settings
) -> tuple[Features, Any, Any, Any, Any]:
    """Return the estimator's inputs. Annotations reach training through this function only."""
    rows = _get_fit_rows(dataset)
    is_supervised = settings.method_spec.supervision == "full"
    concept_labels = dataset.get_concept_labels(rows) if is_supervised else dataset.examples[rows]
    groups = get_group_ids(dataset.manifest.rows).to_numpy()[rows]
    validation_mask = dataset.manifest.rows["split"].eq("val").to_numpy()[rows]
    return features[rows], dataset.get_labels(rows), concept_labels, groups, validation_mask
