"""A beta-binomial test of a table's cells against annotated examples, and the updated table."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
lazy from scipy.stats import betabinom

from pcp_priors import PriorTable
from pcp_priors.table import normalize_rows, to_categorical
from pcp_train.outputs import Floats, Labels

PRIOR_CONCENTRATION = 25  # a correct cell is as accurate as a count from this many images
BAYES_FACTOR_THRESHOLD = 6  # of a uniform frequency over one near the cell


def count_annotations(concept_labels: Floats, labels: Labels, n_classes: int) -> tuple[Floats, Floats]:
    """Count (n_samples, n_concepts) `concept_labels` by the class indices in `labels`.

    Returns the positive counts and the annotated counts, each (n_classes, n_concepts). A soft label counts
    as its value.
    """
    annotated = ~np.isnan(concept_labels)
    rows = annotated.any(axis=1)
    membership = np.eye(n_classes)[labels[rows]].T
    return membership @ np.nan_to_num(concept_labels[rows].astype(float)), membership @ annotated[rows]


def find_prior_conflicts(
    priors: Floats, positive_counts: Floats, annotated_counts: Floats
) -> NDArray[np.bool_]:
    """Return the cells of `priors` that the counts contradict. All arrays are (n_classes, n_concepts)."""
    if not annotated_counts.any():
        return np.zeros(priors.shape, bool)
    alpha = PRIOR_CONCENTRATION * priors + 0.5
    beta = PRIOR_CONCENTRATION * (1 - priors) + 0.5
    log_likelihood = betabinom.logpmf(positive_counts.round(), annotated_counts, alpha, beta)
    uniform_log_likelihood = -np.log1p(annotated_counts)
    return uniform_log_likelihood - log_likelihood > np.log(BAYES_FACTOR_THRESHOLD)


def update_priors(table: PriorTable, positive_counts: Floats, annotated_counts: Floats) -> PriorTable:
    """Return `table` with each contradicted cell near its counted frequency, and groups renormalized."""
    conflicts = find_prior_conflicts(table.priors, positive_counts, annotated_counts)
    if not conflicts.any():
        return table
    concentration = np.where(conflicts, 1, PRIOR_CONCENTRATION)
    posterior_means = (positive_counts + concentration * table.priors) / (annotated_counts + concentration)
    priors = table.priors.copy()
    for variable in table.variables:
        rows = np.flatnonzero(conflicts[:, variable.members].any(axis=1))
        updated = normalize_rows(to_categorical(posterior_means[rows], variable))
        priors[np.ix_(rows, variable.members)] = updated[:, : len(variable.members)].round(6)
    return replace(table, priors=priors)
