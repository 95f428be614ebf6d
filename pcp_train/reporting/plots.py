"""The plots of a run's report."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from pcp_priors.text import truncate_text
from pcp_train.evaluation.folds import PooledFolds
from pcp_train.metrics.estimates import aggregate_calibration_bins
from pcp_train.reporting.html import BLUE, GRAY, ORANGE, render_plot_url
from pcp_train.reporting.tables import QUERY_CURVES, Metrics

MAX_ROC_CURVES = 7
COLORS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's palette


class Plot(NamedTuple):
    title: str
    url: str
    caption: str = ""


def render_class_plots(pooled: PooledFolds, metrics: Metrics) -> list[Plot]:
    """Return the ROC curves and the reliability diagram of `pooled`, whose scores are `metrics`."""
    if not metrics["classes"]:
        return []
    by_class = metrics["classes"]["by_class"]
    names = sorted(
        (name for name in by_class if by_class[name]["auroc"] is not None),
        key=lambda name: by_class[name]["auroc"],
    )
    caption = "One class against the rest, with its AUROC. A dot marks the model's operating point."
    if len(by_class) == len(names) == 2:  # the two curves mirror each other
        rarer_class = min(names, key=lambda name: by_class[name]["images"])
        names = [metrics["threshold"]["class"] if "threshold" in metrics else rarer_class]
    if len(names) > MAX_ROC_CURVES:
        caption += f" These are the {MAX_ROC_CURVES} classes with the lowest AUROC."
    roc = Plot(
        "ROC curves", render_plot_url(partial(_plot_roc, pooled, by_class, names[:MAX_ROC_CURVES])), caption
    )
    calibration = Plot(
        "Calibration (reliability diagram)",
        render_plot_url(partial(_plot_calibration, pooled)),
        "Below the diagonal, the model is overconfident. Each bin has its 95% interval and its image count.",
    )
    return [roc, calibration] if names else [calibration]


def render_curve_plots(metrics: Metrics) -> list[Plot]:
    """Return the intervention, query and loss curves that `metrics` has."""
    plots = []
    if corrections := metrics["corrections"]:
        curves = {"class_f1": "least certain first"}
        draw = partial(
            _plot_curves,
            corrections,
            curves,
            "answers corrected in each image",
            "class macro F1",
            corrections["answers_corrected"],
        )
        caption = "Predicted answers are replaced by the annotations. The band is the 95% interval."
        plots.append(Plot("Correcting the concepts", render_plot_url(draw), caption))
    if questions := metrics.get("questions"):
        draw = partial(_plot_curves, questions, QUERY_CURVES, "questions", "class macro F1")
        plots.append(Plot("Class F1 by the number of questions", render_plot_url(draw)))
    if metrics["loss_by_epoch"]:
        curves = {"loss_by_epoch": "training", "validation_loss_by_epoch": "validation"}
        plots.append(
            Plot("Training", render_plot_url(partial(_plot_curves, metrics, curves, "epoch", "loss")))
        )
    return plots


def _create_axes(x_label: str, y_label: str, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.6, height))
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _plot_curves(
    record: Metrics, titles: Mapping[str, str], x_label: str, y_label: str, steps: Sequence[int] = ()
) -> Figure:
    figure, axes = _create_axes(x_label, y_label, 2.6)
    for (name, title), color in zip(titles.items(), COLORS, strict=False):
        if curve := record[name]:
            x = steps or range(1, len(curve) + 1)
            axes.plot(x, curve, label=title, color=color, marker="." if len(curve) < 40 else "")
            if limits := record.get(f"{name}_interval"):
                axes.fill_between(x, *np.transpose(limits), color=color, alpha=0.12, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return figure


def _plot_roc(pooled: PooledFolds, by_class: Metrics, names: list[str]) -> Figure:
    figure, axes = _create_axes("1 - specificity", "sensitivity", 3.4)
    axes.plot([0, 1], [0, 1], color=GRAY, linestyle=":", linewidth=1)
    lines = []
    for name, color in zip(names, COLORS, strict=False):
        index, scores = list(by_class).index(name), by_class[name]
        curve = roc_curve(pooled.labels == index, pooled.prediction.class_probabilities[:, index])
        lines += axes.plot(*curve[:2], color=color)
        axes.plot(1 - scores["specificity"], scores["sensitivity"], "o", color=color)
    # Explicit labels, because matplotlib omits a line whose own label starts with an underscore.
    labels = [f"{truncate_text(name, 28)} ({by_class[name]['auroc']:.3f})" for name in names]
    axes.legend(lines, labels, frameon=False, loc="lower right")
    return figure


def _plot_calibration(pooled: PooledFolds) -> Figure:
    figure, axes = _create_axes("probability of the most probable class", "fraction correct", 3.4)
    sums = aggregate_calibration_bins(pooled.prediction.class_probabilities, pooled.labels, pooled.jackknife)
    counts, confidence, correct = (each[:, sums[0][0] > 0] for each in sums)
    accuracy, low, high = pooled.jackknife.estimate_ratio(correct, counts).compute_interval()
    x = confidence[0] / counts[0]
    axes.plot([0, 1], [0, 1], color=GRAY, linestyle=":", linewidth=1)
    axes.errorbar(x, accuracy, [accuracy - low, high - accuracy], color=BLUE, marker="o", elinewidth=0.8)
    for position, count in zip(x, counts[0], strict=True):
        axes.text(position, 1.04, f"{count:,.0f}", horizontalalignment="center", color=GRAY, fontsize=7)
    axes.set(xlim=(max(x.min() - 0.1, 0), 1.02), ylim=(-0.02, 1.1))
    return figure
