"""A scikit-learn estimator on arrays. Every workflow fits through it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted, validate_data

from pcp_priors import PriorTable, read_table
from pcp_priors.table_io import TableSource
from pcp_priors.text import format_names
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.learning import ConceptFitResult, fit_concept_predictor, fit_model, predict_held_out
from pcp_train.methods.base import ConceptPredictor
from pcp_train.outputs import Features, Floats, Prediction
from pcp_train.progress import Progress, ignore_progress
from pcp_train.samples import ArrayInputError, Samples, match_class
from pcp_train.settings import Settings
from pcp_train.training.loop import History


class PriorGuidedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A concept bottleneck classifier whose concepts are learned from class-level priors.

    Args:
        priors: Anything that `pcp_priors.read_table` takes.
        method: The concept-learning method: a key of `settings.METHODS`.
        classifier: "cbm" or "vip".
        random_state: An integer seed.
        options: Further fields of `Settings`, such as `{"epochs": 50}` or `{"sensitivity": 0.9}`.

    Attributes:
        classes_: The predicted labels, sorted and spelled as in `y`. Subtypes are replaced by their parents.
        concepts_: The concept ids, in the table's order.
        model_: The fitted torch module.
        concept_fit_: The concept predictor's loss history and held-out predictions.
        n_features_in_: The number of features seen by `fit`.
    """

    def __init__(
        self,
        priors: TableSource,
        method: str = "contrast",
        classifier: str = "cbm",
        random_state: int = 0,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.priors = priors
        self.method = method
        self.classifier = classifier
        self.random_state = random_state
        self.options = options

    @classmethod
    def from_settings(cls, priors: TableSource, settings: Settings) -> Self:
        """Return an unfitted estimator with these `priors` and a run's `settings`."""
        options = settings.used_values
        return cls(priors, options.pop("method"), options.pop("classifier"), options.pop("seed"), options)

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        concept_labels: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        validation_mask: ArrayLike | None = None,
        concept_fit: ConceptFitResult | tuple[ConceptPredictor, History] | None = None,
        cache: dict[Any, Any] | None = None,
        progress: Progress = ignore_progress,
    ) -> Self:
        """Fit the concept predictor, then the classifier.

        Args:
            X: (n_samples, n_features) features.
            y: (n_samples,) class names or aliases.
            concept_labels: (n_samples, n_concepts) annotations from 0 to 1 in the table's order, NaN where
                not annotated.
            groups: (n_samples,) ids, such as patients, that internal cross-validation keeps together.
            validation_mask: (n_samples,) marks samples that the concept predictor is not trained on. They
                select its epoch, set the threshold for `sensitivity`, and if numerous train the classifier.
            concept_fit: Skips training of the concept predictor: another estimator's `concept_fit_` on the
                same data, or a trained predictor with its history.
            cache: A dictionary in which fits on the same `X` share results that do not depend on `priors`.
            progress: Called with a task's name, its completed steps and its total steps.

        Returns:
            This estimator.

        Raises:
            InputError: A parameter is invalid. For an invalid array, the error is also a `ValueError`.
        """
        settings = Settings(
            method=self.method, classifier=self.classifier, seed=self.random_state, **self.options or {}
        )
        table = read_table(self.priors)
        features = self._validate_features(X, reset=True)
        samples = Samples.from_arrays(table, features, y, concept_labels, groups, validation_mask, cache)
        _check_supervision(samples, settings)
        if concept_fit is None:
            concept_fit = fit_concept_predictor(samples, settings, progress)
        if not isinstance(concept_fit, ConceptFitResult):
            concept_fit = predict_held_out(samples, *concept_fit, settings, progress)
        self.concept_fit_ = concept_fit
        self.model_ = fit_model(table, samples, concept_fit, settings, progress)
        self.concepts_ = np.array(table.ids, dtype=object)
        self._diagnosis_labels = _spell_diagnoses(table, np.asarray(y))
        self.classes_ = np.sort(self._diagnosis_labels)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the (n_samples,) predicted labels of (n_samples, n_features) `X`."""
        labels = self._predict_all(X).labels
        return self._diagnosis_labels[labels]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the (n_samples, n_classes) probabilities of `X`, with columns in the order of `classes_`."""
        return self._predict_all(X).class_probabilities[:, self._diagnosis_labels.argsort()]

    def predict_concept_proba(self, X: ArrayLike) -> Floats:
        """Return the (n_samples, n_concepts) probabilities of `X`, in the order of `concepts_`."""
        concepts = self._predict_all(X).concepts
        if concepts is None:
            raise ArrayInputError(f'Method "{self.method}" predicts no concepts.')
        return concepts.probabilities

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on `X`, weighted by `sample_weight`. A subtype in `y` counts as its parent."""
        predicted = self._predict_all(X).labels
        table = self.model_.table
        names = [match_class(label, table) or str(label) for label in np.asarray(y).tolist()]
        try:
            true_labels = get_parent_indices(table, names)
        except KeyError as error:
            raise ArrayInputError(f"y has the label {error}, which is not a class of priors.") from error
        return float(accuracy_score(true_labels, predicted, sample_weight=sample_weight))

    def _predict_all(self, X: ArrayLike) -> Prediction:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._validate_features(X, reset=False))

    def _validate_features(self, X: ArrayLike, reset: bool) -> Features:
        try:
            return validate_data(self, X, reset=reset, dtype=np.float32, order="C", force_writeable=True)
        except ValueError as error:
            # scikit-learn's message for NaN continues with advice on its own estimators.
            raise ArrayInputError(
                str(error).partition(f"\n{type(self).__name__} does not accept")[0]
            ) from error


def _check_supervision(samples: Samples, settings: Settings) -> None:
    is_annotated = ~np.isnan(samples.concept_labels[samples.training_indices]).all(axis=0)
    supervision = settings.method_spec.supervision
    if supervision == "none" and is_annotated.any():
        raise ArrayInputError(f'Method "{settings.method}" does not use concept_labels. Pass None.')
    if supervision == "full" and not is_annotated.all():
        missing = np.array(samples.table.ids)[~is_annotated]
        raise ArrayInputError(
            f'Method "{settings.method}" needs concept_labels, and has none for {format_names(missing, 10)}.'
        )


def _spell_diagnoses(table: PriorTable, y: NDArray[Any]) -> NDArray[Any]:
    """Return `table`'s diagnoses as the values of `y`, if each has exactly one, and otherwise as names."""
    diagnoses = get_diagnoses(table)
    values = [*dict.fromkeys(y.tolist())]
    by_class = {match_class(value, table): value for value in values}
    if len(values) == len(diagnoses) and by_class.keys() == set(diagnoses):
        return np.array([by_class[name] for name in diagnoses], dtype=y.dtype)
    return np.array(diagnoses)
