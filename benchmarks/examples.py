"""Scores on WBCatt's test split by the number of examples: python benchmarks/examples.py WBCATT

It compares suggested with random examples, and a table with one that is counted from the examples alone.
Then it measures how examples repair a table with wrong cells.
"""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from quality import add_examples, suggest_rows
from studies import SEEDS, extract_dataset_features, print_scores, score_folds

from pcp_priors import perturb, read_table
from pcp_priors.text import get_indices
from pcp_train import Settings, choose_settings
from pcp_train.data.dataset import SplitDataset, prepare_dataset
from pcp_train.methods.prior_update import count_annotations, find_prior_conflicts, update_priors
from pcp_train.outputs import Features, Floats

EXAMPLE_COUNTS = (25, 50, 100, 200, 400)
REPAIR_EXAMPLE_COUNT = 200
WRONG_CELL_FRACTION = 0.1


def count_examples(dataset: SplitDataset) -> tuple[Floats, Floats]:
    """Return `count_annotations` of the examples of `dataset`."""
    classes = dataset.table.classes
    labels = np.array(get_indices(dataset.manifest.rows["label"], classes))
    return count_annotations(dataset.examples, labels, len(classes))


def replace_priors_with_counts(dataset: SplitDataset) -> SplitDataset:
    """Return `dataset` with a table that is counted from its examples, smoothed toward their mean."""
    positive_counts, annotated_counts = count_examples(dataset)
    means = positive_counts.sum(axis=0) / annotated_counts.sum(axis=0)
    priors = (positive_counts + means) / (annotated_counts + 1)
    return replace(dataset, table=replace(dataset.table, priors=priors))


def print_learning_curves(dataset: SplitDataset, features: Features, settings: Settings) -> None:
    """Print the scores of `settings` on `dataset` and its `features`, for each of `EXAMPLE_COUNTS`."""
    scores = defaultdict(list)
    for seed in SEEDS:
        orders = {
            "suggested": suggest_rows(dataset, features, settings.derive(seed=seed), max(EXAMPLE_COUNTS)),
            "random": np.random.default_rng(seed).permutation(dataset.get_split_indices("train")),
        }
        for count in EXAMPLE_COUNTS:
            for order, rows in orders.items():
                annotated = add_examples(dataset, rows[:count])
                variants = {"with priors": annotated, "without": replace_priors_with_counts(annotated)}
                for name, variant in variants.items():
                    scores[count, order, name].append(score_folds([variant], features, settings, seed))
    print_scores(scores)


def print_repair_scores(dataset: SplitDataset, features: Features, settings: Settings) -> None:
    """Print the scores of `settings` on `dataset` and its `features`, with wrong cells and after repair."""
    scores = defaultdict(list)
    for seed in SEEDS:
        perturbed = replace(dataset, table=perturb(dataset.table, "mistakes", WRONG_CELL_FRACTION, seed))
        rows = suggest_rows(perturbed, features, settings.derive(seed=seed), REPAIR_EXAMPLE_COUNT)
        annotated = add_examples(perturbed, rows)
        counts = count_examples(annotated)
        is_wrong = abs(perturbed.table.priors - dataset.table.priors) > 0.01
        is_conflict = find_prior_conflicts(perturbed.table.priors, *counts)
        print(
            f"Seed {seed}: {is_wrong.sum()} wrong cells, {is_conflict.sum()} conflicts, "
            f"{(is_wrong & is_conflict).sum()} in both"
        )
        variants = {
            "true table": dataset,
            "wrong": perturbed,
            "refined": replace(dataset, table=update_priors(perturbed.table, *counts)),
            "wrong, with examples": annotated,
        }
        for name, variant in variants.items():
            scores[name].append(score_folds([variant], features, settings, seed))
    print_scores(scores)


def main(data: str) -> None:
    settings = choose_settings("wbcatt")
    _, dataset = prepare_dataset(data, read_table("wbcatt"), settings, (), None, False)
    features = extract_dataset_features(dataset, settings)
    print_learning_curves(dataset, features, settings)
    print_repair_scores(dataset, features, settings)


if __name__ == "__main__":
    main(sys.argv[1])
