"""A noise study's report.html."""

from functools import partial
from itertools import cycle

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pcp_train.experiments.noise_results import (
    COMPARISON_PREFIX,
    SENSITIVITY_DELTA,
    NoiseStudy,
    average_comparisons,
    format_conclusion,
    get_primary_score,
    group_curves,
)
from pcp_train.reporting.html import GRAY, render_page, render_plot_url
from pcp_train.reporting.noise_summary import (
    build_cell_table,
    build_tolerance_table,
    build_uncertain_cell_table,
)
from pcp_train.settings import Settings

MAX_REPORTED_CELLS = 20
SCORE_LABELS = frozendict(
    concept_f1="concept F1", stability="fraction of answers unchanged", class_f1="class F1"
)
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")


def render_noise_report(result: NoiseStudy, settings: Settings, image_count: int) -> str:
    """Return the HTML report of `result`, which was fitted with `settings` and scored on `image_count`
    images.

    A report gets forwarded, so compared tables are numbered: their file names could identify someone.
    """
    labels = {
        COMPARISON_PREFIX + name: f"{COMPARISON_PREFIX}Compared table {number}"
        for number, name in enumerate(average_comparisons(result.fits).index, 1)
    }
    fits = result.fits.replace({"kind": labels})
    return render_page(
        "noise.html",
        settings,
        conclusion=format_conclusion(fits, result.uncertainty),
        image_count=image_count,
        fit_count=len(fits),
        plots={
            SCORE_LABELS[score]: render_plot_url(partial(plot_all_kinds, fits, score))
            for score in (get_primary_score(fits), "class_f1")
        },
        kinds={kind: render_plot_url(partial(_plot_kind, fits, kind)) for kind in group_curves(fits)},
        tolerances=build_tolerance_table(result),
        cells=build_cell_table(result, MAX_REPORTED_CELLS),
        sensitivity_delta=SENSITIVITY_DELTA,
        has_draws=not result.uncertainty.empty,
        model_error=result.uncertainty["model_error"].max(),
        has_model_cells=result.uncertainty["model_error"].notna().any(),
        uncertain_cells=build_uncertain_cell_table(result, MAX_REPORTED_CELLS),
    )


def plot_all_kinds(fits: pd.DataFrame, score: str) -> Figure:
    """Plot `score` against the prior error for each kind of noise in `fits`. A band spans the seeds."""
    figure = Figure(figsize=(5.4, 3.8))
    axes = figure.subplots()
    for (kind, curve), color in zip(group_curves(fits).items(), COLORS, strict=False):
        _plot_curve(axes, curve, score, color=color, label=kind)
    if score == "concept_f1":
        baseline = fits.loc[fits["level"].eq(0), "lookup_f1"].mean()
        axes.axhline(baseline, color=GRAY, linestyle="--", linewidth=1, label="class lookup, table as given")
    for (name, row), marker in zip(average_comparisons(fits).iterrows(), cycle("*DXP^"), strict=False):
        axes.plot(row["prior_error"], row[score], marker, color="black", markersize=9, label=str(name))
    _format_axes(axes, score)
    axes.legend(frameon=False, ncols=3, loc="upper center", bbox_to_anchor=(0.45, -0.17), fontsize=8)
    return figure


def _plot_kind(fits: pd.DataFrame, kind: str) -> Figure:
    figure = Figure(figsize=(3.4, 2.3))
    score = get_primary_score(fits)
    curve = group_curves(fits)[kind]
    axes = figure.subplots()
    _plot_curve(axes, curve, score, color=COLORS[[*group_curves(fits)].index(kind)], label="model")
    if score == "concept_f1":
        _plot_curve(axes, curve, "lookup_f1", color=GRAY, label="class lookup, same table", linestyle="--")
        axes.legend(frameon=False, loc="lower left")
    _format_axes(axes, score)
    return figure


def _plot_curve(
    axes: Axes, curve: pd.DataFrame, score: str, *, color: str, label: str, linestyle: str = "-"
) -> None:
    levels = curve.groupby("level")
    errors = levels["prior_error"].mean()
    scores = levels[score]
    axes.plot(errors, scores.mean(), marker=".", color=color, label=label, linestyle=linestyle)
    axes.fill_between(errors, scores.min(), scores.max(), color=color, alpha=0.15, linewidth=0)


def _format_axes(axes: Axes, score: str) -> None:
    axes.set(xlabel="the table's error: mean change of a cell", ylabel=SCORE_LABELS[score])
    axes.spines[["top", "right"]].set_visible(False)
