"""Format 1 tables, provenance files, workbooks and cached LLM responses open."""

import json
import shutil
import socket
from pathlib import Path

import pytest

import pcp_priors

TABLE_DIRECTORY = Path(__file__).parent / "tables"
LLM_DIRECTORY = Path(__file__).parent / "llm"
CONCEPT_FILE = LLM_DIRECTORY / "concepts.yaml"
MODEL_PRIORS = [[0.6, 0.4, 0.2, 0.1, 0.05], [0.1, 0.9, 0.05, 0.4, 0.75]]


@pytest.fixture
def cached_server(tmp_path, monkeypatch):
    """The server of the cached responses. A cache miss fails the test before it opens a connection."""
    shutil.copytree(LLM_DIRECTORY / "replies", tmp_path / "replies")
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("The cache key has changed."))
    return pcp_priors.Server("http://127.0.0.1:18431/v1")


def assert_contains(actual, expected):
    """Assert that the JSON value `actual` equals `expected`, ignoring added keys and the format version."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"format_version"}:
            assert_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    ("name", "label", "concept_id", "expected_prior"),
    [
        ("annotations", "gamma", "spots", 0.95),
        ("model", "melanoma", "veil", 0.75),
        ("pool", "melanoma", "veil", 0.4875),
    ],
)
def test_table_opens_and_saves_with_complete_provenance(name, label, concept_id, expected_prior, tmp_path):
    table = pcp_priors.read_table(TABLE_DIRECTORY / f"{name}.csv")
    assert table.to_dict()[label][concept_id] == expected_prior
    assert not table.edited.any()

    pcp_priors.write_table(table, tmp_path / f"{name}.csv")
    assert_contains(
        json.loads((tmp_path / f"{name}.provenance.json").read_bytes()),
        json.loads((TABLE_DIRECTORY / f"{name}.provenance.json").read_bytes()),
    )


def test_workbook_opens_with_embedded_concept_file():
    table = pcp_priors.read_table(TABLE_DIRECTORY / "workbook.xlsx")
    assert table.priors.tolist() == MODEL_PRIORS
    assert table.vocabulary == pcp_priors.read_concepts(CONCEPT_FILE)


def test_ask_model_uses_cached_responses(cached_server):
    table = pcp_priors.ask_model("mock-model", CONCEPT_FILE, 2, cached_server)
    assert table.priors.tolist() == MODEL_PRIORS
    stored_table = pcp_priors.read_table(TABLE_DIRECTORY / "model.csv")
    assert table.provenance.exchanges == stored_table.provenance.exchanges


def test_draft_concepts_uses_cached_response(cached_server):
    draft = pcp_priors.draft_concepts(
        "mock-model", "photographs of moles", ["nevus", "melanoma"], cached_server
    )
    assert draft.ids == ("network:typical", "network:atypical")


def test_chat_prompts_are_unchanged():
    expected = json.loads((LLM_DIRECTORY / "prompts.json").read_bytes())
    assert pcp_priors.chat_prompts(CONCEPT_FILE, 2) == expected
