"""A run's report.html."""

from collections.abc import Sequence

from pcp_priors import PriorTable, heat_map
from pcp_priors.validation.identifiability import compute_identifiability
from pcp_train.evaluation.folds import Fold, PooledFolds
from pcp_train.features.backbone import Backbone
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.metrics.reliability import MEANINGS
from pcp_train.reporting import agreement, summary, tables, verdict
from pcp_train.reporting.html import render_page
from pcp_train.reporting.plots import render_class_plots, render_curve_plots
from pcp_train.reporting.redaction import redact_messages
from pcp_train.reporting.samples import SampleRenderer
from pcp_train.reporting.tables import Metrics
from pcp_train.reporting.thumbnails import ThumbnailCollection

MAX_CONFLICTS = 50


def render_report_files(
    folds: Sequence[Fold],
    table: PriorTable,
    metrics: Metrics,
    embed_images: bool,
    backbones: Sequence[Backbone],
) -> dict[str, str]:
    """Render a run's report.

    Args:
        folds: What `evaluate_folds` scored.
        table: The final model's table.
        metrics: The contents of metrics.json.
        embed_images: Put images, their names and the warnings' paths into the page. Otherwise it has none.
        backbones: Each fold's backbone.

    Returns:
        The text of report.html and, unless `embed_images` is set, of its style sheet of images, by file name.
    """
    pooled = PooledFolds(folds)
    dataset, model, _ = folds[0]
    thumbnails = ThumbnailCollection(embed_images)
    samples = SampleRenderer(pooled, backbones, thumbnails)
    heat = heat_map(table)
    warnings = metrics["warnings"]
    messages = [*warnings, *heat.legend]
    if not embed_images:
        messages = redact_messages(messages, dataset.manifest, table)
    is_from_priors = model.settings.method_spec.uses_priors and not metrics["images"]["examples"]
    page = render_page(
        "run.html",
        model.settings,
        metrics=metrics,
        agreement=agreement,
        summary=summary,
        tables=tables,
        verdict=verdict,
        meanings={word: meaning for word, meaning in MEANINGS.items() if word in metrics["trust"].values()},
        warnings=messages[: len(warnings)],
        legend=messages[len(warnings) :],
        conflicts=[*map(summary.format_conflict, metrics["doubts"][:MAX_CONFLICTS])],
        heat=heat,
        identifiability=compute_identifiability(table) if is_from_priors else None,
        diagnoses=get_diagnoses(table),
        parents=get_parent_indices(table, table.classes),
        class_plots=render_class_plots(pooled, metrics),
        curve_plots=render_curve_plots(metrics),
        galleries=samples.build_galleries(),
        cases=samples.build_cases(metrics["trust"]),
        embedded=embed_images,
    )
    return {"report.html": page} | thumbnails.render_files()
