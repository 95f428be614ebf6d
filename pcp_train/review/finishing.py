"""Trains a new run on the answers, with the split and the settings of the run under review."""

import itertools
import logging
import os
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pcp_priors import InputError, Layout
from pcp_priors.io.tabular import write_sheet
from pcp_priors.manifest.layout import NO_COLUMN
from pcp_train.methods.prior_update import find_prior_conflicts, update_priors
from pcp_train.review.answers import CANNOT_TELL, encode_annotations
from pcp_train.review.sequence import AnnotationSequence
from pcp_train.review.worker import Worker
from pcp_train.settings import Settings
lazy from pcp_train.workflows import train

log = logging.getLogger(__name__)

RUN_SUFFIX = "-reviewed"


class Finisher:
    """Writes new runs from the answers of `sequence`, one at a time, through `worker`."""

    def __init__(self, sequence: AnnotationSequence, worker: Worker) -> None:
        self._sequence = sequence
        self._run = sequence.run
        self._worker = worker
        self._lock = threading.Lock()
        self._future: Future[Path] | None = None

    def describe_state(self) -> dict[str, Any]:
        """Return the content of the finish screen."""
        run, sequence = self._run, self._sequence
        labels = encode_annotations(sequence.list_training_annotations(), run.table)
        notice = None
        if not run.takes_examples:
            notice = (
                f'The method "{run.predictor.model.settings.method}" does not learn from examples. The new '
                f'run uses the default method, "{Settings.method}", with the same backbone, not fine-tuned.'
            )
        state = {
            "training_count": len(labels),
            "verified_count": len({each.digest for each in sequence.list_verification_annotations()}),
            "conflicts": self._list_conflicts(run.merge_examples(labels)),
            "blocker": self._get_blocker(),
            "notice": notice,
            "answers_directory": str(sequence.store.directory.absolute()),
            "output_directory": str(self._choose_output_directory()),
        }
        future = self._future
        if future is None:
            return state | {"status": "idle"}
        if not future.done():
            return state | {"status": "running", "progress": self._worker.status}
        if error := future.exception():
            return state | {"status": "failed", "error": str(error)}
        directory = future.result()
        return state | {"status": "done", "run": str(directory), "report": str(directory / "report.html")}

    def start_run(self) -> None:
        """Start training a new run, unless one is in progress."""
        if blocker := self._get_blocker():
            raise InputError(blocker)
        with self._lock:
            if self._future is None or self._future.done():
                self._worker.discard_tasks(lambda key: key == ("finish",))
                self._future = self._worker.submit_task(("finish",), self._write_run)

    def _get_blocker(self) -> str | None:
        if not self._sequence.list_training_annotations():
            return "There are no training answers to learn from yet. Annotate some images first."
        return self._run.refit_error

    def _list_conflicts(self, labels: pd.DataFrame) -> list[dict[str, Any]]:
        table = self._run.table
        positive, annotated = self._run.count_examples(labels)
        updated = update_priors(table, positive, annotated).priors
        return [
            {
                "class": table.classes[label],
                "concept": table.ids[concept],
                "prior": table.priors[label, concept],
                "positive": positive[label, concept],
                "annotated": annotated[label, concept],
                "refined": updated[label, concept],
            }
            for label, concept in np.argwhere(find_prior_conflicts(table.priors, positive, annotated))
        ]

    def _choose_output_directory(self) -> Path:
        """Return the first unused name beside the answers directory."""
        parent = self._sequence.store.directory.resolve().parent
        name = self._run.directory.resolve().name + RUN_SUFFIX
        paths = (parent / (name if number == 1 else f"{name}-{number}") for number in itertools.count(1))
        return next(path for path in paths if not path.exists())

    def _write_run(self) -> Path:
        run, directory = self._run, self._choose_output_directory()
        paths = run.rows["path"]
        is_unreadable = run.rows.index.isin([*run.image_errors]) | ~paths.map(Path.exists)
        # The new run's config refers to these copies, so it stays reproducible when the answers change.
        inputs = self._sequence.store.directory.absolute() / "inputs" / directory.name
        unreadable_digests = set(run.rows.loc[is_unreadable, "digest"])
        annotations = self._sequence.list_training_annotations()
        examples = [each.cells for each in annotations if each.digest not in unreadable_digests]
        write_sheet(inputs / "examples.csv", pd.DataFrame(examples, dtype=object))
        manifest, layout = self._build_manifest()
        write_sheet(inputs / "manifest.csv", manifest)
        settings = run.predictor.model.settings
        if not run.takes_examples:
            settings = settings.derive(method=Settings.method, finetune=False)
        train.run(
            inputs / "manifest.csv",
            run.table,
            directory,
            settings.derive(device=str(run.predictor.extractor.device)),
            examples=[*run.example_sheets, inputs / "examples.csv"],
            folds=run.metrics.get("folds"),
            by=self._list_subgroup_columns(),
            layout=layout,
            skip_unreadable=bool(unreadable_digests),
            progress=self._worker.report_progress,
        )
        log.info(f"Wrote {directory}. Its report is {directory / 'report.html'}.")
        return directory

    def _list_subgroup_columns(self) -> list[str]:
        return [name for name in self._run.metrics.get("by") or () if name in self._run.manifest.metadata]

    def _build_manifest(self) -> tuple[pd.DataFrame, Layout]:
        """Return the run's data with its split made explicit, so that held-out images stay held out."""
        run = self._run
        paths = [path.absolute() for path in run.rows["path"]]
        root = Path(os.path.commonpath({path.parent for path in paths}))
        sheet = pd.DataFrame({"image": [path.relative_to(root).as_posix() for path in paths]})
        subtypes = {each.name for each in run.table.vocabulary.diagnoses if each.parent and ":" in each.name}
        is_subtype = run.rows["label"].isin(subtypes)
        parts = run.rows["label"].str.partition(":")
        sheet["label"] = parts[0].where(is_subtype, run.rows["label"])
        subtype_column = run.table.get_unique_heading("subtype") if is_subtype.any() else None
        if subtype_column:
            sheet[subtype_column] = parts[2].where(is_subtype, "")
        if not run.metrics.get("folds"):
            sheet["split"] = run.rows["split"]
        identifiers = run.manifest.identifiers
        subgroups = run.manifest.metadata[self._list_subgroup_columns()]
        sheet = pd.concat([sheet, identifiers, self._build_annotations(), subgroups], axis=1)
        detects_patients = Layout.from_record(run.config["layout"]).detects_patients
        layout = Layout(
            image_column="image",
            label_column="label",
            image_root=root,
            patient_columns=tuple(identifiers.columns) if detects_patients else (NO_COLUMN,),
            subtype_column=subtype_column,
        )
        return sheet.loc[:, ~sheet.columns.duplicated()], layout

    def _build_annotations(self) -> pd.DataFrame:
        """Return the data's own annotations or, if no test image has any, the verification answers too."""
        run = self._run
        annotations = run.manifest.annotations
        test_labels = run.dataset.get_concept_labels(np.flatnonzero(run.is_held_out))
        # A table that was counted from images could be recounted from the added, mostly empty columns.
        is_counted = bool(run.table.provenance and run.table.provenance.images)
        rows = self._sequence.list_verification_annotations()
        if not rows or is_counted or not np.isnan(test_labels).all():
            return annotations
        answers = pd.DataFrame([each.answers for each in rows], [each.digest for each in rows], dtype=object)
        by_digest = answers.mask(answers.eq(CANNOT_TELL)).groupby(level=0)
        agreed = by_digest.first().where(by_digest.nunique().eq(1))
        return agreed.reindex(run.digests).reset_index(drop=True).combine_first(annotations)
