import pandas as pd
import pytest
from PIL import Image

from pcp_priors import InputError, Layout, count_table
from pcp_priors.concepts import Diagnosis, Vocabulary
from pcp_train.data.held_out import exclude_training_overlap, load_evaluation_data, load_training_manifest


@pytest.fixture
def train(write_manifest, split_data, make_table):
    """Train on two of three patients. Returns a function that filters other data."""

    def prepare_run(patients):
        sheet = write_manifest(
            "site/sheet.csv", label=[*"aba"], patient=patients, split=["train", "train", "test"]
        )
        split = split_data(sheet).manifest.rows.rename(columns={"digest": "sha256"})

        def filter_rows(other, table=None, layout=None):
            tables = [table or make_table("a", "b")]
            data = load_evaluation_data(other, layout, tables, False)
            training = [load_training_manifest(sheet, Layout(), split)]
            held_out = exclude_training_overlap(data, set(split["sha256"][:2]), tables, training)
            return held_out.manifest.rows.index.tolist(), " ".join(held_out.overlap_caveats)

        return filter_rows

    return prepare_run


def test_new_images_of_training_patients_are_left_out(train, write_manifest):
    filter_rows = train(["P-17", "P-18", "P-19"])
    other = write_manifest("later/sheet.csv", label=[*"aaa"], subject_id=["p-17", "P-19", "P-20"])
    assert filter_rows(other) == ([3, 4], "")
    with pytest.raises(InputError, match="--patient-column none"):
        filter_rows(write_manifest("later/sheet.csv", label=["a"], patient=["P-18"]))


def test_serial_ids_in_another_directory_are_training_patients_unless_overridden(
    train, write_manifest, caplog
):
    filter_rows = train([1, 2, 3])
    follow_up = write_manifest("other/sheet.csv", label=[*"ab"], patient=[1, 9])
    assert filter_rows(follow_up) == ([3], "")
    assert "--patient-column none" in caplog.text
    assert filter_rows(follow_up, layout=Layout(patient_columns="none"))[0] == [2, 3]


def test_it_says_when_patients_cannot_be_checked(train, write_manifest, tmp_path, caplog):
    filter_rows = train([*"pqr"])
    assert "no kind of id in common" in filter_rows(write_manifest("other/sheet.csv", label=[*"ab"]))[1]
    (tmp_path / "site/sheet.csv").unlink()
    indices, caveats = filter_rows(write_manifest("other/sheet.csv", label=[*"ab"], patient=[*"pz"]))
    assert indices == [2, 3]
    assert "Could not check" in caveats
    assert caveats in caplog.text


def test_a_resaved_training_image_is_left_out(train, write_manifest, tmp_path):
    filter_rows = train([*"pqr"])
    other = write_manifest("other/sheet.csv", label=[*"ab"], patient=[*"yz"])
    Image.open(tmp_path / "site/000.png").save(tmp_path / "other/001.png", "BMP")
    assert filter_rows(other) == ([2], "")


def test_a_generic_file_name_does_not_make_an_image_training_data(train, write_manifest, write_file):
    counted = "image,label,ring\n001.png,a,yes\nISIC_0024306,b,no\n"
    table = count_table(write_file("counted.csv", counted))
    other = write_manifest(
        "other/s.csv", image=["001.png", "ISIC_0024306.png"], label=[*"ab"], patient=[*"yz"]
    )
    indices, caveats = train([*"pqr"])(other, table)
    assert indices == [2]
    assert "generic file names" in caveats


def test_aliases_translate_another_sites_labels(write_images, make_table):
    sheet = pd.DataFrame({"image": ["1.png", "2.png"], "label": ["alpha", "b"]})
    layout = Layout(image_root=write_images(sheet["image"]))
    aliases = Vocabulary((Diagnosis("a", aliases=("alpha", "b")),), ())
    data = load_evaluation_data(sheet, layout, [make_table("a", "b")], False, aliases)
    assert data.manifest.rows["label"].tolist() == ["a", "b"]
