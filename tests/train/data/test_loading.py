import gzip
import json

import pytest

from pcp_priors import InputError, Layout, count_table
from pcp_train.data.layouts import list_images, read_data
from pcp_train.data.loading import align_labels, load_data


@pytest.mark.parametrize(
    ("image", "derived"),
    [
        ("scan (1).png", "scan (1)_mask_2.png"),
        ("x7.jpg", "x7-Segmentation.png"),
        ("image_7.png", "mask_7.png"),
        ("images/x7.png", "masks/x7.png"),
        ("x7.png", "thumbnails/x7.jpg"),
        ("x7.jpg", "x7_overlay.jpg"),
    ],
)
def test_a_derived_file_beside_its_image_is_left_out(write_images, caplog, image, derived):
    root = write_images([f"a/{image}", f"a/{derived}", "b/1.png", "b/1_2.png", "b/2_roi.png"])
    assert read_data(root, Layout()).rows["image"].tolist() == [
        f"a/{image}",
        "b/1.png",
        "b/1_2.png",
        "b/2_roi.png",
    ]
    assert "1 file as masks" in caplog.text
    assert list_images([root / "a"], Layout())["path"].tolist() == [root / "a" / image]


def test_a_binary_namesake_is_a_mask_and_a_photograph_is_not(write_images):
    root = write_images(["1/1_Dermoscopic_Image/1.bmp", "1/1_lesion/mask.bmp", "2.bmp", "2_lesion.bmp"])
    (root / "1/1_lesion/mask.bmp").rename(root / "1/1_lesion/1_lesion.bmp")
    assert [path.name for path in list_images([root], Layout())["path"]] == ["2.bmp", "2_lesion.bmp", "1.bmp"]


@pytest.mark.parametrize("directory", ["", "train_images/", "part1/images/"])
def test_an_id_without_an_extension_names_the_one_image_with_that_stem(write_images, write_file, directory):
    names = [f"{directory}eye.1.png", f"{directory}EYE2.JPG"]
    root = write_images([*names, "masks/eye.1.png"])
    write_file("eye2.json", "{}")
    sheet = write_file("sheet.csv", "id_code,diagnosis\neye.1,0\neye2,1\n")
    assert read_data(sheet, Layout()).rows["path"].tolist() == [root / name for name in names]
    write_images([f"{directory}eye.1.jpg"])
    with pytest.raises(InputError, match=r'(?s)match several images.*row 2, "eye.1"'):
        read_data(sheet, Layout())


def test_a_table_counted_from_ids_without_an_extension_is_recounted(write_images, write_file, split_data):
    write_images([f"{index}x.png" for index in range(20)])
    lines = [f"{index}x,{'ab'[index % 2]},{index % 3 > 0}\n" for index in range(20)]
    sheet = write_file("sheet.csv", "image,label,ring\n" + "".join(lines))
    assert split_data(sheet, count_table(sheet)).recounted


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
@pytest.mark.parametrize("is_per_split", [True, False])
def test_a_hugging_face_directory_is_read_with_its_splits(write_images, write_file, name, is_per_split):
    def write_metadata(directory, images):
        records = [{"file_name": image, "label": "a", "patient_id": "P7"} for image in images]
        csv_lines = [",".join(records[0]), *(",".join(record.values()) for record in records)]
        write_file(
            directory + name, "\n".join(csv_lines if name.endswith("csv") else map(json.dumps, records))
        )

    images = ["test/1.png", "train/1.png", "validation/1.png"]
    root = write_images(images)
    if is_per_split:
        for image in images:
            write_metadata(image.removesuffix("1.png"), ["1.png"])
    else:
        write_metadata("", images)
    rows = read_data(root, Layout()).rows
    assert rows["path"].tolist() == [root / image for image in images]
    assert rows["split"].tolist() == ["test", "train", "val"]
    assert rows["patient"].tolist() == ["p7"] * 3


def test_class_directories_are_read_beside_an_unrelated_metadata_file(write_images, write_file):
    write_file("metadata.csv", "file_name,width\na/1.png,8\n")
    assert read_data(write_images(["a/1.png", "b/2.png"]), Layout()).rows["label"].tolist() == ["a", "b"]


def test_a_compressed_manifest_lists_images_to_predict(write_file):
    sheet = write_file("sheet.csv.gz", gzip.compress(b"image\n1.png\n"))
    assert list_images([sheet], Layout())["image"].tolist() == ["1.png"]


@pytest.mark.parametrize(
    ("name", "kind"), [("x.npz", "NumPy arrays"), ("x.parquet", "Parquet"), ("x.zip", "unpack")]
)
def test_an_unsupported_container_is_named(write_file, name, kind):
    directory = write_file(name, b"data").parent
    with pytest.raises(InputError, match=kind):
        read_data(directory, Layout())
    with pytest.raises(InputError, match=kind):
        list_images([directory], Layout())


def test_labels_match_by_value_and_unknown_ones_are_skipped_on_request(write_file, make_table, caplog):
    sheet = write_file("sheet.csv", "image,label\n1.png,0.0\n2.png,1.0\n3.png,-1.0\n")
    table = make_table("0", "1")
    with pytest.raises(InputError, match=r'(?s)"-1.0" is not.*--missing-value -1.*--skip-unknown-classes'):
        align_labels(load_data(sheet, None), table)
    data = align_labels(load_data(sheet, Layout(skip_unknown_classes=True)), table)
    assert data.manifest.rows["label"].tolist() == ["0", "1"]
    assert data.left_out == {"-1.0": 1}
    assert '"-1.0" (1)' in caplog.text


def test_several_labels_in_a_row_are_refused(write_file, make_table):
    sheet = write_file("sheet.csv", "image,label\n1.png,a\n2.png,b\n3.png,a|b\n")
    with pytest.raises(InputError, match="one label for each image"):
        align_labels(load_data(sheet, None), make_table("a", "b"))
