import logging
from pathlib import Path

import pandas as pd
import pytest

from pcp_priors import Layout
from pcp_priors.manifest import Manifest
from pcp_train.data.patients import link_patient_directories


def count_patients(images, layout=None):
    labels = [next(part for part in image.split("/") if part in {"a", "b"}) for image in images]
    rows = pd.DataFrame({"image": images, "label": labels, "split": "", "patient": ""})
    patients = link_patient_directories(Manifest(Path(), rows, rows[[]]), layout or Layout()).rows["patient"]
    return patients[patients.ne("")].nunique()


@pytest.mark.parametrize(
    ("template", "n_directories", "n_images", "expected"),
    [
        ("{label}/{label}{directory}x7/{image}.png", 10, 3, 20),
        ("{label}/patient_{directory}/{image}.png", 3, 50, 3),  # One patient may have both classes.
        ("{label}/{directory}/{image}.png", 10, 3, 20),  # Numbers that restart in each class are counters.
        ("{label}/{label}-{directory}/{image}0X/1.png", 8, 4, 16),
        ("{label}/{image}0X/{label}-{directory}/1.png", 8, 4, 16),
        ("train/{label}/images/MRN{label}{directory}/{image}.png", 30, 100, 60),
        ("{label}/{label}90{directory}/{image}.png", 5, 20, 10),
        ("{label}/{label}-{directory}/{image}.png", 3, 200, 6),
        ("{label}/{directory}/{image}.png", 3, 60, 6),
        ("{label}/TCGA-{directory}/{image}.png", 4, 60, 4),
        ("{label}/camera{directory}/{image}.png", 3, 60, 0),
        ("{label}/patient{directory}_{image}.png", 10, 3, 10),
        ("{label}/{directory}00X/{image}.png", 4, 5, 0),
        ("{label}/batch_{directory}/{image}.png", 12, 5, 0),
        ("{label}/202{directory}/{image}.png", 3, 40, 0),
        ("{label}/images/{directory}_{image}.png", 10, 3, 0),
    ],
)
def test_patient_directories_link_rows_and_categories_do_not(template, n_directories, n_images, expected):
    images = [
        template.format(label=label, directory=directory, image=image)
        for label in "ab"
        for directory in range(n_directories)
        for image in range(n_images)
    ]
    assert count_patients(images) == expected
    assert count_patients(images, Layout(patient_columns="none")) == 0


def test_views_that_every_class_has_are_not_patients():
    assert (
        count_patients([f"{c}/{view}/{i}.png" for c in "ab" for view in ("left", "right") for i in "12"]) == 0
    )


def test_a_few_named_patients_with_many_slices_are_patients():
    directories = ["a/smith", "a/jones", "b/meyer", "b/rossi"]
    assert count_patients([f"{directory}/{i}.png" for directory in directories for i in range(50)]) == 4


def test_subtype_directories_above_patient_directories_are_categories():
    directories = ["a/adenosis", "a/fibroadenoma", "b/ductal", "b/lobular"]
    images = [f"{name}/S-{index}{i}/40X/1.png" for index, name in enumerate(directories) for i in range(5)]
    assert count_patients(images) == 20


def test_a_patient_directory_stays_in_one_split_and_the_run_says_so(write_images, split_data, caplog):
    caplog.set_level(logging.INFO, "pcp_train")
    dataset = split_data(write_images([f"{c}/{c}P{i // 3}/{i}.png" for c in "ab" for i in range(30)]))
    rows = dataset.manifest.rows
    assert rows["split"].groupby([path.parent for path in rows["path"]]).nunique().max() == 1
    assert dataset.grouping == "Images are grouped by the patient subdirectory: 60 images in 20 groups."
    assert dataset.grouping in caplog.text


def test_a_patient_directory_in_two_given_splits_is_not_scored(write_images, split_data):
    names = ["train/a/p1/1.png", "train/b/p2/2.png", "train/a/p5/5.png", "test/a/p1/3.png", "test/b/p3/4.png"]
    rows = split_data(write_images(names)).manifest.rows
    assert rows.loc[rows["scored"], "image"].tolist() == ["test/b/p3/4.png"]


def test_a_run_without_ids_says_so(write_manifest, split_data, caplog):
    assert "not grouped by patient" in split_data(write_manifest(label=[*"aaaaab"])).grouping
    assert "Grouping leaves" not in caplog.text


def test_a_class_that_grouping_leaves_without_a_split_is_named(write_manifest, split_data, caplog):
    split_data(write_manifest(label=["a"] * 10 + ["b"] * 10, patient=[*range(10)] + [99] * 10))
    assert 'no test image of "b"' in caplog.text
    assert 'no validation image of "b"' in caplog.text
