"""Scores as tables of text, for both the terminal and the report."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Column, Table
lazy from rich.text import Text

from pcp_priors.text import escape_control_characters
from pcp_train.settings import CLASSIFIERS

CONCEPT_SCORES = frozendict(f1="F1", accuracy="accuracy", within_class_auroc="within-class AUROC")
OVERALL_CONCEPT_SCORES = CONCEPT_SCORES | frozendict(brier="Brier score (lower is better)")
CLASS_SCORES = frozendict(
    f1="F1", sensitivity="sensitivity", specificity="specificity", ppv="PPV", npv="NPV", auroc="AUROC"
)
OVERALL_CLASS_SCORES = frozendict(
    macro_f1="macro F1", accuracy="accuracy", macro_auroc="macro AUROC", calibration_error="calibration error"
)
LOOKUPS = frozendict(
    lookup="weighted lookup", hard_lookup="predicted-class lookup", subtype_lookup="subtype lookup"
)
SUBGROUP_CLASS_SCORES = ("macro_f1", "macro_auroc", "calibration_error")
SUBGROUP_CONCEPT_SCORES = ("f1", "f1_gain", "within_class_auroc", "within_class_auroc_gain")
MAX_SUBGROUP_CLASSES = 8  # with more, each class's sensitivity is only in metrics.json
QUERY_CURVES = frozendict(class_f1="the learned order", random_order_class_f1="a random order")

type TextTable = list[list[str]]  # the headings, then the rows
type Metrics = Mapping[str, Any]


def format_score(score: float | None, signed: bool = False) -> str:
    """Return `score` to three decimals, with a plus sign if `signed`, or "-" for None."""
    return "-" if score is None else format(score, "+z.3f" if signed else "z.3f")


def format_estimate(scores: Metrics | None, name: str, separator: str | None = " ") -> str:
    """Return the score `name` of `scores`, then `separator` and its interval. None omits the interval."""
    if scores is None:
        return "-"
    is_gain = name.endswith("_gain")
    text = format_score(scores.get(name), is_gain)
    if separator is None or not (limits := scores.get(f"{name}_interval")):
        return text
    return f"{text}{separator}[{', '.join(format_score(limit, is_gain) for limit in limits)}]"


def format_method(metrics: Metrics) -> str:
    """Return the method and the classifier of the run with these `metrics`."""
    if metrics["classifier"] is None:
        return metrics["method"]
    return f"{metrics['method']}, with {CLASSIFIERS[metrics['classifier']].display_name}"


def select_better_lookup(metrics: Metrics, name: str, concept_id: str | None = None) -> Metrics:
    """Return the lookup record of `metrics` with the higher score `name`: overall, or of `concept_id`."""
    candidates = [metrics["lookup"], metrics["hard_lookup"]]
    if concept_id is not None:
        candidates = [scores["by_concept"][concept_id] for scores in candidates]
    return max(candidates, key=lambda scores: scores[name] or 0)


def build_class_table(metrics: Metrics, separator: str | None) -> TextTable:
    """Return each class's scores in `metrics`. `separator` is that of `format_estimate`."""
    rows = [
        [
            name,
            f"{scores['images']:,}",
            *(format_estimate(scores, score, separator) for score in CLASS_SCORES),
        ]
        for name, scores in metrics["classes"]["by_class"].items()
    ]
    return [["class", "images", *CLASS_SCORES.values()], *rows]


def build_overall_class_table(metrics: Metrics, separator: str | None) -> TextTable:
    """Return the overall class scores in `metrics`. `separator` is that of `format_estimate`."""
    baseline = metrics["linear_baseline"]
    empty_cells = [""] * (len(OVERALL_CLASS_SCORES) - 1)
    return [
        ["all classes", *OVERALL_CLASS_SCORES.values()],
        ["model", *(format_estimate(metrics["classes"], name, separator) for name in OVERALL_CLASS_SCORES)],
        [
            "linear model, without concepts",
            format_estimate(baseline, "macro_f1", separator),
            *empty_cells,
        ],
        ["gain over the linear model", format_estimate(baseline, "macro_f1_gain", separator), *empty_cells],
    ]


def build_lookup_table(metrics: Metrics, separator: str | None) -> TextTable:
    """Return the overall concept scores in `metrics`. `separator` is that of `format_estimate`."""
    sources = {"concepts": "model"} | {name: title for name, title in LOOKUPS.items() if metrics[name]}
    rows = [
        [title, *(format_estimate(metrics[source], name, separator) for name in OVERALL_CONCEPT_SCORES)]
        for source, title in sources.items()
    ]
    gains = [
        format_estimate(metrics["concepts"], f"{name}_gain", separator) for name in OVERALL_CONCEPT_SCORES
    ]
    return [
        ["all concepts", *OVERALL_CONCEPT_SCORES.values()],
        *rows,
        ["gain over the better class lookup", *gains],
    ]


def build_concept_table(metrics: Metrics, separator: str | None) -> TextTable:
    """Return each concept's scores in `metrics`. A `separator` for intervals also adds the gains."""
    headings = ["concept"]
    for title in CONCEPT_SCORES.values():
        headings += [title, "lookup", "gain"] if separator else [title, "lookup"]
    rows = []
    for concept_id, scores in metrics["concepts"]["by_concept"].items():
        reliability = metrics["trust"][concept_id]
        row = [f"{concept_id}{separator}{reliability}" if separator else concept_id]
        for name in CONCEPT_SCORES:
            lookup = select_better_lookup(metrics, name, concept_id)
            row += [format_estimate(scores, name, separator), format_estimate(lookup, name, separator)]
            if separator:
                row.append(format_estimate(scores, f"{name}_gain", separator))
        rows.append(row if separator else [*row, reliability])
    return [headings if separator else [*headings, "reliability"], *rows]


def build_query_table(metrics: Metrics, separator: str | None) -> TextTable:
    """Return class F1 by the number of queries in `metrics`. `separator` is that of `format_estimate`."""
    curves = metrics["questions"]
    max_count = len(curves["class_f1"])
    counts = [*(count for count in (1, 2, 3, 5, 10) if count < max_count), max_count]
    rows = []
    for name, title in QUERY_CURVES.items():
        points = [
            {key: curves[key][count - 1] for key in (name, f"{name}_interval") if key in curves}
            for count in counts
        ]
        rows.append([title, *(format_estimate(point, name, separator) for point in points)])
    return [["class F1 after this many questions", *map(str, counts)], *rows]


def build_threshold_table(metrics: Metrics, separator: str | None) -> TextTable:
    """Return the scores at the threshold in `metrics`. `separator` is that of `format_estimate`."""
    threshold = metrics["threshold"]
    rule = f'"{threshold["class"]}" above a probability of {threshold["probability"]:.3g}'
    if len(threshold["probability_by_fold"]) > 1:
        rule += " (median threshold; folds pooled)"
    names = ("sensitivity", "specificity", "ppv", "npv")
    rows = [
        [
            f"{split} images",
            f"{threshold[split]['images']:,}",
            *(format_estimate(threshold[split], name, separator) for name in names),
        ]
        for split in ("validation", "test")
    ]
    return [[rule, "positives", *(CLASS_SCORES[name] for name in names)], *rows]


def build_subgroup_tables(metrics: Metrics) -> list[TextTable]:
    """Return the tables of each `by` column in `metrics`. A cell's second line is its interval."""
    tables = []
    for heading, subgroups in metrics.get("by", {}).items():
        class_names = [*metrics["classes"]["by_class"]]
        overall = [[heading, "images", "class macro F1", "class macro AUROC", "calibration error"]]
        by_class = [[f"sensitivity, by {heading}", *class_names]]
        concepts = [[f"concepts, by {heading}", "F1", "gain", "within-class AUROC", "gain"]]
        for value, scores in subgroups.items():
            classes = scores["classes"]
            overall.append(
                [
                    value,
                    f"{scores['images']:,}",
                    *(format_estimate(classes, name, "\n") for name in SUBGROUP_CLASS_SCORES),
                ]
            )
            by_class.append(
                [
                    value,
                    *(
                        format_estimate(classes["by_class"][name], "sensitivity", "\n")
                        for name in class_names
                    ),
                ]
            )
            concepts.append(
                [
                    value,
                    *(format_estimate(scores["concepts"], name, "\n") for name in SUBGROUP_CONCEPT_SCORES),
                ]
            )
        tables.append(overall)
        if len(class_names) <= MAX_SUBGROUP_CLASSES:
            tables.append(by_class)
        if metrics["concepts"]:
            tables.append(concepts)
    return tables


def build_comparison_table(runs: Sequence[Metrics]) -> TextTable:
    """Return the scores of `evaluate`'s `runs`, with a column for each run."""
    rows = [["", *(run["run"] for run in runs)], ["method", *map(format_method, runs)]]

    def add_row(title: str, records: list[Metrics | None], name: str) -> None:
        if any(records):
            rows.append([title, *(format_estimate(record, name) for record in records)])

    def add_difference_row(name: str) -> None:
        differences = [run["over_first_run"].get(name) for run in runs]
        add_row("  over the first run", [each and _to_gain_record(each) for each in differences], "run_gain")

    for name, title in OVERALL_CLASS_SCORES.items():
        add_row(f"class {title}", [run["classes"] for run in runs], name)
        if name == "macro_f1":
            add_difference_row("class_f1")
    for name, title in CONCEPT_SCORES.items():
        add_row(f"concept {title}", [run["concepts"] for run in runs], name)
        for source, lookup_title in LOOKUPS.items():
            add_row(f"  {lookup_title}", [run[source] for run in runs], name)
        add_row("  over the better class lookup", [run["concepts"] for run in runs], f"{name}_gain")
        add_difference_row(f"concept_{name}")
    add_row("out-of-distribution rate", [run["shift"] for run in runs], "out_of_distribution_rate")
    return rows


def print_table(table: TextTable) -> None:
    """Print `table` to standard output, with its text escaped."""
    headings, *rows = ([Text(escape_control_characters(cell)) for cell in row] for row in table)
    columns = (
        Column(heading, justify="right" if index else "left", overflow="fold")
        for index, heading in enumerate(headings)
    )
    rich_table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        rich_table.add_row(*row)
    Console(width=None if sys.stdout.isatty() else 200).print(rich_table)  # a log file has no width


def _to_gain_record(difference: Metrics) -> Metrics:
    limits = None if difference["low"] is None else [difference["low"], difference["high"]]
    return {"run_gain": difference["score"], "run_gain_interval": limits}
