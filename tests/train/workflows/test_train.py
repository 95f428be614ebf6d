import json
from itertools import count

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pcp_priors
import pcp_train
from pcp_priors import count_table, read_table, write_table
from pcp_train.reporting.summary import list_cautions
from pcp_train.storage.run_directory import read_run

ANNOTATIONS = ["colour", "outline", "spots", "halo"]


@pytest.fixture(params=["paper", "contrast"])
def reference_run(request, trained_run, default_run):
    return trained_run if request.param == "paper" else default_run


@pytest.fixture
def run_on_sheet(dataset_copy, paper_settings, reference_run):
    """Run on a sheet, with the synthetic table, with `priors`, or with a table counted from the sheet."""
    numbers = count()

    def run_on_sheet(sheet, priors=dataset_copy / "priors.csv", generate=False, **settings):
        number = next(numbers)
        manifest = dataset_copy / f"manifest{number}.csv"
        sheet.to_csv(manifest, index=False)
        if generate:
            priors = dataset_copy / f"priors{number}.csv"
            write_table(count_table(manifest), priors)
        return pcp_train.run(
            manifest,
            priors,
            dataset_copy / f"run{number}",
            paper_settings.derive(**{"method": reference_run.metrics["method"]} | settings),
        )

    return run_on_sheet


def read_splits(run):
    return pd.read_csv(run.folder / "split.csv")["split"]


def assert_same_predictions(run, other):
    assert len(run.predictions) == 20
    assert_frame_equal(run.predictions, other.predictions, check_exact=True, check_like=True)


def test_true_shuffled_and_absent_annotations_give_the_same_predictions(
    run_on_sheet, synthetic_manifest, reference_run
):
    shuffled = synthetic_manifest.copy()
    shuffled[ANNOTATIONS] = synthetic_manifest[ANNOTATIONS].sample(frac=1, random_state=0).to_numpy()
    wrong, absent = run_on_sheet(shuffled), run_on_sheet(synthetic_manifest.drop(columns=ANNOTATIONS))
    assert_same_predictions(wrong, reference_run)
    assert_same_predictions(absent, reference_run)
    assert wrong.metrics["concepts"] != reference_run.metrics["concepts"]
    assert (absent.metrics["verdict"], absent.metrics["concepts"]) == ("concepts unverified", None)


def test_changed_test_labels_give_the_same_predictions(run_on_sheet, synthetic_manifest, reference_run):
    synthetic_manifest["split"] = read_splits(reference_run)
    synthetic_manifest.loc[synthetic_manifest["split"] == "test", "label"] = "alpha"
    assert_same_predictions(run_on_sheet(synthetic_manifest), reference_run)


@pytest.mark.parametrize("given_split", [False, True])
def test_from_generate_on_test_annotations_change_no_prediction(
    run_on_sheet, synthetic_manifest, reference_run, given_split
):
    if given_split:
        synthetic_manifest["split"] = read_splits(reference_run)
    true = run_on_sheet(synthetic_manifest, generate=True)
    synthetic_manifest.loc[read_splits(reference_run) != "train", ANNOTATIONS] = [
        "green",
        "(none)",
        "yes",
        "no",
    ]
    assert_same_predictions(run_on_sheet(synthetic_manifest, generate=True), true)
    assert json.loads((true.folder / "config.json").read_text())["priors_recounted"] is not given_split


def test_a_table_is_recounted_even_after_its_sheet_was_trimmed_and_its_images_renamed(
    run_on_sheet, synthetic_manifest, dataset_copy, caplog
):
    table = count_table(dataset_copy / "manifest.csv")
    synthetic_manifest["image"] = [
        (dataset_copy / image).rename(dataset_copy / f"new{i}.png").name
        for i, image in enumerate(synthetic_manifest["image"])
    ]
    synthetic_manifest = synthetic_manifest[:-1]
    run = run_on_sheet(synthetic_manifest, table)
    training = synthetic_manifest[read_splits(run) == "train"]
    expected = training["spots"].eq("yes").groupby(training["label"]).mean()
    used = read_table(run.folder / "priors.csv").to_dict()
    assert {label: cells["spots"] for label, cells in used.items()} == pytest.approx(dict(expected), abs=1e-6)
    assert "recounted" in caplog.text


def test_a_table_counted_from_other_images_is_used_as_it_is(run_on_sheet, synthetic_manifest, dataset_copy):
    synthetic_manifest[:50].to_csv(dataset_copy / "other.csv", index=False)
    table = count_table(dataset_copy / "other.csv")
    assert (
        read_table(run_on_sheet(synthetic_manifest[50:], table).folder / "priors.csv").to_dict()
        == table.to_dict()
    )


def test_the_seed_moves_the_model_and_never_the_split(run_on_sheet, synthetic_manifest, reference_run):
    assert_same_predictions(run_on_sheet(synthetic_manifest), reference_run)
    other = run_on_sheet(synthetic_manifest, seed=1)
    assert read_splits(other).equals(read_splits(reference_run))
    assert not other.predictions["p(spots)"].equals(reference_run.predictions["p(spots)"])


def test_the_order_of_the_tables_rows_and_columns_means_nothing(
    run_on_sheet, synthetic_manifest, dataset_copy, reference_run
):
    pd.read_csv(dataset_copy / "priors.csv", dtype=str).iloc[[3, 0, 5, 2, 4, 1], ::-1].to_csv(
        dataset_copy / "t.csv", index=False
    )
    assert_same_predictions(run_on_sheet(synthetic_manifest, dataset_copy / "t.csv"), reference_run)


def test_the_order_of_rows_and_the_case_of_labels_mean_nothing(
    run_on_sheet, synthetic_manifest, reference_run
):
    other = run_on_sheet(synthetic_manifest.assign(label=synthetic_manifest["label"].str.upper())[::-1])
    assert_frame_equal(other.predictions[::-1].reset_index(drop=True), reference_run.predictions)


def test_class_directories_train_the_same_model_as_their_manifest(
    dataset_copy, synthetic_manifest, paper_settings, reference_run, tmp_path
):
    for image, label in zip(synthetic_manifest["image"], synthetic_manifest["label"], strict=True):
        (tmp_path / "classes" / label).mkdir(parents=True, exist_ok=True)
        (dataset_copy / image).move_into(tmp_path / "classes" / label)
    settings = paper_settings.derive(method=reference_run.metrics["method"])
    run = pcp_train.run(tmp_path / "classes", dataset_copy / "priors.csv", tmp_path / "run", settings)
    by_name = run.predictions.assign(
        image=run.predictions["image"].str.replace(r".*/", "images/", regex=True)
    )
    assert len(by_name) == 20
    assert_frame_equal(
        by_name.sort_values("image", ignore_index=True), reference_run.predictions, check_exact=True
    )


def test_two_classes_of_which_one_has_a_single_image(run_on_sheet, synthetic_manifest, write_file):
    table = write_file("two.csv", "concept,alpha,beta\nspots,0,1\n")
    run = run_on_sheet(
        synthetic_manifest[synthetic_manifest["label"].eq("alpha") | (synthetic_manifest.index == 1)], table
    )
    assert run.predictions["p(label)"].between(0.5, 1).all()
    assert 'No test image is of "beta"' in " ".join(list_cautions(run.metrics))
    assert run.metrics["images"] == {
        "train": 15,
        "val": 2,
        "test": 4,
        "examples": 0,
        "scored": 4,
        "unreadable": 0,
    }


def test_test_images_of_a_training_patient_are_not_scored(
    run_on_sheet, synthetic_manifest, reference_run, caplog
):
    synthetic_manifest = synthetic_manifest.assign(split=read_splits(reference_run), patient="")
    synthetic_manifest.loc[synthetic_manifest.drop_duplicates("split").index, "patient"] = "p1"
    run = run_on_sheet(synthetic_manifest)
    assert (len(run.predictions), run.metrics["images"]["scored"]) == (20, 19)
    assert "left out of the scores" in caplog.text


def test_the_run_directory_holds_the_documented_files(reference_run):
    assert sorted(path.name for path in reference_run.folder.iterdir() if path.name != "doubts.csv") == [
        "backbone.safetensors",
        "config.json",
        "metrics.json",
        "model.safetensors",
        "predictions.csv",
        "priors.csv",
        "report-images.css",
        "report.html",
        "split.csv",
    ]
    assert (reference_run.folder / "doubts.csv").exists() == bool(reference_run.metrics["doubts"])
    predictions = pd.read_csv(reference_run.folder / "predictions.csv")
    ids = ["colour:blue", "colour:red", "outline:angular", "outline:round", "spots", "halo"]
    class_columns = [f"p(label:{name})" for name in ("alpha", "beta", "delta", "epsilon", "gamma")]
    assert list(predictions) == [
        "image",
        "label",
        "p(label)",
        *ANNOTATIONS,
        *(f"p({id})" for id in ids),
        *class_columns,
        "ood_score",
        "out_of_distribution",
    ]
    assert predictions[class_columns].max(axis=1).equals(predictions["p(label)"])
    probabilities = predictions.groupby("spots")["p(spots)"]
    assert probabilities.max().get("no", 0) <= min(0.5, probabilities.min().get("yes", 1))
    red_probabilities = predictions.groupby("colour")["p(colour:red)"]
    assert red_probabilities.max()["blue"] < red_probabilities.min()["red"]
    assert json.loads((reference_run.folder / "metrics.json").read_text()) == reference_run.metrics


def test_vip_records_its_questions_and_predict_repeats_them(run_on_sheet, synthetic_manifest, dataset_copy):
    run = run_on_sheet(synthetic_manifest, classifier="vip", epochs=30, confidence=0.6)
    questions = pd.read_csv(run.folder / "questions.csv")
    last = questions.groupby("image").last().loc[run.predictions["image"]]
    assert last["label"].tolist() == run.predictions["label"].tolist()
    assert last["confidence"].tolist() == run.predictions["p(label)"].tolist()
    assert (last["confidence"].ge(0.6) | last["question"].eq(6)).all()
    assert questions[questions.duplicated("image", keep="last")]["confidence"].lt(0.6).all()
    assert run.metrics["questions"]["mean_asked"] == len(questions) / 20
    curves = run.metrics["questions"]["class_f1"], run.metrics["questions"]["random_order_class_f1"]
    assert len(curves[0]) == 6
    assert curves[0][-1] == curves[1][-1]
    run.predictions[["image"]].to_csv(dataset_copy / "again.csv", index=False)
    pcp_train.predict(run.folder, dataset_copy / "again.csv", dataset_copy / "p.csv")
    assert_frame_equal(pd.read_csv(dataset_copy / "p.questions.csv"), questions)


def test_sensitivity_is_set_on_validation_labels_and_kept_for_predict(
    run_on_sheet, synthetic_manifest, dataset_copy, write_file
):
    table = write_file("two.csv", "concept,beta,alpha\nspots,0.4,0.6\n")
    synthetic_manifest["label"] = np.where(
        synthetic_manifest.index % 7 < 2, "alpha", "beta"
    )  # nothing to learn, so the threshold must move
    run = run_on_sheet(synthetic_manifest, table, sensitivity=1.0)
    threshold = run.metrics["threshold"]
    assert (threshold["class"], threshold["validation"]["sensitivity"]) == ("alpha", 1)
    assert threshold["test"] == run.metrics["classes"]["by_class"]["alpha"]
    rows = pcp_train.predict(run.folder, dataset_copy / "images").rows
    of_alpha = rows["p(label)"].where(rows["label"] == "alpha", 1 - rows["p(label)"])
    assert rows["label"].eq("alpha").equals(of_alpha > threshold["probability"])
    assert rows["p(label)"].min() < 0.5


def test_the_supervised_baseline_learns_from_training_annotations_and_no_test_ones(
    run_on_sheet, synthetic_manifest, reference_run
):
    true = run_on_sheet(synthetic_manifest, method="supervised")
    synthetic_manifest.loc[read_splits(reference_run) == "test", "spots"] = "yes"
    assert_same_predictions(run_on_sheet(synthetic_manifest, method="supervised"), true)
    synthetic_manifest.loc[read_splits(reference_run) == "train", "spots"] = "yes"
    assert (
        run_on_sheet(synthetic_manifest, method="supervised").predictions["p(spots)"].mean()
        > true.predictions["p(spots)"].mean()
    )


def test_a_black_box_gives_a_class_and_no_concepts(run_on_sheet, synthetic_manifest, dataset_copy):
    run = run_on_sheet(synthetic_manifest, method="black-box")
    assert (run.metrics["verdict"], run.metrics["classifier"]) == ("no concepts", None)
    rows = pcp_train.predict(run.folder, dataset_copy / "images/0001.png").rows
    assert [name for name in rows if not name.startswith("p(label")] == [
        "image",
        "label",
        "ood_score",
        "out_of_distribution",
    ]


def test_each_ablated_term_shows_in_its_diagnostic(run_on_sheet, synthetic_manifest):
    def get_diagnostics(kl, entropy):
        return run_on_sheet(
            synthetic_manifest, method="paper", epochs=60, kl_weight=kl, entropy_weight=entropy
        ).metrics["diagnostics"]

    neither = get_diagnostics(0, 0)
    assert get_diagnostics(1, 0)["prior_gap"] < neither["prior_gap"]
    assert get_diagnostics(0, 1)["attention_entropy"] < neither["attention_entropy"]


def test_the_lookup_averages_the_table_by_the_predicted_class(reference_run):
    model = read_run(reference_run.folder).model
    prediction = model.predict(np.ones((1, len(model.concept_predictor.feature_mean)), np.float32))
    expected = sum(
        p * cells["halo"]
        for p, cells in zip(prediction.class_probabilities[0], model.table.to_dict().values(), strict=True)
    )
    assert prediction.lookup.probabilities[0, model.table.ids.index("halo")] == pytest.approx(expected)


def test_folds_predict_every_image_once_and_the_final_model_uses_all_rows(
    dataset_copy, default_settings, synthetic_manifest
):
    manifest = dataset_copy / "manifest.csv"
    synthetic_manifest.assign(patient_id=synthetic_manifest.index % 50, site=["a", "b"] * 50).to_csv(
        manifest, index=False
    )
    table = count_table(manifest, pcp_priors.Layout(ignore_columns="site"))
    run = pcp_train.run(manifest, table, dataset_copy / "run", default_settings, folds=3, by="site")
    assert run.predictions["image"].tolist() == synthetic_manifest["image"].tolist()
    assert set(run.predictions["fold"]) == {1, 2, 3}
    assert run.predictions.groupby(synthetic_manifest.index % 50)["fold"].nunique().max() == 1
    assert (run.metrics["folds"], run.metrics["images"]["scored"]) == (3, 100)
    assert (
        run.metrics["classes"]["accuracy"] == run.predictions["label"].eq(synthetic_manifest["label"]).mean()
    )
    assert "test" not in set(read_splits(run))
    assert "site" in run.metrics["by"]


def test_the_tables_warnings_are_logged_and_in_the_report(dataset_copy, default_settings, write_file, caplog):
    table = write_file("equal.csv", "concept,alpha,beta,gamma,delta,epsilon\nspots,0.1,0.1,0.9,0.5,0.3\n")
    run = pcp_train.run(dataset_copy / "manifest.csv", table, dataset_copy / "run", default_settings)
    assert "indistinct-classes" in caplog.text
    assert "indistinct-classes" in (run.folder / "report.html").read_text()


def test_a_layout_with_a_string_image_root_is_stored(dataset_copy, default_settings, synthetic_manifest):
    layout = pcp_priors.Layout(image_root=str(dataset_copy))
    run = pcp_train.run(
        synthetic_manifest, dataset_copy / "priors.csv", dataset_copy / "run", default_settings, layout=layout
    )
    assert json.loads((run.folder / "config.json").read_text())["layout"]["image_root"] == str(dataset_copy)
