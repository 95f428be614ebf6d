"""Simulated reviews: python benchmarks/review_replays.py DATA PRIORS [--preset NAME] [--replays N]

A scripted reader answers from the data's own annotations, through the app's API. The script reports:
- the scores on the whole test split after 50 training images, beside one batch of 50 from `suggest`;
- how often the app's 95% intervals contain the score on the whole test split. After each replay, the
  verification sheet is also redrawn at random, which gives many more intervals for the same models.
"""

import argparse
import hashlib
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
import pandas as pd

import pcp_train
from pcp_priors import read_table
from pcp_train.data.dataset import SplitDataset, prepare_dataset
from pcp_train.fitting import fit_estimator
from pcp_train.hierarchy import get_parent_indices
from pcp_train.metrics.jackknife import Jackknife
from pcp_train.metrics.summary import DIAGNOSIS_LOOKUPS, Scorer
from pcp_train.progress import ignore_progress
from pcp_train.review.server import serve_review
from pcp_train.review.verification import SCORE_NAMES

TRAINING_COUNT = 50


def fetch_json(client: httpx2.Client, path: str) -> Any:
    while True:
        response = client.get(path).raise_for_status()
        if response.status_code == 200 and response.json().get("is_complete", True):
            return response.json()
        time.sleep(0.2)


def get_true_answers(dataset: SplitDataset, index: int) -> dict[str, str]:
    labels = dataset.get_concept_labels(np.array([index]))[0]
    answers = {}
    for variable in dataset.table.variables:
        values = labels[[*variable.members]]
        names = dataset.table.get_answer_names(variable)
        is_known = not np.isnan(values).any() and (values.any() or len(names) > len(values))
        answers[variable.column] = names[[*values, 1].index(1)] if is_known else "?"
    return answers


def replay_reader(client: httpx2.Client, dataset: SplitDataset, seed: int) -> tuple[list[int], list[int]]:
    """Answer until `TRAINING_COUNT` training images are done. Returns those, and the held-out images."""
    rows = dataset.manifest.rows
    indices = {
        hashlib.sha256(f"{seed}:{digest}".encode()).hexdigest()[:32]: index
        for index, digest in enumerate(rows["digest"])
    }
    training, held_out = [], []
    item = fetch_json(client, "annotation/current")
    while len(training) < TRAINING_COUNT:
        following = fetch_json(client, f"annotation/{item['position'] + 1}")  # the page's prefetch
        index = indices[item["key"]]
        message = {"key": item["key"], "answers": get_true_answers(dataset, index), "is_finished": True}
        client.post(f"annotation/{item['position']}", json=message).raise_for_status()
        (held_out if rows["split"].iloc[index] == "test" else training).append(index)
        item = following
    return training, held_out


def resample_verification_sheet(path: Path, dataset: SplitDataset, rng: np.random.Generator) -> None:
    indices = rng.choice(dataset.scored_indices, len(pd.read_csv(path)), replace=False)
    digests = dataset.manifest.rows["digest"]
    rows = [{"sha256": digests.iloc[index], **get_true_answers(dataset, index)} for index in indices]
    pd.DataFrame(rows).to_csv(path, index=False)


def check_coverage(results: Any, expected: dict[str, dict[str, float]]) -> dict[tuple[str, str], bool]:
    shown = {"before": results["curve"][0], "now": results["curve"][-1], "lookup": results["lookup"]}
    return {
        (source, name): scores[name]["low"] <= expected[source][name] <= scores[name]["high"]
        for source, scores in shown.items()
        for name in SCORE_NAMES
        if scores[name]["low"] is not None
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("priors")
    parser.add_argument("--preset")
    parser.add_argument("--replays", type=int, default=10)
    parser.add_argument("--redraws", type=int, default=30)
    arguments = parser.parse_args()
    settings, table = pcp_train.choose_settings(arguments.preset), read_table(arguments.priors)
    _, dataset = prepare_dataset(arguments.data, table, settings, (), None, False)
    paths = [path.absolute() for path, _ in dataset.files]
    features, test, cache = pcp_train.extract_features(paths, settings), dataset.scored_indices, {}

    def score_examples(indices: list[int]) -> dict[str, dict[str, float]]:
        examples = np.full_like(dataset.examples, np.nan)
        examples[indices] = dataset.get_concept_labels(np.array(indices, int))
        annotated = replace(dataset, examples=examples)
        model = fit_estimator(annotated, features, settings, ignore_progress, cache=cache).model_
        estimates = Scorer(
            model.predict(features[test]),
            get_parent_indices(dataset.table, dataset.get_labels(test)),
            dataset.get_concept_labels(test),
            Jackknife.from_single_block(len(test)),
        ).concept_estimates
        return {
            source: {name: float(each.overall[name].score) for name in SCORE_NAMES}
            for source, each in estimates.items()
        }

    initial = score_examples([])
    lookup = {name: max(initial[source][name] for source in DIAGNOSIS_LOOKUPS) for name in SCORE_NAMES}
    scores, replay_coverage, redraw_coverage = [], [], []
    with tempfile.TemporaryDirectory() as directory:
        run = pcp_train.run(arguments.data, table, Path(directory, "run"), settings).folder
        suggested = [
            paths.index(Path(image)) for image in pcp_train.suggest(run, TRAINING_COUNT).rows["image"]
        ]
        for seed in range(arguments.replays):
            answers = Path(directory, f"answers-{seed}")
            answers.mkdir()
            (answers / "review.json").write_text(json.dumps({"format_version": 2, "seed": seed}))
            with (
                serve_review(run, reader="script", answers=answers, port=0) as server,
                httpx2.Client(base_url=f"{server.url}api/", timeout=120, trust_env=False) as client,
            ):
                training, held_out = replay_reader(client, dataset, seed)
                scores.append(score_examples(training)["concepts"])
                print(f"Replay {seed}: {len(held_out)} held-out images, {scores[-1]}", flush=True)
                expected = {"before": initial["concepts"], "now": scores[-1], "lookup": lookup}
                replay_coverage.append(check_coverage(fetch_json(client, "results"), expected))
                rng = np.random.default_rng(seed)
                for _ in range(arguments.redraws):
                    resample_verification_sheet(answers / "verification.csv", dataset, rng)
                    redraw_coverage.append(check_coverage(fetch_json(client, "results"), expected))
    summary = {
        "lookup": lookup,
        "before": initial["concepts"],
        "suggest": score_examples(suggested)["concepts"],
        "review, mean": pd.DataFrame(scores).mean(),
        "review, standard deviation": pd.DataFrame(scores).std(),
    }
    print(f"Simulated, on {len(test):,} test images:\n{pd.DataFrame(summary).T.round(4)}")
    for name, coverage in ("replays", replay_coverage), ("redrawn sheets", redraw_coverage):
        if coverage:
            print(
                f"Coverage in {len(coverage)} {name}:\n{pd.DataFrame(coverage).astype(float).mean().round(3)}"
            )


if __name__ == "__main__":
    main()
