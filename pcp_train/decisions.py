"""Concept probabilities to yes/no answers, and interventions on them."""

import numpy as np
from numpy.typing import NDArray

from pcp_priors import Kind, PriorTable
from pcp_priors.table import normalize_rows, to_categorical
from pcp_priors.text import normalize_name
from pcp_train.outputs import Floats

DECISION_WEIGHT_GRID = 1.25 ** np.arange(7)
ACCURACY_WEIGHT = 0.5  # relative to F1, in the objective of `tune_decision_weights`


def decide_concepts(
    probabilities: Floats, table: PriorTable, decision_weights: Floats | None = None
) -> NDArray[np.bool_]:
    """Choose the most probable answer of each variable, where "no" and "(none)" have the remaining mass.

    Args:
        probabilities: (n_samples, n_concepts).
        table: Defines the variables.
        decision_weights: (n_concepts,) factors applied to `probabilities` before they are compared.

    Returns:
        (n_samples, n_concepts) answers.
    """
    weights = np.ones(len(table.ids)) if decision_weights is None else decision_weights
    answers = np.zeros(probabilities.shape, bool)
    for variable in table.variables:
        members = sorted(variable.members, key=lambda index: normalize_name(table.ids[index]))  # breaks ties
        answers[:, members] = _choose_answers(probabilities[:, members], weights[members], variable.kind)
    return answers


def tune_decision_weights(probabilities: Floats, table: PriorTable) -> Floats:
    """Maximize the expected F1 and accuracy, taking (n_samples, n_concepts) `probabilities` as calibrated.

    Without these weights, a concept whose probability is seldom above 0.5 would never be predicted.
    Returns shape (n_concepts,), in the order of `table`.
    """
    weights = np.ones(len(table.ids))
    for variable in table.variables:
        members = [*variable.members]
        group = probabilities[:, members]
        for index in np.argsort(group.mean(axis=0), kind="stable"):
            candidates = np.tile(weights[members], (len(DECISION_WEIGHT_GRID), 1))
            candidates[:, index] = DECISION_WEIGHT_GRID
            answers = _choose_answers(group, candidates[:, None], variable.kind)
            true_positives = (answers * group).sum(axis=1)
            denominator = answers.sum(axis=1) + group.sum(axis=0)
            f1 = 2 * true_positives / (denominator + 1e-9)
            objective = f1 + ACCURACY_WEIGHT * (2 * true_positives - denominator) / len(group)
            weights[members] = candidates[objective.sum(axis=1).argmax()]
    return weights


def apply_interventions(probabilities: Floats, interventions: Floats, table: PriorTable) -> Floats:
    """Overwrite concept probabilities with confirmed values, and renormalize each affected variable.

    Args:
        probabilities: (n_samples, n_concepts).
        interventions: (n_samples, n_concepts): 1 or 0 where a concept is confirmed, otherwise NaN.
        table: Defines the variables.

    Returns:
        A new (n_samples, n_concepts) array.
    """
    probabilities = probabilities.copy()
    for variable in table.variables:
        rows = np.flatnonzero(~np.isnan(interventions[:, variable.members]).all(axis=1))
        cells = np.ix_(rows, variable.members)
        weights = to_categorical(probabilities[rows], variable) + 1e-12
        allowed = find_allowed_answers(interventions[cells], variable.kind)
        probabilities[cells] = normalize_rows(weights * allowed)[:, : len(variable.members)]
    return probabilities


def find_allowed_answers(interventions: Floats, kind: Kind) -> NDArray[np.bool_]:
    """Return the answers of one variable that its (n_samples, n_members) `interventions` do not rule out.

    The columns are those of `to_categorical` for a variable of this `kind`.
    """
    if kind is not Kind.EXACTLY_ONE:
        interventions = np.column_stack([interventions, np.full(len(interventions), np.nan)])
    confirmed = interventions == 1
    return np.where(confirmed.any(axis=1, keepdims=True), confirmed, interventions != 0)


def _choose_answers(group: Floats, weights: Floats, kind: Kind) -> NDArray[np.bool_]:
    weighted = group * weights
    chosen = weighted.argmax(axis=-1, keepdims=True) == np.arange(group.shape[-1])
    return chosen if kind is Kind.EXACTLY_ONE else chosen & (weighted > 1 - group.sum(axis=-1, keepdims=True))
