"""Concept maps: where in an image the evidence for each concept lies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from pcp_priors.text import get_indices
from pcp_train.features.evidence import EvidenceMaps, compute_evidence_maps
from pcp_train.features.extraction import FeatureExtractor
from pcp_train.images.loading import ImageSource
from pcp_train.model import Model
from pcp_train.outputs import Features, Floats


@dataclass(frozen=True, eq=False)
class ConceptMaps(Mapping[str, NDArray[np.floating]]):
    """A (height, width) array for each concept id. Each is upsampled on access, as all may not fit in memory.

    A map sums to the image's term of the concept's logit: exactly for the default method, and to first order
    for the others.
    """

    evidence: EvidenceMaps
    indices: Mapping[str, int]
    height: int
    width: int

    def __getitem__(self, concept_id: str) -> NDArray[np.floating]:
        return self.evidence.upsample(self.height, self.width, [self.indices[concept_id]])[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self.indices)

    def __len__(self) -> int:
        return len(self.indices)


def compute_concept_maps(
    model: Model, extractor: FeatureExtractor, source: ImageSource, max_size: int | None = None
) -> ConceptMaps:
    """Compute the concept maps of one image.

    Args:
        model: A model that predicts concepts.
        extractor: The extractor of the features that `model` was fitted to.
        source: The image.
        max_size: The limit on the maps' longer side. By default, they have the size of the upright image.

    Returns:
        The maps, in the order of the model's table.
    """
    predictor = model.concept_predictor

    def compute_gradients(features: Features) -> Floats:
        return predictor.compute_logit_gradients(torch.tensor(features).double().flatten()).numpy()

    evidence = compute_evidence_maps(extractor, source, compute_gradients, predictor.feature_mean.numpy())
    width, height = extractor.backbone.preprocessing.render_image(source, max_size).size
    indices = dict(zip(model.table.ids, get_indices(model.table.ids, model.sorted_table.ids), strict=True))
    return ConceptMaps(evidence, indices, height, width)
