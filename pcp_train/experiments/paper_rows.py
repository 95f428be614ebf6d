"""The rows of the paper's Tables 1 and 2: their definitions and reported scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

type ReportedScore = tuple[float, float | None]  # a percentage and its standard deviation


@dataclass(frozen=True)
class PaperDatasetSpec:
    """A data set as the paper used it."""

    n_images: int
    n_classes: int
    width: int | None = None  # of an image as published, where all have the same


PAPER_DATASETS = frozendict(
    wbcatt=PaperDatasetSpec(10198, 5, 359),
    ph2=PaperDatasetSpec(200, 2, 553),
    ham10000=PaperDatasetSpec(7818, 2, 600),
    cxr4=PaperDatasetSpec(7135, 4),
)

# The settings of each concept predictor, which override the preset's.
FIT_SETTINGS: Mapping[str, Mapping[str, Any]] = frozendict(
    {
        "supervised": {"method": "supervised"},
        "pcp-neither": {"kl_weight": 0, "entropy_weight": 0},
        "pcp-no-kl": {"kl_weight": 0},
        "pcp-no-entropy": {"entropy_weight": 0},
        "pcp": {},
        "black-box": {"method": "black-box"},
    }
)


@dataclass(frozen=True)
class PaperRow:
    table: int
    name: str  # for --row
    title: str
    fit: str | None  # of `FIT_SETTINGS`; a zero-shot row has none
    paper_scores: Mapping[
        str, tuple[ReportedScore, ...]
    ]  # by preset: Table 1's accuracy and F1, or Table 2's F1
    classifier: str = "cbm"


def _build_concept_row(
    name: str,
    title: str,
    wbcatt: tuple[ReportedScore, ReportedScore],
    ph2: tuple[ReportedScore, ReportedScore],
) -> PaperRow:
    return PaperRow(1, name, title, name, {"wbcatt": wbcatt, "ph2": ph2})


def _build_zero_shot_row(title: str, *percentages: float) -> PaperRow:
    scores = tuple((percentage, None) for percentage in percentages)
    return PaperRow(1, title.lower(), title, None, {"wbcatt": scores[:2], "ph2": scores[2:]})


def _build_class_row(name: str, title: str, fit: str, *scores: ReportedScore) -> PaperRow:
    paper_scores = {preset: (score,) for preset, score in zip(PAPER_DATASETS, scores, strict=False)}
    return PaperRow(2, name, title, fit, paper_scores, "vip" if name.endswith("vip") else "cbm")


PAPER_ROWS = (
    _build_concept_row(
        "supervised", "Supervised baseline", ((95.29, 1.02), (88.77, 0.95)), ((84.38, 1.21), (75.38, 0.98))
    ),
    _build_zero_shot_row("CLIP", 41.25, 41.41, 56.56, 32.96),
    _build_zero_shot_row("SigLIP", 58.05, 4.58, 61.25, 24.79),
    _build_zero_shot_row("BiomedCLIP", 55.52, 12.21, 61.56, 43.81),
    _build_zero_shot_row("ConceptCLIP", 48.43, 26.34, 58.75, 39.33),
    _build_concept_row(
        "pcp-neither", "PCP, neither term", ((84.57, 1.42), (66.68, 1.21)), ((71.31, 1.86), (52.71, 1.57))
    ),
    _build_concept_row(
        "pcp-no-kl", "PCP, no KL", ((81.60, 1.11), (57.68, 1.02)), ((70.44, 1.37), (47.23, 0.73))
    ),
    _build_concept_row(
        "pcp-no-entropy", "PCP, no entropy", ((89.21, 1.32), (77.01, 0.67)), ((72.38, 1.13), (65.41, 1.52))
    ),
    _build_concept_row("pcp", "PCP", ((90.24, 0.38), (79.00, 0.96)), ((74.46, 1.74), (69.02, 1.31))),
    _build_class_row(
        "black-box", "Black box", "black-box", (98.91, 0.32), (95.00, 0.58), (85.91, 0.61), (88.23, 0.49)
    ),
    _build_class_row("vanilla-cbm", "Vanilla-CBM", "supervised", (96.11, 0.24), (77.14, 0.02)),
    _build_class_row("vanilla-vip", "Vanilla-V-IP", "supervised", (96.31, 0.12), (90.00, 0.78)),
    _build_class_row("pcp-cbm", "PCP-CBM", "pcp", (95.23, 0.98), (45.21, 0.25), (77.74, 0.83), (82.65, 0.41)),
    _build_class_row(
        "pcp-vip", "PCP-V-IP", "pcp", (96.22, 1.01), (87.50, 0.94), (79.85, 0.55), (84.32, 0.62)
    ),
)
