import os
import sys

import pytest
from PIL import Image

from pcp_priors import InputError, Layout
from pcp_train.data.layouts import list_images, read_data


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).mkdir() if name.endswith("/") else (root / name).touch()
    return root


def list_rows(data, layout=None):
    return read_data(data, layout or Layout()).rows[["image", "label", "split"]].to_numpy().tolist()


def test_class_directories_hold_images_at_any_depth_and_name_what_they_leave_out(tmp_path, caplog):
    create_files(
        tmp_path, "a/1.PNG", "a/.DS_1.jpg", "a/Thumbs.db", "a/notes.txt", "b/deep/2.jpg", "README.md"
    )
    assert list_rows(tmp_path) == [["a/1.PNG", "a", ""], ["b/deep/2.jpg", "b", ""]]
    assert "notes.txt" in caplog.text


def test_split_directories_give_the_splits(tmp_path):
    create_files(tmp_path, "Train/a/1.png", "Train/b/2.png", "validation/a/3.png", "test/b/4.png", "test/a/")
    assert [split for *_, split in list_rows(tmp_path)] == ["train", "train", "test", "val"]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["a/1.png", "b/2.png", "c/"], "Empty class: .*c"),
        (["a/1.png"], "one only"),
        (["images/1.png", "labels.csv"], "labels.csv is a manifest"),
        (["a/1.png", "b/2.png", "3.png"], "images in no class directory"),
        (["train/a/1.png", "train/b/2.png", "extra/3.png"], '"extra" beside its split directories'),
        (["pbc_attr_v1_train.csv"], "lacks .*pbc_attr_v1_val.csv"),
        (
            ["test/TURBERCULOSIS/1.png", "test/NORMAL/2.png"],
            'CXR4, but lacks "train/COVID19".*Finish the download',
        ),
    ],
)
def test_a_directory_that_is_not_data_names_the_cause(tmp_path, names, cause):
    with pytest.raises(InputError, match=cause):
        list_rows(create_files(tmp_path, *names))


def test_wbcatt_is_read_as_published(tmp_path, write_file):
    for split in "train", "val", "test":
        write_file(
            f"pbc_attr_v1_{split}.csv", f"img_name,label,cell_size,path\nx.jpg,Basophil,big,PBC/{split}.jpg\n"
        )
    images = create_files(tmp_path / "elsewhere", "PBC_dataset_normal_DIB/")
    manifest = read_data(tmp_path, Layout(image_root=images))
    assert manifest.rows["split"].tolist() == ["train", "val", "test"]
    assert manifest.rows["path"][2] == images / "PBC/test.jpg"
    assert manifest.annotations.to_dict("list") == {"cell_size": ["big"] * 3}


def test_a_manifests_paths_start_from_its_directory_and_stay_as_given(tmp_path, write_file):
    rows = read_data(write_file("m.csv", "Image;Label\nsub\\1.png;a\n/abs/2.png;b\n"), Layout()).rows
    assert rows["image"].tolist() == ["sub\\1.png", "/abs/2.png"]
    assert list(map(str, rows["path"])) == [str(tmp_path / "sub/1.png"), "/abs/2.png"]


def test_a_file_whose_name_is_not_an_images_is_known_by_its_content(tmp_path, write_file, caplog):
    create_files(tmp_path, "a/", "b/DICOMDIR", "b/@eaDir/1.png", "b/._2.png")
    for name in "a/1.2.840.5", "a/scan.txt", "b/IM0001":
        Image.new("L", (4, 4)).save(tmp_path / name, "PNG")
    write_file("b/README", "Class b")
    assert [image for image, *_ in list_rows(tmp_path)] == ["a/1.2.840.5", "a/scan.txt", "b/IM0001"]
    assert "README" in caplog.text
    assert "DICOMDIR" not in caplog.text


def test_a_link_to_an_ancestor_lists_nothing_twice(tmp_path):
    create_files(tmp_path, "a/1.png", "a/deep/", "b/2.png")
    (tmp_path / "a/deep/up").symlink_to(tmp_path / "a")
    assert len(list_rows(tmp_path)) == 2


def test_the_working_directory_can_be_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(create_files(tmp_path, "a/1.png", "b/2.png"))
    assert list_rows(tmp_path.relative_to(tmp_path))[0] == ["a/1.png", "a", ""]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_in_another_encoding_can_be_written_to_a_sheet(tmp_path):
    create_files(tmp_path, os.fsdecode(b"a/n\xe6vus.png"), "b/2.png")
    assert list_rows(tmp_path)[0][0] == r"a/n\xe6vus.png"
    assert list_images([tmp_path / "a"], Layout())["image"][0].endswith(r"n\xe6vus.png")


def resolve_paths(sheet, *images):
    sheet.write_text("image,label\r\n" + "".join(f"{image},a\r\n" for image in images), "utf-8-sig")
    paths = read_data(sheet, Layout()).rows["path"].tolist()
    assert paths == list_images([sheet], Layout())["path"].tolist()
    return paths


def test_a_windows_manifest_may_spell_its_paths_in_another_case(tmp_path):
    create_files(tmp_path, "Scans/IMG_1.JPG", "sheets/")
    (path,) = resolve_paths(tmp_path / "sheets/m.csv", r"..\scans\img_1.jpg")
    assert path.samefile(tmp_path / "Scans/IMG_1.JPG")


@pytest.mark.parametrize("directory", [r"C:\Users\me\study", r"\\server\share\study"])
def test_paths_on_a_windows_drive_are_found_beside_the_manifest(tmp_path, directory, caplog):
    create_files(tmp_path, "images/a/1.png", "images/b/1.png")
    paths = resolve_paths(tmp_path / "m.csv", rf"{directory}\images\a\1.png", rf"{directory}\images\b\1.png")
    assert paths == [tmp_path / "images/a/1.png", tmp_path / "images/b/1.png"]
    assert f"reading {directory} as" in caplog.text


def test_files_of_one_name_in_two_windows_directories_are_never_merged(tmp_path):
    create_files(tmp_path, "1.png")
    assert not any(path.exists() for path in resolve_paths(tmp_path / "m.csv", r"C:\a\1.png", r"C:\b\1.png"))
