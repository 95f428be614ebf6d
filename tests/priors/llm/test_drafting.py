import json

import pytest

from pcp_priors import InputError, draft_concepts, read_concepts, validate

BORDER_CONCEPTS = [{"name": "sharp", "description": "ends abruptly"}, {"name": "no", "description": "fades"}]
DRAFT = {
    "classes": {"a": "the first"},
    "groups": [{"name": "border", "kind": "exactly_one", "concepts": BORDER_CONCEPTS}],
}


def test_invalid_draft_is_retried_and_result_is_marked_model_drafted(server, priors_command, tmp_path):
    duplicate_groups = DRAFT | {"groups": DRAFT["groups"] * 2}
    server.queued_responses = [json.dumps(duplicate_groups), f"```json\n{json.dumps(DRAFT)}\n```"]
    result = priors_command("init", tmp_path / "new", "--llm", "m", "--images", "X-rays", "--classes", "a, b")
    vocabulary = read_concepts(tmp_path / "new" / "priors.yaml")
    assert (vocabulary.classes, vocabulary.ids) == (("a", "b"), ("border:sharp", "border:no"))
    assert (vocabulary.images, vocabulary.diagnoses[0].description) == ("X-rays", "the first")
    assert vocabulary.drafted_by == "m"
    assert "model-drafted" in result.stdout
    assert '"border"' in server.prompts[1].partition("An earlier reply could not be used")[2]
    assert not validate(tmp_path / "new" / "priors.csv").valid


def test_duplicate_classes_are_rejected_before_any_request(server):
    with pytest.raises(InputError, match="--classes"):
        draft_concepts("m", "X-rays", ["a", "A"])
    assert not server.request_bodies
