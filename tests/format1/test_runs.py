"""Format 1 run directories open, and predict what release 0.1.0 predicted."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

import pcp_train

FIXTURE_DIRECTORY = Path(__file__).parent
IMAGE_DIRECTORY = FIXTURE_DIRECTORY / "images"
CONCEPT_RUNS = (
    "contrast-cbm",
    "contrast-cbm-crop",
    "contrast-cbm-examples",
    "contrast-cbm-sensitivity",
    "contrast-cbm-subtypes",
    "contrast-vip",
    "paper-cbm",
    "paper-vip",
    "supervised-cbm",
    "supervised-vip",
)
ALL_RUNS = (*CONCEPT_RUNS, "black-box")
TOLERANCE = 1e-5


@pytest.fixture
def run_directory(run_name, tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "runs" / run_name, tmp_path / run_name)
    shutil.copy(FIXTURE_DIRECTORY / "backbone.safetensors", directory)
    return directory


def read_expected(name):
    return pd.read_csv(FIXTURE_DIRECTORY / "expected" / f"{name}.csv")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_released_columns_equal(actual_path, expected):
    """Later releases may append columns, but the released ones keep their order and values."""
    actual = pd.read_csv(actual_path).iloc[:, : expected.shape[1]]
    pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize("run_name", ALL_RUNS)
def test_predict_matches_release_and_does_not_modify_run(run_name, run_directory, tmp_path):
    original_files = read_files(run_directory)
    pcp_train.predict(run_directory, IMAGE_DIRECTORY / "manifest.csv", tmp_path / "out.csv", device="cpu")
    assert_released_columns_equal(tmp_path / "out.csv", read_expected(run_name))
    if run_name.endswith("vip"):
        assert_released_columns_equal(tmp_path / "out.questions.csv", read_expected(f"{run_name}.questions"))
    assert read_files(run_directory) == original_files


@pytest.mark.parametrize("run_name", CONCEPT_RUNS)
def test_explain_matches_released_prediction(run_name, run_directory):
    expected = read_expected(run_name).set_index("image").loc["wide.png"]
    explanation = pcp_train.explain(run_directory, IMAGE_DIRECTORY / "wide.png", device="cpu")
    assert explanation.label == expected["label"]
    assert explanation.probability == pytest.approx(expected["p(label)"], abs=TOLERANCE)
    assert explanation.reasons


@pytest.mark.parametrize("run_name", ALL_RUNS)
def test_evaluate_scores_released_predictions(run_name, run_directory):
    manifest = IMAGE_DIRECTORY / ("binary.csv" if run_name.endswith("sensitivity") else "manifest.csv")
    labels = pd.read_csv(manifest)["label"]
    if run_name.endswith("subtypes"):
        labels = labels.isin(["alpha", "epsilon"]).map({True: "benign", False: "malignant"})
    evaluation = pcp_train.evaluate(run_directory, manifest, device="cpu")
    expected_accuracy = accuracy_score(labels, read_expected(run_name)["label"])
    assert evaluation["images"]["scored"] == len(labels)
    assert evaluation["runs"][0]["classes"]["accuracy"] == pytest.approx(expected_accuracy)
