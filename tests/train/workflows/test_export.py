import json
import runpy
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from PIL import ExifTags, Image, ImageOps

import pcp_priors
import pcp_train
from pcp_priors import InputError, Layout
from pcp_priors.io.files import compute_sha256
from pcp_train.images.preprocessing import Preprocessing
from pcp_train.storage.onnx_metadata import build_onnx_metadata
from pcp_train.storage.onnx_verification import generate_probe_images, verify_onnx_model
from pcp_train.storage.run_directory import read_run

REPOSITORY = Path(__file__).parents[3]
FORMAT1_DIRECTORY = REPOSITORY / "tests" / "format1"


@pytest.fixture(scope="module")
def consumer():
    """The functions of the example consumer. ONNX Runtime, which it imports, is not a dependency."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", SimpleNamespace())
        return SimpleNamespace(**runpy.run_path(REPOSITORY / "examples" / "predict_onnx.py"))


@pytest.fixture(scope="module")
def subtype_run(synthetic_dataset, default_settings, tmp_path_factory):
    """A run on non-square images with subtypes, a crop, a class threshold and an unsorted table."""
    directory = tmp_path_factory.mktemp("subtypes")
    manifest = pd.read_csv(synthetic_dataset / "manifest.csv")
    (directory / "images").mkdir()
    for index, name in enumerate(manifest["image"]):
        with Image.open(synthetic_dataset / name) as image:
            image.resize((60, 40) if index % 2 else (45, 64)).save(directory / name)
    parents = manifest["label"].isin(["alpha", "beta"]).map({True: "malignant", False: "benign"})
    manifest.assign(label=parents, grade=manifest["label"]).to_csv(directory / "manifest.csv", index=False)
    layout = Layout(subtype_column="grade")
    table = pcp_priors.count_table(directory / "manifest.csv", layout=layout).sort()
    table = table.reorder(table.classes[::-1], table.ids[::-1])
    settings = default_settings.derive(crop=0.9, sensitivity=0.95, precision="fp32")
    return pcp_train.run(directory / "manifest.csv", table, directory / "run", settings, layout=layout).folder


@pytest.fixture(scope="module")
def exported(subtype_run):
    return pcp_train.export(subtype_run, subtype_run.parent / "model.onnx")


def copy_format1_run(name, tmp_path):
    directory = shutil.copytree(FORMAT1_DIRECTORY / "runs" / name, tmp_path / name)
    shutil.copy(FORMAT1_DIRECTORY / "backbone.safetensors", directory)
    return directory


def identify_file(path):
    return path, compute_sha256(path.read_bytes())


def build_recipe(run, preprocessing):
    classifier = read_run(run)
    classifier = replace(classifier, backbone=replace(classifier.backbone, preprocessing=preprocessing))
    return build_onnx_metadata(classifier)["preprocessing"]


def assert_file_matches_predict(model_path, run, paths, consumer):
    model = onnx.load(model_path)
    metadata = json.loads({entry.key: entry.value for entry in model.metadata_props}["pcp"])
    expected = pcp_train.load_predictor(run, device="cpu").predict(paths, allow_ood=True)
    pixels = np.stack([consumer.load_pixels(path, metadata["preprocessing"]) for path in paths])
    outputs = ReferenceEvaluator(model).run(None, {"image": pixels})
    headings = [f"p(label:{name})" for name in metadata["classes"]]
    headings += [f"p({concept_id})" for concept_id in metadata["concepts"]]
    np.testing.assert_allclose(np.hstack(outputs[:2]), expected[headings], atol=1e-3, rtol=0)
    np.testing.assert_allclose(outputs[2], expected["ood_score"], rtol=1e-3)
    decoded = pd.DataFrame(consumer.decode_outputs(metadata, *row) for row in zip(*outputs, strict=True))
    is_answered = expected["out_of_distribution"].eq("no")
    assert decoded["label"].notna().equals(is_answered)
    columns = ["label", *(variable["name"] for variable in metadata["variables"])]
    assert decoded.loc[is_answered, columns].to_dict() == expected.loc[is_answered, columns].to_dict()
    return expected


def test_file_and_consumer_give_the_rows_of_predict(exported, subtype_run, consumer, noise_image):
    paths = [*sorted(subtype_run.parent.glob("images/*"))[:14], noise_image]
    expected = assert_file_matches_predict(exported.path, subtype_run, paths, consumer)
    assert set(expected["label"]) == {"benign", "malignant"}
    assert set(expected["out_of_distribution"]) == {"yes", "no"}
    assert any(exported.metadata["class_thresholds"])


def test_format1_run_of_paper_method_exports_without_its_images(train_command, consumer, tmp_path, caplog):
    run = copy_format1_run("paper-cbm", tmp_path)
    result = train_command("export", run, "-o", tmp_path / "model.onnx")
    assert "differs from the run by at most" in result.stdout
    assert "no out-of-distribution threshold" in caplog.text
    paths = [FORMAT1_DIRECTORY / "images" / name for name in ("square.png", "wide.png", "tall.jpg")]
    assert_file_matches_predict(tmp_path / "model.onnx", run, paths, consumer)


def test_interface_has_a_variable_batch_size(exported):
    graph = onnx.load(exported.path).graph
    shapes = {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    assert shapes == {
        "image": ["batch", 32, 32, 3],
        "class_probabilities": ["batch", 2],
        "concept_probabilities": ["batch", 6],
        "ood_score": ["batch"],
    }
    assert not [node for node in graph.node if node.op_type.startswith("Scatter")]


def test_file_holds_no_path_or_image_identity(exported, subtype_run, tiny_backbone):
    content = exported.path.read_bytes()
    split = pd.read_csv(subtype_run / "split.csv")
    paths = subtype_run.parent, tiny_backbone, REPOSITORY / "pcp_train", "site-packages", '.py"', ".png"
    assert [text for text in (*map(str, paths), *split["sha256"]) if text.encode() in content] == []


@pytest.mark.parametrize("mode", ["pad", "legacy"])
@pytest.mark.parametrize("shape", [(90, 41), (50, 77), (200, 199), (9, 20), (1800, 1200)])
def test_consumer_reproduces_preprocessing_exactly(subtype_run, consumer, tmp_path, mode, shape):
    preprocessing, path = Preprocessing(28, 0.8, mode, 7), tmp_path / "image.jpg"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    noise = np.random.default_rng(0).integers(0, 256, (70, 70, 3), np.uint8)
    Image.fromarray(noise).resize(shape).save(path, exif=exif)
    pixels = consumer.load_pixels(path, build_recipe(subtype_run, preprocessing))
    np.testing.assert_array_equal(pixels, preprocessing.load_image(identify_file(path)).pixels)


def test_content_in_the_padding_color_is_not_taken_for_padding(subtype_run, consumer, tmp_path):
    preprocessing, path = Preprocessing(28, patch_size=7, padding_color=(0, 0, 0)), tmp_path / "image.png"
    ImageOps.expand(Image.new("L", (40, 10), 200), 15).save(path)
    pixels = consumer.load_pixels(path, build_recipe(subtype_run, preprocessing))
    (box,) = preprocessing.find_content_boxes(torch.tensor(pixels[None]))
    assert box.tolist() == pytest.approx(preprocessing.load_image(identify_file(path)).content_box)


def test_verification_detects_a_model_that_differs(exported, subtype_run):
    classifier = read_run(subtype_run)
    classifier.model.novelty_detector.median_error *= 1.01
    with pytest.raises(InputError, match="differs from the run"):
        verify_onnx_model(exported.path.read_bytes(), classifier, generate_probe_images(32))


@pytest.mark.parametrize(
    ("run_name", "file_name", "message"),
    [
        ("contrast-vip", "new.onnx", "V-IP, which cannot be exported.*--classifier cbm"),
        ("black-box", "new.onnx", "black box"),
        ("contrast-cbm", "model.safetensors", "ends in .onnx"),
        ("contrast-cbm", "old.onnx", "--force"),
    ],
)
def test_invalid_request_is_refused(tmp_path, write_file, run_name, file_name, message):
    existing = write_file("old.onnx", "old")
    with pytest.raises(InputError, match=message):
        pcp_train.export(FORMAT1_DIRECTORY / "runs" / run_name, tmp_path / file_name)
    assert [*tmp_path.iterdir()] == [existing]
    assert existing.read_text() == "old"
