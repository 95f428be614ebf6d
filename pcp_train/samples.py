"""Validated training arrays, and their conversion to the training sets that methods take."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pcp_priors import InputError, PriorTable
from pcp_priors.text import format_names, format_spelling_hint, get_indices
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.methods.base import Targets, TrainingSet
from pcp_train.outputs import Features, Floats, Labels


class ArrayInputError(InputError, ValueError):
    """Invalid arrays. It is a `ValueError` too, as scikit-learn's conventions require."""


@dataclass(frozen=True)
class Samples:
    """The training and validation samples of one fit."""

    table: PriorTable  # sorted
    features: Features
    labels: Labels  # (n_samples,) indices into `table.classes`
    concept_labels: Floats  # (n_samples, n_concepts), NaN where not annotated
    groups: NDArray[Any]  # (n_samples,)
    is_validation: NDArray[np.bool_]
    cache: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        table: PriorTable,
        features: Features,
        y: ArrayLike,
        concept_labels: ArrayLike | None,
        groups: ArrayLike | None,
        validation_mask: ArrayLike | None,
        cache: dict[Any, Any] | None,
    ) -> Self:
        """Validate the arguments of `PriorGuidedClassifier.fit`, which documents them."""
        n_samples = len(features)
        sorted_table = table.sort()
        labels = _encode_classes(_check_shape("y", y, (n_samples,)), sorted_table)
        if concept_labels is None:
            concept_labels = np.full((n_samples, len(table.ids)), np.nan)
        concept_labels = _check_shape("concept_labels", concept_labels, (n_samples, len(table.ids)), float)
        if ((concept_labels < 0) | (concept_labels > 1)).any():
            raise ArrayInputError("concept_labels must be from 0 to 1, or NaN where not annotated.")
        groups = np.arange(n_samples) if groups is None else _check_shape("groups", groups, (n_samples,), str)
        if validation_mask is None:
            validation_mask = np.zeros(n_samples, bool)
        is_validation = _check_shape("validation_mask", validation_mask, (n_samples,), bool)
        class_sizes = np.bincount(labels[~is_validation], minlength=len(table.classes))
        if missing := [
            name for name, size in zip(sorted_table.classes, class_sizes, strict=True) if not size
        ]:
            raise ArrayInputError(
                f"y has no training sample of {format_names(missing)}. Add some, or remove that class from "
                f"priors."
            )
        concept_labels = concept_labels[:, get_indices(sorted_table.ids, table.ids)]
        return cls(
            sorted_table,
            features,
            labels,
            concept_labels,
            groups,
            is_validation,
            {} if cache is None else cache,
        )

    @cached_property
    def training_indices(self) -> Labels:
        return np.flatnonzero(~self.is_validation)

    @cached_property
    def validation_indices(self) -> Labels:
        return np.flatnonzero(self.is_validation)

    def build_targets(self, indices: Labels) -> Targets:
        """Return the targets of the samples at `indices`, with class weights balanced among them."""
        labels = torch.from_numpy(self.labels[indices])
        parents = torch.from_numpy(get_parent_indices(self.table, self.table.classes))
        diagnosis_sizes = parents[labels].bincount(minlength=len(get_diagnoses(self.table))).clamp(min=1)
        class_weights = (len(labels) / (len(diagnosis_sizes) * diagnosis_sizes))[parents]
        concept_labels = torch.from_numpy(self.concept_labels[indices]).float()
        return Targets(labels, torch.tensor(self.table.priors).float(), concept_labels, class_weights)

    def build_training_set(self, indices: Labels) -> TrainingSet:
        """Return the samples at `indices`, with the part of `cache` that belongs to them."""
        cache = self.cache.setdefault((indices.tobytes(), self.labels[indices].tobytes()), {})
        return TrainingSet(
            self.table, torch.from_numpy(self.features[indices]), self.build_targets(indices), cache
        )


def match_class(label: Any, table: PriorTable) -> str | None:
    """Return the class of `table` that `label` names, or None. An integral float matches as an integer."""
    is_integral = isinstance(label, float) and label.is_integer()
    return table.find_class(str(label)) or (table.find_class(str(int(label))) if is_integral else None)


def _check_shape(
    name: str, values: ArrayLike, shape: tuple[int, ...], dtype: type | None = None
) -> NDArray[Any]:
    try:
        array = np.asarray(values, dtype)
    except (ValueError, TypeError) as error:
        raise ArrayInputError(f"{name} cannot be converted to an array of shape {shape}: {error}") from error
    if array.shape != shape:
        raise ArrayInputError(f"{name} must have shape {shape}, got {array.shape}.")
    return array


def _encode_classes(y: NDArray[Any], table: PriorTable) -> Labels:
    values = y.tolist()
    classes = {label: match_class(label, table) for label in dict.fromkeys(values)}
    if unknown := [str(label) for label, name in classes.items() if name is None]:
        raise ArrayInputError(
            f"y has labels that are not classes of priors: {format_names(unknown)}"
            f"{format_spelling_hint(unknown[0], table.classes)}. The classes are "
            f"{format_names(table.classes)}."
        )
    indices = {name: index for index, name in enumerate(table.classes)}
    return np.array([indices[str(classes[label])] for label in values], dtype=np.intp)
