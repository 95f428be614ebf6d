"""Print concept, class, intervention and out-of-distribution scores as Markdown tables.

    python benchmarks/quality.py --wbcatt WBCATT --ph2 PH2 --breast BREAST --cub CUB_200_2011

WBCatt and CUB are scored on their test splits, and PH2 and BrEaST in five folds. Figures are percent.
"""

import argparse
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from quality_datasets import (
    BenchmarkCase,
    iter_breast_cases,
    iter_cub_cases,
    iter_ph2_cases,
    iter_wbcatt_cases,
)
from studies import SCORE_NAMES, extract_dataset_features

from pcp_train import Settings, choose_settings
from pcp_train.data.dataset import SplitDataset, prepare_dataset
from pcp_train.data.folds import prepare_folds
from pcp_train.evaluation.assessment import evaluate_folds
from pcp_train.fitting import build_samples, fit_estimator
from pcp_train.methods.active_learning import select_annotation_batch
from pcp_train.methods.class_statistics import get_class_statistics
from pcp_train.metrics.scores import Record
from pcp_train.outputs import Features, Labels
from pcp_train.progress import ignore_progress

N_FOLDS = 5
CASE_GENERATORS = frozendict(
    wbcatt=iter_wbcatt_cases, ph2=iter_ph2_cases, breast=iter_breast_cases, cub=iter_cub_cases
)
SCORE_HEADINGS = frozendict(accuracy="accuracy", f1="F1", within_class_auroc="AUROC", brier="Brier")


def split_case(case: BenchmarkCase, settings: Settings) -> list[SplitDataset]:
    """Return the published split of `case`, or its folds, as `run` with `settings` makes them."""
    if case.has_test_split:
        return [prepare_dataset(case.data, case.table, settings, (), case.layout, False)[1]]
    return prepare_folds(case.data, case.table, settings, (), case.layout, False, N_FOLDS)[1]


def suggest_rows(dataset: SplitDataset, features: Features, settings: Settings, count: int) -> Labels:
    """Return the `count` rows of `dataset` that `suggest` selects from `features` with `settings`."""
    samples = build_samples(dataset, features, settings)
    training = samples.build_training_set(samples.training_indices)
    selected = select_annotation_batch(
        get_class_statistics(training, settings.seed),
        training.targets.priors,
        torch.zeros(len(training.features), dtype=torch.bool),
        count,
    )
    return dataset.get_split_indices("train")[selected]


def add_examples(dataset: SplitDataset, rows: Labels) -> SplitDataset:
    """Return `dataset` with the annotations of `rows` as its examples."""
    examples = np.full_like(dataset.examples, np.nan)
    examples[rows] = dataset.get_concept_labels(rows)
    return replace(dataset, examples=examples)


def iter_metrics(
    case: BenchmarkCase, settings: Settings, example_counts: Sequence[int]
) -> Iterator[tuple[str, Record]]:
    """Yield a name and the metrics of `case`: without examples, and with each of `example_counts`.

    A count that would annotate every training image is skipped.
    """
    folds = split_case(case, settings)
    features = extract_dataset_features(folds[0], settings)

    def evaluate_datasets(datasets: Sequence[SplitDataset]) -> Record:
        models = [fit_estimator(each, features, settings, ignore_progress).model_ for each in datasets]
        return evaluate_folds([(each, model, features) for each, model in zip(datasets, models, strict=True)])

    yield case.name, evaluate_datasets(folds)
    for count in example_counts:
        if count < len(folds[0].get_split_indices("train")):
            datasets = [add_examples(fold, suggest_rows(fold, features, settings, count)) for fold in folds]
            yield f"{case.name}, {count} examples", evaluate_datasets(datasets)


def format_percent(fraction: float, decimals: int = 1, sign: str = "-") -> str:
    """Return `fraction` in percent, with `decimals` digits and the format specification's `sign`."""
    return f"{100 * fraction:{sign}z.{decimals}f}"


def format_gain(gain: float, interval: Sequence[float], decimals: int = 1) -> str:
    """Return the difference `gain` and its `interval` in percentage points, with `decimals` digits."""
    value, low, high = (format_percent(each, decimals, "+") for each in (gain, *interval))
    return f"{value} ({low} to {high})"


def build_score_row(metrics: Record) -> dict[str, str]:
    """Return the concept scores of `metrics` beside the lookups', and the class scores."""
    row = {}
    for name in SCORE_NAMES:
        decimals = 2 if name in ("f1", "brier") else 1
        model, *lookups = (
            format_percent(metrics[source][name], decimals)
            for source in ("concepts", "lookup", "hard_lookup", "subtype_lookup")
            if metrics[source]
        )
        row[SCORE_HEADINGS[name]] = f"{model} ({', '.join(lookups)})"
    return row | {
        "class F1": format_percent(metrics["classes"]["macro_f1"]),
        "flagged": format_percent(metrics["shift"]["out_of_distribution_rate"], 2),
    }


def build_gain_row(metrics: Record) -> dict[str, str]:
    """Return the paired gains of `metrics` over the better lookup by diagnosis."""
    scores = metrics["concepts"]
    return {
        SCORE_HEADINGS[name]: format_gain(scores[f"{name}_gain"], scores[f"{name}_gain_interval"], 2)
        for name in SCORE_NAMES
    }


def build_intervention_row(metrics: Record) -> dict[str, str]:
    """Return the start, minimum and end of the intervention curve of `metrics`."""
    curve = metrics["corrections"]
    scores, gains, intervals = curve["class_f1"], curve["class_f1_gain"], curve["class_f1_gain_interval"]
    lowest = int(np.argmin(scores))
    dip = f"{format_gain(gains[lowest], intervals[lowest])} at {curve['answers_corrected'][lowest]}"
    return {
        "start": format_percent(scores[0]),
        "lowest": format_percent(scores[lowest]),
        "end": format_percent(scores[-1]),
        "dip": dip if lowest else "none",
        "gain at the end": format_gain(gains[-1], intervals[-1]),
    }


def print_table(title: str, rows: dict[str, dict[str, str]]) -> None:
    """Print `title`, and `rows` as a Markdown table whose first column holds their keys."""
    headings = ["data and table", *next(iter(rows.values()))]
    lines = [headings, ["---"] * len(headings), *([name, *row.values()] for name, row in rows.items())]
    print(title, "", *(f"| {' | '.join(cells)} |" for cells in lines), "", sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in CASE_GENERATORS:
        parser.add_argument(f"--{name}", type=Path, metavar="DIRECTORY")
    parser.add_argument(
        "--examples",
        type=int,
        nargs="+",
        default=(),
        metavar="COUNT",
        help="add rows with suggested examples",
    )
    parser.add_argument("--method", help="a method that predicts concepts, as in `pcp-train run`")
    for name, convert in {"backbone": str, "image-size": int, "precision": str, "seed": int}.items():
        parser.add_argument(f"--{name}", type=convert, help="as in `pcp-train run`")
    choices = vars(parser.parse_args())
    example_counts = choices.pop("examples")
    directories = {name: directory for name in CASE_GENERATORS if (directory := choices.pop(name))}
    if not directories:
        parser.error("give the directory of at least one data set")
    logging.basicConfig(level=logging.ERROR)

    results: dict[str, Record] = {}
    for name, directory in directories.items():
        for case in CASE_GENERATORS[name](directory):
            results.update(iter_metrics(case, choose_settings(case.preset, **choices), example_counts))
    row_builders = {
        "Scores. In parentheses: the lookup, the hard lookup, and any subtype lookup. AUROC is within the\n"
        'diagnosis. "flagged" is the share of test images that are out of distribution.': build_score_row,
        "Gains over the better lookup by diagnosis, with paired 95% intervals.": build_gain_row,
        "Class macro F1 as concepts are corrected, with paired 95% intervals.": build_intervention_row,
    }
    for title, build_row in row_builders.items():
        print_table(title, {name: build_row(metrics) for name, metrics in results.items()})


if __name__ == "__main__":
    main()
