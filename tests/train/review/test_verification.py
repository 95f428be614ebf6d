import json
import threading

import pytest

import pcp_train
from pcp_train.review import verification


def test_few_answers_are_called_too_few(client):
    assert "About 10 more" in client.fetch_json("results")["verdicts"][0]
    client.answer_images(9)
    results = client.fetch_json("results")
    assert results["training_count"] + results["verified_count"] == 9
    assert results["verdicts"][0].startswith("Too few held-out answers to tell.")
    assert [point["count"] for point in results["curve"]] == [0, results["training_count"]]


def test_a_model_that_learns_the_readers_answers_is_called_better(client):
    client.answer_images(50, lambda position: 0)
    results = client.fetch_json("results")
    before, now = (results["curve"][index]["f1"] for index in (0, -1))
    assert before["low"] < before["score"] < before["high"] < now["score"]
    assert [point["count"] for point in results["curve"][:3]] == [0, 10, 25]
    assert results["verdicts"][1].startswith("The model now is better than the model before")


def test_a_refit_does_not_block_the_reader_or_see_held_out_answers(client, monkeypatch):
    started, released, datasets = threading.Event(), threading.Event(), []
    fit_estimator = verification.fit_estimator

    def fit_when_released(dataset, *arguments, **options):
        datasets.append(dataset)
        started.set()
        released.wait(120)
        return fit_estimator(dataset, *arguments, **options)

    monkeypatch.setattr(verification, "fit_estimator", fit_when_released)
    client.answer_images(9)
    training_count = client.fetch_json("finish")["training_count"]
    try:
        while not started.wait(0.05):
            assert client.get("results").status_code == 202
        client.answer_images(3)
        assert client.fetch_json("annotation/current")["position"] == 12
    finally:
        released.set()
    splits = datasets[0].manifest.rows.loc[datasets[0].is_example, "split"]
    assert splits.tolist() == ["train"] * training_count
    assert training_count < 9


def test_a_cross_validated_run_says_how_to_get_held_out_images(
    start_review, synthetic_dataset, default_settings, tmp_path
):
    data, priors = synthetic_dataset / "manifest.csv", synthetic_dataset / "priors.csv"
    client = start_review(pcp_train.run(data, priors, tmp_path / "run", default_settings, folds=2).folder)
    client.answer_images(6)
    results = client.fetch_json("results")
    assert results["training_count"] == 6
    assert "no held-out images" in results["notices"][0]
    client.finish_run()
    assert "fold" in (tmp_path / "run-reviewed/predictions.csv").read_text().partition("\n")[0]


def test_a_concept_without_test_annotations_is_checked_by_the_held_out_answers(
    start_review, dataset_copy, synthetic_manifest, default_settings, tmp_path
):
    synthetic_manifest[["image", "label"]].to_csv(dataset_copy / "manifest.csv", index=False)
    data, priors = dataset_copy / "manifest.csv", dataset_copy / "priors.csv"
    client = start_review(pcp_train.run(data, priors, tmp_path / "run", default_settings).folder)
    assert client.fetch_json("concepts/0")["reliability"]["name"] == "unchecked"
    client.answer_images(15)
    assert client.fetch_json("concepts/0")["reliability"]["name"] != "unchecked"
    now = client.fetch_json("results")["curve"][-1]
    client.finish_run()
    metrics = json.loads((tmp_path / "run-reviewed/metrics.json").read_text())
    assert metrics["concepts"]["f1"] == pytest.approx(now["f1"]["score"])
