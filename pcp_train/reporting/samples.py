"""The report's sections on single test images: galleries of extremes, and explained cases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pcp_priors.io.files import compute_sha256
from pcp_train.attribution import Explanation, build_explanation
from pcp_train.concept_maps import compute_concept_maps
from pcp_train.evaluation.folds import PooledFolds
from pcp_train.features.backbone import Backbone
from pcp_train.features.extraction import PIPELINE_VERSION, FeatureExtractor
from pcp_train.features.pipeline import create_run_extractor
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.images.base import ImageFile, UnreadableImageError
from pcp_train.reporting.explanation import (
    build_explanation_table,
    format_caveats,
    format_headline,
    select_lines,
)
from pcp_train.reporting.explanation_figure import overlay_map
from pcp_train.reporting.thumbnails import THUMBNAIL_SIZE, Thumbnail, ThumbnailCollection

MAX_GALLERIES = 40
IMAGES_PER_EXTREME = 3
N_CASES = 6
MAPS_PER_CASE = 4


@dataclass(frozen=True)
class SampleRenderer:
    """Selects samples of `pooled`, and adds their images to `thumbnails`. `backbones` are by fold."""

    pooled: PooledFolds
    backbones: Sequence[Backbone]
    thumbnails: ThumbnailCollection

    def build_galleries(self) -> list[dict[str, Any]]:
        """Return each concept's extreme images, in the diagnosis in which the table has it vary most."""
        table = self.pooled.prediction.table
        n_diagnoses = len(get_diagnoses(table))
        has_images = np.bincount(self.pooled.labels, minlength=n_diagnoses) >= 2
        if self.pooled.prediction.concepts is None or not has_images.any():
            return []
        parents = get_parent_indices(table, table.classes)
        priors = np.stack([table.priors[parents == label].mean(axis=0) for label in range(n_diagnoses)])
        variances = np.where(has_images[:, None], priors * (1 - priors), -1)
        concepts = sorted(np.argsort(-variances.max(axis=0), kind="stable")[:MAX_GALLERIES])
        return [self._build_gallery(concept, variances[:, concept].argmax()) for concept in concepts]

    def build_cases(self, reliability: Mapping[str, str]) -> list[dict[str, Any]]:
        """Explain correct predictions and the most confident errors, with `reliability` by id."""
        prediction, labels = self.pooled.prediction, self.pooled.labels
        if prediction.concepts is None:
            return []
        is_correct = prediction.labels == labels
        confidence = prediction.class_probabilities[np.arange(len(labels)), prediction.labels]
        ranking = np.argsort(-confidence, kind="stable")
        errors = ranking[~is_correct[ranking]][: N_CASES // 2]
        correct = np.flatnonzero(is_correct)
        first_of_class = correct[np.unique(labels[correct], return_index=True)[1]]
        samples = [*first_of_class[: N_CASES - len(errors)], *errors]
        return [self._build_case(sample, reliability) for sample in samples]

    @cached_property
    def _extractors(self) -> list[FeatureExtractor]:
        """By fold. Each copies its network on first use, so folds with one backbone share an extractor."""
        settings = self.pooled.folds[0][1].settings
        by_id = {id(each): create_run_extractor(each, settings, settings.device) for each in self.backbones}
        return [by_id[id(each)] for each in self.backbones]

    def _build_gallery(self, concept: int, label: int) -> dict[str, Any]:
        prediction = self.pooled.prediction
        assert prediction.concepts
        probabilities = prediction.concepts.probabilities[:, concept]
        samples = np.flatnonzero(self.pooled.labels == label)
        ranking = samples[np.argsort(-probabilities[samples], kind="stable")]
        count = min(IMAGES_PER_EXTREME, len(samples) // 2)
        extremes = {
            title: [
                {
                    "thumbnail": self._add_thumbnail(sample),
                    "probability": probabilities[sample],
                    "annotation": {1: "yes", 0: "no"}.get(self.pooled.concept_labels[sample, concept]),
                }
                for sample in selection
            ]
            for title, selection in (("Highest", ranking[:count]), ("Lowest", ranking[-count:]))
        }
        table = prediction.table
        return {"id": table.ids[concept], "diagnosis": get_diagnoses(table)[label], "extremes": extremes}

    def _build_case(self, sample: int, reliability: Mapping[str, str]) -> dict[str, Any]:
        pooled = self.pooled
        _, model, features = pooled.folds[pooled.fold_indices[sample]]
        features = features[[pooled.row_indices[sample]]]
        concepts = model.predict_concepts(features).numpy()
        explanation = build_explanation(
            model, "", concepts, None, reliability, model.detect_novelty(features)[0]
        )
        return {
            "thumbnail": self._add_thumbnail(sample),
            "true_label": get_diagnoses(model.table)[pooled.labels[sample]],
            "is_correct": pooled.prediction.labels[sample] == pooled.labels[sample],
            "headline": format_headline(explanation),
            "table": build_explanation_table(explanation),
            "caveats": format_caveats(explanation),
            "maps": self._add_maps(sample, explanation),
        }

    def _add_maps(self, sample: int, explanation: Explanation) -> dict[str, Thumbnail]:
        """Add the image of `sample` under the map of each main concept of `explanation`, by concept id."""
        fold_index = self.pooled.fold_indices[sample]
        _, model, _ = self.pooled.folds[fold_index]
        extractor = self._extractors[fold_index]
        file, name = self._get_file(sample)
        try:
            image = extractor.backbone.preprocessing.render_image(file, THUMBNAIL_SIZE)
            maps = compute_concept_maps(model, extractor, file, THUMBNAIL_SIZE)
        except UnreadableImageError:  # the file has changed since its features were extracted
            return {}
        lines = sorted(select_lines(explanation), key=lambda line: -abs(line.contribution or 0))
        thumbnails = {}
        for concept_id in [*dict.fromkeys(line.concept for line in lines)][:MAPS_PER_CASE]:
            overlay = overlay_map(image, maps[concept_id])
            thumbnails[concept_id] = self.thumbnails.add(
                compute_sha256(overlay.tobytes()), name, overlay.copy
            )
        return thumbnails

    def _get_file(self, sample: int) -> tuple[ImageFile, str]:
        """Return the file of `sample`, and its name in the manifest."""
        dataset, *_ = self.pooled.folds[self.pooled.fold_indices[sample]]
        row = dataset.manifest.rows.iloc[self.pooled.row_indices[sample]]
        return ImageFile(row["path"], row["digest"]), row["image"]

    def _add_thumbnail(self, sample: int) -> Thumbnail:
        file, name = self._get_file(sample)
        preprocessing = self.backbones[self.pooled.fold_indices[sample]].preprocessing
        key = f"{file.digest} {preprocessing} {THUMBNAIL_SIZE} {PIPELINE_VERSION}"
        return self.thumbnails.add(key, name, lambda: preprocessing.render_image(file, THUMBNAIL_SIZE))
