"""Compares an exported model with its run, using the reference evaluator of the onnx package."""

from collections.abc import Sequence

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from PIL import Image

from pcp_priors import InputError
from pcp_train.features.extraction import FeatureExtractor
from pcp_train.images.loading import ImageSource
from pcp_train.model import ImageClassifier
from pcp_train.storage.onnx_graph import INPUT_NAME, OUTPUT_NAMES

TOLERANCE = 1e-3  # absolute for probabilities, and relative for an out-of-distribution score above 1


def verify_onnx_model(content: bytes, classifier: ImageClassifier, images: Sequence[ImageSource]) -> float:
    """Run an exported model in two batch sizes, and compare it with `predict` in float32.

    Args:
        content: The serialized model.
        classifier: The run that it was exported from.
        images: At least three readable images.

    Returns:
        The largest difference in any output.

    Raises:
        InputError: That difference exceeds `TOLERANCE`.
    """
    extractor = FeatureExtractor(classifier.backbone, torch.device("cpu"), torch.float32)
    prediction = classifier.model.predict(extractor.extract_images(images)[0])
    assert prediction.concepts is not None
    expected_outputs = (
        prediction.class_probabilities,
        prediction.concepts.probabilities,
        prediction.ood_scores,
    )

    onnx.checker.check_model(content)
    evaluator = ReferenceEvaluator(onnx.load_model_from_string(content))
    pixels = np.stack([classifier.backbone.preprocessing.load_image(image).pixels for image in images])
    with np.errstate(all="ignore"):  # an overflow that matters fails the comparison
        batches = [evaluator.run([*OUTPUT_NAMES], {INPUT_NAME: batch}) for batch in np.split(pixels, [1])]
    differences = []
    for name, expected, *parts in zip(OUTPUT_NAMES, expected_outputs, *batches, strict=True):
        if expected is None:
            continue
        differences.append(float((abs(np.concatenate(parts) - expected) / expected.clip(min=1)).max()))
        if not differences[-1] <= TOLERANCE:  # also if it is NaN
            raise InputError(
                f"The exported model differs from the run by {differences[-1]:.2g} in {name}, and the "
                f"tolerance is {TOLERANCE}. No file was written. Deploy with pcp_train.load_predictor, or "
                "train with another --backbone."
            )
    return max(differences)


def generate_probe_images(size: int) -> list[NDArray[np.uint8]]:
    """Return a wide, a tall and a square image of random color gradients, with a longer side of `size`."""
    rng = np.random.default_rng(0)
    return [
        np.array(Image.fromarray(rng.integers(0, 256, (4, 4, 3), np.uint8)).resize(shape))
        for shape in ((size, size * 2 // 3), (size * 3 // 5, size), (size, size))
    ]
