import json
import shutil

import jsonschema
import pytest
import yaml

from pcp_priors import (
    Diagnosis,
    InputError,
    Kind,
    count_table,
    read_concepts,
    read_table,
    validate,
    write_table,
)
from pcp_priors.concept_file import to_record
from pcp_priors.io.resources import BUILT_IN, get_resource_directory

CLASSES = "classes: [a, b]\n"
GROUPS = "groups: [{concepts: [x]}]\n"


def test_a_table_has_the_content_of_its_concept_file(table_path):
    table = read_table(table_path)
    assert table.images == "photographs of moles"
    assert table.get_diagnosis("Melanoma") == Diagnosis("melanoma", "", ("mel",), "cancer")
    assert [table.find_class(label) for label in (" NV", "Melanoma", "wart")] == ["nevus", "melanoma", None]
    assert [c.kind for c in table.concepts] == [Kind.EXACTLY_ONE] * 2 + [Kind.AT_MOST_ONE] * 2 + [
        Kind.INDEPENDENT
    ]
    assert (table.concepts[0].description, table.concepts[1].aliases) == ("thin, even lines", ("AT",))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.yaml", "classes: [no, 1.50]\ngroups: [{name: null, concepts: [yes, None, 010, true]}]"),
        (
            "c.json",
            '{\n\t"classes": ["no", 1.50],'
            '"groups": [{"name": "null", "concepts": ["yes", "None", "010", true]}]}',
        ),
    ],
)
def test_names_are_always_text(write_file, name, text):
    vocabulary = read_concepts(write_file(name, text.encode("utf-16")))
    assert (vocabulary.classes, vocabulary.ids) == (
        ("no", "1.50"),
        ("null:yes", "null:None", "null:010", "null:true"),
    )


def test_a_list_can_be_used_twice_by_reference(write_file):
    text = CLASSES + "groups:\n- {name: g, concepts: &both [x, y]}\n- {name: h, concepts: *both}"
    assert read_concepts(write_file("c.yaml", text)).ids == ("g:x", "g:y", "h:x", "h:y")


ALIAS_EXPANSION = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 30}]\n" for n in range(1, 9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", '"classes", "groups" is missing'),
        ("- a", "top level: write this as a set of"),
        (
            CLASSES + "groups:\n- concepts: [x]\n  knd: independent",
            r'line 4, groups\[0\].knd.*spelling: "kind"',
        ),
        (
            CLASSES + "groups:\n- {name: g, kind: one, concepts: [x]}",
            'line 3.*"one" is unknown.*"exactly_one"',
        ),
        (CLASSES + "groups: [{kind: exactly_one, concepts: [x, y]}]", "Name the group"),
        (CLASSES + "groups: [{concepts: [x, X]}]", '"X" already means "x"'),
        (CLASSES + "groups: [{name: g, concepts: [x, {name: y, aliases: [x]}]}]", '"x" already means "x"'),
        (CLASSES + "groups: [{name: g, concepts: [x, y]}, {concepts: [g]}]", '"g" already means "g"'),
        (CLASSES + "groups: [{concepts: [label]}]", "standard column of manifests"),
        (CLASSES + "groups: [{name: g, concepts: [x, (none)]}]", "meaning of its own"),
        (CLASSES + CLASSES + GROUPS, "line 2, classes: this key is there twice"),
        (CLASSES + "groups:\n\t- x", "line 3: not valid YAML"),
        ("classes: [a]\n" + GROUPS, "needs at least 2"),
        ("classes: [a, notes]\n" + GROUPS, "standard column of tables"),
        ("classes: [a, {name: b, aliases: nv}]\n" + GROUPS, "aliases: write this as a list"),
        ("classes: [a, {name: b, aliases: [A]}]\n" + GROUPS, '"A" already means "a"'),
        ("classes: [a, {name: b, parent: b}]\n" + GROUPS, "its own parent"),
        ("classes: [{name: a, parent: c}, {name: b, parent: a}]\n" + GROUPS, "a subtype itself"),
        ("classes: [{name: a, aliases: [c]}, {name: b, parent: c}]\n" + GROUPS, 'an alias of "a"'),
        pytest.param("[" * 100_000, "nesting depth|levels deep", id="very deep"),
        pytest.param("[" * 20 + "]" * 20, "levels deep", id="deep"),
        pytest.param("a: &a [*a]", "levels deep", id="endless"),
        pytest.param(ALIAS_EXPANSION, "more than 100,000 values", id="alias expansion"),
        pytest.param("#" * 2_000_001, "larger than 2 MB", id="large"),
    ],
)
def test_an_invalid_concept_file_names_the_location_and_the_remedy(write_file, text, cause):
    with pytest.raises(InputError, match=cause):
        read_concepts(write_file("c.yaml", text))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"classes": [],\n}', "not valid JSON"),
        ('{"a": 1, "a": 2}', "twice"),
        ("[" * 50 + "]" * 50, "levels"),
    ],
)
def test_invalid_json_names_the_cause(write_file, text, cause):
    with pytest.raises(InputError, match=cause):
        read_concepts(write_file("c.json", text))


@pytest.mark.parametrize(
    ("old", "new", "codes"),
    [
        ("nevus,", "naevus,", {"unknown-class", "missing-class"}),
        (",veil", ",vail", {"unknown-concept", "missing-concept"}),
        (",veil,0.05,0.75\n", "", {"missing-concept"}),
        (
            "melanoma\nnetwork,typical,0.6,0.1",
            "melanoma,kind\nnetwork,typical,0.6,0.1,independent",
            {"kind-mismatch"},
        ),
    ],
)
def test_a_table_must_agree_with_its_concept_file(table_path, old, new, codes):
    table_path.write_text(table_path.read_text().replace(old, new))
    assert {finding.code for finding in validate(table_path).findings} == codes


def test_a_kind_that_the_concept_file_leaves_open_is_the_tables_to_declare(write_file):
    write_file("t.yaml", CLASSES + "groups: [{name: g, concepts: [x, y]}]")
    table = read_table(write_file("t.csv", "group,concept,kind,a,b\ng,x,independent,1,0\ng,y,,1,0.5\n"))
    assert table.concepts[1].kind is Kind.INDEPENDENT


def test_a_written_table_keeps_its_vocabulary(table_path, tmp_path):
    write_table(read_table(table_path), tmp_path / "run" / "priors.csv")
    moved = shutil.move(tmp_path / "run", tmp_path / "elsewhere")
    assert read_table(moved / "priors.csv").vocabulary == read_table(table_path).vocabulary


def test_the_provenance_names_the_concept_file(tmp_path):
    write_table(read_table("ph2"), tmp_path / "a.csv")
    for suffix in ".csv", ".provenance.json":
        (tmp_path / f"a{suffix}").rename(tmp_path / f"b{suffix}")
    assert read_table(tmp_path / "b.csv").find_class("nv") == "nevus"


def test_a_users_concept_file_is_replaced_only_by_force_and_only_if_it_differs(table_path, concepts):
    before = concepts.read_text()
    write_table(read_table(table_path), table_path, force=True)
    table_path.unlink()
    with pytest.raises(InputError, match=r"moles\.yaml already exists"):
        write_table(read_table("ph2"), table_path)
    assert (concepts.read_text(), table_path.exists()) == (before, False)
    write_table(read_table("ph2"), table_path, force=True)
    assert read_table(table_path).vocabulary == read_table("ph2").vocabulary


def test_a_table_without_descriptions_is_not_written_beside_another_concept_file(table_path, write_file):
    with pytest.raises(InputError, match="does not describe that table"):
        write_table(read_table(write_file("t.csv", "concept,a,b\nx,0,1\n")), table_path, force=True)


SHEET = """image,label,pn,streaks,BWV,age
1,NV,typical,(none),no,3
2,common nevus,at,regular,,4
3,mel,AT,irregular,Present,5
"""


def test_aliases_translate_a_sheet_many_to_one(write_file, concepts):
    table = count_table(write_file("s.csv", SHEET), concepts=concepts)
    assert table.priors.tolist() == [[0.5, 0.5, 0.5, 0, 0], [0, 1, 0, 1, 1]]
    assert table.vocabulary == read_concepts(concepts)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("NV", "wart", '"wart" is no class'),
        ("BWV", "vail", 'no column "veil"'),
        (",at,", ",odd,", "answers: odd"),
    ],
)
def test_names_that_the_concept_file_lacks_are_not_left_out_of_the_count(
    write_file, concepts, old, new, cause
):
    with pytest.raises(InputError, match=cause):
        count_table(write_file("s.csv", SHEET.replace(old, new)), concepts=concepts)


@pytest.mark.parametrize("name", BUILT_IN)
def test_an_editor_accepts_the_built_in_concept_files(name, write_file):
    schema = json.loads((get_resource_directory("schemas") / "concepts.schema.json").read_bytes())
    jsonschema.validate(
        yaml.safe_load((get_resource_directory("prior_tables") / f"{name}.yaml").read_bytes()), schema
    )
    assert read_concepts(write_file("c.json", json.dumps(to_record(read_concepts(name))))) == read_concepts(
        name
    )
