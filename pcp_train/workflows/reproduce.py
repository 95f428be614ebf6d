"""`reproduce`: a data set's rows of the paper's two tables, fitted over several seeds."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import pandas as pd

from pcp_priors import InputError, Layout, PriorTable, read_table
from pcp_priors.io.files import PathLike, write_text
from pcp_priors.io.tabular import Sheet, get_sheet_path, write_sheet
from pcp_priors.table_io import TableSource
from pcp_priors.text import format_names, normalize_name
from pcp_train.data.dataset import SplitDataset, find_unannotated_concepts, split_dataset
from pcp_train.data.loading import align_labels, hash_images, load_data
from pcp_train.data.splits import N_FOLDS
from pcp_train.experiments.paper_fits import RowScorer
from pcp_train.experiments.paper_rows import FIT_SETTINGS, PAPER_DATASETS, PAPER_ROWS, PaperRow
from pcp_train.experiments.paper_tables import build_results_table, describe_differences, format_markdown
from pcp_train.hierarchy import get_parent_indices
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import PRESETS, Settings
from pcp_train.storage.resume import OutputSpec, compute_job_fingerprint, open_job

log = logging.getLogger(__name__)

MIN_IMAGES_FOR_SINGLE_SPLIT = 1000  # smaller data sets are cross-validated
REPRODUCE_OUTPUT = OutputSpec(("results.md", "results.csv"), "fits", is_incremental=True)


@dataclass(frozen=True)
class Reproduction:
    folder: Path
    results: pd.DataFrame  # as in results.csv
    markdown: str  # as in results.md


def reproduce(
    data: Sheet,
    settings: Settings,
    out: PathLike,
    *,
    priors: TableSource | None = None,
    rows: Sequence[str] = (),
    seeds: int = 3,
    zero_shot_models: Sequence[str] = (),
    trust_remote_code: bool = False,
    layout: Layout | None = None,
    skip_unreadable: bool = False,
    force: bool = False,
    progress: Progress = ignore_progress,
) -> Reproduction:
    """Fit rows of the paper's tables, and write the scores beside the paper's. Finished fits are reused.

    Args:
        data: A manifest or a data directory.
        settings: From `choose_settings(preset, method="paper")`.
        out: The output directory.
        priors: The prior table. By default, the preset's built-in one.
        rows: The names of the rows to fit. By default, all.
        seeds: The number of seeds for each row, counted from `settings.seed`.
        zero_shot_models: Hub names or directories of vision-language models to score.
        trust_remote_code: Allows such a model to run the code that it comes with.
        layout: The manifest's columns, where they are not detected.
        skip_unreadable: Leaves out images that cannot be read.
        force: Deletes fits in `out` that have other settings or inputs.
        progress: Called after each step.

    Returns:
        The content of results.csv and results.md.
    """
    selected_rows = _select_rows(settings, rows, seeds, zero_shot_models)
    with open_job(Path(out), REPRODUCE_OUTPUT, settings, force) as job:
        table = read_table(PRESETS[str(settings.preset)].table if priors is None else priors)
        datasets = _load_folds(data, table, layout, skip_unreadable)
        feasible_rows = _filter_feasible_rows(selected_rows, datasets)
        if not feasible_rows:
            raise InputError(
                f"The rows {format_names(rows)} need annotations of the table's concepts, and "
                f"{get_sheet_path(data)} has none."
            )
        differences = describe_differences(datasets, settings)
        job.resume(compute_job_fingerprint(settings, datasets, {"zero-shot text": table.images}))

        scorer = RowScorer(datasets, job, progress, trust_remote_code)
        scores = {row.name: [scorer.score_zero_shot(row.title)] for row in feasible_rows if row.fit is None}
        for fit in FIT_SETTINGS:
            fit_rows = [row for row in feasible_rows if row.fit == fit]
            for seed in range(settings.seed, settings.seed + seeds):
                for name, row_scores in scorer.score_trained_rows(fit, fit_rows, seed).items():
                    scores.setdefault(name, []).append(row_scores)
        reported_rows = {
            row.name: row
            for row in (*PAPER_ROWS, *selected_rows)
            if row.name in scores or (not rows and settings.preset in row.paper_scores)
        }
        results = build_results_table([*reported_rows.values()], scores, settings, differences)
        markdown = format_markdown(results, str(settings.preset))
        if job.is_writer:
            with job.publish() as staging:
                write_sheet(staging / "results.csv", results)
                write_text(staging / "results.md", markdown)
    return Reproduction(job.directory, results, markdown)


def _select_rows(
    settings: Settings, names: Sequence[str], seed_count: int, models: Sequence[str]
) -> list[PaperRow]:
    """Return the trained rows in `names`, and a row for each zero-shot model with its name as the title."""
    if settings.preset not in PAPER_DATASETS or settings.method != "paper":
        raise InputError(
            'The paper\'s rows need method="paper", and the preset (--preset) of one of its data sets: '
            f"{format_names(PAPER_DATASETS)}."
        )
    if seed_count < 1:
        raise InputError(f"seeds (--seeds) must be 1 or more, got {seed_count}.")
    settings.derive(seed=settings.seed + seed_count - 1)  # validates the last seed
    trained_rows = {row.name: row for row in PAPER_ROWS if row.fit}
    if unknown := [name for name in names if normalize_name(name) not in trained_rows]:
        raise InputError(
            f"Unknown row {format_names(unknown)}. Choose from {format_names(trained_rows)}, or use "
            "zero_shot_models (--zero-shot)."
        )
    if models and not (find_spec("transformers") and find_spec("open_clip")):
        raise InputError(
            "zero_shot_models (--zero-shot) needs an extra. In the toolkit's directory: pip install "
            '".[zero-shot]"'
        )
    selected = [row for name, row in trained_rows.items() if not names or name in map(normalize_name, names)]
    # Reversed, so that "clip", which is a substring of other names, is tried last.
    zero_shot_rows = {row.name: row for row in reversed(PAPER_ROWS) if not row.fit}
    for model in dict.fromkeys(models):
        family = next((name for name in zero_shot_rows if name in normalize_name(Path(model).name)), None)
        row = zero_shot_rows.pop(family) if family else PaperRow(1, model, model, None, {})
        selected.append(replace(row, title=model))
    return selected


def _load_folds(
    data: Sheet, table: PriorTable, layout: Layout | None, skip_unreadable: bool
) -> list[SplitDataset]:
    """Return one split of `data` or, if it is small and has no split of its own, one for each fold."""
    loaded = load_data(data, layout, table)
    diagnosis_indices = set(get_parent_indices(table, [*set(loaded.match_diagnoses(table)) - {""}]))
    parent_indices = zip(table.classes, get_parent_indices(table, table.classes), strict=True)
    classes = [name for name, index in parent_indices if index in diagnosis_indices]
    if len(diagnosis_indices) >= 2 and len(classes) < len(table.classes):
        log.warning(
            f"{get_sheet_path(data)} only has images of {format_names(classes)}, so the table's other "
            "classes are left out."
        )
        table = table.reorder(classes, table.ids)
    loaded = hash_images(align_labels(loaded, table), skip_unreadable)
    manifest = loaded.manifest
    cross_validate = not manifest.has_splits and len(manifest.rows) < MIN_IMAGES_FOR_SINGLE_SPLIT
    folds = range(N_FOLDS) if cross_validate else [None]
    datasets = [split_dataset(loaded, table, fold, score_published_split=True) for fold in folds]
    if not all(len(dataset.scored_indices) for dataset in datasets):
        raise InputError(
            f"{manifest.source} has too few test images to score. Add some, or delete its `split` column."
        )
    ids_by_fold = [set(dataset.table.ids) for dataset in datasets]
    if rare_ids := set.union(*ids_by_fold) - set.intersection(*ids_by_fold):
        raise InputError(
            f"{manifest.source} has {format_names(rare_ids)} too rarely to cross-validate. Merge it with "
            "another concept."
        )
    return datasets


def _filter_feasible_rows(rows: Sequence[PaperRow], datasets: Sequence[SplitDataset]) -> list[PaperRow]:
    """Return the `rows` for which `datasets` have the annotations that they train on or are scored on."""
    has_training_annotations = not any(map(find_unannotated_concepts, datasets))
    has_test_annotations = any(
        pd.notna(dataset.get_concept_labels(dataset.scored_indices)).any() for dataset in datasets
    )
    return [
        row
        for row in rows
        if (has_test_annotations or row.table == 2) and (has_training_annotations or row.fit != "supervised")
    ]
