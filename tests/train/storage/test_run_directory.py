import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pcp_priors import InputError
from pcp_train.storage import run_directory as storage
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import read_run, read_run_metrics, read_run_split

FORMAT1_RUN = Path(__file__).parents[2] / "format1/runs/contrast-cbm"


@pytest.fixture
def run_copy(default_run, tmp_path):
    return shutil.copytree(default_run.folder, tmp_path / "run")


@pytest.mark.parametrize("name", ["model.safetensors", "backbone.safetensors"])
def test_zeroed_weights_are_refused(run_copy, name):
    content = (run_copy / name).read_bytes()
    (run_copy / name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(InputError, match=f"{name} does not match its SHA-256"):
        read_run(run_copy)


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize(
    "damage",
    [
        {"settings": None},
        {"settings": []},
        {"settings": {}},
        {"settings": {"method": "typo", "classifier": "cbm", "finetune": False}},
        {"settings": {"method": [], "classifier": "cbm", "finetune": False}},
        {"architecture": 3},
        {"table": None},
    ],
)
def test_damaged_config_is_named(run_copy, format_version, damage):
    source = FORMAT1_RUN if format_version == 1 else run_copy
    config = json.loads((source / "config.json").read_text())
    (run_copy / "config.json").write_text(json.dumps(config | damage))
    with pytest.raises(InputError, match=r"is damaged: config\.json"):
        read_config(run_copy)


def test_metrics_are_read_or_reported_as_damaged(run_copy, default_run):
    assert read_run_metrics(run_copy) == default_run.metrics
    (run_copy / "metrics.json").write_text("{")
    with pytest.raises(InputError, match=r"is damaged: metrics\.json"):
        read_run_metrics(run_copy)


def test_reader_detects_a_replacement_between_its_steps(run_copy, trained_run):
    config = read_config(run_copy)
    shutil.copytree(trained_run.folder, run_copy, dirs_exist_ok=True)
    with pytest.raises(InputError, match="Another job replaced"):
        read_run_split(run_copy, config)


def test_reader_detects_a_replacement_while_it_loads(run_copy, trained_run, monkeypatch):
    read_weights = storage._read_weights

    def replace_and_read(path, config):
        shutil.copytree(trained_run.folder, run_copy, dirs_exist_ok=True)
        return read_weights(path, config)

    monkeypatch.setattr(storage, "_read_weights", replace_and_read)
    with pytest.raises(InputError, match="Another job replaced"):
        read_run(run_copy)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_each_race_of_two_runs_leaves_one_intact_run(synthetic_dataset, tiny_backbone):
    script = Path(__file__).parents[3] / "benchmarks/races.py"
    command = [sys.executable, script, synthetic_dataset, tiny_backbone, "2"]
    assert "2 of 2 races" in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
