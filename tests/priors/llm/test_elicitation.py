"""Tables with subtypes, and tables that are requested in parts."""

import json
import logging
import random
import re
from dataclasses import replace

import numpy as np
import pytest

from pcp_priors import Concept, Diagnosis, InputError, Kind, Vocabulary, ask_model, chat_prompts, read_replies

SUBTYPE_VOCABULARY = Vocabulary(
    (
        Diagnosis("benign:4a", "BI-RADS 4a", aliases=("local code",), parent="benign"),
        Diagnosis("malignant:4a", parent="malignant"),
        Diagnosis("benign"),
    ),
    (Concept("", "halo", notes="private note"),),
    "breast ultrasound images",
)


def build_large_vocabulary(class_count, concept_count, has_subtypes=True):
    """Return a vocabulary whose first 150 concepts are in exactly_one groups of 3."""
    diagnoses = [
        Diagnosis(f"d{index % 2}:s{index}", parent=f"d{index % 2}" if has_subtypes else "")
        for index in range(class_count)
    ]
    concepts = [
        Concept(f"g{index // 3}", f"c{index}", Kind.EXACTLY_ONE) if index < 150 else Concept("", f"c{index}")
        for index in range(concept_count)
    ]
    return Vocabulary(tuple(diagnoses), tuple(concepts), "radiographs")


def compute_count(label, concept_id):
    class_index = int(label.rpartition("s")[2])
    concept_index = int(concept_id.rpartition("c")[2])
    if concept_index < 150:
        return (class_index, 30, 70 - class_index)[(concept_index + concept_index // 3) % 3]
    return (7 * class_index + concept_index) % 101


def compute_expected_priors(vocabulary):
    return [[compute_count(label, each) / 100 for each in vocabulary.ids] for label in vocabulary.classes]


def build_reply(prompt):
    """Answer for exactly the classes and concepts that the text of `prompt` requests."""
    _, scope, concept_list = re.split("Out of 100 images of|as they occur", prompt)
    concept_ids = re.findall(r'^- "(.*?)"', concept_list, re.MULTILINE)
    labels = re.findall(r'"(.*?)"', scope)
    return json.dumps({label: {each: compute_count(label, each) for each in concept_ids} for label in labels})


@pytest.fixture
def write_replies(write_file):
    return lambda texts: [write_file(f"{number}.txt", text) for number, text in enumerate(texts, 1)]


def test_prompt_states_diagnosis_of_each_subtype():
    (prompt,) = chat_prompts(SUBTYPE_VOCABULARY)
    assert '- "benign:4a" (diagnosis "benign", subtype "4a"): BI-RADS 4a\n' in prompt
    assert '- "malignant:4a" (diagnosis "malignant", subtype "4a")\n' in prompt
    assert '- "benign" (the whole diagnosis, of any subtype)\n' in prompt
    assert "Count within the subtype" in prompt


@pytest.mark.parametrize("diagnosis", [Diagnosis("grade:1"), Diagnosis("grade:1", parent="tumor")])
def test_colon_without_matching_parent_is_not_a_subtype(diagnosis):
    (prompt,) = chat_prompts(replace(SUBTYPE_VOCABULARY, diagnoses=(diagnosis, Diagnosis("normal"))))
    assert "subtype" not in prompt


def test_subtype_names_are_logged_and_notes_and_aliases_are_not_sent(server, caplog):
    caplog.set_level(logging.INFO, "pcp_priors")
    server.respond = lambda _: '{"halo": 20}'
    ask_model("m", SUBTYPE_VOCABULARY, 1)
    assert 'subtype names: "benign:4a", "malignant:4a", "benign".' in caplog.text
    assert len(server.request_bodies) == 3
    assert not re.search("private note|local code", json.dumps(server.request_bodies))


@pytest.mark.parametrize(
    "reply",
    [
        {"Benign: 4A": {"halo": 10}, "malignant : 4a": {"halo": 70}, "benign": {"halo": 5}},
        {"benign": {"4a": {"halo": 10}, "halo": 5}, "malignant": {"4a": {"halo": 70}}},
        {"halo": {"benign:4a": 10, "malignant": {"4a": 70}, "benign": 5}},
    ],
)
def test_subtype_keys_may_be_spaced_or_nested(write_replies, reply):
    table = read_replies(write_replies([json.dumps(reply)]), "m", SUBTYPE_VOCABULARY)
    assert table.priors.tolist() == [[0.1], [0.7], [0.05]]


def test_large_table_is_assembled_from_shuffled_replies(write_replies):
    vocabulary = build_large_vocabulary(50, 300)
    prompts = chat_prompts(vocabulary, 2)
    replies = [build_reply(prompt) for prompt in prompts]
    cell_counts = [sum(map(len, json.loads(reply).values())) for reply in replies]
    assert max(cell_counts) <= 1000
    assert sum(cell_counts) == 2 * 50 * 300

    paths = write_replies(replies)
    random.Random(0).shuffle(paths)
    table = read_replies(paths, "m", vocabulary)
    np.testing.assert_allclose(table.priors, compute_expected_priors(vocabulary))
    recorded = {exchange.prompt: exchange.reply for exchange in table.provenance.exchanges}
    assert recorded == dict(zip(prompts, replies, strict=True))
    assert "2 samples" in table.provenance.summary


def test_one_file_may_contain_all_parts(write_replies):
    vocabulary = build_large_vocabulary(12, 180)
    text = "\nNext:\n".join(map(build_reply, chat_prompts(vocabulary)))
    table = read_replies(write_replies([text]), "m", vocabulary)
    np.testing.assert_allclose(table.priors, compute_expected_priors(vocabulary))


def test_missing_incomplete_or_unrelated_part_is_named(write_replies):
    vocabulary = build_large_vocabulary(12, 180)
    first, second, *others = map(build_reply, chat_prompts(vocabulary))
    with pytest.raises(InputError, match=r'^Part 2 of 4 \(classes "d0:s6".*has 0 of 1 complete replies'):
        read_replies(write_replies([first, *others]), "m", vocabulary)
    with pytest.raises(InputError, match=r'2\.txt cannot be used: it has no count for "g0:c1" in "d0:s6"'):
        read_replies(write_replies([first, second.replace('"g0:c1"', '"typo"'), *others]), "m", vocabulary)
    with pytest.raises(InputError, match="no count for any class"):
        read_replies(write_replies(['{"other": {"halo": 1}}']), "m", vocabulary)


def test_api_requests_are_split_between_exclusive_groups(server):
    vocabulary = build_large_vocabulary(2, 300)
    server.respond = lambda body: build_reply(body["messages"][0]["content"])
    table = ask_model("m", vocabulary, 2)
    np.testing.assert_allclose(table.priors, compute_expected_priors(vocabulary))
    assert not table.provenance.rescaled
    assert {len(re.findall(r"c\d+\"\n", prompt)) for prompt in server.prompts} == {102, 98, 100}


def test_cached_unsplit_responses_are_reused(server, monkeypatch):
    vocabulary = build_large_vocabulary(2, 180, has_subtypes=False)
    server.respond = lambda body: build_reply(body["messages"][0]["content"])
    with monkeypatch.context() as patch:
        patch.setattr("pcp_priors.llm.partitioning.MAX_CONCEPTS_PER_PART", 2000)
        ask_model("m", vocabulary, 1)
    assert len(server.request_bodies) == 2
    table = ask_model("m", vocabulary, 2)
    assert len(server.request_bodies) == 2 + 4  # only the second sample, in 2 parts per class
    np.testing.assert_allclose(table.priors, compute_expected_priors(vocabulary))
