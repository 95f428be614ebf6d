"""An explanation as a figure: the image, each statement's contribution, and concept maps."""

import textwrap
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from pcp_priors.text import truncate_text
from pcp_train.attribution import Explanation
from pcp_train.reporting.explanation import (
    format_caveats,
    format_headline,
    format_line,
    select_lines,
    sum_other_terms,
)

FOR_COLOR = "#b87d00"
AGAINST_COLOR = "#0072b2"
OTHER_COLOR = "#999999"
EVIDENCE_COLOR = "#ffe600"  # visible on skin, stains and grayscale alike
COUNTER_EVIDENCE_COLOR = "#2060ff"
MAX_OVERLAY_OPACITY = 0.65
MAX_MAPS = 5
MAX_BARS = 20


def plot_explanation(
    explanation: Explanation, image: Image.Image, maps: Mapping[str, NDArray[np.floating]]
) -> Figure:
    """Draw `explanation` beside `image`, above the concept `maps` of its main lines."""
    lines = select_lines(explanation)
    ranked = sorted(lines, key=lambda line: -abs(line.contribution or 0))
    mapped = [*{line.concept: line for line in ranked}.values()][:MAX_MAPS]
    bar_height = max(3, 0.36 * (min(len(lines), MAX_BARS) + 3))
    figure = Figure(figsize=(11, bar_height + 3.4), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(bar_height, 3.1))[:, 0]
    image_axes, bar_axes = top.subplots(1, 2, width_ratios=(1, 1.1))
    image_axes.imshow(image)
    image_axes.set_axis_off()
    _plot_bars(bar_axes, explanation)

    for index, axes in enumerate(bottom.subplots(1, MAX_MAPS)):
        axes.set_axis_off()
        if index < len(mapped):
            axes.imshow(overlay_map(image, maps[mapped[index].concept]))
            axes.set_title(textwrap.fill(truncate_text(mapped[index].concept, 56), 28), fontsize=9)
    legend = "The model's evidence for each concept (yellow) and against it (blue), each on its own scale. "
    legend += "For research, not diagnosis."
    notes = [legend, *(truncate_text(caveat, 320) for caveat in format_caveats(explanation))]
    bottom.supxlabel("\n".join(textwrap.fill(note, 165) for note in notes), fontsize=8)
    figure.suptitle(truncate_text(format_headline(explanation), 120), fontweight="bold")
    return figure


def overlay_map(image: Image.Image, concept_map: NDArray[np.floating]) -> Image.Image:
    """Return the RGB `image` tinted by the (height, width) `concept_map`, which has the same size."""
    strength = concept_map[..., None] / max(float(np.abs(concept_map).max()), 1e-30)
    tint = 255 * np.where(strength > 0, to_rgb(EVIDENCE_COLOR), to_rgb(COUNTER_EVIDENCE_COLOR))
    pixels = np.asarray(image)
    return Image.fromarray(
        (pixels + MAX_OVERLAY_OPACITY * np.abs(strength) * (tint - pixels)).astype(np.uint8)
    )


def _plot_bars(axes: Axes, explanation: Explanation) -> None:
    lines = select_lines(explanation)
    is_additive = explanation.score is not None
    if not is_additive:
        lines = lines[-MAX_BARS:]
    names = [
        f"{truncate_text(format_line(line), 60)}\np {line.probability:.2f}; {line.reliability}"
        for line in lines
    ]
    values = [(line.contribution if is_additive else line.confidence) or 0 for line in lines]
    colors = [FOR_COLOR if value >= 0 else AGAINST_COLOR for value in values]
    other_terms = sum_other_terms(explanation)
    bars = axes.barh(
        range(len(lines) + len(other_terms)),
        [*values, *other_terms.values()],
        color=colors + [OTHER_COLOR] * len(other_terms),
    )
    axes.set_yticks(range(len(bars)), [*names, *other_terms], fontsize=8)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    if is_additive:
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set_xlabel(
            truncate_text(f"log-odds for {explanation.column} (+) or {explanation.against} (-)", 80)
        )
    else:
        axes.bar_label(
            bars, [truncate_text(line.label or "", 25) for line in lines], label_type="center", color="white"
        )
        axes.set_xlabel("confidence after each query")
