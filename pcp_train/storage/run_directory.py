"""Writes and reads a run directory: a run's results, and all that prediction needs."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
lazy import safetensors.torch
lazy from torch import Tensor

from pcp_priors import InputError, PriorTable, write_table
from pcp_priors.io.files import compute_sha256, write_bytes, write_text
from pcp_priors.io.tabular import read_sheet, write_sheet
from pcp_train.settings import Settings
from pcp_train.storage.config import CONFIG_FILE, make_damage_error, read_config
from pcp_train.storage.migration import FORMAT_VERSION, migrate_weights, read_stored_table
from pcp_train.storage.resume import Job, OutputSpec, compute_table_fingerprint, open_job
lazy from pcp_train.features.backbone import Architecture, load_stored_backbone
lazy from pcp_train.images.preprocessing import Preprocessing
lazy from pcp_train.model import ImageClassifier, Model

TABLE_FILE = "priors.csv"
MODEL_FILE = "model.safetensors"
BACKBONE_FILE = "backbone.safetensors"
RUN_OUTPUT = OutputSpec(
    file_names=(
        *(CONFIG_FILE, MODEL_FILE, BACKBONE_FILE),
        *(TABLE_FILE, "priors.provenance.json", "priors.yaml"),
        *("refined.csv", "refined.provenance.json", "refined.yaml"),
        *("split.csv", "predictions.csv", "questions.csv", "doubts.csv", "metrics.json"),
        *("report.html", "report-images.css"),
    ),
    work_directory_name=".unfinished",
    is_incremental=False,
)
RECORDED_LIBRARIES = ("pcp-toolkit", "torch", "timm", "numpy", "pillow", "scikit-learn")

type Config = Mapping[str, Any]


def open_run_job(directory: Path, settings: Settings, force: bool) -> AbstractContextManager[Job]:
    """Lock `directory` for a run with `settings`. `force` replaces a run there. See `open_job`."""
    return open_job(directory, RUN_OUTPUT, settings, force)


def list_run_files(directory: Path) -> list[Path]:
    """Return the path of every file that a run may write in `directory`."""
    return [directory / name for name in RUN_OUTPUT.file_names]


def write_run(
    job: Job,
    classifier: ImageClassifier,
    metadata: Mapping[str, Any],
    sheets: Mapping[str, pd.DataFrame],
    metrics: Mapping[str, Any],
    report: Mapping[str, str],
    refined: PriorTable | None,
) -> None:
    """Publish a run. If that fails, the previous run in the directory is unchanged.

    Args:
        job: From `open_run_job`, in the process for which `job.is_writer` is true.
        classifier: The backbone and the fitted model.
        metadata: Further fields of config.json.
        sheets: CSV files by name. Each name must be in `RUN_OUTPUT`.
        metrics: The content of metrics.json.
        report: The report's text files by name.
        refined: The table updated by annotated examples, if there were any.
    """
    with job.publish() as staging:
        write_table(classifier.model.table, staging / TABLE_FILE)
        if refined:
            write_table(refined, staging / "refined.csv")
        for name, text in report.items():
            write_text(staging / name, text)
        for name, sheet in sheets.items():
            write_sheet(staging / name, sheet)
        checksums = {}
        for name, module in (MODEL_FILE, classifier.model), (BACKBONE_FILE, classifier.backbone.network):
            weights = {key: weight.contiguous() for key, weight in module.state_dict().items()}
            content = safetensors.torch.save(weights)
            checksums[name] = compute_sha256(content)
            write_bytes(staging / name, content)
        config = {
            "format_version": FORMAT_VERSION,
            "settings": classifier.model.settings.used_values,
            "architecture": asdict(classifier.backbone.architecture),
            "preprocessing": classifier.backbone.preprocessing.to_record(),
            "table": compute_table_fingerprint(classifier.model.table),
            "checksums": checksums,
            **metadata,
            "versions": {library: version(library) for library in RECORDED_LIBRARIES},
        }
        for name, record in ("metrics.json", metrics), (CONFIG_FILE, config):
            write_text(staging / name, json.dumps(record, indent=2, allow_nan=False) + "\n")


def read_run(directory: Path, config: Config | None = None) -> ImageClassifier:
    """Load a run, after verifying its table and weights.

    Args:
        directory: The run directory.
        config: An earlier result of `read_config`. If the run has been replaced since, `InputError` is
            raised. A caller that reads a run in several steps passes it to each, and so never mixes two runs.

    Returns:
        The run's backbone and model.
    """
    with _check_run_unchanged(directory, config) as config:
        table = read_run_table(directory, config)
        try:
            architecture = Architecture(**config["architecture"])
            preprocessing = Preprocessing.from_record(config["preprocessing"])
            backbone_weights = _read_weights(directory / BACKBONE_FILE, config)
            backbone = load_stored_backbone(architecture, backbone_weights, preprocessing)
            weights = migrate_weights(config, _read_weights(directory / MODEL_FILE, config))
            model = Model.from_weights(table, Settings(**config["settings"]), weights)
        except (KeyError, TypeError, ValueError, RuntimeError, OSError, safetensors.SafetensorError) as error:
            raise make_damage_error(directory, str(error)) from error
        return ImageClassifier(backbone, model)


def read_run_table(directory: Path, config: Config | None = None) -> PriorTable:
    """Return the verified table of the run in `directory`. See `read_run` for `config`."""
    with _check_run_unchanged(directory, config) as config:
        table = read_stored_table(config, directory / TABLE_FILE)
        if compute_table_fingerprint(table) != config["table"]:
            raise InputError(
                f"{directory / TABLE_FILE} is no longer the table that the run was trained on. "
                "Restore it: an edited table takes effect in a new run."
            )
        return table


def read_run_split(directory: Path, config: Config | None = None) -> pd.DataFrame:
    """Return the rows of split.csv in `directory`. See `read_run` for `config`."""
    with _check_run_unchanged(directory, config):
        return read_sheet(directory / "split.csv", ["sha256"], "Copy the whole run directory again.")


def read_run_metrics(directory: Path, config: Config | None = None) -> dict[str, Any]:
    """Return the content of metrics.json in `directory`. See `read_run` for `config`."""
    with _check_run_unchanged(directory, config):
        try:
            return dict(json.loads((directory / "metrics.json").read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise make_damage_error(directory, f"metrics.json cannot be read: {error}") from error


def read_training_digests(directory: Path, config: Config | None = None) -> set[str]:
    """Return the digests of training and validation images in `directory`. See `read_run` for `config`."""
    split = read_run_split(directory, config)
    return set(split.loc[split["split"].ne("test"), "sha256"])


@contextmanager
def _check_run_unchanged(directory: Path, config: Config | None) -> Iterator[Config]:
    """Yield the run's config, and raise if another run has replaced it by the end of the block."""
    config = config or read_config(directory)
    try:
        yield config
    finally:  # after an error too, since a replacement looks like damage
        if read_config(directory) != config:
            raise InputError(f"Another job replaced {directory} while it was being read. Repeat the command.")


def _read_weights(path: Path, config: Config) -> dict[str, Tensor]:
    content = path.read_bytes()  # read once, so that the verified bytes are the loaded ones
    checksum = config["checksums"][path.name]
    if checksum is not None and checksum != compute_sha256(content):
        raise ValueError(f"{path.name} does not match its SHA-256 checksum in {CONFIG_FILE}.")
    return safetensors.torch.load(content)
