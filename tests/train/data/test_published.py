import numpy as np
import pytest
from PIL import Image

from pcp_priors import InputError, Layout, read_table
from pcp_train.data.dataset import split_dataset
from pcp_train.data.loading import align_labels, hash_images, load_data
from pcp_train.data.splits import N_FOLDS

PH2_HEADER = (
    "|| Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Pigment Network | Dots/Globules "
    "| Streaks | Regression Areas | Blue-Whitish Veil || Colors ||\n"
)


def write_image(path, index):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(index).integers(0, 255, (8, 8, 3), np.uint8)).save(path)


def load_hashed_data(directory, table, skip=False):
    return hash_images(align_labels(load_data(directory, Layout()), table), skip)


@pytest.fixture
def ham10000_directory(tmp_path, write_file):
    diagnoses = ["nv"] * 40 + ["mel"] * 20 + ["bkl"] * 4
    rows = "".join(f"HAM_{n // 2},ISIC_{n},{dx},histo,male\n" for n, dx in enumerate(diagnoses))
    write_file("HAM10000_metadata.csv", "lesion_id,image_id,dx,dx_type,sex\n" + rows)
    for index in range(len(diagnoses)):
        write_image(tmp_path / f"HAM10000_images_part_{index % 2 + 1}/ISIC_{index}.jpg", index)
    return tmp_path


@pytest.mark.parametrize("classes", ["nevus,Melanoma", "nv,mel"])
def test_ham10000_is_split_by_lesion_and_says_which_diagnoses_it_left_out(
    ham10000_directory, write_file, caplog, classes
):
    table = read_table(write_file("t.csv", f"concept,{classes}\nveil,0,1\n"))
    data = load_hashed_data(ham10000_directory, table)
    rows = split_dataset(data, table).manifest.rows
    assert (data.left_out, rows["label"].value_counts().tolist()) == ({"bkl": 4}, [40, 20])
    assert '"bkl" (4)' in caplog.text
    assert rows["split"].nunique() == 3
    assert rows.groupby("patient")["split"].nunique().max() == 1
    assert rows["image"].iloc[1] == "HAM10000_images_part_2/ISIC_1.jpg"


def test_a_half_downloaded_data_set_says_what_to_unpack(ham10000_directory):
    for image in (ham10000_directory / "HAM10000_images_part_2").iterdir():
        image.unlink()
    with pytest.raises(InputError, match=r"(?s)30 of its 60 images are missing.*HAM10000_images_part_2"):
        load_hashed_data(ham10000_directory, read_table("ham10000"))
    assert len(load_hashed_data(ham10000_directory, read_table("ham10000"), skip=True).skipped) == 30


def test_ph2_gives_its_photographs_and_never_its_masks_and_each_is_tested_in_one_fold(tmp_path, write_file):
    rows = "".join(f"|| IMD{n:03} || || {n % 3} || 0 | T | A | A | A | P || 4 ||\n" for n in range(30))
    write_file("PH2_dataset.txt", PH2_HEADER + rows)
    for index in range(30):
        case = tmp_path / f"PH2 Dataset images/IMD{index:03}"
        write_image(case / f"{case.name}_Dermoscopic_Image/{case.name}.bmp", index)
        write_image(case / f"{case.name}_lesion/{case.name}_lesion.bmp", 99)
    table = read_table(write_file("t.csv", "concept,nevus,melanoma\nblue-whitish veil,0,1\n"))
    data = load_hashed_data(tmp_path, table)
    assert data.manifest.rows["label"].value_counts().to_dict() == {"nevus": 20, "melanoma": 10}
    assert all(path.parent.name.endswith("Dermoscopic_Image") for path in data.manifest.rows["path"])
    folds = [split_dataset(data, table, fold) for fold in range(N_FOLDS)]
    assert sorted(np.concatenate([fold.scored_indices for fold in folds])) == list(range(30))
    assert all(fold.get_labels(fold.scored_indices).count("melanoma") == 2 for fold in folds)


def test_cxr4s_misspelled_directory_is_tuberculosis(tmp_path, write_file):
    for split in "train", "val", "test":
        for label in "COVID19", "NORMAL", "PNEUMONIA", "TURBERCULOSIS":
            write_image(tmp_path / split / label / "1.png", len(split + label))
    table = read_table(
        write_file("t.csv", "concept,COVID-19,normal,pneumonia,tuberculosis\ncavity,0,0,0,1\n")
    )
    rows = load_hashed_data(tmp_path, table).manifest.rows
    assert rows.loc[rows["image"] == "val/TURBERCULOSIS/1.png", ["label", "split"]].to_numpy().tolist() == [
        ["tuberculosis", "val"]
    ]


def test_ham10000_is_read_through_linked_directories(ham10000_directory, tmp_path_factory):
    root = tmp_path_factory.mktemp("linked")
    for path in ham10000_directory.iterdir():
        (root / path.name).symlink_to(path)
    assert len(load_hashed_data(root, read_table("ham10000")).manifest.rows) == 60


def test_a_training_image_in_a_published_test_split_is_scored_only_on_request(tmp_path, write_file):
    labels = ["COVID19", "NORMAL", "PNEUMONIA", "TURBERCULOSIS"]
    for index, label in enumerate(labels):
        for offset, split in enumerate(["train", "val", "test"]):
            write_image(tmp_path / f"{split}/{label}/1.png", 10 * index + offset)
    write_image(tmp_path / "test/COVID19/2.png", 0)
    table = read_table(write_file("t.csv", f"concept,{','.join(labels)}\nopacity,0.9,0.1,0.7,0.5\n"))
    data = load_hashed_data(tmp_path, table)
    assert len(split_dataset(data, table).scored_indices) == 4
    assert len(split_dataset(data, table, score_published_split=True).scored_indices) == 5


def test_the_other_image_of_an_examples_lesion_is_not_scored(ham10000_directory, write_file):
    table = read_table(write_file("t.csv", "concept,nv,mel\nveil,0,1\n"))
    data = load_hashed_data(ham10000_directory, table)
    before = split_dataset(data, table)
    image = before.manifest.rows["image"].iloc[before.scored_indices[0]]
    examples = [write_file("examples.csv", f"image,veil\n{image},yes\n")]
    after = split_dataset(data, table, examples=examples)
    assert len(after.scored_indices) == len(before.scored_indices) - 2
