"""Measured scores beside the paper's, as a data frame and as Markdown."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from pcp_priors.provenance import LLMProvenance
from pcp_train.data.dataset import SplitDataset
from pcp_train.experiments.paper_rows import PAPER_DATASETS, PaperRow
from pcp_train.settings import PRESETS, RESNET_DEFAULTS, Settings

# By table: each score's path in a fit's metrics. The scores that the paper reports come first.
SCORE_PATHS = frozendict(
    {
        1: {
            "accuracy": "concepts.accuracy",
            "F1": "concepts.f1",
            "within-class AUROC": "concepts.within_class_auroc",
            "accuracy at 0.5": "concepts.each_at_one_half.accuracy",
            "F1 at 0.5": "concepts.each_at_one_half.f1",
            "gap to priors": "diagnostics.prior_gap",
            "attention entropy": "diagnostics.attention_entropy",
        },
        2: {"class F1": "classes.macro_f1", "questions asked": "questions.mean_asked"},
    }
)
UNSCALED_SCORES = frozenset({"within-class AUROC", "gap to priors", "attention entropy", "questions asked"})
COLUMNS = ("table", "row", "score", "seeds", "mean", "spread", "lookup", "paper", "paper_spread", "differs")


def describe_differences(datasets: Sequence[SplitDataset], settings: Settings) -> dict[str, list[str]]:
    """Return how the folds `datasets` and `settings` differ from the paper: in data, training and table."""
    spec = PAPER_DATASETS[str(settings.preset)]
    backbone = PRESETS[str(settings.preset)].method_settings["paper"]["backbone"]
    rows = datasets[0].manifest.rows
    table = datasets[0].table
    n_classes = len(table.classes)
    data = {
        f"{n_classes} classes, not {spec.n_classes}: not comparable": n_classes != spec.n_classes,
        f"{len(rows):,} images, not {spec.n_images:,}": abs(len(rows) / spec.n_images - 1) > 0.02,
        **_describe_resolution(rows["path"].iloc[0], spec.width),
        f"the central {settings.crop:.0%} of each side": settings.crop < 1,
        f"{len(datasets)}-fold cross-validation": len(datasets) > 1,
    }
    training = {
        "frozen backbone": not settings.finetune,
        f"{settings.backbone}, not {backbone}": settings.backbone != backbone,
        f"{settings.image_size} px": settings.image_size != RESNET_DEFAULTS["image_size"],
        f"{settings.epochs} epochs, not {Settings.epochs}": settings.epochs != Settings.epochs,
    }
    origin = {"a model-labelled table": isinstance(table.provenance, LLMProvenance)}
    parts = {"data": data, "training": training, "table": origin}
    return {part: [note for note, applies in notes.items() if applies] for part, notes in parts.items()}


def build_results_table(
    rows: Sequence[PaperRow],
    scores: Mapping[str, Sequence[dict[str, Any]]],
    settings: Settings,
    differences: Mapping[str, list[str]],
) -> pd.DataFrame:
    """Build results.csv.

    Args:
        rows: The paper's rows to report.
        scores: By row name, the metrics of each seed.
        settings: Its preset selects the paper's scores.
        differences: From `describe_differences`.

    Returns:
        A record for each row and score, as fractions. `spread` is the standard deviation over seeds.
    """
    records = []
    for row in rows:
        fits = pd.json_normalize([*scores.get(row.name, [])])
        # A zero-shot model predicts no class, so it is compared with the lookup of the full model.
        lookup_fits = fits if row.fit or fits.empty else pd.json_normalize([*scores.get("pcp", [])])
        paper_scores = row.paper_scores.get(str(settings.preset), ())
        reported = dict(zip(SCORE_PATHS[row.table], paper_scores, strict=False))
        notes = [*(differences["training"] if row.fit else ["our own sentences"]), *differences["data"]]
        if row.name.startswith("pcp"):
            notes += differences["table"]
        remark = "; ".join(notes) if len(fits) else "not run"
        for score, path in SCORE_PATHS[row.table].items():
            values = _get_score_values(fits, path)
            if len(values) or score in reported:
                lookup = np.nan
                if path.startswith("concepts."):
                    lookup = _get_score_values(lookup_fits, path.replace("concepts.", "lookup.")).mean()
                paper = np.array(reported.get(score, (None, None)), dtype=float) / 100
                numbers = np.round([values.mean(), values.std(), lookup, *paper], 6)
                records.append((row.table, row.title, score, len(values), *numbers, remark))
    return pd.DataFrame(records, columns=COLUMNS)


def format_markdown(results: pd.DataFrame, preset: str) -> str:
    """Return results.md for the `results` of the data set `preset`."""
    parts = [
        f"# The paper's tables: {preset}",
        "Mean ± standard deviation over seeds, in percent where the paper's are.",
    ]
    for table, records in results.groupby("table"):
        cells = records.assign(cell=[_format_cell(record) for record in records.to_dict("records")])
        pivot = cells.pivot_table("cell", "row", "score", "first", sort=False).fillna("")
        pivot["differs from the paper"] = records.groupby("row")["differs"].first()
        rows = [["", *pivot.columns], ["---"] * (pivot.shape[1] + 1), *pivot.reset_index().to_numpy()]
        lines = [f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows]
        parts += [f"## Table {table}", "\n".join(lines)]
    return "\n\n".join(parts) + "\n"


def _describe_resolution(path: Path, published_width: int | None) -> dict[str, bool]:
    # The paper's data sets are in formats that Pillow reads, so any other file is not a reduced copy of one.
    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        return {f"images reduced to {image.width} by {image.height}": image.width < (published_width or 0)}
    return {}


def _get_score_values(fits: pd.DataFrame, path: str) -> pd.Series[float]:
    return fits.reindex(columns=[path])[path].astype(float).dropna()


def _format_cell(record: Mapping[Any, Any]) -> str:
    scale = 1 if record["score"] in UNSCALED_SCORES else 100

    def format_values(*names: str) -> str:
        return " ± ".join(f"{scale * record[name]:.2f}" for name in names if not np.isnan(record[name]))

    references = {"lookup": format_values("lookup"), "paper": format_values("paper", "paper_spread")}
    remarks = ", ".join(f"{name} {text}" for name, text in references.items() if text)
    measured = format_values("mean", "spread")
    return f"{measured} ({remarks})".strip() if remarks else measured


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|$])", r"\\\1", " ".join(text.split()))
