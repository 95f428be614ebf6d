import pytest

from pcp_priors import InputError, Layout, count_table, disputes, pool, read_table, write_table
from pcp_priors.counting import recount_table
from pcp_priors.manifest import read_manifest

FIRST = "group,concept,a,b,notes\ng,x,0.2,1,sure\ng,y,0.8,0,\n,v,0.5,0.1,\n"
SECOND = "group,concept,B,A,notes\n,V,0.1,0.6,\ng,y,0,0.2,\nG,x,1,0.8,a guess\n"


def test_tables_are_matched_by_name_and_weighted(priors_command, write_file, tmp_path):
    tables = write_file("ann.csv", FIRST), write_file("bob.csv", SECOND)
    result = priors_command("pool", *tables, "--weights", "3,1", "-o", tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    assert table.to_dict() == {
        "a": {"g:x": 0.35, "g:y": 0.65, "v": 0.525},
        "b": {"g:x": 1, "g:y": 0, "v": 0.1},
    }
    assert table.concepts[0].notes == "ann.csv: sure; bob.csv: a guess"
    assert sorted((d.label, d.id) for d in disputes(table)) == [("a", "g:x"), ("a", "g:y")]
    assert '"g:x" in "a": 0.20 to 0.80' in result.stdout


def test_rounded_groups_pool_to_a_valid_table(write_file):
    thirds = write_file("t.csv", "group,concept,a,b\ng,x,0.3,1\ng,y,0.3,0\ng,z,0.3,0\n")
    assert pool([thirds, thirds]).priors[0].tolist() == [0.3333] * 3


def test_the_pool_keeps_aliases_and_says_that_it_is_model_labelled(write_file):
    bare = read_table(write_file("t.csv", read_table("cxr4").to_sheet().to_csv(index=False)))
    table = pool([bare, "cxr4"])
    assert table.find_class("TURBERCULOSIS") == "tuberculosis"
    assert "model-labelled, not clinically reviewed" in table.provenance.summary


@pytest.mark.parametrize(
    ("second", "weights", "cause"),
    [
        (SECOND.replace(",V,", ",w,"), None, 'bob.csv has "w"'),
        (SECOND.replace("notes", "kind").replace("a guess", "independent"), None, "exactly_one in .*ann.csv"),
        (SECOND, [1], "one weight above 0"),
        (SECOND, [1, -1], "one weight above 0"),
        (SECOND, [1, float("nan")], "one weight above 0"),
    ],
)
def test_what_cannot_be_pooled_names_the_cause(write_file, second, weights, cause):
    with pytest.raises(InputError, match=cause):
        pool([write_file("ann.csv", FIRST), write_file("bob.csv", second)], weights)


def test_held_out_annotations_do_not_leak_through_a_pool(write_file, tmp_path):
    training = "image,label,v\n1,a,yes\n2,b,no\n"
    counts = count_table(write_file("all.csv", training + "3,a,no\n4,b,yes\n"))
    write_table(pool([counts, write_file("expert.csv", "concept,a,b\nv,0.8,0.2\n")]), tmp_path / "t.csv")
    table = read_table(tmp_path / "t.csv")
    assert table.provenance.may_include(tmp_path / "3", "")
    reloaded = recount_table(table, read_manifest(write_file("train.csv", training), Layout()))
    assert reloaded.priors.tolist() == [[0.9], [0.1]]
    assert not reloaded.provenance.may_include(tmp_path / "3", "")


FIRST_STUDY = "concept,a,b,source\nx,10/100,5/10,Lee 2020\ny,NR,1/10,\n"
SECOND_STUDY = "Feature,a (n = 20),b (n = 30),source\nx,8 (40%),90%,Kim 2021\ny,5/20,-,\n"


def test_pooling_by_counts_adds_up_the_reported_counts(priors_command, write_file, tmp_path):
    paths = write_file("lee.csv", FIRST_STUDY), write_file("kim.csv", SECOND_STUDY)
    assert priors_command("pool", *paths, "--by-counts", "-o", tmp_path / "t.csv").exit_code == 0
    table = read_table(tmp_path / "t.csv")
    assert table.to_dict() == {"a": {"x": 18 / 120, "y": 5 / 20}, "b": {"x": 32 / 40, "y": 1 / 10}}
    assert table.uncertainty.sample_size.ravel() == pytest.approx([120, 20, 40, 10])
    assert set(table.uncertainty.kind.flat) == {"count"}
    assert table.concepts[0].source == "Lee 2020; Kim 2021"
    assert pool(paths).to_dict()["a"] == {"x": 0.25, "y": 0.25}


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (FIRST_STUDY, 'in every table:\n  "y" in "a"'),
        ("concept,a,b\nx,1/2,0.5\ny,1/2,\n", 'none for:\n  "x" in "b"'),
    ],
)
def test_a_cell_without_a_value_or_counts_is_named(write_file, second, cause):
    with pytest.raises(InputError, match=cause):
        pool([write_file("lee.csv", FIRST_STUDY), write_file("kim.csv", second)], by_counts=True)


def test_the_uncertainty_of_a_pool_follows_from_its_members(write_file):
    uncertainty = pool([write_file("ann.csv", FIRST), write_file("bob.csv", SECOND)]).uncertainty
    assert uncertainty.kind.tolist() == [["range"] * 3, [""] * 3]
    assert (uncertainty.low[0, 0], uncertainty.high[0, 0]) == (0.2, 0.8)
    assert set(pool(["cxr4", "cxr4"]).uncertainty.kind.flat) == {"model"}
