"""Runs each page's commands and Python examples in a directory with the files that they name."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import pcp_priors.cli
import pcp_train.cli
from pcp_train.features import pipeline
from pcp_train.features.backbone import load_pretrained_backbone

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
APPS = {"pcp-priors": pcp_priors.cli.app, "pcp-train": pcp_train.cli.app}


def find_code_blocks(page, language_pattern):
    return re.findall(rf"^```{language_pattern}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def iter_commands(page, language_pattern):
    """Yield the app and the arguments of each toolkit command in the matching code blocks of `page`."""
    for line in "".join(find_code_blocks(page, language_pattern)).splitlines():
        tokens = shlex.split(line, comments=True)
        for index, token in enumerate(tokens):
            if token in APPS:
                yield APPS[token], tokens[index + 1 :]


def list_anchors(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def build_page_marker(language_pattern=None):
    """Return a marker that parametrizes a test by the pages with a matching code block, or by all pages."""
    pages = [page for page in PAGES if language_pattern is None or find_code_blocks(page, language_pattern)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def working_directory(synthetic_dataset, synthetic_manifest, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PCP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(
        pipeline, "load_pretrained_backbone", lambda _, *args: load_pretrained_backbone(tiny_backbone, *args)
    )
    labels = synthetic_manifest["label"].eq("alpha").map({True: "melanoma", False: "nevus"})
    file_names = synthetic_manifest["image"].str.removeprefix("images/")
    rows = pd.DataFrame({"image": "images/" + labels + "/" + file_names, "label": labels})
    rows["pigment network"] = synthetic_manifest["colour"].map({"red": "typical", "blue": "atypical"})
    rows["blue-whitish veil"] = synthetic_manifest["halo"]
    for source, destination in zip(synthetic_manifest["image"], rows["image"], strict=True):
        Path(destination).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(synthetic_dataset / source, destination)
    rows[:50].to_csv("manifest.csv", index=False)
    rows[:50].to_csv("sheet.csv", index=False)
    rows[50:].to_csv("other.csv", index=False)
    Path("new-images").mkdir()
    shutil.copy(rows["image"][99], "new-images/001.png")
    Path("priors.csv").write_text(find_code_blocks(README, "csv")[0])


@build_page_marker("(?:sh|python)")
@pytest.mark.usefixtures("working_directory")
def test_commands_and_examples_succeed(page):
    for app, arguments in iter_commands(page, "sh"):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, (arguments, result.stderr)
        if arguments[0] == "suggest":  # a later command reads the sheet, so it needs annotations
            sheet_path = arguments[-1]
            pd.read_csv(sheet_path).assign(**{"blue-whitish veil": "no"}).to_csv(sheet_path, index=False)
    for example in find_code_blocks(page, "python"):
        exec(example, {})


@build_page_marker("sh unrun")
def test_unrun_commands_parse(page):
    commands = [*iter_commands(page, "sh unrun")]
    assert commands
    for app, (name, *arguments) in commands:
        command = get_command(app).commands[name]
        for parameter in command.params:
            parameter.callback = None  # the callbacks check that paths exist
        command.make_context(name, arguments)


def test_literature_table_is_valid(write_file):
    text = find_code_blocks(ROOT / "docs/priors.md", "csv")[0]
    table = pcp_priors.read_table(write_file("literature.csv", text))
    assert table.priors.ravel().tolist() == pytest.approx([0.06, 0.14, 0.005, 0.48, 0.56, 0.4])


@build_page_marker()
def test_relative_links_resolve(page):
    for file_name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file_name or page.name)
        assert target.is_file(), file_name
        assert not anchor or anchor in list_anchors(target), (file_name, anchor)


def test_command_reference_is_current():
    expected = runpy.run_path(str(ROOT / "docs/reference.py"))["build_reference"]()
    assert (ROOT / "docs/commands.md").read_text() == expected + "\n", "run `make reference`"
