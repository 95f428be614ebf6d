import pytest

from pcp_priors import InputError, Kind, read_table, validate

HEADER = "group,concept,kind,a,b\n"


def list_errors(path):
    return [
        (finding.code, finding.row, finding.column)
        for finding in validate(path).findings
        if finding.severity == "error"
    ]


def test_every_error_is_reported_in_one_pass_by_its_cell(write_file):
    rows = "g,x,,0.5,\ng,y,,0.7,abc\n,z,,1.5,-0.1\nG, X ,,0,0\n,,,0,0\n"
    assert sorted(list_errors(write_file("t.csv", HEADER + rows))) == [
        ("empty-cell", 2, "b"),
        ("group-sum", 2, "a"),
        ("no-name", 6, "concept"),
        ("not-a-number", 3, "b"),
        ("out-of-range", 4, "a"),
        ("out-of-range", 4, "b"),
        ("repeated-concept", 5, "concept"),
    ]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("concept,a,A ,b\nx,0,0,1\n", ("repeated-class", None, "A")),
        ("concept,a\nx,0\n", ("too-few-classes", None, None)),
        ("concept,a,b\n", ("no-concepts", None, None)),
        ("concept,a,b\nx,0,1,5\n", ("unnamed-column", 2, None)),
        ("class,x,y\na,0,1\n", ("unreadable", None, None)),
        (HEADER + ",x,,nan,0\n", ("not-a-number", 2, "a")),
        (HEADER + ",x,,inf,0\n", ("not-a-number", 2, "a")),
        (HEADER + ",Label,,0,1\n", ("reserved-name", 2, "concept")),
        (HEADER + "g,(none),,0,1\ng,x,,1,0\n", ("reserved-answer", 2, "concept")),
        (HEADER + "g,x,,0,1\ng,y,,1,0\n,g,,0,1\n", ("name-clash", 4, "concept")),
        (HEADER + "g,x,,0,1\n,g:x,,0,1\n", ("repeated-concept", 3, "concept")),
        (HEADER + "g,x,some,0,1\n", ("unknown-kind", 2, "kind")),
        (HEADER + ",x,exactly_one,0,1\n", ("kind-without-group", 2, "kind")),
        (HEADER + "g,x,independent,0,1\ng,y,exactly_one,1,0\n", ("mixed-kinds", 3, "kind")),
        (HEADER + "g,x,at_most_one,0.7,0.1\ng,y,,0.7,0.1\n", ("group-sum", 2, "a")),
    ],
)
def test_each_error_has_its_code(write_file, text, expected_error):
    assert list_errors(write_file("t.csv", text)) == [expected_error]


@pytest.mark.parametrize(
    ("cells", "valid"),
    [
        ("0.33 0.33 0.33", True),
        ("0.3 0.3 0.3", True),
        ("0.13 0.88", True),
        ("33% 33% 33%", True),
        ("0.3333 0.3333 0.33", True),
        ("0.30 0.30 0.30", False),
        ("0.3300 0.3300 0.3300", False),
        ("0.5 0.47", False),
        ("0.5 0.6", False),
        ("0.6 0.6 0 0 0 0", False),
        ("1 1", False),
        ("0 0", False),
    ],
)
def test_a_group_sums_to_one_up_to_the_rounding_of_its_digits(write_file, cells, valid):
    rows = "".join(f"g,c{i},,{cell},{int(i == 0)}\n" for i, cell in enumerate(cells.split()))
    assert list_errors(write_file("t.csv", HEADER + rows)) == ([] if valid else [("group-sum", 2, "a")])


def test_a_wrong_sum_names_its_rows_its_total_and_the_fix(write_file):
    with pytest.raises(InputError, match=r't.csv, rows 2-3, column "b".*add up to 1.20.*\. Lower them'):
        read_table(write_file("t.csv", HEADER + "g,x,,1,0.6\ng,y,,0,0.6\n"))


def test_kinds_follow_from_groups_unless_declared(write_file):
    rows = "e,x,,1,0\ne,y,,0,1\nm,x,,0,0\nm,y,At most one,0,1\ni,x,independent,1,1\ni,y,,1,1\nalone,x,,0,1\n"
    kinds = {
        concept.group: concept.kind for concept in read_table(write_file("t.csv", HEADER + rows)).concepts
    }
    assert kinds == {
        "e": Kind.EXACTLY_ONE,
        "m": Kind.AT_MOST_ONE,
        "i": Kind.INDEPENDENT,
        "alone": Kind.INDEPENDENT,
    }


@pytest.mark.parametrize("damage", ["{", "[]", '{"format_version": 3}'])
def test_a_damaged_provenance_is_an_error_and_never_ignored(write_file, damage):
    write_file("t.provenance.json", damage)
    assert list_errors(write_file("t.csv", "concept,a,b\nx,0,1\n")) == [("bad-provenance", None, None)]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("group,concept,a,b\ng,x,99,20\ng,y,1,80\n", ("percent-without-sign", 2, "a")),
        ("group,g,g,\nconcept,x,y,v\na,0.5,0.5,0\nb,1,0,1\n", ("transposed", None, None)),
        ("group,concept,a,b\ng,x,0.2,1\n,y,0.3,0\n,z,0.5,0\n,v,0.3,0.6\n", ("split-group", 2, "group")),
        ("group,concept,a,b\ng,x,0.2,1\n,y,0.7,0\n", ("split-group", 2, "group")),
        (HEADER + "g,x,at_most_one,0.2,0.1\n,y,,0.3,0.4\n", ("split-group", 2, "group")),
        pytest.param("concept,a,b\n" + "x,0,1\n" * 2001, ("too-large", None, None), id="large"),
    ],
)
def test_what_is_ambiguous_is_rejected_by_its_cause(write_file, text, expected_error):
    assert list_errors(write_file("t.csv", text)) == [expected_error]


def test_a_transposed_table_without_groups_is_known_by_its_concept_file(write_file):
    write_file("t.yaml", "classes: [a, b]\ngroups: [{concepts: [x, y]}]")
    assert list_errors(write_file("t.csv", "concept,x,y\na,0,1\nb,1,0\n")) == [("transposed", None, None)]


def test_a_column_of_remarks_gets_the_notes_hint(write_file):
    with pytest.raises(InputError, match='name it "notes"'):
        read_table(write_file("t.csv", "concept,a,b,Remarks\nx,0,1,checked\n"))


def test_a_group_of_one_can_be_declared_to_stand_alone(write_file):
    assert read_table(write_file("t.csv", HEADER + "g,x,independent,0.2,1\n,y,,0.8,0\n")).ids == ("g:x", "y")


def test_a_fully_invalid_table_prints_few_lines_and_counts_every_error(write_file):
    rows = "".join(f"c{row}" + ",many" * 40 + "\n" for row in range(40))
    validation = validate(write_file("t.csv", f"concept,{','.join(map(str, range(40)))}\n{rows}"))
    *full_lines, rest = validation.to_text().splitlines()
    assert len(full_lines) == 3
    assert rest.startswith('  and 1,597 more like this: row 2 "3", row 2 "4"')
    assert validation.findings[-1].message.endswith("600 more of these.")
