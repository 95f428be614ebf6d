"""The content of the case and concept screens."""

import secrets
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pcp_priors import InputError
from pcp_priors.io.files import compute_sha256
from pcp_priors.text import get_indices
from pcp_priors.validation.identifiability import compute_identifiability
from pcp_train.concept_maps import ConceptMaps
from pcp_train.hierarchy import get_diagnoses
from pcp_train.metrics.reliability import MEANINGS, ConceptReliability
from pcp_train.outputs import Features, Labels
from pcp_train.review.errors import NotFoundError
from pcp_train.review.predictions import RunPredictions, get_run_predictions
from pcp_train.review.sequence import AnnotationSequence
from pcp_train.review.verification import Verifier
from pcp_train.review.worker import Worker
lazy from pcp_train.reporting.explanation import format_caveats, select_lines, sum_other_terms

PAGE_SIZE = 48
CONCEPT_SAMPLE_COUNT = 20  # images, at evenly spaced ranks
MAX_STORED_UPLOADS = 8
MAP_SIZE = 384  # pixels
# Blue and orange stay distinct with every common color vision deficiency.
MAP_COLORS = np.array([(0, 140, 255), (255, 130, 0)], np.uint8)  # against and for
MAX_MAP_OPACITY = 0.7


@dataclass(frozen=True)
class CaseQuery:
    """Filters and an order. A class is an index into the diagnoses, and a concept into the table's ids."""

    label: int | None = None
    concept: int | None = None  # predicted to be present
    only_mistakes: bool = False
    order: str = "least_confident"
    page: int = 0


@dataclass(frozen=True)
class Upload:
    path: Path
    features: Features  # (1, n_features)


class Browser:
    """Shows the predictions of the run under review, except for the images that `sequence` hides.

    A case id is an image index, or the id of an upload. An unknown or hidden id raises `NotFoundError`.
    """

    def __init__(self, sequence: AnnotationSequence, verifier: Verifier, worker: Worker) -> None:
        self._sequence = sequence
        self._run = sequence.run
        self._verifier = verifier
        self._worker = worker
        self._upload_directory = tempfile.TemporaryDirectory(prefix="pcp-review-")
        self._uploads: dict[str, Upload] = {}
        self._upload_lock = threading.Lock()
        self._get_maps = lru_cache(MAX_STORED_UPLOADS)(self._compute_maps)

    def close(self) -> None:
        """Delete the uploaded files."""
        self._upload_directory.cleanup()

    def list_cases(self, query: CaseQuery) -> dict[str, Any]:
        """Return one page of the cases that match `query`."""
        predictions, labels = self._get_predictions(), self._run.diagnosis_labels
        is_selected = self._find_visible_images()
        hidden_count = int((~is_selected & predictions.is_readable).sum())
        sort_keys: dict[str, NDArray[np.floating]] = {
            "least_confident": predictions.confidences,
            "most_confident": -predictions.confidences,
            "most_unusual": -predictions.ood_scores,
        }
        if query.order not in sort_keys:
            raise NotFoundError
        if query.label is not None:
            is_selected &= labels == query.label
        if query.only_mistakes:
            is_selected &= labels != predictions.labels
        if query.concept is not None:
            self._check_concept(query.concept)
            is_selected &= predictions.concept_answers[:, query.concept]
        indices = np.flatnonzero(is_selected)
        indices = indices[sort_keys[query.order][indices].argsort(stable=True)]
        page = indices[query.page * PAGE_SIZE :][:PAGE_SIZE]
        return {
            "count": len(indices),
            "hidden_count": hidden_count,
            "page_size": PAGE_SIZE,
            "cases": self._describe_images(page),
        }

    def describe_concept(self, concept: int, label: int | None) -> dict[str, Any]:
        """Describe the concept at index `concept`, with images of the diagnosis at index `label`.

        If `label` is None, it is the diagnosis in which the concept's scores vary most.
        """
        self._check_concept(concept)
        run, table = self._run, self._run.table
        scores = self._get_predictions().concept_probabilities[:, concept]
        is_visible = self._find_visible_images()
        if label is None:
            labels = run.diagnosis_labels[is_visible]
            label = int(
                max(set(labels), key=lambda each: scores[is_visible][labels == each].std(), default=0)
            )
        indices = np.flatnonzero(is_visible & (run.diagnosis_labels == label))
        ranked = indices[scores[indices].argsort(stable=True)]
        ranks = np.linspace(0, len(ranked) - 1, min(len(ranked), CONCEPT_SAMPLE_COUNT)).round().astype(int)
        concept_id = table.ids[concept]
        reliability = ConceptReliability(run.metrics["trust"][concept_id])
        source = "the run's test annotations"
        if reliability is ConceptReliability.UNCHECKED and (
            scorer := self._verifier.score_model(run.predictor.model)
        ):
            reliability = ConceptReliability(scorer.build_full_record()["trust"][concept_id])
            source = "the held-out answers given here"
        confounded = next((ids for ids in compute_identifiability(table).confounded if concept_id in ids), ())
        return {
            "label": label,
            "count": len(indices),
            "priors": [*zip(table.classes, table.priors[:, concept].tolist(), strict=True)],
            "reliability": {"name": reliability.value, "meaning": MEANINGS[reliability], "source": source},
            "confounded": [
                index
                for index in get_indices(confounded, table.ids)
                if table.concepts[index].column != table.concepts[concept].column
            ],
            "cases": [
                case | {"score": float(scores[case["id"]])} for case in self._describe_images(ranked[ranks])
            ],
        }

    def explain_case(self, case_id: str, corrections: Mapping[str, str]) -> dict[str, Any]:
        """Explain the case `case_id` with `corrections`, answers by column. Nothing is saved."""
        run, table = self._run, self._run.table
        if upload := self._uploads.get(case_id):
            features, case = upload.features, None
        else:
            index = self._resolve_index(case_id)
            features = self._get_predictions().features[[index]]
            case = self._describe_images(np.array([index]))[0] | {"name": run.rows["image"].iloc[index]}
        explanation = run.predictor.explain_features(features, corrections)
        present = {reason.concept for reason in explanation.reasons if reason.answer == "yes"}
        asked = {line.variable for line in explanation.lines}
        answers = {}
        for variable in table.variables:
            is_present = [table.ids[member] in present for member in variable.members]
            if variable.column in asked and (any(is_present) or explanation.score is not None):
                answers[variable.column] = table.get_answer_names(variable)[[*is_present, True].index(True)]
        main_lines = set(select_lines(explanation))
        fields = "label probability class_probabilities column against label_before score ood_score".split()
        return {name: getattr(explanation, name) for name in [*fields, "out_of_distribution"]} | {
            "case": case,
            "lines": [asdict(line) | {"is_main": line in main_lines} for line in explanation.lines],
            "answers": answers,
            "other_terms": [*sum_other_terms(explanation).items()],
            "caveats": format_caveats(explanation),
        }

    def render_case(self, case_id: str, max_size: int | None) -> Image.Image:
        """Render the image of `case_id`, with no side longer than `max_size`."""
        if upload := self._uploads.get(case_id):
            return self._run.predictor.render_image(upload.path, max_size)
        return self._run.render_image(self._resolve_index(case_id), max_size)

    def render_map(self, case_id: str, concept: int) -> Image.Image:
        """Render the map of the concept at index `concept` for `case_id`, as a translucent overlay."""
        self._check_concept(concept)
        upload = self._uploads.get(case_id)
        path = upload.path if upload else self._run.get_file(self._resolve_index(case_id))[0]
        evidence = self._get_maps(path)[self._run.table.ids[concept]]
        magnitudes = np.abs(evidence) / max(float(np.abs(evidence).max()), 1e-12)
        opacity = (255 * MAX_MAP_OPACITY * magnitudes).astype(np.uint8)
        return Image.fromarray(np.dstack([MAP_COLORS[(evidence > 0).astype(int)], opacity]))

    def add_upload(self, content: bytes) -> str:
        """Embed the image file `content`, and return its case id. Only the latest uploads are kept."""
        if compute_sha256(content) in self._sequence.find_hidden_digests():
            raise InputError("This image is hidden until it is answered in Annotate.")
        case_id = f"upload-{secrets.token_hex(8)}"
        path = Path(self._upload_directory.name, case_id)
        path.write_bytes(content)
        try:
            upload = Upload(path, self._run.predictor.extract_features([path]))
        except InputError as error:
            path.unlink()
            raise InputError(str(error).replace(str(path), "the dropped file")) from error
        with self._upload_lock:
            self._uploads[case_id] = upload
            if len(self._uploads) > MAX_STORED_UPLOADS:
                self._uploads.pop(next(iter(self._uploads))).path.unlink()
        return case_id

    def _check_concept(self, concept: int) -> None:
        if concept >= len(self._run.table.ids):
            raise NotFoundError

    def _compute_maps(self, path: Path) -> ConceptMaps:
        return self._run.predictor.compute_concept_maps(path, MAP_SIZE)

    def _get_predictions(self) -> RunPredictions:
        return get_run_predictions(self._run, self._worker)

    def _find_visible_images(self) -> NDArray[np.bool_]:
        is_hidden = self._run.rows["digest"].isin(self._sequence.find_hidden_digests()).to_numpy()
        return self._get_predictions().is_readable & ~is_hidden

    def _resolve_index(self, case_id: str) -> int:
        if not (case_id.isdecimal() and len(case_id) < 10 and int(case_id) < len(self._run.digests)):
            raise NotFoundError
        if self._run.digests[int(case_id)] in self._sequence.find_hidden_digests():
            raise NotFoundError
        return int(case_id)

    def _describe_images(self, indices: Labels) -> list[dict[str, Any]]:
        run, predictions = self._run, self._get_predictions()
        diagnoses = get_diagnoses(run.table)
        return [
            {
                "id": index,
                "label": diagnoses[run.diagnosis_labels[index]],
                "predicted": diagnoses[predictions.labels[index]],
                "confidence": float(predictions.confidences[index]),
                "ood_score": None if np.isnan(score := predictions.ood_scores[index]) else float(score),
                "split": run.rows["split"].iloc[index],
            }
            for index in indices.tolist()
        ]
