import json

import pytest

from pcp_priors import InputError, chat_prompts, read_concepts, read_replies, read_table
from pcp_priors.io.resources import get_resource_directory
from pcp_priors.llm.prompts import shuffle_concepts

IDS = "network:typical", "network:atypical", "streaks:regular", "streaks:irregular", "veil"
COUNTS = {
    "nevus": dict(zip(IDS, (60, 40, 20, 10, 5), strict=True)),
    "melanoma": dict(zip(IDS, (10, 90, 5, 40, 75), strict=True)),
}
REPLY = json.dumps(COUNTS, indent=1)
NESTED = """{"NV": {"Network": {"typical": "60%", "atypical": 40.0},
"streaks": {"regular": 20, "irregular": 10}, "veil": 5,},}"""


@pytest.mark.parametrize(
    "text",
    [
        REPLY,
        f'Here {{you}} go, as {{"nevus": ...}}:\n```json\n{REPLY}\n```\nThese are estimates {{roughly}}.',
        f"<think>{REPLY.replace('75', '70')}</think>{REPLY}",
        REPLY.replace("\n", "\r\n").encode("utf-16"),
        REPLY.replace(' "', "\N{NO-BREAK SPACE}“").replace('":', "”:"),
        f"Nevus:\n{NESTED}\nand then\n{json.dumps({'counts': {'melanoma': COUNTS['melanoma']}})}",
        json.dumps({id: {label: row[id] for label, row in COUNTS.items()} for id in IDS}),
    ],
)
def test_pasted_reply_variants_give_same_table(write_file, expected_priors, concept_file, text):
    assert read_replies([write_file("r.txt", text)], "m", concept_file).priors.tolist() == expected_priors


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no JSON"),
        (REPLY[:-9], "truncated in line 14"),
        (REPLY.replace("veil", "vail"), 'no count for "veil" in "nevus"'),
        (REPLY.replace("75", "-5"), "is -5, not a count"),
        (REPLY.replace("75", "NaN"), "not a count"),
        (REPLY.replace("75", "true"), "not a count"),
        (REPLY.replace("75", '"70-80"'), "not a count"),
        (REPLY.replace("20", "95"), "total 105, but an image has at most one"),
        (REPLY + REPLY.replace("75", "70"), "two different counts"),
        (
            json.dumps({c: {id: n / 100 for id, n in row.items()} for c, row in COUNTS.items()}),
            "fractions from",
        ),
        pytest.param("x" * 1_000_001, "exceeds the limit", id="long"),
        pytest.param('{"a":' * 150_000, "nested too deeply|truncated", id="deep"),
    ],
)
def test_invalid_reply_is_rejected_with_cause(write_file, concept_file, text, cause):
    with pytest.raises(InputError, match=f"bad.txt cannot be used: .*({cause})"):
        read_replies([write_file("good.txt", REPLY), write_file("bad.txt", text)], "m", concept_file)


def test_chat_prompts_and_replies_produce_table(priors_command, write_file, concept_file, tmp_path):
    stdout = priors_command("generate", "--prompt", "--concepts", concept_file, "--samples", 3).stdout
    order = [concept.id for concept in shuffle_concepts(read_concepts(concept_file), 2)]
    third_reply = json.dumps({c: {id: (row | {"veil": 35})[id] for id in order} for c, row in COUNTS.items()})
    replies = write_file("1.txt", REPLY), write_file("2.txt", third_reply)
    arguments = (
        "generate",
        "--replies",
        *replies,
        "--model",
        "m",
        "--concepts",
        concept_file,
        "-o",
        tmp_path / "t.csv",
    )
    assert '"veil" in "melanoma": 0.35 to 0.75' in priors_command(*arguments).stdout
    table, prompts = read_table(tmp_path / "t.csv"), chat_prompts(concept_file, 3)
    assert table.priors[:, -1].tolist() == [0.2, 0.55]
    assert [(e.prompt, e.reply) for e in table.provenance.exchanges] == [
        (prompts[0], REPLY),
        (prompts[2], third_reply),
    ]
    assert all(prompt in stdout for prompt in prompts)


def test_concept_file_without_images_key_is_rejected(write_file):
    with pytest.raises(InputError, match="images: "):
        chat_prompts(write_file("c.yaml", "classes: [a, b]\ngroups: [{concepts: [x]}]"))


@pytest.mark.parametrize("name", ["ham10000", "ham10000-7", "breast-ultrasound", "cxr4"])
def test_built_in_table_is_reproduced_from_its_replies(write_file, name):
    table = read_table(name)
    replies = [write_file(f"{e.sample}.txt", e.reply) for e in table.provenance.exchanges]
    rebuilt_table = read_replies(
        replies, table.provenance.model, get_resource_directory("prior_tables") / f"{name}.yaml"
    )
    assert (rebuilt_table.to_dict(), rebuilt_table.provenance) == (table.to_dict(), table.provenance)
