"""Ranks the cells of a table by the fraction of images whose answer an error in the cell changes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcp_priors import PriorTable
from pcp_priors.table import normalize_rows, to_categorical
from pcp_priors.text import get_indices
from pcp_train.data.dataset import SplitDataset
from pcp_train.decisions import decide_concepts
from pcp_train.fitting import build_samples
from pcp_train.learning import fit_concept_predictor
from pcp_train.outputs import Features, Floats
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import Settings

MAX_CLASS_BATCHES = 5  # with more classes, one refit changes the cells of several
MAX_IMAGES = 2000


def compute_cell_sensitivity(
    dataset: SplitDataset,
    features: Features,
    settings: Settings,
    alternatives: Sequence[Floats],
    cache: dict[Any, Any],
    progress: Progress,
) -> Floats:
    """Refit the contrast method with single cells of the table changed.

    That method fits each concept variable independently, so one refit tests a cell of every variable.

    Args:
        dataset: The data and the table. Only training images are used.
        features: One row for each row of `dataset`.
        settings: The study's settings.
        alternatives: (n_classes, n_concepts) arrays of values to try for each cell.
        cache: See `PriorGuidedClassifier.fit`.
        progress: Called after each refit.

    Returns:
        (n_classes, n_concepts) fractions of images whose answer changes, under the worst alternative.
    """
    table = dataset.table
    settings = settings.derive(method="contrast")
    samples = build_samples(dataset, features, settings, cache)
    class_indices = np.array(get_indices(samples.table.classes, table.classes))
    labels = class_indices[samples.labels[samples.training_indices]]
    subset = np.argsort(labels, kind="stable")[:: math.ceil(len(labels) / MAX_IMAGES)]
    subset = np.union1d(subset, np.unique(labels, return_index=True)[1])  # every class keeps a sample
    labels = labels[subset]
    indices = samples.training_indices[subset]
    subset_features = samples.features[indices]
    concept_order = get_indices(table.ids, samples.table.ids)

    def predict_answers(priors: Floats) -> NDArray[np.bool_]:
        perturbed = replace(samples, table=replace(table, priors=priors).sort())
        predictor, _ = fit_concept_predictor(perturbed, settings, ignore_progress, indices)
        probabilities = predictor.predict_proba(subset_features).numpy()
        answers = decide_concepts(probabilities, samples.table, predictor.decision_weights.numpy())
        return answers[:, concept_order]

    baseline = predict_answers(table.priors)
    sensitivity = np.zeros(table.priors.shape)
    n_classes = len(table.classes)
    batches = np.array_split(np.arange(n_classes), min(n_classes, MAX_CLASS_BATCHES))
    max_members = max(len(variable.members) for variable in table.variables)
    trials = [*product(batches, range(max_members), alternatives)]
    for done, (batch, member_index, values) in enumerate(trials, 1):
        is_changed = predict_answers(_replace_cells(table, batch, member_index, values)) != baseline
        for variable in (variable for variable in table.variables if member_index < len(variable.members)):
            by_class = np.bincount(labels, is_changed[:, variable.members].any(axis=1), n_classes)
            # Changes in other classes are divided among the batch's cells that were altered.
            cells = batch, variable.members[member_index]
            is_altered = ~np.isclose(values[cells], table.priors[cells])
            spillover = np.delete(by_class, batch[is_altered]).sum() / max(is_altered.sum(), 1)
            fractions = is_altered * (by_class[batch] + spillover) / len(labels)
            sensitivity[cells] = np.maximum(sensitivity[cells], fractions)
        progress("Ranking cells", done, len(trials))
    return sensitivity


def _replace_cells(table: PriorTable, classes: NDArray[np.intp], member_index: int, values: Floats) -> Floats:
    """Return the priors with member `member_index` of each variable taken from `values`, for `classes`.

    The variable's other answers are scaled to the remaining probability.
    """
    priors = table.priors.copy()
    for variable in (variable for variable in table.variables if member_index < len(variable.members)):
        target = values[classes, variable.members[member_index], None].clip(0, 1)
        others = normalize_rows(np.delete(to_categorical(priors[classes], variable), member_index, axis=1))
        updated = np.insert(others * (1 - target), [member_index], target, axis=1)
        priors[np.ix_(classes, variable.members)] = updated[:, : len(variable.members)]
    return priors
