import io
import threading

import pandas as pd
import pytest
from PIL import Image

import pcp_train
from pcp_priors import InputError
from pcp_train.review import sequence


def read_sheets(client):
    return [pd.read_csv(client.directory / f"{name}.csv") for name in ("examples", "verification")]


def test_every_image_is_asked_once_and_goes_to_the_sheet_of_its_split(client, default_run, tmp_path):
    split = pd.read_csv(default_run.folder / "split.csv").groupby("split")["sha256"].agg(sorted)
    client.answer_images(len(split["train"]) + len(split["test"]))
    assert client.fetch_json("annotation/current")["key"] is None
    examples, verification = read_sheets(client)
    assert sorted(examples["sha256"]) == split["train"]
    assert sorted(verification["sha256"]) == split["test"]
    assert set(examples["reader"]) == {"Dr. Who"}
    assert pd.to_datetime(examples["time"]).dt.tz is not None
    assert "label" not in examples
    assert 4 <= verification["index"].le(30).sum() <= 16


def test_evaluate_reads_the_verification_sheet_and_examples_refuses_it(
    client, default_run, default_settings, synthetic_dataset, tmp_path
):
    client.answer_images(15)
    sheet = client.directory / "verification.csv"
    evaluation = pcp_train.evaluate([default_run.folder], sheet)
    (scores,) = evaluation["runs"]
    shown = client.fetch_json("results")["curve"][0]
    assert shown["f1"]["score"] == pytest.approx(scores["concepts"]["f1"])
    with pytest.raises(InputError, match="verification"):
        pcp_train.run(
            synthetic_dataset / "manifest.csv",
            synthetic_dataset / "priors.csv",
            tmp_path / "run",
            default_settings,
            examples=sheet,
        )


def test_held_out_and_training_images_look_alike(client):
    shapes = set()
    for position in range(8):
        item, image = (client.get(f"annotation/{position}{suffix}") for suffix in ("", "/image"))
        assert item.json().keys() == {"position", "key", "answers"}
        assert Image.open(io.BytesIO(image.content)).info == {}
        shapes.add((len(item.content), *item.headers, *image.headers))
        client.answer_images(1)
    assert len(shapes) == 1
    assert all(len(sheet) for sheet in read_sheets(client))


def test_a_restart_resumes_at_the_unfinished_image(open_review):
    with open_review() as client:
        client.answer_images(4)
        column = client.fetch_json("annotation/form")["questions"][0]["column"]
        expected = client.save_answers(client.fetch_json("annotation/current"), {column: "?"}, False).json()
        first = client.fetch_json("annotation/0")
    with open_review() as client:
        assert client.fetch_json("annotation/current") == expected
        assert client.fetch_json("annotation/0") == first
    assert (expected["position"], expected["answers"]) == (4, {column: "?"})


def test_a_second_reader_gets_the_same_held_out_images_and_new_training_images(open_review):
    for reader in "Ann", "Bob":
        with open_review(reader=reader) as client:
            client.answer_images(10)
    examples, verification = read_sheets(client)
    assert examples["sha256"].is_unique
    by_reader = verification.groupby("reader")["sha256"].agg(list)
    assert by_reader["Ann"] == by_reader["Bob"]


def test_a_skipped_image_is_not_asked_again_or_learned_from(client):
    keys = set()
    for _ in range(10):
        item = client.fetch_json("annotation/current")
        client.save_answers(item, {}).raise_for_status()
        keys.add(item["key"])
    assert len(keys) == 10
    assert set(read_sheets(client)[0]["note"]) == {"skipped"}
    assert client.post("finish").status_code == 422


def test_other_screens_hide_held_out_and_current_images_until_they_are_answered(client, default_run):
    split = pd.read_csv(default_run.folder / "split.csv")
    client.answer_images(9)
    client.fetch_json("annotation/current")
    answered = split["sha256"].isin(pd.concat(read_sheets(client))["sha256"])
    pages = [client.fetch_json("cases", params={"page": page})["cases"] for page in range(3)]
    is_listed = split.index.isin([case["id"] for page in pages for case in page])
    is_test = split["split"].eq("test")
    assert (is_listed == answered)[is_test].all()
    assert is_listed[answered].all()
    assert (~is_listed & ~is_test).sum() == 1
    for index in split.index[~is_listed]:
        for suffix in "image", "thumbnail", "maps/0":
            assert client.get(f"cases/{index}/{suffix}").status_code == 404
        assert client.post(f"cases/{index}/explanation", json={"answers": {}}).status_code == 404
    for label in range(5):
        cases = client.fetch_json("concepts/0", params={"label": label})["cases"]
        assert is_listed[[case["id"] for case in cases]].all()


def test_a_large_training_set_is_served_before_its_features_are_loaded(start_review, monkeypatch):
    released, sample_counts = threading.Event(), []
    compute_statistics = sequence.compute_class_statistics

    def compute_when_released(features, *arguments):
        released.wait(120)
        sample_counts.append(len(features))
        return compute_statistics(features, *arguments)

    monkeypatch.setattr(sequence, "MAX_CANDIDATES", 30)
    monkeypatch.setattr(sequence, "compute_class_statistics", compute_when_released)
    client = start_review()
    client.answer_images(5)
    assert sample_counts == []
    released.set()
    client.fetch_json("cases")
    client.answer_images(5)
    assert sample_counts == [30]
    assert pd.concat(read_sheets(client))["sha256"].nunique() == 10
