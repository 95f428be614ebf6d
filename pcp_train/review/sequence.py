"""The order in which a reader sees the images: informative training images, mixed with held-out ones."""

import hashlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from pcp_priors.text import get_indices
from pcp_train.data.examples import VERIFICATION_PURPOSE
from pcp_train.hierarchy import get_diagnoses
from pcp_train.methods.active_learning import select_annotation_batch
from pcp_train.methods.class_statistics import ClassStatistics, compute_class_statistics
from pcp_train.methods.prior_update import update_priors
from pcp_train.progress import Progress
from pcp_train.review.answers import Annotation, AnswerStore, encode_annotations
from pcp_train.review.errors import NotFoundError, TaskPendingError
from pcp_train.review.reviewed_run import ReviewedRun
from pcp_train.review.worker import Worker

VERIFICATION_FRACTION = 1 / 3
MAX_CANDIDATES = 10_000  # training images; bounds the start-up time and the time of each selection
BLOCK_SIZE = 10  # training images whose classes are shuffled: a fixed rotation would reveal the diagnosis


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """The readable training images that selection chooses from."""

    rows: pd.DataFrame
    classes: list[str]  # by the label indices of `statistics`
    statistics: ClassStatistics


class AnnotationSequence:
    """One reader's sequence of images. A position counts from 0. Thread-safe.

    Args:
        run: The run under review.
        store: The answers so far, of all readers.
        reader: The reader's name.
        worker: Loads the features of a large training set. Until then, its images are chosen at random.
        progress: Called while training images are embedded.
    """

    def __init__(
        self, run: ReviewedRun, store: AnswerStore, reader: str, worker: Worker, progress: Progress
    ) -> None:
        self.run = run
        self.store = store
        self.reader = reader
        annotations = store.list_annotations()
        known = run.indices_by_digest
        self._digests = [*dict.fromkeys(each.digest for each in annotations if each.reader == reader)]
        self._digests = [digest for digest in self._digests if digest in known]
        # An image in the examples sheet is never held out, even if the run was replaced and split anew.
        example_digests = {each.digest for each in annotations if not each.is_verification}
        held_out = set(run.rows.loc[run.is_held_out, "digest"]) - example_digests
        self.reserve = sorted(held_out.difference(run.original_examples.index), key=self.compute_key)
        self._reserve_set = frozenset(self.reserve)
        self._selection_lock = threading.Lock()

        rows = run.rows[run.is_training].sort_values(["digest", "label"]).drop_duplicates("digest")
        is_large = len(rows) > MAX_CANDIDATES
        if is_large:
            rows = rows.groupby("label").head(MAX_CANDIDATES // rows["label"].nunique())
        self._candidate_rows = rows
        self._worker = worker
        self._pool = None if is_large else self._load_pool(progress)

    def compute_key(self, digest: str) -> str:
        """Return an id for the image with `digest`, which reveals nothing without the store's seed."""
        return hashlib.sha256(f"{self.store.seed}:{digest}".encode()).hexdigest()[:32]

    def get_current_position(self) -> int:
        """Return the position of the first image that the reader has not finished."""
        annotations = self._get_own_annotations()
        finished = {digest for digest, each in annotations.items() if each.is_finished}
        positions = (position for position, digest in enumerate(self._digests) if digest not in finished)
        return next(positions, len(self._digests))

    def get_digest(self, position: int) -> str:
        """Return the digest of the image at `position`. Raises `NotFoundError` if none is assigned yet."""
        if position >= len(self._digests):
            raise NotFoundError
        return self._digests[position]

    def describe_item(self, position: int) -> dict[str, Any]:
        """Return all that the annotation page may know about `position`. `key` is None after the last image.

        Raises:
            NotFoundError: `position` is more than one past the current position.
        """
        if position >= len(self._digests):
            if position > self.get_current_position() + 1:
                raise NotFoundError
            with self._selection_lock:
                while position >= len(self._digests) and (digest := self._select_next_image()):
                    self._digests.append(digest)
        if position >= len(self._digests):
            return {"position": position, "key": None, "answers": {}}
        digest = self._digests[position]
        annotation = self._get_own_annotations().get(digest)
        answers = dict(annotation.answers) if annotation else {}
        return {"position": position, "key": self.compute_key(digest), "answers": answers}

    def save_answers(self, position: int, changes: Mapping[str, str], is_finished: bool) -> None:
        """Save answers for the image at `position`. See `AnswerStore.save_answers` for the rest."""
        run, digest = self.run, self.get_digest(position)
        index = run.indices_by_digest[digest]
        is_verification = not run.is_training[index]
        details = {"image": str(run.get_file(index)[0].absolute())}
        if is_verification:
            details["label"] = get_diagnoses(run.table)[run.diagnosis_labels[index]]
            details |= {str(name): ids.iloc[index] for name, ids in run.manifest.identifiers.items()}
            details[run.table.get_unique_heading("purpose")] = VERIFICATION_PURPOSE
        self.store.save_answers(
            Annotation(digest, self.reader, is_verification), changes, is_finished, details
        )

    def list_training_annotations(self) -> list[Annotation]:
        """Return all readers' rows of the examples sheet that label a training image."""
        indices = self.run.indices_by_digest
        return [
            each
            for each in self.store.list_annotations()
            if not each.is_verification and each.has_labels and each.digest in indices
            if self.run.is_training[indices[each.digest]]
        ]

    def list_verification_annotations(self) -> list[Annotation]:
        """Return all readers' finished rows of the verification sheet that label a held-out image."""
        return [
            each
            for each in self.store.list_annotations()
            if each.is_verification and each.is_finished and each.has_labels
            if each.digest in self._reserve_set
        ]

    def find_hidden_digests(self) -> set[str]:
        """Return the images that other screens must hide: held-out or assigned, and not yet answered."""
        annotations = self._get_own_annotations()
        answered = {digest for digest, each in annotations.items() if each.is_finished and each.answers}
        return {*self.reserve, *self._digests} - answered

    def _get_own_annotations(self) -> dict[str, Annotation]:
        return {each.digest: each for each in self.store.list_annotations() if each.reader == self.reader}

    def _load_pool(self, progress: Progress) -> CandidatePool:
        features, is_readable = self.run.extract_features(self._candidate_rows.index.to_numpy(), progress)
        rows = self._candidate_rows[is_readable]
        labels, classes = pd.factorize(rows["label"], sort=True)
        seed = self.run.predictor.model.settings.seed
        statistics = compute_class_statistics(torch.from_numpy(features), torch.from_numpy(labels), seed)
        return CandidatePool(rows, [*classes], statistics)

    def _select_next_image(self) -> str | None:
        rng = np.random.default_rng([self.store.seed, len(self._digests)])
        # Both are always selected, so that the response time does not depend on which is used.
        assigned = set(self._digests)
        held_out = next((digest for digest in self.reserve if digest not in assigned), None)
        training = self._select_training_image(rng)
        if rng.random() < VERIFICATION_FRACTION:
            return held_out or training
        return training or held_out

    def _select_training_image(self, rng: np.random.Generator) -> str | None:
        try:
            pool = self._pool or self._worker.get_result(
                ("pool",), partial(self._load_pool, self._worker.report_progress)
            )
        except TaskPendingError:
            used = {*self._digests, *(each.digest for each in self.store.list_annotations())}
            return min(set(self._candidate_rows["digest"]) - used, key=self.compute_key, default=None)
        run, statistics, digests = self.run, pool.statistics, pool.rows["digest"]
        labels = run.merge_examples(encode_annotations(self.list_training_annotations(), run.table))
        finished = [digest for digest, each in self._get_own_annotations().items() if each.is_finished]
        is_labeled = digests.isin(labels.index) | pool.rows["example"].eq("yes")
        # An assigned image counts as annotated. A skipped one is not a candidate, and has taught nothing.
        is_kept = (is_labeled | ~digests.isin(finished)).to_numpy()
        is_annotated = (is_labeled | digests.isin(self._digests)).to_numpy()[is_kept]
        if is_annotated.all():
            return None
        table = update_priors(run.table, *run.count_examples(labels))
        kept = torch.from_numpy(np.flatnonzero(is_kept))
        statistics = replace(statistics, labels=statistics.labels[kept], offsets=statistics.offsets[kept])
        batch = select_annotation_batch(
            statistics,
            torch.from_numpy(table.priors[get_indices(pool.classes, table.classes)]),
            torch.from_numpy(is_annotated),
            BLOCK_SIZE - int(is_annotated.sum()) % BLOCK_SIZE,
        )
        # Draw one of the block's remaining classes, and take its most informative image.
        classes = statistics.labels[batch].tolist()
        return str(digests.iloc[int(kept[batch[classes.index(rng.choice(classes))]])])
