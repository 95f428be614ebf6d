"""Upgrades what earlier releases stored in a run directory. No other module branches on a format version."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

lazy import torch

from pcp_train.settings import find_unused_settings
lazy from pcp_priors import PriorTable, read_table
lazy from pcp_priors.table_io import read_format1_table

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
FORMAT1_JOB_FILE = "begun.json"

# Format 1 to format 2. The first prefix that matches a key is replaced.
_WEIGHT_PREFIXES = frozendict(
    {
        "cutoffs": "class_thresholds",
        "classifier.": "label_predictor.",
        "method.mean": "concept_predictor.feature_mean",
        "method.spread": "concept_predictor.feature_std",
        "method.emphasis": "concept_predictor.decision_weights",
        "method.classes.": "concept_predictor.class_logits.",
        "method.groups.question": "concept_predictor.softmax.variable_index",
        "method.groups.may_be_none": "concept_predictor.softmax.has_reference_category",
        "method.": "concept_predictor.",
    }
)


def is_readable_config(config: Mapping[str, Any]) -> bool:
    """Return whether this release knows the format of a run's stored `config`."""
    return config["format_version"] in READABLE_VERSIONS


def has_outdated_job(work_directory: Path) -> bool:
    """Return whether release 0.1.0 wrote the checkpoint or the cached fits in `work_directory`.

    They cannot be migrated: they were computed with that release's preprocessing, and their fingerprint omits
    inputs that affect them.
    """
    return (work_directory / FORMAT1_JOB_FILE).exists()


def read_stored_table(config: Mapping[str, Any], path: Path) -> PriorTable:
    """Read the table at `path`, which belongs to the run with this `config`."""
    return read_table(path) if config["format_version"] == FORMAT_VERSION else read_format1_table(path)


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return `config` in the current format. Its `format_version` stays the one that was stored."""
    if config["format_version"] == FORMAT_VERSION:
        return config
    settings = config["settings"]
    unused = find_unused_settings(settings["method"], settings["classifier"], settings["finetune"])
    architecture = dict(config["architecture"])
    architecture["center_pooling"] = architecture.pop("centred")
    return config | {
        "architecture": architecture,
        "preprocessing": {"size": settings["image_size"], "crop": settings["crop"], "mode": "legacy"},
        "settings": {name: value for name, value in settings.items() if name not in unused},
        "checksums": dict.fromkeys(["model.safetensors", "backbone.safetensors"]),  # None: not recorded
    }


def migrate_weights(
    config: Mapping[str, Any], weights: Mapping[str, torch.Tensor]
) -> Mapping[str, torch.Tensor]:
    """Return the model `weights` of the run with this `config`, under their current keys."""
    if config["format_version"] == FORMAT_VERSION:
        return weights
    migrated = {}
    for key, weight in weights.items():
        prefix = next((prefix for prefix in _WEIGHT_PREFIXES if key.startswith(prefix)), "")
        migrated[_WEIGHT_PREFIXES.get(prefix, "") + key.removeprefix(prefix)] = weight
    if config["settings"]["method"] == "black-box":  # its logit adjustment is part of its own bias
        migrated["label_predictor.bias"] = torch.zeros_like(migrated["concept_predictor.linear.bias"])
    return migrated
