"""`noise`: refits the model on perturbed prior tables, to measure how much prior error it tolerates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product, zip_longest
from pathlib import Path

import numpy as np

from pcp_priors import InputError, Layout, PriorTable, perturb, read_table
from pcp_priors.io.files import PathLike, write_text
from pcp_priors.io.tabular import Sheet, write_sheet
from pcp_priors.perturbation import KINDS
from pcp_priors.table_io import TableSource, get_table_name
from pcp_priors.text import format_names
from pcp_priors.validation.consistency import align_table
from pcp_train.cluster import get_cluster_info
from pcp_train.data.dataset import SplitDataset, adapt_table, prepare_dataset
from pcp_train.data.held_out import exclude_training_overlap, load_evaluation_data
from pcp_train.experiments.noise_results import (
    BASELINE_KIND,
    COMPARISON_PREFIX,
    SENSITIVITY_DELTA,
    UNCERTAINTY_KIND,
    EvaluationSet,
    NoiseStudy,
    NoiseTrial,
    build_cell_frame,
    build_fit_table,
    compute_tolerances,
    format_conclusion,
)
from pcp_train.experiments.uncertainty import sample_scenarios
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import METHODS, Settings
from pcp_train.storage.resume import OutputSpec, compute_job_fingerprint, open_job
lazy from pcp_train.experiments.noise_fits import NoiseFitter
lazy from pcp_train.reporting.noise_report import render_noise_report

LEVELS = (0.1, 0.2, 0.4, 0.7, 1.0)
NOISE_OUTPUT = OutputSpec(
    ("report.html", "noise.csv", "cells.csv", "uncertainty.csv"), "fits", is_incremental=True
)


def noise(
    data: Sheet,
    priors: TableSource,
    out: PathLike,
    settings: Settings | None = None,
    *,
    kinds: Sequence[str] = KINDS,
    levels: Sequence[float] = LEVELS,
    seeds: int = 3,
    draws: int = 20,
    compare: Iterable[TableSource] = (),
    eval_data: Sheet | None = None,
    examples: Sheet | Iterable[Sheet] = (),
    layout: Layout | None = None,
    skip_unreadable: bool = False,
    force: bool = False,
    progress: Progress = ignore_progress,
) -> NoiseStudy:
    """Refit on a perturbed table for each kind, level and seed. Finished fits in `out` are reused.

    Args:
        data: A manifest or a data directory.
        priors: The prior table.
        out: The output directory.
        settings: As for `run`, without fine-tuning.
        kinds: Kinds of noise, as for `perturb`.
        levels: Levels of noise, from 0 to 1.
        seeds: The number of seeds for each kind and level, counted from `settings.seed`.
        draws: The number of tables to draw from the cells' own uncertainty, where that is known.
        compare: Further tables to fit, with the classes and concepts of `priors`.
        eval_data: Data to score on, in place of the test split.
        examples: Sheets of annotations to learn from.
        layout: The manifest's columns, where they are not detected.
        skip_unreadable: Leaves out images that cannot be read.
        force: Deletes fits in `out` that have other settings or inputs.
        progress: Called after each step.

    Returns:
        The content of the files in `out`.
    """
    settings = settings or Settings()
    table = read_table(priors)
    _validate_options(settings, table, kinds, levels, seeds, draws)
    compared_tables = _read_compared_tables(compare, table, get_table_name(priors))
    with open_job(Path(out), NOISE_OUTPUT, settings, force) as job:
        _, dataset = prepare_dataset(data, table, settings, examples, layout, skip_unreadable)
        evaluation_set = _load_evaluation_set(dataset, eval_data, skip_unreadable, compared_tables.values())
        trials = _build_trials(dataset, compared_tables, kinds, levels, settings.seed, seeds)
        table = dataset.table
        scenarios = sample_scenarios(table, draws, settings.seed)
        trials += [
            NoiseTrial(UNCERTAINTY_KIND, scenario.model_error, settings.seed, replace(table, priors=drawn))
            for scenario in scenarios
            for drawn in scenario.priors[:draws]
        ]
        job.resume(compute_job_fingerprint(settings, [dataset], {"images to score": evaluation_set.digest}))

        fitter = NoiseFitter(dataset, evaluation_set, job, progress)
        all_fits = build_fit_table(trials, fitter.fit_trials(trials), table, settings.method)
        is_drawn = all_fits["kind"].eq(UNCERTAINTY_KIND)
        fits = all_fits[~is_drawn]
        uncertainty = all_fits[is_drawn].drop(columns="kind").rename(columns={"level": "model_error"})
        uncertainty = uncertainty.reset_index(drop=True)
        shifted_priors = [table.priors - SENSITIVITY_DELTA, table.priors + SENSITIVITY_DELTA]
        cell_columns = {"images_changed": fitter.rank_cells(shifted_priors)}
        if scenarios:
            low, high = scenarios[-1].cell_intervals
            cell_columns |= {"low": low, "high": high, "uncertainty_cost": fitter.rank_cells([low, high])}
        cells = build_cell_frame(table, cell_columns)
        conclusion = format_conclusion(fits, uncertainty)
        result = NoiseStudy(job.directory, fits, cells, compute_tolerances(fits), conclusion, uncertainty)

        with job.publish() as staging:
            write_sheet(staging / "noise.csv", fits)
            write_sheet(staging / "cells.csv", cells)
            if scenarios:
                write_sheet(staging / "uncertainty.csv", uncertainty)
            write_text(
                staging / "report.html", render_noise_report(result, settings, len(evaluation_set.labels))
            )
    return result


def _validate_options(
    settings: Settings,
    table: PriorTable,
    kinds: Sequence[str],
    levels: Sequence[float],
    seed_count: int,
    draw_count: int,
) -> None:
    if not settings.method_spec.uses_priors:
        methods = " or ".join(name for name, spec in METHODS.items() if spec.uses_priors)
        raise InputError(f"Method {format_names([settings.method])} reads no table. Choose {methods}.")
    if settings.finetune or get_cluster_info().world_size > 1:
        raise InputError(
            "A noise study shares one set of frozen features. Run it in one process, without finetune."
        )
    if seed_count < 1 or not len(kinds) or not len(levels):
        raise InputError("A noise study needs a kind, a level, and seeds (--seeds) of 1 or more.")
    if draw_count < 0:
        raise InputError(f"draws (--draws) must be 0 or more, got {draw_count}.")
    settings.derive(seed=settings.seed + seed_count - 1)  # validates the last seed
    for kind, level in zip_longest(kinds, levels):
        perturb(table, KINDS[0] if kind is None else kind, level or 0)


def _read_compared_tables(
    sources: Iterable[TableSource], reference: PriorTable, reference_name: str
) -> dict[str, PriorTable]:
    tables: dict[str, PriorTable] = {}
    for source in sources:
        table = align_table(read_table(source), reference, get_table_name(source), reference_name)
        name = Path(get_table_name(source)).name
        tables[f"{name} ({len(tables) + 1})" if name in tables else name] = table
    return tables


def _load_evaluation_set(
    dataset: SplitDataset,
    eval_data: Sheet | None,
    skip_unreadable: bool,
    compared_tables: Iterable[PriorTable],
) -> EvaluationSet:
    if eval_data is None:
        if not len(dataset.scored_indices):
            raise InputError(
                f"{dataset.manifest.source} has no test images to score. Add some, or give eval_data "
                "(--eval-data)."
            )
        manifest = dataset.manifest.select_rows(dataset.manifest.rows["scored"])
        return EvaluationSet.from_manifest(manifest, manifest.rows["label"], dataset)
    training = dataset.manifest.select_rows(dataset.manifest.rows["split"].ne("test"))
    loaded = load_evaluation_data(eval_data, None, [dataset.table], skip_unreadable)
    held_out = exclude_training_overlap(
        loaded, set(training.rows["digest"]), [dataset.table, *compared_tables], [training]
    )
    return EvaluationSet.from_manifest(held_out.manifest, held_out.match_diagnoses(dataset.table), dataset)


def _build_trials(
    dataset: SplitDataset,
    compared_tables: Mapping[str, PriorTable],
    kinds: Sequence[str],
    levels: Sequence[float],
    first_seed: int,
    seed_count: int,
) -> list[NoiseTrial]:
    table = dataset.table
    comparisons = {
        COMPARISON_PREFIX + name: adapt_table(other, dataset) for name, other in compared_tables.items()
    }
    trials = []
    for seed in range(first_seed, first_seed + seed_count):
        trials.append(NoiseTrial(BASELINE_KIND, 0, seed, table))
        trials += [NoiseTrial(kind, np.nan, seed, other) for kind, other in comparisons.items()]
        for kind, level in product(dict.fromkeys(kinds), sorted(set(levels))):
            trials.append(NoiseTrial(kind, level, seed, perturb(table, kind, level, seed)))
    return trials
