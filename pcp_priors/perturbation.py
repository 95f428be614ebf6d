"""Noise models for the errors that real prior tables have."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from pcp_priors.errors import InputError
from pcp_priors.table import CategoricalProbabilities, PriorTable, normalize_rows, to_categorical
from pcp_priors.table_io import TableSource, read_table
from pcp_priors.text import format_names

MIN_OUTLIER_SHIFT = 0.4  # the minimum error of a cell under the kind "mistakes"


def perturb(table: TableSource, kind: str, level: float, seed: int = 0) -> PriorTable:
    """Add noise to a table.

    Args:
        table: A path, a built-in name, a data frame or a `PriorTable`.
        kind: One of `KINDS`.
        level: From 0, which changes nothing, to 1.
        seed: The random seed. The result does not depend on the order of classes and concepts.

    Returns:
        A valid table.
    """
    if kind not in KINDS:
        raise InputError(f'Unknown kind "{kind}". Choose one of {format_names(KINDS)}.')
    if not 0 <= level <= 1 or seed < 0:
        raise InputError(f"The level must be from 0 to 1 and the seed 0 or more, not {level} and {seed}.")
    original = read_table(table)
    if level == 0:
        return original
    ordered = original.sort()
    variables = ordered.variables
    rng = np.random.default_rng(seed)
    before = [to_categorical(ordered.priors, variable) for variable in variables]
    if kind == "mistakes":
        after = _inject_outliers(before, [len(variable.members) for variable in variables], level, rng)
    else:
        after = [NOISE_MODELS[kind](probabilities, level, rng) for probabilities in before]
    priors = ordered.priors.copy()
    for variable, old, new in zip(variables, before, after, strict=True):
        changed = np.flatnonzero((old != new).any(axis=1))
        priors[np.ix_(changed, variable.members)] = _round_distribution(new[changed], 10**6)[
            :, : len(variable.members)
        ]
    return replace(ordered, priors=priors).reorder(original.classes, original.ids)


def _add_jitter(
    probabilities: CategoricalProbabilities, level: float, rng: Generator
) -> CategoricalProbabilities:
    """Add Gaussian noise to the log-odds between answers, after smoothing so that 0 and 1 can move."""
    return normalize_rows(
        (probabilities + 0.02 * level) * rng.lognormal(0, 3 * level / np.sqrt(2), probabilities.shape)
    )


def _shrink_to_mean(
    probabilities: CategoricalProbabilities, level: float, _: Generator
) -> CategoricalProbabilities:
    return probabilities + level * (probabilities.mean(axis=0) - probabilities)


def _apply_temperature(
    probabilities: CategoricalProbabilities, level: float, _: Generator
) -> CategoricalProbabilities:
    return normalize_rows(probabilities ** (1 / (1 - 0.9 * level)))


def _quantize_coarsely(
    probabilities: CategoricalProbabilities, level: float, _: Generator
) -> CategoricalProbabilities:
    return _round_distribution(probabilities, round(1.5 / max(level, 1e-6) - 0.5))


def _resample_counts(
    probabilities: CategoricalProbabilities, level: float, rng: Generator
) -> CategoricalProbabilities:
    return normalize_rows(rng.multinomial(round(2 / max(level, 1e-4) ** 2), probabilities).astype(float))


def _inject_outliers(
    before: list[CategoricalProbabilities], member_counts: list[int], level: float, rng: Generator
) -> list[CategoricalProbabilities]:
    """Move `MIN_OUTLIER_SHIFT` or more between two answers, until the fraction `level` of cells is wrong."""
    after = [probabilities.copy() for probabilities in before]
    n_classes = len(before[0])
    remaining_cells = round(level * n_classes * sum(member_counts))
    distributions = [(variable, label) for variable in range(len(after)) for label in range(n_classes)]
    for variable, label in rng.permutation(distributions):
        row = after[variable][label]
        if remaining_cells > 0 and row.max() >= MIN_OUTLIER_SHIFT:
            source = rng.choice(np.flatnonzero(row >= MIN_OUTLIER_SHIFT))
            target = rng.choice(np.delete(np.arange(len(row)), source))
            shift = rng.uniform(MIN_OUTLIER_SHIFT, row[source])
            row[[source, target]] += [-shift, shift]
            remaining_cells -= sum(int(answer < member_counts[variable]) for answer in (source, target))
    return after


def _round_distribution(probabilities: CategoricalProbabilities, steps: int) -> CategoricalProbabilities:
    """Round to multiples of 1 / `steps` that sum to 1, by the largest remainder method."""
    quotients, remainders = np.divmod(probabilities * steps, 1)
    ranks = np.argsort(-remainders, kind="stable").argsort()
    return (quotients + (ranks < steps - quotients.sum(axis=1, keepdims=True))) / steps


NOISE_MODELS: frozendict[
    str, Callable[[CategoricalProbabilities, float, Generator], CategoricalProbabilities]
] = frozendict(
    {
        "jitter": _add_jitter,
        "hedge": _shrink_to_mean,
        "overconfident": _apply_temperature,
        "coarse": _quantize_coarsely,
        "small-sample": _resample_counts,
    }
)
KINDS = (*NOISE_MODELS, "mistakes")
