import json
from pathlib import Path

import pandas as pd

import pcp_train
from pcp_priors import Layout, count_table


def read_metrics(state):
    return json.loads(Path(state["run"], "metrics.json").read_text())


def read_split(directory):
    return pd.read_csv(Path(directory, "split.csv"))[["sha256", "label", "split"]]


def test_finish_writes_a_run_with_the_same_split_and_leaves_the_old_one(client, default_run):
    before = {path: path.read_bytes() for path in default_run.folder.iterdir() if path.is_file()}
    client.answer_images(40, lambda position: 0)
    state = client.finish_run()
    assert {path: path.read_bytes() for path in default_run.folder.iterdir() if path.is_file()} == before
    assert Path(state["report"]).is_file()
    assert state["output_directory"] == f"{state['run']}-2"
    assert read_split(state["run"]).equals(read_split(default_run.folder))
    metrics = read_metrics(state)
    assert metrics["images"]["examples"] == state["training_count"]
    assert metrics["warnings"] == default_run.metrics["warnings"]
    doubts = {(each["class"], each["concept"]) for each in metrics["doubts"] if each["source"] == "examples"}
    assert doubts
    assert {(each["class"], each["concept"]) for each in state["conflicts"]} == doubts


def test_earlier_examples_are_kept_or_else_required(open_review, tmp_path):
    with open_review() as client:
        client.answer_images(6)
        first = client.finish_run()
    with open_review(first["run"], answers=tmp_path / "more") as client:
        client.answer_images(15)
        second = client.finish_run()
    assert read_metrics(second)["images"]["examples"] == first["training_count"] + second["training_count"]
    next((tmp_path / "answers").glob("inputs/*/examples.csv")).unlink()
    with open_review(first["run"], answers=tmp_path / "more") as client:
        assert "--examples" in client.post("finish").text


def test_a_method_that_takes_no_examples_finishes_with_the_default_method(start_review, trained_run):
    client = start_review(trained_run.folder)
    client.answer_images(9)
    results = client.fetch_json("results")
    assert len(results["curve"]) == 1
    assert "does not learn from examples" in results["notices"][0]
    state = client.finish_run()
    assert '"contrast"' in state["notice"]
    assert read_metrics(state)["method"] == "contrast"


def test_subtypes_patients_subgroups_and_vip_carry_over(
    start_review, dataset_copy, synthetic_manifest, default_settings, tmp_path
):
    data, layout = dataset_copy / "subtypes.csv", Layout(subtype_column="grade")
    synthetic_manifest.assign(
        grade=synthetic_manifest["label"],
        label=synthetic_manifest["label"].isin(["alpha", "beta"]).map({True: "low", False: "high"}),
        patient=[f"P{index // 2}" for index in range(100)],
        site=["north", "south"] * 50,
    ).to_csv(data, index=False)
    table = count_table(data, layout=Layout(subtype_column="grade", ignore_columns="site"))
    settings = default_settings.derive(classifier="vip")
    run = pcp_train.run(data, table, tmp_path / "run", settings, layout=layout, by="site")
    client = start_review(run.folder)
    client.answer_images(9)
    assert sorted(client.fetch_json("vocabulary")["classes"]) == ["high", "low"]
    assert client.fetch_json("results")["lookup"]
    case_id = client.fetch_json("cases")["cases"][0]["id"]
    explanation = client.fetch_json(f"cases/{case_id}/explanation", "POST", json={"answers": {}})
    assert explanation["lines"][0]["confidence"] > 0
    assert pd.read_csv(client.directory / "verification.csv")["patient"].notna().all()
    state = client.finish_run()
    assert read_split(state["run"]).equals(read_split(run.folder))
    assert read_split(run.folder)["label"].str.contains(":").any()
    assert read_metrics(state)["classifier"] == "vip"
    assert read_metrics(state)["by"].keys() == run.metrics["by"].keys()
