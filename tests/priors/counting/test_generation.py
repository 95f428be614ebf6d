import json

import numpy as np
import pytest

from pcp_priors import InputError, Kind, Layout, count_table, read_table, write_table

SHEET = """image,label,split,Net work,veil
1,Nevus,train,Typical,no
2,nevus,train,typical,FALSE
3,Nevus,Train,AT,1
4,Nevus,train,Typical,
5,Mel,train,AT,Yes
6,Mel,val,Typical,no
7,Mel,test,Other,no
"""


def test_cells_are_plain_frequencies_of_annotated_training_rows(write_file, tmp_path):
    write_table(count_table(write_file("s.csv", SHEET)), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines() == [
        "group,concept,Mel,Nevus",
        "Net work,AT,1.0000,0.2500",
        "Net work,Typical,0.0000,0.7500",
        ",veil,1.0000,0.333333",
    ]
    provenance = json.loads((tmp_path / "t.provenance.json").read_text())
    assert (provenance["sheet"], provenance["rows"]) == ("s.csv", "train")
    assert provenance["counts"]["Nevus"]["veil"] == {"present": 1, "annotated": 3}


def test_columns_give_every_kind_of_group(write_file):
    sheet = "image,label,m,i:x,i:y,one\n1,a,(none),yes,yes,round\n2,a,x,no,yes,round\n3,b,y,no,no,round\n"
    table = count_table(write_file("s.csv", sheet))
    assert table.to_dict()["a"] == {"m:x": 0.5, "m:y": 0, "i:x": 0.5, "i:y": 1, "one:round": 1}
    assert [concept.kind for concept in table.concepts] == [Kind.AT_MOST_ONE] * 2 + [Kind.INDEPENDENT] * 3


def test_zero_and_one_are_no_and_yes_in_any_number_format_and_other_answers_are_names(write_file):
    sheet = "image;label;v;g\n1;a;1,00;None\n2;a;0e+00;NA\n3;b;\N{FULLWIDTH DIGIT ONE};yes\n4;b;1.0;1\n"
    table = count_table(write_file("s.csv", sheet))
    assert table.ids == ("v", "g:1", "g:None", "g:yes")
    assert table.priors[:, 0].tolist() == [0.5, 1]


def test_wbcatts_file_names_are_no_concepts(write_file):
    table = count_table(
        write_file("s.csv", "img_name,label,granularity,path\nx.jpg,A,yes,a/x.jpg\ny.jpg,B,no,b/y.jpg\n")
    )
    assert table.to_dict() == {"A": {"granularity": 1}, "B": {"granularity": 0}}


def test_a_column_of_ids_is_left_out_with_a_message(write_file, caplog):
    rows = "".join(f"{i},{i % 2},case{i},yes\n" for i in range(12))
    table = count_table(write_file("s.csv", "file,dx,case,veil\n" + rows), Layout("file", "DX"))
    assert table.ids == ("veil",)
    assert '"case"' in caplog.text


@pytest.mark.parametrize(
    ("sheet", "cause"),
    [
        ("image,label,v\n1,a,yes\n2,A,no\n", "one class only"),
        ("image,label\n1,a\n2,b\n", "no annotations"),
        ("image,label,v\n1,a,yes\n2,b,\n", 'column "v", class "b"'),
        ("image,label,split,v\n1,a,test,no\n2,b,test,no\n", 'no row has the split "train"'),
        ("image,label,v\n1,notes,no\n2,b,no\n", "Rename that class"),
        ("image,label,v\n1,a,x\n2,a,\n3,b,x\n", 'column "v": "x" or empty'),
        ("image,label,v,w\n1,a,1,no\n2,a,,yes\n3,b,1,no\n", 'column "v": "1" or empty'),
        *(
            (f'image,label,v\n1,a,no\n2,b,no\n3,"{label}",no\n', "row 4: .* one label for each image")
            for label in ("a|c", "a;b", "a, b", "['a', 'c']")
        ),
    ],
)
def test_a_sheet_that_cannot_be_counted_names_the_cause(write_file, sheet, cause):
    with pytest.raises(InputError, match=cause):
        count_table(write_file("s.csv", sheet))


def test_rows_that_are_not_annotated_yet_are_no_check_marks(write_file):
    table = count_table(
        write_file("s.csv", "image,label,v,w,u\n1,a,yes,no,no\n2,b,yes,yes,no\n3,b,,,\n4,b,yes,yes,\n")
    )
    assert table.priors.tolist() == [[1, 0, 0], [1, 1, 0]]


def test_missing_values_are_not_counted(write_file):
    sheet = write_file("s.csv", "image,label,v\n1,a,1.0\n2,a,-1.0\n3,b,0.0\n4,b,NA\n")
    assert count_table(sheet, Layout(missing_values="-1")).to_dict() == {"a": {"v": 1}, "b": {"v": 0}}


def test_names_and_dates_reach_neither_table_nor_provenance(write_file):
    sheet = "image,label,patient_name,born,v\n1,a,A Example,1950-01-01,no\n2,b,B Example,1951-01-01,yes\n"
    table = count_table(write_file("s.csv", sheet))
    assert table.ids == ("v",)
    assert "Example" not in table.provenance.to_json()


CONCEPTS = "classes: [{name: a, aliases: [alpha]}, b]\ngroups: [{concepts: [v]}]\n"


def test_unknown_classes_are_skipped_only_on_request(write_file, caplog):
    sheet = write_file("s.csv", "image,label,v\n1,a,yes\n2,b,no\n3,c,no\n")
    concepts = write_file("c.yaml", CONCEPTS)
    with pytest.raises(InputError, match=r'(?s)"c" is no class.*--skip-unknown-classes'):
        count_table(sheet, concepts=concepts)
    assert count_table(sheet, Layout(skip_unknown_classes=True), concepts).priors.tolist() == [[1], [0]]
    assert '"c": 1' in caplog.text


def test_rows_with_several_labels_can_be_skipped(write_file):
    sheet = write_file("s.csv", 'image,label,v\n1,a,yes\n2,"b, NOS",no\n3,a|c,no\n')
    assert count_table(sheet, Layout(skip_unknown_classes=True)).classes == ("a", "b, NOS")


SUBTYPES = "image,label,grade,v\n1,a,1,yes\n2,a,1,yes\n3,a,2,no\n4,a,3,\n5,a,,no\n6,b,,no\n"
BY_GRADE = Layout(subtype_column="grade")


def test_small_subtypes_are_shrunk_toward_their_parent(write_file, tmp_path):
    write_table(count_table(write_file("s.csv", SUBTYPES), BY_GRADE), tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    assert table.classes == ("a", "a:1", "a:2", "a:3", "b")
    assert [each.parent for each in table.vocabulary.diagnoses] == ["", "a", "a", "a", ""]
    np.testing.assert_allclose(table.priors.ravel(), [2 / 5, 4 / 6, 2 / 5, 1 / 2, 0], atol=1e-6)
    assert not table.edited.any()


def test_large_subtypes_keep_their_frequencies_and_groups_sum_to_one(write_file):
    rows = ["a,1,x"] * 50 + ["a,2,y", "a,2,z", "b,1,z"]
    sheet = "image,label,grade,g\n" + "".join(f"{index},{row}\n" for index, row in enumerate(rows))
    table = count_table(write_file("s.csv", sheet), BY_GRADE)
    assert table.priors[[0, 2]].tolist() == [[1, 0, 0], [0, 0, 1]]
    np.testing.assert_allclose(
        table.priors[1], (np.array([0, 1, 1]) + 4 * np.array([50, 1, 1]) / 52) / 6, atol=1e-6
    )


def test_a_concept_files_classes_are_divided_into_subtypes(write_file):
    sheet = write_file("s.csv", "image,label,grade,v\n1,alpha,1,yes\n2,a,2,no\n3,b,,no\n")
    table = count_table(sheet, BY_GRADE, write_file("c.yaml", CONCEPTS))
    assert table.to_dict() == {"a:1": {"v": 0.6}, "a:2": {"v": 0.4}, "b": {"v": 0}}
    assert table.find_class("alpha:2") == "a:2"


def test_a_concept_files_own_subtypes_are_counted(write_file, caplog):
    classes = 'classes: [{name: "a:1", parent: a}, {name: "a:9", parent: a}, b]\n'
    concepts = write_file("c.yaml", classes + "groups: [{concepts: [v]}]\n")
    table = count_table(write_file("s.csv", SUBTYPES), BY_GRADE, concepts)
    np.testing.assert_allclose(table.priors.ravel(), [4 / 6, 1 / 2, 0], atol=1e-6)
    assert '"a:9"' in caplog.text
    assert '"2", "3"' in caplog.text
    with pytest.raises(InputError, match="--subtype-column"):
        count_table(write_file("s.csv", SUBTYPES), concepts=concepts)
