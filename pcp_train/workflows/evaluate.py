"""`evaluate`: finished runs scored side by side on other data."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.annotations import encode_concept_labels
from pcp_priors.concept_file import read_concepts
from pcp_priors.io.files import PathLike
from pcp_priors.io.tabular import Sheet
from pcp_priors.text import format_names, normalize_name
from pcp_train.data.held_out import exclude_training_overlap, load_evaluation_data, load_training_manifest
from pcp_train.data.loading import LoadedData
from pcp_train.evaluation.folds import get_patient_ids
from pcp_train.evaluation.subgroups import Columns, read_subgroups, score_subgroups
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.images.loading import check_images_readable
from pcp_train.metrics.jackknife import Jackknife
from pcp_train.metrics.scores import Record, to_interval_record
from pcp_train.metrics.summary import Scorer
from pcp_train.outputs import Floats
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import METHODS
from pcp_train.storage.blinded_data import load_blinded_data
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import (
    Config,
    read_run,
    read_run_split,
    read_run_table,
    read_training_digests,
)
lazy from pcp_train.features.pipeline import extract_run_features

log = logging.getLogger(__name__)


class Evaluation(TypedDict):
    """The result of `evaluate`."""

    images: dict[str, int]  # scored, trained_on and unreadable
    diagnoses_left_out: dict[str, int]
    overlap_caveats: list[str]  # why images of training patients may remain
    runs: list[dict[str, Any]]  # scores as in metrics.json, with over_first_run


def evaluate(
    runs: PathLike | Iterable[PathLike],
    data: Sheet,
    *,
    layout: Layout | None = None,
    concepts: PathLike | None = None,
    by: Columns = None,
    device: str = "auto",
    skip_unreadable: bool = False,
    progress: Progress = ignore_progress,
) -> Evaluation:
    """Score each run on the same images and concepts.

    Args:
        runs: One or more run directories.
        data: The images and their labels. Those that a run was trained on, and their patients', are left out.
            A workbook from `suggest` gets its images and labels from the first run.
        layout: The columns of `data`, where they are not detected.
        concepts: A concept file whose aliases map the names in `data` to those of the runs.
        by: Columns of `data`. The scores are also given for each of their values.
        device: The torch device, or "auto".
        skip_unreadable: Leave out missing and corrupt images.
        progress: Called with a task's name, its completed steps and its total steps.

    Returns:
        What `evaluate --json` prints.
    """
    directories = [Path(runs)] if isinstance(runs, str | os.PathLike) else [*map(Path, runs)]
    if not directories:
        raise InputError("runs is empty. Give at least one run directory.")
    configs = [*map(read_config, directories)]
    tables = [*map(read_run_table, directories, configs, strict=True)]
    aliases = None if concepts is None else read_concepts(concepts)
    loaded = load_blinded_data(data, layout, directories[0], configs[0], tables, skip_unreadable)
    loaded = loaded or load_evaluation_data(data, layout, tables, skip_unreadable, aliases)
    subgroups = read_subgroups(loaded.manifest, by)
    held_out = _exclude_training_data(loaded, directories, configs, tables)
    rows, annotations = held_out.manifest.rows, held_out.manifest.annotations
    concept_labels = [
        encode_concept_labels(annotations, table.concepts, aliases)
        if METHODS[config["settings"]["method"]].predicts_concepts
        else np.full((len(rows), len(table.ids)), np.nan)
        for config, table in zip(configs, tables, strict=True)
    ]
    concept_labels = _select_shared_concepts(concept_labels, tables)
    patients = get_patient_ids(rows)
    files = [*zip(rows["path"], rows["digest"], strict=True)]
    results = []
    first_scorer = None
    for directory, config, table, run_concept_labels in zip(
        directories, configs, tables, concept_labels, strict=True
    ):
        classifier = read_run(directory, config)
        model, settings = classifier.model, classifier.model.settings
        features, errors = extract_run_features(classifier.backbone, settings, files, device, progress)
        check_images_readable(errors)
        labels = get_parent_indices(table, held_out.match_diagnoses(table))
        scorer = Scorer(model.predict(features), labels, run_concept_labels, Jackknife(patients))
        result = {
            "run": str(directory),
            "method": settings.method,
            "classifier": settings.classifier if model.predicts_concepts else None,
            **scorer.build_full_record(),
            "over_first_run": _compare_runs(scorer, first_scorer) if first_scorer else {},
        }
        if by:
            result["by"] = score_subgroups(scorer, patients, subgroups.loc[rows.index])
        results.append(result)
        first_scorer = first_scorer or scorer
    images = {
        "scored": len(rows),
        "trained_on": len(loaded.manifest.rows) - len(rows),
        "unreadable": len(loaded.skipped),
    }
    return {
        "images": images,
        "diagnoses_left_out": dict(loaded.left_out),
        "overlap_caveats": [*held_out.overlap_caveats],
        "runs": results,
    }


def _exclude_training_data(
    data: LoadedData, directories: Sequence[Path], configs: Sequence[Config], tables: Sequence[PriorTable]
) -> LoadedData:
    digests: set[str] = set()
    manifests = []
    for directory, config, table in zip(directories, configs, tables, strict=True):
        digests |= read_training_digests(directory, config)
        layout = Layout.from_record(config["layout"])
        manifests.append(
            load_training_manifest(config["data"], layout, read_run_split(directory, config), table)
        )
    return exclude_training_overlap(data, digests, tables, manifests)


def _compare_runs(scorer: Scorer, baseline: Scorer) -> Record:
    """Return the paired differences in the scores that mean the same for `scorer` and `baseline`."""
    diagnoses, baseline_diagnoses = (
        set(map(normalize_name, get_diagnoses(each.prediction.table))) for each in (scorer, baseline)
    )
    return {
        name: to_interval_record(estimate.compare_with(baseline.headline_estimates[name]))
        for name, estimate in scorer.headline_estimates.items()
        if name in baseline.headline_estimates
        and (
            diagnoses == baseline_diagnoses or not (name == "class_f1" or name.endswith("within_class_auroc"))
        )
    }


def _select_shared_concepts(concept_labels: Sequence[Floats], tables: Sequence[PriorTable]) -> list[Floats]:
    """Mask each run's `concept_labels` to the concepts that all runs with any annotation can be scored on."""
    ids = [pd.Index([*map(normalize_name, table.ids)]) for table in tables]
    annotated_ids = [
        set(run_ids[~np.isnan(labels).all(axis=0)])
        for run_ids, labels in zip(ids, concept_labels, strict=True)
    ]
    all_ids = set().union(*annotated_ids)
    shared_ids = all_ids.intersection(*filter(None, annotated_ids))
    if omitted := sorted(all_ids - shared_ids):
        log.warning(f"Concepts not scored, as not every run has them: {format_names(omitted, 10)}.")
    return [
        np.where(run_ids.isin(shared_ids), labels, np.nan)
        for run_ids, labels in zip(ids, concept_labels, strict=True)
    ]
