import json
import shutil

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image

import pcp_train
from pcp_priors import InputError, perturb, write_table


@pytest.fixture
def run_copy(trained_run, tmp_path):
    return shutil.copytree(trained_run.folder, tmp_path / "moved")


def test_a_moved_run_predicts_the_same_without_its_data_backbone_or_cache(
    dataset_copy, paper_settings, tmp_path, monkeypatch
):
    backbone = shutil.copytree(paper_settings.backbone, dataset_copy / "backbone")
    settings = pcp_train.Settings(backbone=str(backbone), image_size=32, crop=0.8)
    run = pcp_train.run(
        dataset_copy / "manifest.csv", dataset_copy / "priors.csv", tmp_path / "run", settings
    )
    (dataset_copy / "images").move_into(tmp_path)
    shutil.rmtree(dataset_copy)
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "empty"))
    run.predictions[["image"]].to_csv(tmp_path / "new.csv", index=False)
    rows = pcp_train.predict(run.folder.move(tmp_path / "moved"), tmp_path / "new.csv").rows
    assert_frame_equal(rows, run.predictions, check_exact=True)


def test_an_images_prediction_does_not_depend_on_the_other_images(
    trained_run, synthetic_dataset, tmp_path, monkeypatch
):
    among_all = pcp_train.predict(trained_run.folder, synthetic_dataset / "images").rows
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path))
    alone = pcp_train.predict(trained_run.folder, synthetic_dataset / "images/0042.png").rows
    assert alone.iloc[0].to_dict() == among_all.iloc[42].to_dict()


def test_unreadable_images_get_no_answer_and_the_rest_are_written(
    train_command, trained_run, dataset_copy, tmp_path
):
    good, truncated = dataset_copy / "images/0000.png", dataset_copy / "images/0001.png"
    truncated.write_bytes(truncated.read_bytes()[:200])
    result = train_command(
        "predict", trained_run.folder, truncated, good, dataset_copy / "gone.png", "-o", tmp_path / "p.csv"
    )
    assert result.exit_code == 1
    assert "0001.png: damaged" in result.stderr
    assert "gone.png: no such file" in result.stderr
    assert pd.read_csv(tmp_path / "p.csv")["label"].notna().tolist() == [False, True, False]


def test_a_directorys_unusual_and_corrupt_files_each_get_their_own_row(
    trained_run, synthetic_dataset, tmp_path, write_file
):
    clean = synthetic_dataset / "images/0000.png"
    write_file("1-empty.jpg", b"")
    write_file("2-cut", clean.read_bytes()[:200])
    write_file("Thumbs.db", b"not an image")
    Image.open(clean).convert("CMYK").save(tmp_path / "3-cmyk.dat", "TIFF")
    result = pcp_train.predict(trained_run.folder, [tmp_path, clean])
    assert sorted(path.name for path in result.unreadable) == ["1-empty.jpg", "2-cut"]
    answers = result.rows.drop(columns="image")
    assert answers.isna().all(axis=1).tolist() == [True, True, False, False]
    assert answers.iloc[2].equals(answers.iloc[3])


@pytest.mark.parametrize("kept", [0, 200])
def test_with_no_readable_image_nothing_is_written(
    trained_run, synthetic_dataset, tmp_path, write_file, kept
):
    truncated = write_file("cut.png", (synthetic_dataset / "images/0000.png").read_bytes()[:kept])
    with pytest.raises(InputError, match=r"(?s)cut\.png.*nothing to predict"):
        pcp_train.predict(trained_run.folder, truncated, tmp_path / "p.csv")
    assert not (tmp_path / "p.csv").exists()


def test_predictions_never_replace_a_file_without_force_or_their_own_manifest(
    trained_run, dataset_copy, write_file
):
    with pytest.raises(InputError, match="--force"):
        pcp_train.predict(trained_run.folder, dataset_copy / "images", write_file("mine.csv", "mine"))
    with pytest.raises(InputError, match="is also an input"):
        pcp_train.predict(
            trained_run.folder, dataset_copy / "manifest.csv", dataset_copy / "manifest.csv", force=True
        )


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", "", "not a finished run"),
        ("config.json", '{"format_version": 3}', "Upgrade"),
        ("config.json", '{"format_version": 1}', "damaged"),
        ("model.safetensors", "cut", "damaged"),
        ("priors.csv", "concept,a,b\nx,0,1\n", "no longer the table"),
    ],
)
def test_a_damaged_run_directory_is_rejected(run_copy, synthetic_dataset, name, content, cause):
    (run_copy / name).write_text(content)
    with pytest.raises(InputError, match=cause):
        pcp_train.predict(run_copy, synthetic_dataset / "images")


def test_a_run_directory_cannot_point_at_other_weights(run_copy, synthetic_dataset, tiny_backbone):
    config = json.loads((run_copy / "config.json").read_text())
    config["architecture"]["name"] = f"local-dir:{tiny_backbone}"
    (run_copy / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="timm has no model"):
        pcp_train.predict(run_copy, synthetic_dataset / "images")


def test_a_run_whose_numbers_were_edited_is_rejected(run_copy, synthetic_dataset):
    write_table(perturb(run_copy / "priors.csv", "jitter", 0.2), run_copy / "priors.csv", force=True)
    with pytest.raises(InputError, match="no longer the table"):
        pcp_train.predict(run_copy, synthetic_dataset / "images/0000.png")


@pytest.mark.parametrize(("name", "cause"), [("priors.csv", "also an input"), ("new.xlsx", "written as CSV")])
def test_not_even_force_writes_over_the_run_or_under_a_false_name(run_copy, synthetic_dataset, name, cause):
    with pytest.raises(InputError, match=cause):
        pcp_train.predict(run_copy, synthetic_dataset / "images/0000.png", run_copy / name, force=True)


def test_a_run_never_replaces_its_own_manifest(run_copy, synthetic_dataset, paper_settings):
    with pytest.raises(InputError, match="also an input"):
        pcp_train.run(
            run_copy / "split.csv", synthetic_dataset / "priors.csv", run_copy, paper_settings, force=True
        )


def test_an_out_of_distribution_image_keeps_a_blank_row(
    train_command, default_run, synthetic_dataset, noise_image, tmp_path
):
    arguments = "predict", default_run.folder, noise_image, synthetic_dataset / "images/0000.png", "--force"
    result = train_command(*arguments, "-o", tmp_path / "p.csv")
    assert result.exit_code == 0
    assert "No diagnosis for 1 image" in result.stdout
    rows = pd.read_csv(tmp_path / "p.csv")
    assert rows["out_of_distribution"].tolist() == ["yes", "no"]
    assert rows.iloc[0].dropna().index.tolist() == ["image", "ood_score", "out_of_distribution"]
    train_command(*arguments, "-o", tmp_path / "p.csv", "--allow-ood")
    assert pd.read_csv(tmp_path / "p.csv").notna().all(axis=None)
