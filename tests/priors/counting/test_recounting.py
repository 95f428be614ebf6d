import pytest

from pcp_priors import Layout, count_table, read_table, write_table
from pcp_priors.counting import recount_table
from pcp_priors.manifest import read_manifest

TRAINING = "image,label,g,v\n1,a,x,yes\n2,a,y,no\n3,a,y,no\n4,a,z,no\n5,b,x,yes\n"


def test_a_recount_keeps_edited_cells_and_their_group_sums(write_file, tmp_path):
    path = tmp_path / "t.csv"
    write_table(count_table(write_file("all.csv", TRAINING + "6,a,x,yes\n7,b,z,no\n")), path)
    edited = path.read_text().replace("g,x,0.4000", "g,x,0.6").replace("g,y,0.4000", "g,y,0.2")
    table = read_table(write_file("t.csv", edited.replace(",v,0.4000", ",v,0.9")))
    recounted = recount_table(table, read_manifest(write_file("train.csv", TRAINING), Layout()))
    assert recounted.to_dict() == {
        "a": {"g:x": 0.6, "g:y": 0.2, "g:z": 0.2, "v": 0.9},
        "b": {"g:x": 1, "g:y": 0, "g:z": 0, "v": 1},
    }


@pytest.mark.parametrize("held_out", ["6,a,rare,no\n", "6,a,(none),no\n"])
def test_a_recount_drops_what_only_other_rows_showed(write_file, held_out):
    training = write_file("train.csv", TRAINING)
    recounted = recount_table(
        count_table(write_file("all.csv", TRAINING + held_out)), read_manifest(training, Layout())
    )
    assert (recounted.concepts, recounted.to_dict()) == (
        count_table(training).concepts,
        count_table(training).to_dict(),
    )


@pytest.mark.parametrize(
    ("training", "layout"),
    [
        ("image,label,grade,v\n1,a,1,yes\n2,a,2,no\n3,b,1,no\n", Layout(subtype_column="grade")),
        ("image,label,v\n1,a:1,yes\n2,a:2,no\n3,b:1,no\n", Layout()),
    ],
)
def test_a_subtype_without_training_rows_gets_its_parents_frequency(write_file, training, layout):
    sheet = "image,label,grade,v\n1,a,1,yes\n2,a,2,no\n3,b,1,no\n4,a,3,yes\n"
    table = count_table(write_file("all.csv", sheet), Layout(subtype_column="grade"))
    recounted = recount_table(table, read_manifest(write_file("train.csv", training), layout))
    assert recounted.to_dict() == {"a:1": {"v": 0.6}, "a:2": {"v": 0.4}, "a:3": {"v": 0.5}, "b:1": {"v": 0}}
    assert not recounted.edited.any()
