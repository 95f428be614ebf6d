import json
from dataclasses import replace

import pcp_train
from pcp_priors import read_table
from pcp_train.workflows.demo import SETTINGS, get_demo_directory


def test_the_demo_learns_its_concepts_and_learns_them_from_the_table(train_command, tmp_path):
    result = train_command("demo", "--out", tmp_path / "run")
    assert "synthetic" in result.stdout
    assert "pcp-train run --data" in result.stdout
    assert str(tmp_path / "run/noise/report.html") in result.stdout
    assert result.stdout.endswith(f"pcp-train review {tmp_path / 'run'}\n")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["concepts"]["f1"] > max(0.85, metrics["lookup"]["f1"])
    assert metrics["concepts"]["within_class_auroc"] > 0.8

    table = read_table(tmp_path / "run/priors.csv")
    swapped = replace(table, classes=table.classes[1:] + table.classes[:1], provenance=None)
    misled = pcp_train.run(get_demo_directory() / "manifest.csv", swapped, tmp_path / "swapped", SETTINGS)
    assert misled.metrics["concepts"]["f1"] < 0.6
