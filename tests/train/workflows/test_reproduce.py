from dataclasses import replace

import numpy as np
import pandas as pd
import pydicom
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image

import pcp_train
from pcp_priors import InputError, read_table
from pcp_train.workflows import reproduce as workflow


@pytest.fixture
def run_reproduce(dataset_copy, paper_settings, tmp_path):
    def run_reproduce(out="out", settings=(), **options):
        settings = paper_settings.derive(**{"preset": "wbcatt"} | dict(settings))
        return pcp_train.reproduce(
            dataset_copy / "manifest.csv",
            settings,
            tmp_path / out,
            **{"priors": dataset_copy / "priors.csv", "seeds": 2} | options,
        )

    return run_reproduce


@pytest.fixture
def split_manifest(dataset_copy, synthetic_manifest, trained_run):
    synthetic_manifest["split"] = pd.read_csv(trained_run.folder / "split.csv")["split"]
    synthetic_manifest.to_csv(dataset_copy / "manifest.csv", index=False)


def test_every_row_is_reported_with_the_papers_score_and_equals_separate_runs(
    run_reproduce, split_manifest, dataset_copy, paper_settings, tmp_path
):
    result = run_reproduce()
    results = pd.read_csv(result.folder / "results.csv").set_index(["row", "score"])
    runs = [
        pcp_train.run(
            dataset_copy / "manifest.csv",
            dataset_copy / "priors.csv",
            tmp_path / str(seed),
            paper_settings.derive(seed=seed, kl_weight=0),
        )
        for seed in range(2)
    ]
    f1 = pd.Series([run.metrics["concepts"]["f1"] for run in runs])
    record = results.loc["PCP, no KL", "F1"]
    assert [*record[["mean", "spread", "paper"]]] == pytest.approx([f1.mean(), f1.std(), 0.5768], abs=1e-6)
    assert record["differs"].startswith("frozen backbone")
    assert results.loc["SigLIP", "F1"]["differs"] == "not run"
    assert results.xs("class F1", level="score")["seeds"].to_dict() == dict.fromkeys(
        ["Black box", "Vanilla-CBM", "Vanilla-V-IP", "PCP-CBM", "PCP-V-IP"], 2
    )
    assert (
        f"{100 * f1.mean():.2f} ± {100 * f1.std():.2f} (lookup" in (result.folder / "results.md").read_text()
    )


def test_interrupted_job_repeats_no_finished_fit(run_reproduce, split_manifest):
    tasks = set()

    def raise_interrupt(task, *_):
        if "seed1" in task:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_reproduce(rows=["pcp"], progress=raise_interrupt)
    with pytest.raises(InputError, match="epochs=3, got epochs=4"):
        run_reproduce(rows=["pcp"], settings={"epochs": 4})
    resumed = run_reproduce(rows=["pcp"], progress=lambda task, *_: tasks.add(task))
    assert {task.rpartition(" ")[2] for task in tasks} == {"(pcp-seed1)"}
    assert_frame_equal(resumed.results, run_reproduce("uninterrupted", rows=["pcp"]).results)


def test_small_data_is_cross_validated_on_the_classes_that_it_has(
    run_reproduce, dataset_copy, synthetic_manifest
):
    synthetic_manifest.loc[synthetic_manifest["label"] != "beta", ["image", "label"]].to_csv(
        dataset_copy / "manifest.csv", index=False
    )
    (record,) = run_reproduce(rows=["pcp-cbm", "vanilla-cbm"], seeds=1).results.to_dict("records")
    assert "4 classes, not 5: not comparable" in record["differs"]
    assert "5-fold cross-validation" in record["differs"]


@pytest.mark.parametrize(
    ("options", "cause"), [([], '"wbcatt"'), (["--preset", "ph2", "--row", "pcp-cmb"], '"pcp-cbm"')]
)
def test_a_wrong_preset_or_row_names_the_choices(train_command, dataset_copy, options, cause):
    result = train_command(
        "reproduce", "--data", dataset_copy / "manifest.csv", "--out", dataset_copy / "out", *options
    )
    assert (result.exit_code, cause in result.stderr) == (1, True)


def test_seeds_start_at_the_seed_of_the_settings(run_reproduce, split_manifest):
    result = run_reproduce(rows=["pcp"], settings={"seed": 7})
    assert sorted(path.stem for path in result.folder.glob("fits/pcp*")) == ["pcp-seed7-cbm", "pcp-seed8-cbm"]


def test_changed_zero_shot_text_is_not_resumed(run_reproduce, split_manifest, dataset_copy):
    run_reproduce(rows=["pcp"], seeds=1)
    table = replace(read_table(dataset_copy / "priors.csv"), images="a blood smear")
    with pytest.raises(InputError, match="the zero-shot text changed"):
        run_reproduce(rows=["pcp"], seeds=1, priors=table)


def test_preset_without_a_paper_spec_is_refused_before_any_fit(run_reproduce, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "PAPER_DATASETS", {"ph2": workflow.PAPER_DATASETS["ph2"]})
    with pytest.raises(InputError, match='one of its data sets: "ph2"'):
        run_reproduce()
    assert not (tmp_path / "out").exists()


def test_dicom_data_is_reported(run_reproduce, split_manifest, dataset_copy):
    manifest = pd.read_csv(dataset_copy / "manifest.csv")
    dicom = pydicom.Dataset()
    dicom.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dicom.set_pixel_data(np.asarray(Image.open(dataset_copy / manifest["image"][0]).convert("RGB")), "RGB", 8)
    dicom.save_as(dataset_copy / "first.dcm", enforce_file_format=True)
    manifest.loc[0, "image"] = "first.dcm"
    manifest.to_csv(dataset_copy / "manifest.csv", index=False)
    assert run_reproduce(rows=["pcp-cbm"], seeds=1).results["mean"].between(0, 1).tolist() == [True]
