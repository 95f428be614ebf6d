import json

import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import f1_score

import pcp_train
from pcp_priors import read_table


@pytest.fixture
def explained_case(default_run, synthetic_dataset):
    row = default_run.predictions.iloc[0]
    return default_run.folder, synthetic_dataset / row["image"], row


def test_contributions_add_up_to_the_score_of_what_was_predicted(explained_case, synthetic_dataset):
    directory, image, row = explained_case
    explanation, priors = (
        pcp_train.explain(directory, image),
        read_table(synthetic_dataset / "priors.csv").to_dict(),
    )
    assert (explanation.label, explanation.probability) == (
        row["label"],
        pytest.approx(row["p(label)"], abs=1e-6),
    )
    assert explanation.baseline + sum(r.contribution for r in explanation.reasons) == pytest.approx(
        explanation.score
    )
    assert explanation.score > 0
    assert {r.concept: r.prior for r in explanation.reasons} == priors[row["label"]]


@pytest.mark.parametrize("correction", ["Colour=red", "colour:red=yes", "colour:blue=no"])
def test_a_correction_keeps_its_group_whole_and_raises_the_classes_that_show_it(
    train_command, explained_case, correction
):
    before = pcp_train.explain(*explained_case[:2]).class_probabilities
    result = json.loads(train_command("explain", *explained_case[:2], "--set", correction, "--json").stdout)
    probabilities = {reason["concept"]: reason["probability"] for reason in result["reasons"]}
    assert (probabilities["colour:red"], probabilities["colour:blue"]) == (1, 0)
    assert result["label_before"] == explained_case[2]["label"]
    after = result["class_probabilities"]
    assert after["beta"] / after["alpha"] > 1.5 * before["beta"] / before["alpha"]  # beta is red, alpha blue


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        (["spot=yes"], 'nearest spelling: "spots"'),
        (["spots"], "GROUP=ANSWER"),
        (["colour=green"], 'Choose from "blue", "red"'),
        (["spots=maybe"], 'Choose from "yes", "no"'),
        (["spots=yes", "spots=no"], "two answers"),
        (["colour=red", "colour:red=no"], "contradicts"),
        (["colour:red=yes", "colour:blue=yes"], 'exactly one "colour"'),
    ],
)
def test_an_invalid_correction_is_rejected(train_command, explained_case, corrections, message):
    result = train_command("explain", *explained_case[:2], *(f"--set={each}" for each in corrections))
    assert result.exit_code == 1
    assert message in result.stderr


def test_an_out_of_distribution_image_is_rejected_unless_allowed(train_command, default_run, noise_image):
    result = train_command("explain", default_run.folder, noise_image)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "--allow-ood" in result.stderr
    assert (
        "unlike the training images"
        in train_command("explain", default_run.folder, noise_image, "--allow-ood").stdout
    )


def test_it_is_printed_and_drawn(train_command, explained_case, tmp_path):
    result = train_command("explain", *explained_case[:2], "-o", tmp_path / "why.png")
    assert f"prior in {explained_case[2]['label']}" in result.stdout
    with Image.open(tmp_path / "why.png") as figure:
        assert figure.width > 1000
    assert (
        "already exists" in train_command("explain", *explained_case[:2], "-o", tmp_path / "why.png").stderr
    )


def test_v_ip_gives_the_questions_that_the_run_recorded(synthetic_dataset, default_settings, tmp_path):
    run = pcp_train.run(
        synthetic_dataset / "manifest.csv",
        synthetic_dataset / "priors.csv",
        tmp_path,
        default_settings.derive(classifier="vip"),
    )
    image, questions = next(iter(pd.read_csv(tmp_path / "questions.csv").groupby("image")))
    reasons = pcp_train.explain(run.folder, synthetic_dataset / image).reasons
    assert [[r.concept, r.answer, r.label] for r in reasons] == questions[
        ["concept", "answer", "label"]
    ].to_numpy().tolist()
    first = reasons[0]
    corrected = pcp_train.explain(
        run.folder, synthetic_dataset / image, {first.concept: first.answer == "no"}
    ).reasons
    assert (corrected[0].concept, corrected[0].corrected) == (first.concept, True)
    assert corrected[0].answer != first.answer


def test_the_correction_curve_runs_from_no_corrections_to_all(
    default_run, synthetic_dataset, synthetic_manifest
):
    metrics, predictor = default_run.metrics, pcp_train.load_predictor(default_run.folder)
    rows = synthetic_manifest[synthetic_manifest["image"].isin(default_run.predictions["image"])].set_index(
        "image"
    )
    corrected = [
        predictor.explain(synthetic_dataset / name, row.drop("label").to_dict()).label
        for name, row in rows.iterrows()
    ]
    assert metrics["corrections"]["answers_corrected"] == [0, 1, 2, 3, 4]
    expected = [metrics["classes"]["macro_f1"], f1_score(rows["label"], corrected, average="macro")]
    assert metrics["corrections"]["class_f1"][::4] == pytest.approx(expected)
