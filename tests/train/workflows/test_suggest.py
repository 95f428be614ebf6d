import json
import shutil
from dataclasses import replace
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import pcp_priors
import pcp_train
from pcp_priors import InputError, Layout, read_table, write_table
from pcp_priors.io.files import compute_sha256
from pcp_train.reporting.summary import print_summary

ANNOTATIONS = ["colour", "outline", "spots", "halo"]
FORMAT1_DIRECTORY = Path(__file__).parents[2] / "format1"


@pytest.fixture
def train_with(synthetic_dataset, default_settings, tmp_path):
    def train_with(examples, priors=synthetic_dataset / "priors.csv", settings=default_settings, **options):
        manifest = synthetic_dataset / "manifest.csv"
        return pcp_train.run(
            manifest, priors, tmp_path / "run", settings, examples=examples, force=True, **options
        )

    return train_with


@pytest.fixture
def annotations(synthetic_manifest, synthetic_dataset, default_run):
    """The manifest, with absolute paths and each row's split and digest."""
    split = pd.read_csv(default_run.folder / "split.csv")
    paths = [str(synthetic_dataset / name) for name in synthetic_manifest["image"]]
    return synthetic_manifest.assign(image=paths, split=split["split"], sha256=split["sha256"])


def fill_workbook(source, target, annotations):
    """Answer from `annotations` and reverse the rows. Returns the annotations of the workbook's images."""
    workbook = openpyxl.load_workbook(source)
    sheet = workbook["Images"]
    codes = [cell.value for cell in sheet["A"][2:]][::-1]
    answers = annotations.set_index(annotations["sha256"].str[:12]).loc[[code[4:] for code in codes]]
    for row, (code, values) in enumerate(zip(codes, answers[ANNOTATIONS].to_numpy(), strict=True), 3):
        for column, value in enumerate([code, None, *values], 1):
            sheet.cell(row, column, value)
    workbook.save(target)
    return answers.reset_index(drop=True)


def test_sheet_reads_back_and_next_round_has_other_images(
    train_command, default_run, annotations, train_with, tmp_path
):
    result = train_command("suggest", default_run.folder, "--count", 15, "-o", tmp_path / "ask.csv")
    assert "colour: blue, red" in result.stdout
    sheet, truth = pd.read_csv(tmp_path / "ask.csv", dtype=str), annotations.set_index("image")
    assert sheet.columns.tolist() == ["image", "label", *ANNOTATIONS]
    assert set(truth.loc[sheet["image"], "split"]) == {"train"}
    with pytest.raises(InputError, match="no annotations yet"):
        train_with(tmp_path / "ask.csv")

    sheet.loc[:9, "colour"] = truth.loc[sheet["image"][:10], "colour"].to_numpy()
    sheet.to_csv(tmp_path / "ask.csv", index=False)
    run = train_with(tmp_path / "ask.csv")
    assert run.metrics["images"]["examples"] == 10
    assert not run.predictions["p(colour:red)"].equals(default_run.predictions["p(colour:red)"])
    remaining = set(truth.index[truth["split"] == "train"]) - set(sheet["image"][:10])
    assert set(pcp_train.suggest(run.folder, 1000).rows["image"]) == remaining
    assert set(pcp_train.suggest(default_run.folder, 1000, examples=sheet).rows["image"]) == remaining


def test_moved_and_sorted_workbook_trains_like_plain_sheet(
    train_command, default_run, annotations, train_with, tmp_path
):
    result = train_command("suggest", default_run.folder, "--count", 8, "-o", tmp_path / "out/ask.xlsx")
    assert "holds patients' images" in result.stdout
    answers = fill_workbook(tmp_path / "out/ask.xlsx", tmp_path / "returned.xlsx", annotations)
    assert set(answers["image"]) == set(pcp_train.suggest(default_run.folder, 8).rows["image"])
    expected = train_with(answers[["image", *ANNOTATIONS]]).predictions
    assert_frame_equal(train_with(tmp_path / "returned.xlsx").predictions, expected)


def test_held_out_sheet_is_scored_and_refused_as_examples(default_run, annotations, train_with, tmp_path):
    sheet = pcp_train.suggest(default_run.folder, 12, tmp_path / "check.csv", held_out=True).rows
    truth = annotations.set_index("image").loc[sheet["image"]]
    assert set(truth["split"]) == {"test"}
    assert_frame_equal(pcp_train.suggest(default_run.folder, 5, held_out=True).rows, sheet[:5])
    sheet[ANNOTATIONS] = truth[ANNOTATIONS].to_numpy()
    sheet.to_csv(tmp_path / "check.csv", index=False)
    (scores,) = pcp_train.evaluate(default_run.folder, tmp_path / "check.csv")["runs"]
    assert scores["concepts"]["by_concept"]["halo"]["annotated"] == 12
    with pytest.raises(InputError, match="held-out image for verification"):
        train_with(tmp_path / "check.csv")


def test_held_out_workbook_is_scored_like_plain_sheet(
    train_command, default_run, annotations, train_with, tmp_path
):
    path = tmp_path / "check.xlsx"
    result = train_command("suggest", default_run.folder, "--held-out", "--count", 12, "-o", path)
    assert "pcp-train evaluate" in result.stdout
    with pytest.raises(InputError, match="no annotations yet"):
        pcp_train.evaluate(default_run.folder, path)
    # The reader's answers must be scored, and not those of the run's manifest.
    inverted = annotations.assign(halo=annotations["halo"].map({"yes": "no", "no": "yes"}))
    answers = fill_workbook(path, tmp_path / "returned.xlsx", inverted)
    plain_sheet = inverted.loc[inverted["image"].isin(answers["image"]), ["image", "label", *ANNOTATIONS]]
    expected = pcp_train.evaluate(default_run.folder, plain_sheet)
    assert expected["runs"][0]["concepts"]["by_concept"]["halo"]["annotated"] == 12
    assert pcp_train.evaluate(default_run.folder, tmp_path / "returned.xlsx")["runs"] == expected["runs"]
    with pytest.raises(InputError, match="held-out image for verification"):
        train_with(tmp_path / "returned.xlsx")


def test_unknown_or_repeated_code_is_refused_by_evaluate(default_run, annotations):
    code = f"ver-{annotations['sha256'][0][:12]}"
    sheet = pd.DataFrame({"image": [code, "ver-000000000000", code], "halo": "yes"})
    with pytest.raises(InputError, match=r"row 3: .* is not an image of .*\n  row 4: .* occurs twice"):
        pcp_train.evaluate(default_run.folder, sheet)


def test_two_readers_are_compared_and_averaged(annotations, train_with, capsys):
    first = annotations.loc[annotations["split"] == "train", ["image", *ANNOTATIONS]][:20]
    second = first.assign(halo=first["halo"].map({"yes": "no", "no": "yes"}))
    single_runs = [train_with(sheet) for sheet in (first, second)]
    run = train_with([first, second])
    assert single_runs[0].metrics["reader_agreement"] == []
    (pair,) = json.loads((run.folder / "metrics.json").read_text())["reader_agreement"]
    assert pair["by_concept"]["spots"]["kappa"] == 1
    assert pair["by_concept"]["halo"]["kappa"] < 0
    halo_first, halo_second, halo_both = (each.predictions["p(halo)"] for each in (*single_runs, run))
    between = (halo_both - halo_first) * (halo_both - halo_second) < 0
    assert between.mean() > 0.5
    print_summary(run.metrics)
    for text in capsys.readouterr().out, (run.folder / "report.html").read_text():
        assert "Agreement of sheet 1 and sheet 2, on 20 examples" in text


def test_format1_run_writes_workbook_with_dicom_and_deep_images(tmp_path):
    run = shutil.copytree(FORMAT1_DIRECTORY / "runs" / "contrast-cbm", tmp_path / "run")
    shutil.copy(FORMAT1_DIRECTORY / "backbone.safetensors", run)
    # The fixture's training images are not stored, so its other images replace them.
    manifest = FORMAT1_DIRECTORY / "images" / "manifest.csv"
    split = pd.read_csv(manifest)[["image", "label"]]
    digests = [compute_sha256((manifest.parent / name).read_bytes()) for name in split["image"]]
    split.assign(split="train", sha256=digests, example="no").to_csv(run / "split.csv", index=False)
    pcp_train.suggest(run, 10, tmp_path / "ask.xlsx", data=manifest)
    codes = pd.read_excel(tmp_path / "ask.xlsx", header=1)["image"]
    assert codes.tolist() == [f"img-{digest[:12]}" for digest in sorted(digests)]


def test_example_from_test_split_is_not_scored(train_with, annotations, caplog):
    example = annotations[annotations["split"] == "test"][:1]
    run = train_with(example)
    assert run.metrics["images"]["scored"] == len(run.predictions) == sum(annotations["split"] == "test") - 1
    assert Path(example["image"].item()).name not in "".join(run.predictions["image"])
    assert "are not scored" in caplog.text


def test_conflicting_cell_is_listed_and_updated_in_a_copy(
    train_with, annotations, synthetic_dataset, tmp_path
):
    table = read_table(synthetic_dataset / "priors.csv")
    priors, cell = table.priors.copy(), (table.classes.index("delta"), table.ids.index("halo"))
    priors[cell] = 0.02
    write_table(replace(table, priors=priors), tmp_path / "wrong.csv")
    run = train_with(annotations[annotations["split"] == "train"], tmp_path / "wrong.csv")
    conflicts = pd.read_csv(run.folder / "doubts.csv").query("source == 'examples'")
    assert conflicts[["class", "concept", "prior"]].to_numpy().tolist() == [["delta", "halo", 0.02]]
    assert read_table(run.folder / "refined.csv").priors[cell] > 0.5
    assert read_table(run.folder / "priors.csv").priors[cell] == 0.02
    assert read_table(tmp_path / "wrong.csv").priors[cell] == 0.02
    assert not (train_with(()).folder / "refined.csv").exists()


def test_paper_method_refuses_examples(train_with, annotations, paper_settings):
    with pytest.raises(InputError, match="takes no --examples"):
        train_with(annotations[:1], settings=paper_settings)


def test_moved_data_is_found_by_data_or_image_root(dataset_copy, default_settings, tmp_path):
    run = pcp_train.run(
        dataset_copy / "manifest.csv", dataset_copy / "priors.csv", tmp_path / "run", default_settings
    )
    before = pcp_train.suggest(run.folder, 5).rows
    moved = shutil.move(dataset_copy, tmp_path / "moved")
    with pytest.raises(InputError, match="--data"):
        pcp_train.suggest(run.folder, 5)
    expected = before.assign(image=before["image"].str.replace(str(dataset_copy), str(moved)))
    assert_frame_equal(pcp_train.suggest(run.folder, 5, data=moved / "manifest.csv").rows, expected)
    assert_frame_equal(pcp_train.suggest(run.folder, 5, image_root=moved).rows, expected)


def test_cross_validated_run_has_suggestions_but_no_held_out_images(train_with):
    run = train_with((), folds=2)
    assert pcp_train.suggest(run.folder, 6).rows["image"].nunique() == 6
    with pytest.raises(InputError, match="Train without --folds"):
        pcp_train.suggest(run.folder, 6, held_out=True)


def test_run_with_subtypes_lists_diagnoses(annotations, default_settings, tmp_path):
    parents = annotations["label"].isin(["alpha", "beta"]).map({True: "benign", False: "malignant"})
    manifest = annotations[["image", *ANNOTATIONS]].assign(label=parents, grade=annotations["label"])
    manifest.to_csv(tmp_path / "manifest.csv", index=False)
    layout = Layout(subtype_column="grade")
    table = pcp_priors.count_table(tmp_path / "manifest.csv", layout=layout)
    run = pcp_train.run(tmp_path / "manifest.csv", table, tmp_path / "run", default_settings, layout=layout)
    for held_out in False, True:
        sheet = pcp_train.suggest(run.folder, 10, held_out=held_out).rows
        assert sheet["label"].tolist() == manifest.set_index("image").loc[sheet["image"], "label"].tolist()


@pytest.mark.parametrize(
    ("count", "name", "message"),
    [(0, "ask.csv", "at least 1"), (2.5, "ask.csv", "integer"), (1001, "ask.xlsx", "limited to 1,000")],
)
def test_invalid_count_is_refused(default_run, tmp_path, count, name, message):
    with pytest.raises(InputError, match=message):
        pcp_train.suggest(default_run.folder, count, tmp_path / name)


def test_existing_workbook_is_not_overwritten(default_run, write_file):
    path = write_file("ask.xlsx", "answers")
    with pytest.raises(InputError, match="--force"):
        pcp_train.suggest(default_run.folder, 3, path)
    assert path.read_text() == "answers"
