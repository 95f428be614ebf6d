import base64
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pcp_train
from pcp_priors import InputError, count_table, perturb, read_table
from pcp_priors.manifest.layout import Layout
from pcp_train.data.synthetic import generate_synthetic_dataset
from pcp_train.experiments import noise_fits
from pcp_train.experiments.noise_results import compute_tolerances

COLUMNS = (
    "kind level seed prior_error concept_f1 concept_accuracy within_class_auroc lookup_f1 class_f1 stability"
)


@pytest.fixture
def run_noise(synthetic_dataset, default_settings, tmp_path):
    def run_noise(
        data=synthetic_dataset / "manifest.csv",
        settings=default_settings,
        priors=synthetic_dataset / "priors.csv",
        **options,
    ):
        options = {"kinds": ["jitter"], "levels": [0.7], "seeds": 2} | options
        return pcp_train.noise(data, priors, tmp_path / "noise", settings, **options)

    return run_noise


@pytest.mark.parametrize("method", ["contrast", "paper"])
def test_a_trial_equals_a_separate_perturb_and_run(
    method, run_noise, priors_command, synthetic_dataset, paper_settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(noise_fits, "MIN_PARALLEL_WORKLOAD", 0)  # the paper's fits go to other processes
    settings = paper_settings.derive(method=method)
    run_noise(settings=settings)
    fits = pd.read_csv(tmp_path / "noise/noise.csv")
    assert fits.columns.tolist() == [*COLUMNS.split(), "method"]
    assert fits["kind"].tolist() == ["as-given", "jitter"] * 2

    perturbed = tmp_path / "wrong.csv"
    priors_command(
        "perturb",
        synthetic_dataset / "priors.csv",
        "--kind=jitter",
        "--level=0.7",
        "--seed=1",
        "-o",
        perturbed,
    )
    baseline, run = (
        pcp_train.run(
            synthetic_dataset / "manifest.csv", table, tmp_path / table.stem, settings.derive(seed=1)
        )
        for table in (synthetic_dataset / "priors.csv", perturbed)
    )
    concepts, answers = run.metrics["concepts"], ["colour", "outline", "spots", "halo"]
    assert fits.loc[3, "prior_error":"stability"].tolist() == pytest.approx(
        [
            np.abs(read_table(perturbed).priors - read_table(synthetic_dataset / "priors.csv").priors).mean(),
            *(concepts[score] for score in ("f1", "accuracy", "within_class_auroc")),
            run.metrics["lookup"]["f1"],
            run.metrics["classes"]["macro_f1"],
            (run.predictions[answers] == baseline.predictions[answers]).mean(axis=None),
        ],
        abs=1e-6,
    )


def test_interrupted_job_resumes_and_another_is_refused(run_noise, default_settings):
    def raise_interrupt(task, done, total):
        if (task, done) == ("Fitting", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_noise(progress=raise_interrupt)
    reports = []
    resumed = run_noise(progress=lambda task, done, total: reports.append((task, total)))
    assert dict(reports)["Fitting"] == 1
    with pytest.raises(InputError, match=r"crop=1.0, got crop=0.9"):
        run_noise(settings=default_settings.derive(crop=0.9))
    run_noise(settings=default_settings.derive(crop=0.9), force=True, seeds=1)
    assert_frame_equal(run_noise(force=True).fits, resumed.fits)


def test_without_annotations_stability_is_reported_unless_eval_data_has_them(
    run_noise, synthetic_manifest, synthetic_dataset, tmp_path
):
    unannotated = synthetic_manifest[["label"]].assign(
        image=[synthetic_dataset / name for name in synthetic_manifest["image"]]
    )
    unverified = run_noise(unannotated)
    assert unverified.fits.loc[:, "concept_f1":"lookup_f1"].isna().all(axis=None)
    stability = unverified.fits.groupby("kind")["stability"]
    assert stability.min()["as-given"] == 1
    assert stability.max()["jitter"] < 0.95
    # Annotations are only scored, so removing them changes no answer.
    assert_frame_equal(
        unverified.fits[["class_f1", "stability"]], run_noise(force=True).fits[["class_f1", "stability"]]
    )
    assert "Neither that nor stability proves" in unverified.conclusion
    other = generate_synthetic_dataset(tmp_path / "other", per_class=4, seed=1)
    assert run_noise(unannotated, eval_data=other, force=True).fits["concept_f1"].notna().all()


def test_a_compared_table_is_fitted_in_any_order(run_noise, synthetic_dataset):
    perturbed = perturb(synthetic_dataset / "priors.csv", "jitter", 0.7)
    fits = run_noise(compare=[perturbed.reorder(perturbed.classes[::-1], perturbed.ids[::-1])], seeds=1).fits
    assert fits["kind"][1] == "compare:the table"
    assert fits.loc[1, "seed":].equals(fits.loc[2, "seed":])


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--kind=typos", '"jitter", "hedge"'),
        ("--level=1.5", "from 0 to 1"),
        ("--compare=ph2", "does not match"),
        ("--method=supervised", "contrast or paper"),
    ],
)
def test_an_invalid_option_is_refused_before_the_data_is_read(
    train_command, synthetic_dataset, tmp_path, option, message
):
    result = train_command(
        "noise",
        "--data",
        synthetic_dataset / "priors.csv",
        "--priors",
        synthetic_dataset / "priors.csv",
        "--out",
        tmp_path / "n",
        option,
    )
    assert (result.exit_code, message in result.stderr, (tmp_path / "n").exists()) == (1, True, False)


def test_the_error_that_costs_a_point_is_interpolated():
    fits = pd.DataFrame(
        {"kind": ["as-given", "hedge", "hedge"], "level": [0, 0.5, 1], "prior_error": [0, 0.1, 0.2]}
    ).assign(concept_f1=[0.8, 0.795, 0.775])
    assert compute_tolerances(fits).loc["hedge"].tolist() == pytest.approx([0.2, 0.125, np.nan], nan_ok=True)


def test_cell_sensitivity_equals_a_run_with_that_cell_changed(
    run_noise, synthetic_dataset, default_settings, tmp_path
):
    cells, table = run_noise(seeds=1).cells, read_table(synthetic_dataset / "priors.csv")
    assert len(cells) == 30
    assert cells["images_changed"].is_monotonic_decreasing
    label, id, prior, fraction = cells[cells["concept"] == "halo"].iloc[0]

    def predict_answers(error):
        priors = table.priors.copy()
        priors[table.classes.index(label), table.ids.index(id)] = np.clip(prior + error, 0, 1)
        run = pcp_train.run(
            synthetic_dataset / "manifest.csv",
            replace(table, priors=priors),
            tmp_path / str(error),
            default_settings,
        )
        is_training = pd.read_csv(run.folder / "split.csv")["split"] == "train"
        return pcp_train.predict(run.folder, synthetic_dataset / "manifest.csv").rows.loc[is_training, "halo"]

    baseline = predict_answers(0)
    assert (
        0
        < fraction
        == pytest.approx(
            max((predict_answers(error) != baseline).mean() for error in (-0.15, 0.15)), abs=1e-6
        )
    )


@pytest.mark.parametrize("counted_option", ["priors", "compare"])
def test_comparison_survives_a_concept_that_recounting_drops(
    run_noise, dataset_copy, synthetic_manifest, counted_option
):
    synthetic_manifest.loc[90:, "colour"] = "green"
    manifest = dataset_copy / "manifest.csv"
    synthetic_manifest.to_csv(manifest, index=False)
    counted = count_table(manifest)
    synthetic_manifest["split"] = np.where(synthetic_manifest.index < 80, "train", "test")
    synthetic_manifest.to_csv(manifest, index=False)
    typed = replace(counted, provenance=None)
    priors, other = (counted, typed) if counted_option == "priors" else (typed, counted)
    result = run_noise(manifest, priors=priors, compare=[other], seeds=1, draws=0)
    assert ("colour:green" in set(result.cells["concept"])) == (counted_option == "compare")
    assert 0 < result.fits.set_index("kind").loc["compare:the table", "prior_error"] < 0.1


def test_report_has_no_path_or_file_name(run_noise, synthetic_dataset, tiny_backbone, tmp_path):
    compared = shutil.copy(synthetic_dataset / "priors.csv", tmp_path / "dr-jones.csv")
    result = run_noise(compare=[compared], seeds=1)
    report = (result.folder / "report.html").read_text()
    plots = "".join(
        base64.b64decode(plot).decode() for plot in re.findall(r"svg\+xml;base64,([^\"]+)", report)
    )
    assert "dr-jones.csv differs" in result.conclusion
    assert "Compared table 1 differs" in report
    for private_text in "dr-jones", str(tmp_path), str(synthetic_dataset), tiny_backbone:
        assert private_text not in report + plots


def test_counts_give_an_interval_and_rank_only_uncertain_cells(run_noise, synthetic_dataset, write_file):
    table = write_file(
        "literature.csv",
        "concept,alpha,beta,gamma,delta,epsilon\n"
        "spots,1/2,0.1,0.9,0.2,0.7\n"
        "halo,0.3,0.8,5000/10000,0.1,0.6\n",
    )
    result = run_noise(priors=table, seeds=1, draws=6)
    draws = pd.read_csv(result.folder / "uncertainty.csv")
    low, high = draws["concept_f1"].quantile([0.05, 0.95])
    assert len(draws) == 6
    assert low < high
    assert f"a concept F1 of {low:.3f} to {high:.3f} (lookup" in result.conclusion
    costs = result.cells.set_index(["class", "concept"])["uncertainty_cost"]
    assert costs.idxmax() == ("alpha", "spots")
    assert not costs.drop([("alpha", "spots"), ("gamma", "halo")]).any()
    assert "spots in alpha" in (result.folder / "report.html").read_text().partition("costs most")[2]
    assert run_noise(priors=table, seeds=1, draws=0).uncertainty.empty
    assert not (result.folder / "uncertainty.csv").exists()


def test_subtype_column_gives_the_scores_of_a_run(
    run_noise, dataset_copy, synthetic_manifest, default_settings, tmp_path
):
    is_benign = synthetic_manifest["label"].isin(["alpha", "beta"])
    grades = synthetic_manifest["label"].mask(synthetic_manifest.index % 9 == 0, "")
    manifest = dataset_copy / "manifest.csv"
    synthetic_manifest.assign(label=np.where(is_benign, "benign", "malignant"), grade=grades).to_csv(
        manifest, index=False
    )
    layout = Layout(subtype_column="grade")
    table = count_table(manifest, layout=layout)
    result = run_noise(manifest, priors=table, layout=layout, compare=[table], seeds=1, draws=3)
    metrics = pcp_train.run(manifest, table, tmp_path / "run", default_settings, layout=layout).metrics
    expected = [metrics["concepts"]["f1"], metrics["concepts"]["within_class_auroc"], metrics["lookup"]["f1"]]
    for kind in "as-given", "compare:the table":
        scores = result.fits.set_index("kind").loc[kind, ["concept_f1", "within_class_auroc", "lookup_f1"]]
        assert scores.tolist() == pytest.approx(expected, abs=1e-6)
    cells = result.cells[result.cells["class"].eq("benign:alpha")]
    assert len(cells) == len(table.ids)
    assert (cells["low"] < cells["high"]).all()
