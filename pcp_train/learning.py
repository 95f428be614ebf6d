"""The steps of a fit on arrays: the concept predictor, its held-out predictions, and the classifier."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pcp_priors import InputError, PriorTable
from pcp_train.classifiers.threshold import find_sensitivity_threshold
from pcp_train.hierarchy import choose_positive_class, get_diagnoses, get_parent_indices
from pcp_train.methods.base import ConceptPredictor, Targets
from pcp_train.metrics.scores import compute_class_scores
from pcp_train.model import Model
from pcp_train.novelty import fit_novelty_detector
from pcp_train.outputs import Labels
from pcp_train.progress import Progress, rename_progress
from pcp_train.samples import Samples
from pcp_train.settings import Settings
from pcp_train.stratification import assign_folds
from pcp_train.training.loop import History

MIN_VALIDATION_SAMPLES_PER_CLASS = 50  # with fewer, the classifier is trained on out-of-fold predictions
MIN_FINETUNED_VALIDATION_SAMPLES = 3  # per class
N_INNER_FOLDS = 3
LOGIT_ADJUSTMENT_GRID = (0, 0.25, 0.5, 0.75)


@dataclass(frozen=True)
class ConceptFitResult:
    """A trained concept predictor, with predictions for samples that it was not trained on.

    The classifier is trained on those, because a predictor is overconfident on its own training samples.
    """

    predictor: ConceptPredictor
    history: History
    held_out_probabilities: Tensor  # (n_held_out, n_concepts)
    held_out_targets: Targets


def fit_concept_predictor(
    samples: Samples, settings: Settings, progress: Progress, indices: Labels | None = None
) -> tuple[ConceptPredictor, History]:
    """Train the method of `settings` on the `samples` at `indices`, by default all training samples."""
    if settings.finetune:  # `epochs` and `batch_size` are for the backbone
        settings = settings.derive(epochs=Settings.epochs, batch_size=Settings.batch_size)
    training = samples.build_training_set(samples.training_indices if indices is None else indices)
    validation = samples.build_training_set(samples.validation_indices)
    return settings.method_spec.load_class().fit(training, validation, settings, progress)


def predict_held_out(
    samples: Samples, predictor: ConceptPredictor, history: History, settings: Settings, progress: Progress
) -> ConceptFitResult:
    """Predict the validation `samples` with `predictor` or, if they are too few, the others out of fold."""
    predictor = predictor.double().requires_grad_(False)
    class_sizes = np.bincount(
        samples.labels[samples.validation_indices], minlength=len(samples.table.classes)
    )
    # A fine-tuned backbone has seen every training sample, so out-of-fold predictions are overconfident too.
    min_size = MIN_FINETUNED_VALIDATION_SAMPLES if settings.finetune else MIN_VALIDATION_SAMPLES_PER_CLASS
    use_validation = not settings.method_spec.predicts_concepts or class_sizes.min() >= min_size
    indices = samples.validation_indices if use_validation else samples.training_indices
    probabilities = predictor.predict_proba(samples.features[indices])
    if not use_validation:
        _predict_out_of_fold(samples, probabilities, settings, progress)
    return ConceptFitResult(predictor, history, probabilities, samples.build_targets(indices))


def fit_model(
    table: PriorTable, samples: Samples, concept_fit: ConceptFitResult, settings: Settings, progress: Progress
) -> Model:
    """Train the classifier of `settings` on `concept_fit`, and return a model in the order of `table`."""
    targets = concept_fit.held_out_targets
    detector = fit_novelty_detector(samples)
    classifier_class = settings.classifier_spec.load_class()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = Model(
            table, settings, concept_fit.predictor, classifier_class(samples.table, settings), detector
        )
        classifier = model.label_predictor.float().requires_grad_()
        inputs = model.build_classifier_input(concept_fit.held_out_probabilities)
        classifier.fit(inputs, targets.labels, targets.class_weights, progress).double().requires_grad_(False)
    model.class_counts = torch.from_numpy(samples.labels[samples.training_indices]).bincount().double()
    if len(targets.labels):
        _tune_logit_adjustment(model, concept_fit.held_out_probabilities, targets)
    if settings.sensitivity is not None:
        model.class_thresholds = _find_class_thresholds(model, samples, settings.sensitivity)
    return model


def _predict_out_of_fold(
    samples: Samples, probabilities: Tensor, settings: Settings, progress: Progress
) -> None:
    """Overwrite the training samples' `probabilities` with those of predictors trained without them."""
    indices = samples.training_indices
    labels = samples.labels[indices]
    folds = assign_folds(labels, samples.groups[indices], N_INNER_FOLDS)
    for fold in range(N_INNER_FOLDS):
        is_held_out = (folds == fold) & np.isin(labels, labels[folds != fold])  # every class keeps a sample
        if is_held_out.any():
            fold_progress = rename_progress(
                progress, f"Training for the classifier, {fold + 1} of {N_INNER_FOLDS}"
            )
            predictor, _ = fit_concept_predictor(samples, settings, fold_progress, indices[~is_held_out])
            features = samples.features[indices[is_held_out]]
            probabilities[torch.from_numpy(is_held_out)] = predictor.double().predict_proba(features)


def _tune_logit_adjustment(model: Model, concepts: Tensor, targets: Targets) -> None:
    """Add a multiple of the log class frequencies to the bias, chosen by macro F1 on `concepts`.

    The classifier is trained with balanced class weights, so it predicts rare classes too often.
    """
    bias = model.label_predictor.get_bias()
    balanced_bias = bias.clone()
    log_frequencies = -targets.class_weights.log()
    true_labels = get_parent_indices(model.table, model.sorted_table.classes)[targets.labels.numpy()]

    def compute_macro_f1(strength: float) -> float:
        bias.copy_(balanced_bias + strength * log_frequencies)
        predicted = model.decide_classes(model.classify(concepts).probabilities)
        return compute_class_scores(predicted, true_labels, get_diagnoses(model.table))["macro_f1"]

    bias.copy_(balanced_bias + max(LOGIT_ADJUSTMENT_GRID, key=compute_macro_f1) * log_frequencies)


def _find_class_thresholds(model: Model, samples: Samples, sensitivity: float) -> Tensor:
    diagnoses = get_diagnoses(model.table)
    true_labels = get_parent_indices(model.table, samples.table.classes)[samples.labels]
    positive = choose_positive_class(
        model.table, model.settings.positive, true_labels[samples.training_indices]
    )
    is_positive = true_labels[samples.validation_indices] == diagnoses.index(positive)
    if not is_positive.any():
        raise InputError(
            f'sensitivity is set on validation samples, and validation_mask selects none of "{positive}".'
        )
    probabilities = model.predict(samples.features[samples.validation_indices]).class_probabilities
    threshold = find_sensitivity_threshold(
        sensitivity, probabilities[:, diagnoses.index(positive)], is_positive
    )
    thresholds = [threshold if name == positive else 0 for name in get_diagnoses(model.sorted_table)]
    return torch.tensor(thresholds, dtype=torch.double)
