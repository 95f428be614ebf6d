import io
import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import Dataset, uid

import pcp_train
from pcp_priors import InputError, Layout

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "format1"


def test_a_taken_port_is_named(start_review):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(InputError, match=f"Port {port} is in use"):
            start_review(port=port)


def test_answers_inside_the_run_are_refused(start_review, default_run):
    with pytest.raises(InputError, match="outside the run directory"):
        start_review(answers=default_run.folder / "answers")


def test_a_black_box_is_refused(start_review, synthetic_dataset, paper_settings, tmp_path):
    settings = paper_settings.derive(method="black-box", epochs=1)
    pcp_train.run(
        synthetic_dataset / "manifest.csv", synthetic_dataset / "priors.csv", tmp_path / "r", settings
    )
    with pytest.raises(InputError, match="black box"):
        start_review(tmp_path / "r")


@pytest.mark.parametrize("is_frame", [False, True])
def test_moved_images_are_found_by_image_root(
    open_review, dataset_copy, default_settings, tmp_path, is_frame
):
    manifest = dataset_copy / "manifest.csv"
    data, layout = (pd.read_csv(manifest), Layout(image_root=dataset_copy)) if is_frame else (manifest, None)
    run = pcp_train.run(data, dataset_copy / "priors.csv", tmp_path / "run", default_settings, layout=layout)
    with open_review(run.folder) as client:
        client.answer_images(5)
    moved = shutil.move(dataset_copy, tmp_path / "moved")
    with pytest.raises(InputError, match="--image-root"), open_review(run.folder):
        pass
    with open_review(run.folder, image_root=moved) as client:
        assert client.get("annotation/0/image").status_code == 200
        assert "--data" in client.fetch_json("results")["notices"][0]
        client.finish_run()
    assert pd.read_csv(client.directory / "examples.csv")["image"].str.startswith(str(moved)).all()


def test_a_deep_image_is_served_in_8_bits_at_full_resolution(client):
    stream = io.BytesIO()
    Image.fromarray(np.linspace(0, 4095, 900 * 700).astype(np.uint16).reshape(900, 700)).save(stream, "PNG")
    case_id = client.fetch_json("uploads", "POST", content=stream.getvalue())["id"]
    image = Image.open(io.BytesIO(client.get(f"cases/{case_id}/image").content))
    assert (image.size, image.mode) == ((700, 900), "RGB")
    assert np.ptp(np.asarray(image)) > 200


@pytest.mark.parametrize("run_name", ["contrast-cbm-subtypes", "supervised-cbm"])
def test_a_format_1_run_is_reviewed_with_its_own_split(
    start_review, synthetic_dataset, tiny_backbone, tmp_path, run_name
):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "runs" / run_name, tmp_path / "run")
    shutil.copy(FORMAT_1_DIRECTORY / "backbone.safetensors", directory)
    config = json.loads((directory / "config.json").read_text())
    config["settings"]["backbone"] = tiny_backbone  # the fixture's pretrained backbone was not kept
    (directory / "config.json").write_text(json.dumps(config))
    client = start_review(directory, image_root=synthetic_dataset)
    client.answer_images(6)
    assert client.fetch_json("results")["lookup"]
    assert client.fetch_json("concepts/0")["cases"]
    splits = [pd.read_csv(Path(each, "split.csv")) for each in (directory, client.finish_run()["run"])]
    assert splits[0][["label", "split"]].equals(splits[1][["label", "split"]])


def test_dicom_images_are_shown_and_their_patient_ids_are_not_written(
    start_review, dataset_copy, synthetic_manifest, default_settings, tmp_path
):
    for index, image in enumerate(synthetic_manifest["image"]):
        dataset = Dataset()
        dataset.update({"SOPClassUID": uid.SecondaryCaptureImageStorage, "PatientID": f"MRN-{index // 2}"})
        samples = np.asarray(Image.open(dataset_copy / image).convert("L"), np.uint16) * 16
        dataset.set_pixel_data(samples, "MONOCHROME2", 12)
        dataset.save_as((dataset_copy / image).with_suffix(".dcm"), enforce_file_format=True)
    data = dataset_copy / "dicom.csv"
    synthetic_manifest.replace(r"\.png$", ".dcm", regex=True).to_csv(data, index=False)
    client = start_review(
        pcp_train.run(data, dataset_copy / "priors.csv", tmp_path / "r", default_settings).folder
    )
    client.answer_images(9)
    content = client.get("annotation/0/image").content
    assert np.ptp(np.asarray(Image.open(io.BytesIO(content)))) > 50
    assert client.fetch_json("results")["lookup"]
    client.finish_run()
    written = [path.read_bytes() for path in client.directory.rglob("*.csv")]
    assert len(written) == 4
    assert b"mrn-" not in b"".join([content, *written]).lower()
