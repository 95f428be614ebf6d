"""`run`: images, labels and a prior table in; a run directory out."""

import logging
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pcp_priors import Layout, read_table
from pcp_priors.io.files import PathLike, check_output_is_not_input
from pcp_priors.io.tabular import Sheet
from pcp_priors.table_io import TableSource, list_table_warnings
from pcp_train.data.dataset import SplitDataset, prepare_dataset
from pcp_train.data.folds import prepare_folds
from pcp_train.data.layouts import to_sheet_list
from pcp_train.data.loading import LoadedData
from pcp_train.data.splits import find_leaked_rows
from pcp_train.evaluation.folds import Fold
from pcp_train.evaluation.subgroups import check_subgroup_columns
from pcp_train.progress import Progress, ignore_progress, rename_progress
from pcp_train.settings import Settings
from pcp_train.storage.resume import compute_job_fingerprint
from pcp_train.storage.run_directory import list_run_files, open_run_job, write_run
lazy from pcp_train.evaluation.assessment import evaluate_folds
lazy from pcp_train.evaluation.prior_conflicts import audit_priors
lazy from pcp_train.features.pipeline import ExtractedFeatures, extract_training_features
lazy from pcp_train.fitting import DatasetFit, fit_dataset
lazy from pcp_train.metrics.agreement import compute_reader_agreement
lazy from pcp_train.model import ImageClassifier
lazy from pcp_train.reporting.run_report import render_report_files
lazy from pcp_train.training.distributed import DistributedContext

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path  # the run directory
    metrics: dict[str, Any]  # as in metrics.json
    predictions: pd.DataFrame  # as in predictions.csv


def run(
    data: Sheet,
    priors: TableSource,
    out: PathLike,
    settings: Settings | None = None,
    *,
    examples: Sheet | Iterable[Sheet] = (),
    folds: int | None = None,
    by: str | Sequence[str] = (),
    layout: Layout | None = None,
    skip_unreadable: bool = False,
    embed_images: bool = False,
    force: bool = False,
    progress: Progress = ignore_progress,
) -> Run:
    """Train a model, score it on held-out images, and write a run directory.

    Under torchrun or srun, every process calls this function and gets the result. Only the first writes.

    Args:
        data: A manifest, a directory of class directories, or a published data set's directory.
        priors: Anything that `pcp_priors.read_table` takes.
        out: The run directory to write.
        settings: From `choose_settings`. By default, the default method's.
        examples: Sheets of annotated images to learn from.
        folds: Cross-validate in this many folds instead of using one test split. The scores are pooled over
            the folds, and the stored model is trained on all rows.
        by: Manifest columns, such as a site, for each value of which the scores are also reported.
        layout: The manifest's columns and image root.
        skip_unreadable: Continue without missing and damaged images.
        embed_images: Put thumbnails and file names inside the report.
        force: Replace a run or a checkpoint in `out`.
        progress: Called with a task's name, its completed steps and its total steps.

    Returns:
        The run's directory, metrics and held-out predictions.
    """
    directory, settings, layout = Path(out), settings or Settings(), layout or Layout()
    example_sheets = to_sheet_list(examples)
    input_paths = [
        Path(each) for each in (data, priors, *example_sheets) if isinstance(each, str | os.PathLike)
    ]
    for path in list_run_files(directory):
        check_output_is_not_input(path, input_paths)
    with open_run_job(directory, settings, force) as job, _record_warnings() as warnings:
        table = read_table(priors)
        for warning in list_table_warnings(priors):
            log.warning(warning)
        if folds is None:
            loaded, dataset = prepare_dataset(data, table, settings, example_sheets, layout, skip_unreadable)
            fold_datasets: Sequence[SplitDataset] = ()
        else:
            loaded, fold_datasets, dataset = prepare_folds(
                data, table, settings, example_sheets, layout, skip_unreadable, folds
            )
        check_subgroup_columns(dataset.manifest, by)
        job.resume(compute_job_fingerprint(settings, [dataset, *fold_datasets]))

        context = DistributedContext(settings)
        extracted = extract_training_features(
            dataset.files, settings, context, progress, training_indices=dataset.get_split_indices("train")
        )
        fit = fit_dataset(dataset, extracted, settings, job.work_directory / "checkpoint.pt", progress)
        model = fit.estimator.model_
        fold_fits = _fit_folds(dataset, fold_datasets, extracted, settings, job.work_directory, progress) or [
            fit
        ]
        test_folds = [
            (fold_dataset, fold_fit.estimator.model_, fold_fit.features)
            for fold_dataset, fold_fit in zip(fold_datasets or [dataset], fold_fits, strict=True)
        ]

        conflicts, refined_table = audit_priors(dataset, model, fit.estimator.concept_fit_)
        metrics = _describe_run(loaded, dataset, fit, test_folds) | evaluate_folds(test_folds, by)
        metrics["reader_agreement"] = compute_reader_agreement(dataset.reader_labels)
        metrics |= {"doubts": conflicts.to_dict("records"), "warnings": [*dict.fromkeys(warnings)]}
        sheets = {"split.csv": _build_split_sheet(dataset), **_build_prediction_sheets(test_folds)}
        if len(conflicts):
            sheets["doubts.csv"] = conflicts
        if job.is_writer:
            metadata = {
                "data": None if isinstance(data, pd.DataFrame) else str(Path(data).absolute()),
                "examples": [
                    str(Path(each).absolute())
                    for each in example_sheets
                    if not isinstance(each, pd.DataFrame)
                ],
                "layout": loaded.layout.to_record(),
                "priors_recounted": dataset.recounted,
                "skipped_as_unreadable": loaded.skipped,
                "embedded_on": {
                    "device": context.device.type,
                    "dtype": str(context.dtype).removeprefix("torch."),
                },
                "processes": context.world_size,
            }
            backbones = [fold_fit.backbone for fold_fit in fold_fits]
            report = render_report_files(test_folds, model.table, metrics, embed_images, backbones)
            refined = refined_table if dataset.is_example.any() else None
            write_run(job, ImageClassifier(fit.backbone, model), metadata, sheets, metrics, report, refined)
    return Run(directory, metrics, sheets["predictions.csv"])


def _fit_folds(
    dataset: SplitDataset,
    fold_datasets: Sequence[SplitDataset],
    extracted: ExtractedFeatures,
    settings: Settings,
    work_directory: Path,
    progress: Progress,
) -> list[DatasetFit]:
    if settings.sensitivity is not None:  # the rarest class may differ between folds
        settings = settings.derive(positive=dataset.get_positive_class(settings))
    fits = []
    for number, fold_dataset in enumerate(fold_datasets, 1):
        fold_progress = rename_progress(progress, f"{{}} (fold {number})")
        fits.append(
            fit_dataset(
                fold_dataset, extracted, settings, work_directory / f"fold-{number}.pt", fold_progress
            )
        )
        progress("Fitting folds", number, len(fold_datasets))
    return fits


@contextmanager
def _record_warnings() -> Iterator[list[str]]:
    """Collect the warnings that this thread logs in either package."""
    messages: list[str] = []
    thread_id = threading.get_ident()

    class Recorder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread_id:
                messages.append(record.getMessage())

    recorder = Recorder(logging.WARNING)
    loggers = [logging.getLogger(package) for package in ("pcp_priors", "pcp_train")]
    for logger in loggers:
        logger.addHandler(recorder)
    try:
        yield messages
    finally:
        for logger in loggers:
            logger.removeHandler(recorder)


def _describe_run(
    loaded: LoadedData, dataset: SplitDataset, fit: DatasetFit, test_folds: Sequence[Fold]
) -> dict[str, Any]:
    """Return the part of metrics.json that is not a score."""
    rows, model, history = dataset.manifest.rows, fit.estimator.model_, fit.estimator.concept_fit_.history
    return {
        "method": model.settings.method,
        "classifier": model.settings.classifier if model.predicts_concepts else None,
        "finetuned": model.settings.finetune,
        "images": {
            **{split: int(rows["split"].eq(split).sum()) for split in ("train", "val", "test")},
            "examples": int(dataset.is_example.sum()),
            "scored": sum(len(fold.scored_indices) for fold, *_ in test_folds),
            "unreadable": len(loaded.skipped),
        },
        "folds": len(test_folds) if len(test_folds) > 1 else None,
        "grouping": dataset.grouping,
        "leaks": {split: int(find_leaked_rows(rows, split).sum()) for split in ("val", "test")},
        "diagnoses_left_out": dict(loaded.left_out),
        "loss_by_epoch": history.loss,
        "validation_loss_by_epoch": history.validation_loss,
        "kept_epoch": history.kept_epoch,
    }


def _build_split_sheet(dataset: SplitDataset) -> pd.DataFrame:
    rows = dataset.manifest.rows
    return rows[["image", "label", "split"]].assign(
        sha256=rows["digest"], example=np.where(dataset.is_example, "yes", "no")
    )


def _build_prediction_sheets(test_folds: Sequence[Fold]) -> dict[str, pd.DataFrame]:
    """Return predictions.csv, with every test row in the manifest's order, and V-IP's questions.csv."""
    frames, question_frames = [], []
    for fold_number, (dataset, model, features) in enumerate(test_folds, 1):
        rows = dataset.manifest.rows
        test_indices = np.flatnonzero(rows["split"].eq("test"))
        image_names = rows["image"].iloc[test_indices]
        prediction = model.predict(features[test_indices])
        frame = prediction.to_frame().set_axis(test_indices)
        frame.insert(0, "image", image_names.tolist())
        if len(test_folds) > 1:
            frame[model.table.get_unique_heading("fold")] = fold_number
        frames.append(frame)
        if (questions := prediction.build_question_frame(image_names)) is not None:
            question_frames.append(questions)
    sheets = {"predictions.csv": pd.concat(frames).sort_index().reset_index(drop=True)}
    if question_frames:
        sheets["questions.csv"] = pd.concat(question_frames, ignore_index=True)
    return sheets
