"""The scored test rows of one fitted model, or of each fold of a cross-validation, pooled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pcp_train.data.dataset import SplitDataset
from pcp_train.data.splits import get_group_ids
from pcp_train.hierarchy import get_parent_indices
from pcp_train.metrics.jackknife import Jackknife
from pcp_train.outputs import Features, Floats, Labels, Prediction, concatenate_predictions
lazy from pcp_train.model import Model

type Fold = tuple[SplitDataset, Model, Features]  # the features are those of all the data set's rows


def get_patient_ids(rows: pd.DataFrame) -> Labels:
    """Return an id for each of a manifest's `rows`, shared by linked rows and independent of row order."""
    digest_ranks = pd.Series(pd.factorize(rows["digest"], sort=True)[0], rows.index)
    return digest_ranks.groupby(get_group_ids(rows)).transform("min").to_numpy()


@dataclass(frozen=True)
class PooledFolds:
    """Folds of the same rows, whose tables have the same diagnoses and concepts.

    Each array has a sample for each scored row of each fold, in the order of `folds`.
    """

    folds: Sequence[Fold]

    @cached_property
    def fold_indices(self) -> Labels:
        return np.repeat(range(len(self.folds)), [len(dataset.scored_indices) for dataset, *_ in self.folds])

    @cached_property
    def row_indices(self) -> Labels:
        return np.concatenate([dataset.scored_indices for dataset, *_ in self.folds])

    @cached_property
    def fold_predictions(self) -> list[Prediction]:
        return [model.predict(features[dataset.scored_indices]) for dataset, model, features in self.folds]

    @cached_property
    def prediction(self) -> Prediction:
        return concatenate_predictions(self.fold_predictions)

    @cached_property
    def class_names(self) -> list[str]:
        """The true classes, which are subtypes if the table has them."""
        return [name for dataset, *_ in self.folds for name in dataset.get_labels(dataset.scored_indices)]

    @cached_property
    def labels(self) -> Labels:
        """The indices of the true diagnoses."""
        return get_parent_indices(self.prediction.table, self.class_names)

    @cached_property
    def concept_labels(self) -> Floats:
        return np.concatenate(
            [dataset.get_concept_labels(dataset.scored_indices) for dataset, *_ in self.folds]
        )

    @cached_property
    def row_patients(self) -> Labels:
        """The patient id of every row of the data set, scored or not."""
        return get_patient_ids(self.folds[0][0].manifest.rows)

    @cached_property
    def patients(self) -> Labels:
        return self.row_patients[self.row_indices]

    @cached_property
    def jackknife(self) -> Jackknife:
        return Jackknife(self.patients)
