import logging

import pandas as pd
import pytest

from pcp_priors import Concept, InputError, Kind, Layout
from pcp_priors.concepts import Diagnosis, Vocabulary
from pcp_priors.manifest import read_manifest


@pytest.fixture
def read_csv(write_file):
    def read_text(text, layout=None, classes=(), concepts=()):
        vocabulary = Vocabulary(tuple(map(Diagnosis, classes)), concepts) if classes else None
        return read_manifest(write_file("sheet.csv", text), layout, vocabulary=vocabulary)

    return read_text


@pytest.mark.parametrize(
    "header",
    [
        "file_name,label", "img_id,diagnostic", "Image Index,Finding Labels", "image file path,pathology",
        "id_code,diagnosis", "image_id,dx", "FileName,Class", "image-name,target", "photo,label",
    ],
)  # fmt: skip
def test_usual_image_and_label_headings_are_detected(read_csv, header):
    rows = read_csv(f"{header}\n1.png,a\n2.png,b\n").rows
    assert rows[["image", "label"]].to_numpy().tolist() == [["1.png", "a"], ["2.png", "b"]]


def test_a_path_is_preferred_to_an_id_and_a_file_name(read_csv):
    assert read_csv("image_id,filename,path,label\n1,1.png,x/1.png,a\n").rows["image"].tolist() == ["x/1.png"]


def test_the_expected_classes_decide_between_label_headings(read_csv):
    sheet = "image,diagnosis,target\n1,nevus,0\n2,melanoma,1\n"
    assert read_csv(sheet, classes=["nevus", "melanoma"]).rows["label"].tolist() == ["nevus", "melanoma"]
    with pytest.raises(InputError, match=r'"diagnosis", "target".*--label-column'):
        read_csv(sheet)


@pytest.mark.parametrize("classes", [(), ("mel", "nv")])
def test_one_hot_columns_are_the_label(read_csv, classes):
    sheet = "image,MEL,NV,BCC,UNK,veil\n1,1.0,0.0,0.0,0.0,1\n2,0.0,1.0,0.0,0.0,1\n3,0.0,0.0,1.0,0.0,1\n"
    manifest = read_csv(sheet, classes=classes)
    assert manifest.rows["label"].tolist() == ["MEL", "NV", "BCC"]
    assert manifest.annotations.columns.tolist() == ["veil"]


@pytest.mark.parametrize(("row", "cause"), [("1,1", 'row 3: "MEL", "NV"'), ("0,0", "row 3, .*empty")])
def test_a_one_hot_row_needs_exactly_one_class(read_csv, row, cause):
    with pytest.raises(InputError, match=cause):
        read_csv(f"image,MEL,NV\n1,1,0\n2,{row}\n", classes=["MEL", "NV"])


def test_labels_match_by_value(read_csv):
    assert read_csv("image,label\n1,1\n2,1.0\n3,1\n4,10\n").rows["label"].tolist() == ["1", "1", "1", "10"]


def test_rows_without_a_label_are_left_out_only_on_request(read_csv, caplog):
    sheet = "image,label\n1,a\n2,-1.0\n3,#N/A\n4,\n"
    with pytest.raises(InputError, match=r"(?s)row 4.*row 5.*--skip-unknown-classes"):
        read_csv(sheet)
    assert read_csv(sheet, Layout(missing_values="-1", skip_unknown_classes=True)).rows.index.tolist() == [2]
    assert "3 rows without a label" in caplog.text


@pytest.mark.parametrize("heading", ["split", "set", "Subset", "train/test", "x"])
def test_a_column_of_splits_is_the_split_under_any_heading(read_csv, heading):
    manifest = read_csv(f"image,label,{heading}\n1,a,TRAIN\n2,a,Validation\n3,a,test\n4,a,dev\n")
    assert manifest.rows["split"].tolist() == ["train", "val", "test", "val"]
    assert manifest.annotations.columns.empty


@pytest.mark.parametrize("cell", ["tset", ""])
def test_an_invalid_split_does_not_hide_the_column(read_csv, cell):
    with pytest.raises(InputError, match='row 5, column "set"'):
        read_csv(f"image,label,set\n1,a,train\n2,a,train\n3,a,test\n4,a,{cell}\n")


def test_a_column_with_many_other_values_beside_train_and_test_is_not_ignored(read_csv):
    with pytest.raises(InputError, match='"holdout" is unknown'):
        read_csv("image,label,set\n1,a,train\n2,a,test\n3,a,holdout\n4,a,holdout\n")


@pytest.mark.parametrize(
    ("heading", "expected"), [("is_test", ["test", "train"]), ("is_training_image", ["train", "test"])]
)
def test_an_indicator_column_is_the_split(read_csv, heading, expected):
    assert read_csv(f"image,label,{heading}\n1,a,1\n2,a,0\n").rows["split"].tolist() == expected


def test_conflicting_split_columns_need_a_choice(read_csv):
    sheet = "image,label,fold 1,fold 2\n1,a,train,test\n2,a,test,train\n"
    with pytest.raises(InputError, match=r'"fold 1", "fold 2".*--split-column'):
        read_csv(sheet)
    manifest = read_csv(sheet, Layout(split_column="fold_2"))
    assert manifest.rows["split"].tolist() == ["test", "train"]
    assert manifest.annotations.columns.empty
    assert not read_csv(sheet, Layout(split_column="none")).has_splits


def test_json_lines_are_read_with_their_line_numbers(write_file):
    lines = '{"file_name": "a.png", "label": 0, "veil": true}\n\n'
    lines += '{"file_name": "b.png", "label": 1, "veil": null}\n'
    manifest = read_manifest(write_file("metadata.jsonl", lines))
    assert manifest.rows[["image", "label"]].to_dict("index") == {
        1: {"image": "a.png", "label": "0"},
        3: {"image": "b.png", "label": "1"},
    }
    assert manifest.annotations["veil"].tolist() == ["True", ""]


@pytest.mark.parametrize(
    ("lines", "cause"), [('{"a": 1}\n{"a"\n', "line 2"), ("[1]\n", "line 1"), ("", "no images")]
)
def test_invalid_json_lines_name_the_cause(write_file, lines, cause):
    with pytest.raises(InputError, match=cause):
        read_manifest(write_file("metadata.jsonl", lines))


@pytest.mark.parametrize(
    "marker", ["N/A", "NA", "#N/A", "#DIV/0!", "nan", "?", "-", "Unknown", "not_applicable", "Cannot tell"]
)
def test_missing_markers_are_blank_and_named(read_csv, caplog, marker):
    caplog.set_level(logging.INFO)
    manifest = read_csv(f"image,label,margin\n1,a,sharp\n2,a,{marker}\n3,a,none\n")
    assert manifest.annotations["margin"].tolist() == ["sharp", "", "none"]
    assert manifest.metadata["margin"].tolist() == ["sharp", marker, "none"]
    assert f'column "margin": "{marker}" in 1 row' in caplog.text


def test_a_dash_beside_a_plus_is_an_answer(read_csv):
    assert read_csv("image,label,halo\n1,a,+\n2,a,-\n").annotations["halo"].tolist() == ["+", "-"]


def test_declared_names_are_never_discarded(read_csv):
    concepts = (Concept("note", "unknown", Kind.EXACTLY_ONE), Concept("note", "clear", Kind.EXACTLY_ONE))
    manifest = read_csv("image,label,note\n1,a,unknown\n2,a,clear\n", classes="a", concepts=concepts)
    assert manifest.annotations["note"].tolist() == ["unknown", "clear"]


@pytest.mark.parametrize(
    ("heading", "value", "reason"),
    [
        *(
            (heading, "Ann", "names")
            for heading in ("Name", "LastName", "first name", "reader", "annotated_by")
        ),
        *((heading, "1950", "dates") for heading in ("DOB", "StudyDate", "year of birth")),
        *(
            ("seen", value, "dates")
            for value in ("2020-01-31", "31.01.2020", "1/31/20", "31-Jan-2020", "20200131")
        ),
        ("seen", "2020-01-31 10:00:00", "dates"),
        ("ID", "7", "ids"),
        ("reference", "AB1234567", "ids"),
        ("Comments", "blurred", "free text"),
        ("mask", "1_mask.png", "file names"),
    ],
)
def test_columns_that_cannot_be_annotations_are_skipped(heading, value, reason):
    manifest = read_manifest(pd.DataFrame({"image": ["1"], "label": "a", heading: value, "veil": "no"}))
    assert manifest.annotations.columns.tolist() == ["veil"]
    assert manifest.skipped_columns == {heading: reason}


@pytest.mark.parametrize(
    ("heading", "value"),
    [
        ("birth mark", "yes"),
        ("pattern name", "globular"),
        ("size", "10-20"),
        ("surrounded by", "halo"),
        ("gleason", "3+4"),
    ],
)
def test_findings_with_similar_headings_or_values_stay(heading, value):
    assert heading in read_manifest(pd.DataFrame({"image": ["1"], "label": "a", heading: value})).annotations


def test_the_subtype_and_ignored_columns_are_no_annotations(read_csv):
    sheet = "image,label,grade,sex,veil\n1,a,4A,f,no\n2,a,4a,f,no\n3,a,n/a,m,no\n"
    manifest = read_csv(sheet, Layout(subtype_column="Grade", ignore_columns="sex"))
    assert manifest.rows["subtype"].tolist() == ["4A", "4A", ""]
    assert manifest.annotations.columns.tolist() == ["veil"]
    assert manifest.select_rows(manifest.rows["subtype"].eq("")).metadata["sex"].tolist() == ["m"]


@pytest.mark.parametrize("heading", ["patient_id", "date", "name"])
def test_an_identifying_column_is_no_subtype(read_csv, heading):
    with pytest.raises(InputError, match=f'"{heading}" holds'):
        read_csv(f"image,label,{heading}\n1,a,x1\n", Layout(subtype_column=heading))


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("image,kind,v\n1,a,yes\n", "--label-column"),
        ("file,path,label\n1.png,2.png,a\n", '"file", "path".*--image-column'),
        ("TRAIN,1.png,0\nTEST,2.png,1\n", "header row"),
        ("image,label\n", "lists no images"),
        ("image,label,v\n1,a,yes\n2,,no\n", 'row 3, column "label": empty'),
        ("image,label\n1,a\n,b\n", 'row 3, column "image": empty'),
        ("image,label,split\n1,a,train\n2,b,tset\n", 'row 3, column "split": "tset" is unknown'),
        ("image,label,v,V\n1,a,no,no\n", "twice"),
        ("image,label,v\n1,a,no\n2,b,c,no\n", "row 3: a value is beyond"),
    ],
)
def test_an_invalid_sheet_names_the_cause(read_csv, sheet, cause):
    with pytest.raises(InputError, match=cause):
        read_csv(sheet)
