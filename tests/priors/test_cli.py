import json
import subprocess
import sys

import jsonschema
import pytest

from pcp_priors import read_table
from pcp_priors.io.resources import get_resource_directory


@pytest.mark.parametrize(
    ("text", "status", "table"),
    [
        ("concept,a,b\nx,0.5,1\n", 0, {"a": {"x": 0.5}, "b": {"x": 1}}),
        ("concept,a,b\nx,oops,2\n", 1, {"a": {"x": None}, "b": {"x": 2}}),
        ("concept,a,b\nx,1,1\n", 0, {"a": {"x": 1}, "b": {"x": 1}}),
        ("nonsense", 1, None),
    ],
)
def test_validate_prints_json_that_fits_its_schema(priors_command, write_file, text, status, table):
    result = priors_command("validate", write_file("t.csv", text), "--json")
    report = json.loads(result.stdout)
    jsonschema.validate(
        report, json.loads((get_resource_directory("schemas") / "validation.schema.json").read_text())
    )
    assert (result.exit_code, report["valid"], report["table"]) == (status, status == 0, table)


def test_generate_overwrites_only_when_forced(priors_command, synthetic_dataset, write_file):
    existing = write_file("t.csv", "mine")
    command_line = ("generate", "--annotations", synthetic_dataset / "manifest.csv", "-o", existing)
    refused = priors_command(*command_line)
    assert (refused.exit_code, existing.read_text()) == (1, "mine")
    assert "--force" in refused.stderr
    assert priors_command(*command_line, "--force").exit_code == 0
    assert "6 concepts, 5 classes" in priors_command("validate", existing).stdout


def test_generate_never_replaces_the_sheet_that_it_counts(priors_command, dataset_copy):
    sheet = dataset_copy / "manifest.csv"
    before = sheet.read_text()
    assert priors_command("generate", "--annotations", sheet, "-o", sheet, "--force").exit_code == 1
    assert sheet.read_text() == before


@pytest.mark.parametrize(
    "command_line",
    [
        "generate",
        "generate --annotations s.csv",
        "generate --annotations s.csv --prompt --concepts ph2",
        "generate --annotations s.csv other.csv -o t.csv",
        "generate --annotations s.csv --samples 3 -o t.csv",
        "generate --replies r.txt --concepts ph2 -o t.csv",
        "init new --images X-rays",
        "pool ph2 ph2 --weights heavy -o t.csv",
    ],
)
def test_a_wrong_call_exits_with_2(priors_command, command_line):
    assert priors_command(*command_line.split()).exit_code == 2


def test_eight_tables_are_built_in(priors_command):
    shapes = {"wbcatt": (5, 29), "ph2": (2, 17), "ph2-paper": (2, 8), "ham10000": (2, 25), "cxr4": (4, 29)}
    shapes |= {"ph2-subtypes": (3, 8), "ham10000-7": (7, 33), "breast-ultrasound": (11, 21)}
    names = [line.split()[0] for line in priors_command("list").stdout.splitlines()]
    tables = {name: read_table(name) for name in names}
    assert {name: table.priors.shape for name, table in tables.items()} == shapes
    assert not any(table.edited.any() for table in tables.values())


def test_a_cell_cannot_inject_terminal_escapes(priors_command, write_file):
    result = priors_command("validate", write_file("t.csv", "concept,a,b\nx,[/bold]\x1b[2J,0\n"))
    assert r"[/bold]\x1b[2J" in result.stdout


def test_torch_is_never_imported(synthetic_dataset):
    code = (
        "import sys, pcp_priors, pcp_priors.cli;"
        "[getattr(pcp_priors, name) for name in pcp_priors.__all__];"
        "pcp_priors.validate('wbcatt'); pcp_priors.count_table(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, synthetic_dataset / "manifest.csv"]).returncode == 0


def test_several_prompts_are_numbered(priors_command):
    result = priors_command("generate", "--prompt", "--concepts", "ph2", "--samples", "2")
    headers = [line for line in result.stdout.splitlines() if line.startswith("-----")]
    assert headers == [f"----- Prompt {number} of 2: paste it into a new chat. -----" for number in (1, 2)]
    assert "all 2 files to --replies" in result.stderr
