import json

import pandas as pd
import pytest
from PIL import Image, ImageOps

import pcp_train
from pcp_priors import InputError
from pcp_train.data.synthetic import generate_synthetic_dataset


def test_on_its_own_data_a_run_is_scored_on_its_test_images_alone(trained_run, synthetic_dataset, caplog):
    result = pcp_train.evaluate(trained_run.folder, synthetic_dataset / "manifest.csv")
    (scores,) = result["runs"]
    assert result["images"] == {"scored": 20, "trained_on": 80, "unreadable": 0}
    assert "trained on them" in caplog.text
    for name in ("classes", "lookup", "hard_lookup"):
        assert scores[name] == trained_run.metrics[name]
    f1 = scores["intervals"]["concept_f1"]
    assert f1["low"] < f1["score"] == pytest.approx(trained_run.metrics["concepts"]["f1"])
    assert f1["score"] < f1["high"]


def test_other_images_of_a_training_patient_are_left_out_too(trained_run, dataset_copy, synthetic_manifest):
    synthetic_manifest["patient"] = synthetic_manifest["label"].where(synthetic_manifest["label"] == "alpha")
    synthetic_manifest.to_csv(dataset_copy / "manifest.csv", index=False)
    assert pcp_train.evaluate(trained_run.folder, dataset_copy / "manifest.csv")["images"]["scored"] == 16


def test_runs_are_compared_on_the_concepts_that_they_share(
    train_command, trained_run, synthetic_dataset, paper_settings, tmp_path, write_file
):
    table = write_file("t.csv", "concept,alpha,beta,gamma,delta,epsilon\nSPOTS,0,0,1,0,1\nother,0,1,0,0,0\n")
    other = pcp_train.run(synthetic_dataset / "manifest.csv", table, tmp_path / "other", paper_settings)
    black_box = pcp_train.run(
        synthetic_dataset / "manifest.csv",
        table,
        tmp_path / "[baseline]",
        paper_settings.derive(method="black-box"),
    )
    new = generate_synthetic_dataset(tmp_path / "new", per_class=8, seed=1)
    pd.read_csv(new).replace("beta", "zeta").to_csv(new, index=False)
    arguments = (
        "evaluate",
        trained_run.folder,
        other.folder,
        black_box.folder,
        trained_run.folder,
        "--data",
        new,
    )
    result = json.loads(train_command(*arguments, "--json").stdout)
    assert (result["images"]["scored"], result["diagnoses_left_out"]) == (32, {"zeta": 8})
    scored = [
        [name for name, scores in run["concepts"]["by_concept"].items() if scores["annotated"]]
        for run in result["runs"][:2]
    ]
    assert (scored, result["runs"][2]["verdict"]) == ([["spots"], ["SPOTS"]], "no concepts")
    # Both sides of a difference are scored on the same replicates.
    assert result["runs"][3]["over_first_run"]["concept_f1"] == {"score": 0, "low": 0, "high": 0}
    printed = train_command(*arguments).stdout
    assert "class lookup" in printed
    assert "[baseline]: A black box" in printed


def test_data_that_leaves_nothing_to_score_is_rejected(trained_run, dataset_copy, synthetic_manifest):
    synthetic_manifest[pd.read_csv(trained_run.folder / "split.csv")["split"] != "test"].to_csv(
        dataset_copy / "seen.csv", index=False
    )
    with pytest.raises(InputError, match="was used in training"):
        pcp_train.evaluate(trained_run.folder, dataset_copy / "seen.csv")
    synthetic_manifest.assign(label="omega").to_csv(dataset_copy / "other.csv", index=False)
    with pytest.raises(InputError, match="no class that every run knows"):
        pcp_train.evaluate(trained_run.folder, dataset_copy / "other.csv")


def test_each_subgroup_is_scored_as_it_would_be_alone(train_command, default_run, tmp_path):
    manifest = generate_synthetic_dataset(tmp_path, per_class=8, seed=1)
    rows = pd.read_csv(manifest).assign(Site=["North", "north ", "South", ""] * 10)
    rows.to_csv(manifest, index=False)
    rows[rows["Site"] == "South"].to_csv(tmp_path / "south.csv", index=False)
    subgroups = pcp_train.evaluate(default_run.folder, manifest, by="site")["runs"][0]["by"]["Site"]
    (south,) = pcp_train.evaluate(default_run.folder, tmp_path / "south.csv")["runs"]
    assert {name.lower(): scores["images"] for name, scores in subgroups.items()} == {
        "(empty)": 10,
        "north": 20,
        "south": 10,
    }
    assert subgroups["South"]["classes"] == south["classes"]
    assert subgroups["South"]["concepts"]["f1_gain_interval"] == south["concepts"]["f1_gain_interval"]
    assert "South" in train_command("evaluate", default_run.folder, "--data", manifest, "--by", "site").stdout


def test_a_concept_file_maps_another_sites_names(default_run, tmp_path, write_file):
    manifest = generate_synthetic_dataset(tmp_path, per_class=6, seed=1)
    (expected,) = pcp_train.evaluate(default_run.folder, manifest)["runs"]
    pd.read_csv(manifest).rename(columns={"spots": "dots"}).replace("beta", "B").to_csv(manifest, index=False)
    concepts = write_file(
        "site.yaml",
        "classes: [{name: alpha}, {name: beta, aliases: [B]}]\ngroups: "
        "[{kind: independent, concepts: [{name: spots, aliases: [dots]}]}]\n",
    )
    assert pcp_train.evaluate(default_run.folder, manifest)["runs"][0]["trust"]["spots"] == "unchecked"
    assert pcp_train.evaluate(default_run.folder, manifest, concepts=concepts)["runs"] == [expected]


def test_color_inverted_images_are_reported_as_shifted(train_command, default_run, tmp_path):
    manifest = generate_synthetic_dataset(tmp_path, per_class=4, seed=1)
    assert "is shifted" not in train_command("evaluate", default_run.folder, "--data", manifest).stdout
    for name in pd.read_csv(manifest)["image"]:
        with Image.open(tmp_path / name) as image:
            ImageOps.invert(image).save(tmp_path / name)
    assert "is shifted" in train_command("evaluate", default_run.folder, "--data", manifest).stdout


def test_new_images_of_a_training_patient_are_left_out(
    dataset_copy, synthetic_manifest, default_settings, tmp_path
):
    training_sheet = dataset_copy / "manifest.csv"
    synthetic_manifest.assign(patient_id=[f"MRN{7000 + index}" for index in range(100)]).to_csv(
        training_sheet, index=False
    )
    run = pcp_train.run(training_sheet, dataset_copy / "priors.csv", tmp_path / "run", default_settings)
    index = pd.read_csv(run.folder / "split.csv")["split"].eq("train").idxmax()
    new = generate_synthetic_dataset(tmp_path / "new", per_class=2, seed=1)
    patients = [f"MRN{7000 + index}", *(f"MRN{9000 + number}" for number in range(9))]
    pd.read_csv(new).assign(patient_id=patients).to_csv(new, index=False)
    result = pcp_train.evaluate(run.folder, new)
    assert (result["images"]["scored"], result["overlap_caveats"]) == (9, [])
    training_sheet.unlink()
    result = pcp_train.evaluate(run.folder, new)
    assert result["images"]["scored"] == 10
    assert result["overlap_caveats"]
