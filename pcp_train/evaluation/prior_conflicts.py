"""The cells of a run's table that conflict with its examples or its images."""

from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy.stats import ks_2samp

from pcp_priors import PriorTable
from pcp_priors.text import get_indices
from pcp_train.data.dataset import SplitDataset
from pcp_train.learning import ConceptFitResult
from pcp_train.methods.prior_update import count_annotations, find_prior_conflicts, update_priors
from pcp_train.model import Model
from pcp_train.outputs import Floats, Labels

COLUMNS = ("class", "concept", "prior", "refined", "source", "evidence")
TV_DISTANCE_MARGIN = 0.2  # by which two classes' priors may differ more than their images do


class PriorConflict(NamedTuple):
    class_index: int
    concept_index: int
    source: str  # "examples" or "images"
    evidence: str


def audit_priors(
    dataset: SplitDataset, model: Model, concept_fit: ConceptFitResult
) -> tuple[pd.DataFrame, PriorTable]:
    """Check the table against the training data.

    Args:
        dataset: The table and the annotated examples.
        model: The fitted model.
        concept_fit: Its held-out concept predictions.

    Returns:
        The rows of doubts.csv, and the table updated with the examples.
    """
    table = dataset.table
    example_indices = np.flatnonzero(dataset.is_example)
    labels = np.array(get_indices(dataset.get_labels(example_indices), table.classes), dtype=np.intp)
    positives, annotated = count_annotations(dataset.examples[example_indices], labels, len(table.classes))
    updated_table = update_priors(table, positives, annotated)
    conflicts = [
        PriorConflict(
            row,
            column,
            "examples",
            f"shown by {positives[row, column]:.0f} of {annotated[row, column]:.0f} examples",
        )
        for row, column in np.argwhere(find_prior_conflicts(table.priors, positives, annotated)).tolist()
    ]
    if model.settings.method_spec.uses_priors:
        sorted_classes = model.sorted_table.classes
        probabilities = model.classify(concept_fit.held_out_probabilities).probabilities.numpy()
        conflicts += find_priors_exceeding_tv_distance(
            table,
            probabilities[:, get_indices(table.classes, sorted_classes)],
            np.array(get_indices(sorted_classes, table.classes))[concept_fit.held_out_targets.labels.numpy()],
        )
    rows = [
        (
            table.classes[label],
            table.ids[concept],
            table.priors[label, concept],
            updated_table.priors[label, concept],
            source,
            evidence,
        )
        for label, concept, source, evidence in conflicts
    ]
    return pd.DataFrame(rows, columns=COLUMNS), updated_table


def find_priors_exceeding_tv_distance(
    table: PriorTable, probabilities: Floats, labels: Labels
) -> list[PriorConflict]:
    """Find priors that differ between two classes by more than the classes' images do.

    A visible concept's frequency cannot differ by more than the total variation distance between the two
    classes. That distance is estimated by the one-sided Kolmogorov-Smirnov statistic of their odds.

    Args:
        table: The priors.
        probabilities: (n_samples, n_classes) held-out class probabilities.
        labels: (n_samples,) true class indices.

    Returns:
        A conflict for the higher prior of each such pair.
    """
    conflicts = []
    by_class = {int(label): probabilities[labels == label] for label in np.unique(labels)}
    for label, other in permutations(by_class, 2):
        gaps = table.priors[label] - table.priors[other]
        margin = TV_DISTANCE_MARGIN + np.sqrt(1 / len(by_class[label]) + 1 / len(by_class[other]))
        if gaps.max() <= margin:
            continue
        # The angle is monotonic in the odds, and defined where both probabilities are 0.
        odds, other_odds = (
            np.arctan2(by_class[key][:, label], by_class[key][:, other]) for key in (label, other)
        )
        if odds.min() > other_odds.max():  # the distance is 1; skipping saves seconds with many classes
            continue
        distance = ks_2samp(odds, other_odds, alternative="less", method="asymp").statistic
        for concept in np.flatnonzero(gaps > distance + margin).tolist():
            evidence = (
                f'{gaps[concept]:.2f} above "{table.classes[other]}", but the two classes\' images differ by '
                f"{distance:.2f}: one cell is wrong, or the backbone cannot detect this concept"
            )
            conflicts.append(PriorConflict(label, concept, "images", evidence))
    return conflicts
