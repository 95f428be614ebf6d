import pytest

from pcp_priors import count_table, validate, write_table


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("x,0.1,0.5,0.9\ny,0.9,0.1,0.1\n", []),
        ("x,0.1,0.9,0.12\ny,0.8,0.3,0.8\n", [("indistinct-classes", None, "c")]),
        (
            "x,0.1,0.5,0.9\ny,0.3,0.3,0.31\nz,0.3,0.3,0.3\n",
            [("constant-concept", r, "concept") for r in (3, 4)],
        ),
        ("x,0.1,0.5,0.9\ny,0.9,0.1,0.1\nz,0.1,0.51,0.9\n", [("indistinct-concepts", 4, "concept")]),
    ],
)
def test_what_cannot_be_learned_is_a_warning_and_an_error_when_strict(
    write_file, priors_command, rows, expected
):
    table = write_file("t.csv", "concept,a,b,c\n" + rows)
    assert [(f.severity, f.code, f.row, f.column) for f in validate(table).findings] == [
        ("warning", *finding) for finding in expected
    ]
    assert priors_command("validate", table).exit_code == 0
    assert priors_command("validate", table, "--strict").exit_code == bool(expected)


def test_cells_counted_from_very_few_images_are_named_until_edited(write_file, tmp_path):
    sheet = "image,label,v\n" + "".join(f"{n},a,yes\n" for n in range(10)) + "10,b,no\n11,b,\n"
    write_table(count_table(write_file("s.csv", sheet)), path := tmp_path / "t.csv")
    (finding,) = validate(path).findings
    assert (finding.code, finding.column, "only 1 image." in finding.message) == ("few-images", "b", True)
    path.write_text(path.read_text().replace("0.0000", "0.1"))
    assert not validate(path).findings


def test_a_typo_in_the_name_of_a_group_of_two_is_reported(write_file):
    text = "group,concept,a,b\nnetwork,typical,0.6,0.1\nnetwrok,atypical,0.4,{}\n"
    (finding,) = validate(write_file("t.csv", text.format(0.9))).findings
    assert (finding.code, finding.row) == ("misspelt-group", 3)
    assert not validate(write_file("t.csv", text.format(0.7))).findings
