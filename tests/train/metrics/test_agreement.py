import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

from pcp_train.metrics.agreement import compute_reader_agreement, estimate_kappa


def build_reader_labels(**labels_by_reader):
    frames = {reader: pd.DataFrame(labels, dtype=float) for reader, labels in labels_by_reader.items()}
    return pd.concat(frames, names=["reader", "digest"])


def test_kappa_matches_scikit_learn_on_shared_answers():
    rng = np.random.default_rng(0)
    first = rng.random(60) < 0.3
    second = first ^ (rng.random(60) < 0.2)
    partial = np.where(np.arange(60) < 10, np.nan, second)
    labels = build_reader_labels(
        ann={"halo": first, "spots": np.zeros(60), "rim": first},
        bo={"halo": partial, "spots": np.zeros(60), "rim": np.full(60, np.nan)},
    )
    (pair,) = json.loads(json.dumps(compute_reader_agreement(labels), allow_nan=False))
    halo = pair["by_concept"].pop("halo")
    assert (pair["readers"], pair["images"], halo["annotated"]) == (["ann", "bo"], 60, 50)
    assert halo["kappa"] == pytest.approx(cohen_kappa_score(first[10:], second[10:]))
    assert halo["agreement"] == pytest.approx(np.mean(first[10:] == second[10:]))
    assert pair["by_concept"] == {"spots": {"annotated": 60, "agreement": 1, "kappa": None}}


def test_readers_without_a_shared_image_are_not_compared():
    labels = build_reader_labels(ann={"halo": {"x": 1}}, bo={"halo": {"y": 0}})
    assert compute_reader_agreement(labels) == []


def test_perfect_agreement_on_few_images_has_a_wide_interval():
    low, high = estimate_kappa(np.array([3.0, 0, 0, 3]))["kappa_interval"]
    assert low < 0.6
    assert high == 1


@pytest.mark.parametrize(("prevalence", "kappa"), [(0.5, 0.4), (0.2, 0.8)])
def test_interval_covers_true_kappa(prevalence, kappa):
    discordant = prevalence * (1 - prevalence) * (1 - kappa)
    cells = [1 - prevalence - discordant, discordant, discordant, prevalence - discordant]
    samples = np.random.default_rng(0).multinomial(50, cells, 300).astype(float)
    low, high = np.array([estimate_kappa(counts)["kappa_interval"] for counts in samples]).T
    assert 0.91 <= np.mean((low <= kappa) & (kappa <= high)) <= 0.99
