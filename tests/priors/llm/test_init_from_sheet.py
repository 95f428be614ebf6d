import json

from pcp_priors import read_concepts

DRAFT = {
    "classes": {"a": "the first"},
    "groups": [
        {
            "name": "border",
            "kind": "exactly_one",
            "concepts": [
                {"name": "sharp", "description": "abrupt"},
                {"name": "soft", "description": "fades"},
            ],
        }
    ],
}


def test_drafting_for_a_sheet_sends_only_its_class_names(server, priors_command, write_file, tmp_path):
    sheet = write_file(
        "s.csv", "image,label,grade,name\n1.png,a,low,Smith\n2.png,a,high,Jones\n3.png,b,low,Lee\n"
    )
    server.queued_responses = [json.dumps(DRAFT)]
    result = priors_command(
        "init",
        tmp_path / "new",
        "--data",
        sheet,
        "--subtype-column",
        "grade",
        "--llm",
        "m",
        "--images",
        "X-rays",
    )
    vocabulary = read_concepts(tmp_path / "new" / "priors.yaml")
    assert (vocabulary.classes, vocabulary.drafted_by) == (("a:high", "a:low", "b:low"), "m")
    assert vocabulary.diagnoses[0].description == "the first; grade high"
    assert 'these classes: "a", "b"' in result.stderr
    assert not any(value in server.prompts[0] for value in ("Smith", "Jones", "1.png", "s.csv"))
