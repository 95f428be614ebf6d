"""Any input gives a valid result or an `InputError` that names it. Each test mutates a valid file.

Each must also accept the valid file and reject some mutation, so a constant result fails.
"""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcp_priors import (
    InputError,
    count_table,
    export_workbook,
    read_concepts,
    read_replies,
    read_table,
    validate,
)
from pcp_priors.concept_file import to_record, to_yaml
from pcp_priors.io.resources import resolve_table_path

TABLE = "group,concept,kind,a,b,notes\ng,x,,0.25,1,\ng,y,,0.75,0,seen\n,z,,0.5,10%,\n"
PUBLISHED_TABLE = "group,Feature,a (n = 40),b,Total\ng,x,12 (30%),20-40%,30%\ng,y,28 (70%),7/10,70%\n"
SHEET = "image,label,split,veil\n1.png,a,train,yes\n2.png,b,train,no\n3.png,b,test,\n"
VOCABULARY = read_concepts("ph2-subtypes")
REPLY = json.dumps({label: dict.fromkeys(VOCABULARY.ids, 50) for label in VOCABULARY.classes})
PROVENANCE = resolve_table_path("ph2-paper", ".provenance.json").read_bytes()
TOKENS = [
    *"\n\r\t\0\ufeff\"',;:|{}[]-#&*!%? é",
    *"0 1 -1 5e-1 1e999 NaN null true {id} \\ud800 *a group concept kind label name g:x".split(),
    *"independent at_most_one (none) (total) 0/0 9/3 0(0%) 5(0%) 0(50%) <1% 3(30) NR source p".split(),
    *["", "&a ", "---\n"],
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(TOKENS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(TOKENS), inner, max_size=3),
    max_leaves=4,
)


@st.composite
def mutate_bytes(draw, original):
    content = original.encode() if isinstance(original, str) else original
    for _ in range(draw(st.integers(1, 3))):
        offset = draw(st.integers(0, len(content)))
        length = draw(st.sampled_from([0, 1, 3, 10, len(content)]))
        replacement = draw(st.sampled_from(TOKENS).map(str.encode) | st.binary(max_size=3))
        content = content[:offset] + replacement + content[offset + length :]
    return content


@st.composite
def mutate_record(draw, record):
    """Replace one value of `record`, at any depth, with an arbitrary value."""
    if not (isinstance(record, dict | list) and record and draw(st.integers(0, 5))):
        return draw(VALUES)
    key = draw(st.sampled_from([*record] if isinstance(record, dict) else range(len(record))))
    copy = record.copy()
    copy[key] = draw(mutate_record(record[key]))
    return copy


@st.composite
def mutate_cells(draw, text):
    rows = [line.split(",") for line in text.splitlines()]
    for _ in range(draw(st.integers(1, 4))):
        row = rows[draw(st.integers(0, len(rows) - 1))]
        row[draw(st.integers(0, len(row) - 1))] = draw(st.sampled_from(TOKENS) | VALUES)
    return pd.DataFrame(rows[1:], columns=pd.Index(rows[0], dtype=object))


def build_json_mutations(record):
    return mutate_bytes(json.dumps(record)) | mutate_record(record).map(json.dumps)


@pytest.fixture
def save_input(write_file):
    return lambda name, content: content if isinstance(content, pd.DataFrame) else write_file(name, content)


def assert_valid_table(table):
    assert table.priors.shape == (len(table.classes), len(table.concepts))
    assert ((table.priors >= 0) & (table.priors <= 1)).all()
    assert validate(table).valid


def check_mutations(mutations, read, name, assert_valid=assert_valid_table):
    """Assert that `read` gives a valid result, or an error that contains `name`, and rejects some input."""
    errors = []

    @given(mutations)
    def check_input(content):
        try:
            result = read(content)
        except InputError as error:
            errors.append(("the data frame" if isinstance(content, pd.DataFrame) else name, str(error)))
        else:
            assert_valid(result)

    check_input()
    assert errors
    assert [message for expected_name, message in errors if expected_name not in message] == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [(TABLE, [[0.25, 0.75, 0.5], [1, 0, 0.1]]), (PUBLISHED_TABLE, [[0.3, 0.7], [0.3, 0.7]])],
    ids=["plain", "published"],
)
def test_any_table_gives_cells_or_findings(save_input, text, expected):
    def read(content):
        validation = validate(save_input("t.csv", content))
        json.dumps(validation.to_dict(), allow_nan=False)
        return validation.require_table()

    assert read(text).priors.tolist() == expected
    check_mutations(mutate_bytes(text) | mutate_cells(text), read, "t.csv")


def test_any_workbook_gives_the_same_table_or_an_input_error(save_input, tmp_path):
    def read(content):
        return read_table(save_input("t.xlsx", content))

    def assert_unchanged(table):
        assert table.to_dict() == expected.to_dict()

    expected = export_workbook("ph2-paper", tmp_path / "original.xlsx")
    original = (tmp_path / "original.xlsx").read_bytes()
    assert_unchanged(read(original))
    check_mutations(mutate_bytes(original), read, "t.xlsx", assert_unchanged)


def test_any_manifest_gives_a_table_or_an_input_error(save_input):
    def read(content):
        return count_table(save_input("s.csv", content))

    assert read(SHEET).to_dict() == {"a": {"veil": 1}, "b": {"veil": 0}}
    check_mutations(mutate_bytes(SHEET) | mutate_cells(SHEET), read, "s.csv")


@pytest.mark.parametrize("name", ["c.yaml", "c.json"])
def test_any_concept_file_round_trips_or_gives_an_input_error(save_input, name):
    def read(content):
        return read_concepts(save_input(name, content))

    def assert_round_trip(vocabulary):
        assert read_concepts(save_input("copy.yaml", to_yaml(vocabulary))) == vocabulary

    assert read(json.dumps(to_record(VOCABULARY))) == VOCABULARY
    mutations = mutate_bytes(to_yaml(VOCABULARY)) | build_json_mutations(to_record(VOCABULARY))
    check_mutations(mutations, read, name, assert_round_trip)


def test_any_provenance_gives_the_same_values_or_an_input_error(save_input):
    def read(content):
        save_input("t.provenance.json", content)
        return read_table(path, "ph2-paper")

    def assert_unchanged(table):
        np.testing.assert_array_equal(table.priors, expected.priors)
        assert table.edited.shape == table.uncertainty.kind.shape == (2, 8)

    expected = read_table("ph2-paper")
    path = save_input("t.csv", resolve_table_path("ph2-paper", ".csv").read_bytes())
    assert not read(PROVENANCE).edited.any()
    check_mutations(build_json_mutations(json.loads(PROVENANCE)), read, "t.provenance.json", assert_unchanged)


def test_any_reply_gives_a_table_or_an_input_error(save_input):
    def read(content):
        return read_replies([save_input("reply.txt", content)], "m", VOCABULARY)

    assert (read(REPLY).priors == 0.5).all()
    check_mutations(build_json_mutations(json.loads(REPLY)), read, "reply.txt")
