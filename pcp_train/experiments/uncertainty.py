"""Draws prior tables from each cell's uncertainty: its counts, its range, or a model's measured error."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import brentq

from pcp_priors import Kind, PriorTable
from pcp_priors.table import normalize_rows, to_categorical
from pcp_priors.text import get_indices
from pcp_train.outputs import Floats

# The mean absolute error of a cell in a model-labelled table, measured against counted tables. The spread
# between a language model's own samples is several times smaller, so it is not used.
MEASURED_MODEL_ERRORS = frozendict(WBCatt=0.056, PH2=0.15)
INTERVAL_QUANTILES = (0.05, 0.95)
MIN_SAMPLE_COUNT = 200  # tables behind the calibration and each cell's interval; only some are fitted
MAX_NOISE_SCALE = 10.0


@dataclass(frozen=True)
class UncertaintyScenario:
    """Tables that are drawn under one assumption."""

    model_error: float  # the assumed mean absolute error of a model-labelled cell; NaN if there is none
    priors: Floats  # (n_tables, n_classes, n_concepts)

    @property
    def cell_intervals(self) -> Floats:
        """(2, n_classes, n_concepts): each cell's `INTERVAL_QUANTILES`."""
        return np.quantile(self.priors, INTERVAL_QUANTILES, axis=0)


def sample_scenarios(table: PriorTable, draw_count: int, seed: int) -> list[UncertaintyScenario]:
    """Draw valid tables around `table`.

    Counted cells follow their Dirichlet posterior, and ranges are uniform. Model-labelled cells get normal
    noise, scaled to a measured mean absolute error. Other cells keep their values.

    Args:
        table: The table. Its order has no effect on the draws.
        draw_count: The minimum number of tables in a scenario.
        seed: Seeds the draws.

    Returns:
        A scenario for each of `MEASURED_MODEL_ERRORS`, in ascending order, if `table` has model-labelled
        cells. Otherwise one scenario, or none if `draw_count` is 0 or no cell has a known uncertainty.
    """
    sorted_table = table.sort()
    kinds = sorted_table.uncertainty.kind
    if not draw_count or (kinds == "").all():
        return []
    sample_count = max(draw_count, MIN_SAMPLE_COUNT)
    rng = np.random.default_rng(seed)
    cells = _sample_counts_and_ranges(sorted_table, sample_count, rng)
    is_model = kinds == "model"
    noise = rng.standard_normal(cells.shape) * is_model
    class_order = get_indices(table.classes, sorted_table.classes)
    concept_order = get_indices(table.ids, sorted_table.ids)

    def add_noise(scale: float) -> Floats:
        return _restore_group_sums(sorted_table, (cells + scale * noise).clip(0, 1), kinds != "")

    def build_scenario(model_error: float) -> UncertaintyScenario:
        def compute_excess_error(scale: float) -> float:
            return float(np.abs(add_noise(scale) - sorted_table.priors)[:, is_model].mean() - model_error)

        if not is_model.any() or compute_excess_error(0) >= 0:
            scale = 0.0
        elif compute_excess_error(MAX_NOISE_SCALE) <= 0:  # fixed cells of the same groups leave no room
            scale = MAX_NOISE_SCALE
        else:
            scale = brentq(compute_excess_error, 0, MAX_NOISE_SCALE, xtol=1e-4)
        return UncertaintyScenario(model_error, add_noise(scale)[:, class_order][:, :, concept_order])

    return [*map(build_scenario, sorted(MEASURED_MODEL_ERRORS.values()) if is_model.any() else [np.nan])]


def _sample_counts_and_ranges(table: PriorTable, sample_count: int, rng: np.random.Generator) -> Floats:
    uncertainty = table.uncertainty
    shape = (sample_count, *table.priors.shape)
    posterior = np.empty(shape)
    for variable in table.variables:
        frequencies = to_categorical(table.priors, variable)
        # Where the cells of a group cite different sample sizes, the smallest is used.
        sizes = np.nan_to_num(np.fmin.reduce(uncertainty.sample_size[:, variable.members], axis=1))
        concentrations = sizes[:, None] * frequencies + 1 / frequencies.shape[1]  # a prior of one sample
        draws = normalize_rows(rng.gamma(concentrations, size=(sample_count, *concentrations.shape)))
        posterior[..., variable.members] = draws[..., : len(variable.members)]
    uniform = uncertainty.low + rng.random(shape) * (uncertainty.high - uncertainty.low)
    return np.where(
        uncertainty.kind == "count", posterior, np.where(uncertainty.kind == "range", uniform, table.priors)
    )


def _restore_group_sums(table: PriorTable, cells: Floats, is_uncertain: NDArray[np.bool_]) -> Floats:
    """Scale each group's uncertain `cells`, in place, to the probability that its fixed cells leave."""
    for variable in table.variables:
        is_free = is_uncertain[:, variable.members]
        group = cells[..., variable.members]
        remainder = (1 - (group * ~is_free).sum(axis=-1, keepdims=True)).clip(min=0)
        total = (group * is_free).sum(axis=-1, keepdims=True)
        target = remainder if variable.kind is Kind.EXACTLY_ONE else np.minimum(total, remainder)
        weights = np.where(total > 0, group * is_free, is_free)
        cells[..., variable.members] = np.where(is_free, normalize_rows(weights) * target, group)
    return cells
