"""What the quality benchmarks share: fits on features that are extracted once."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pcp_train import Settings
from pcp_train.data.dataset import SplitDataset
from pcp_train.evaluation.assessment import evaluate_folds
from pcp_train.features.pipeline import extract_training_features
from pcp_train.fitting import fit_estimator
from pcp_train.outputs import Features
from pcp_train.progress import ignore_progress
from pcp_train.training.distributed import DistributedContext

SEEDS = range(3)
SCORE_NAMES = ("accuracy", "f1", "within_class_auroc", "brier")


def extract_dataset_features(dataset: SplitDataset, settings: Settings) -> Features:
    """Return the features of every row of `dataset`, as `run` with `settings` extracts them."""
    return extract_training_features(
        dataset.files,
        settings,
        DistributedContext(settings),
        ignore_progress,
        training_indices=dataset.get_split_indices("train"),
    ).features


def score_folds(
    folds: Sequence[SplitDataset], features: Features, settings: Settings, seed: int
) -> dict[str, float]:
    """Fit each of `folds` on `features` with `settings` and `seed`, and return the pooled test scores."""
    settings = settings.derive(seed=seed)
    metrics = evaluate_folds(
        [(fold, fit_estimator(fold, features, settings, ignore_progress).model_, features) for fold in folds]
    )
    scores = {
        f"{source} {name}": metrics[source][name]
        for source in ("concepts", "lookup")
        if metrics[source]
        for name in SCORE_NAMES
    }
    return scores | {"class f1": metrics["classes"]["macro_f1"]}


def print_scores(rows: Mapping[Any, list[dict[str, float]]]) -> None:
    """Print the mean and standard deviation, in percent, over each list of scores in `rows`."""
    frames = {name: 100 * pd.DataFrame(fits) for name, fits in rows.items()}
    cells = {
        name: {score: f"{values.mean():.2f} ± {values.std():.2f}" for score, values in frame.items()}
        for name, frame in frames.items()
    }
    print(pd.DataFrame(cells).T.to_string(), flush=True)
