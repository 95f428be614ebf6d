"""A run that is loaded once, for repeated prediction and explanation."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from pcp_priors import InputError
from pcp_priors.io.files import PathLike
from pcp_priors.validation.identifiability import compute_identifiability
from pcp_train.attribution import Explanation, build_explanation
from pcp_train.corrections import Corrections, parse_corrections
from pcp_train.images.base import UnreadableImageError
from pcp_train.images.loading import ImageSource, compute_image_digests, format_image_errors
from pcp_train.outputs import Features
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import Config, read_run, read_run_metrics
lazy from pcp_train.concept_maps import ConceptMaps, compute_concept_maps
lazy from pcp_train.features.extraction import FeatureExtractor
lazy from pcp_train.features.pipeline import create_run_extractor
lazy from pcp_train.model import Model

MIN_SEPARATING_EXAMPLES = 25  # with fewer annotated images, the table still determines the directions

type ImageInput = PathLike | Image.Image | NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Predictor:
    """A loaded run. Its methods write nothing to disk, and may be called from several threads.

    An image is a path, a PIL image, or a uint8 array of shape (height, width) or (height, width, channels).
    An unreadable image raises `InputError`.
    """

    model: Model
    extractor: FeatureExtractor
    reliability: Mapping[str, str] = frozendict()  # by concept id
    confounded: tuple[tuple[str, ...], ...] = ()  # sets of concepts that the model learned as one signal

    def predict(self, images: ImageInput | Iterable[ImageInput], *, allow_ood: bool = False) -> pd.DataFrame:
        """Predict concepts and a class.

        Args:
            images: One image or several. An array with four axes is a batch.
            allow_ood: Also answer for images that are unlike the training images.

        Returns:
            The rows of a predictions file. An image in memory is named by its index.
        """
        inputs = _list_inputs(images)
        rows = self.model.predict(self.extract_features(inputs)).to_frame(allow_ood)
        rows.insert(0, "image", [_get_image_name(image, index) for index, image in enumerate(inputs)])
        return rows

    def explain(
        self, image: ImageInput, corrections: Corrections | None = None, *, allow_ood: bool = False
    ) -> Explanation:
        """Explain an image's class.

        Args:
            image: The image.
            corrections: By concept id, whether the image shows it; or by group, the answer that it shows.
            allow_ood: Explain an image that is unlike the training images, instead of raising `InputError`.

        Returns:
            The explanation.
        """
        name = _get_image_name(image, 0)
        explanation = self.explain_features(self.extract_features([image]), corrections, name)
        if explanation.out_of_distribution and not allow_ood:
            raise InputError(
                f"{name} is unlike the training images, so it gets no diagnosis: its out-of-distribution "
                f"score is {explanation.ood_score:.1f}, where a typical training image has 1. Check that it "
                "is the right kind of image, or pass allow_ood=True (--allow-ood)."
            )
        return explanation

    def explain_features(
        self, features: Features, corrections: Corrections | None = None, name: str = ""
    ) -> Explanation:
        """Explain the image `name` from its (1, n_features) `features`, even if out of distribution."""
        model = self._require_concepts()
        ood_scores, is_ood = model.detect_novelty(features)
        interventions = parse_corrections(corrections or {}, model.sorted_table)
        concepts = model.predict_concepts(features).numpy()
        return replace(
            build_explanation(model, name, concepts, interventions, self.reliability, ood_scores),
            ood_score=None if ood_scores is None else float(ood_scores[0]),
            out_of_distribution=is_ood is not None and bool(is_ood[0]),
            confounded=self.confounded,
        )

    def compute_concept_maps(self, image: ImageInput, max_size: int | None = None) -> ConceptMaps:
        """Return `{concept id: (height, width) array}` for `image`, with no side longer than `max_size`."""
        with _open_source(image) as source:
            return compute_concept_maps(self._require_concepts(), self.extractor, source, max_size)

    def render_image(self, image: ImageInput, max_size: int | None = None) -> Image.Image:
        """Return `image` upright and in 8-bit RGB, with no side longer than `max_size`."""
        with _open_source(image) as source:
            return self.extractor.backbone.preprocessing.render_image(source, max_size)

    def extract_features(self, images: Sequence[ImageInput]) -> Features:
        """Return the (n_images, n_features) features of `images`."""
        if not images:
            raise InputError("images is empty. Pass at least one image.")
        features, errors = self.extractor.extract_images(_resolve_sources(images))
        if errors:
            raise InputError(
                format_image_errors(
                    {Path(_get_image_name(images[index], index)): error for index, error in errors.items()}
                )
            )
        return features

    def _require_concepts(self) -> Model:
        if not self.model.predicts_concepts:
            raise InputError("This run is a black box: it has no concepts to explain with.")
        return self.model


def load_predictor(run: PathLike, *, device: str = "auto", config: Config | None = None) -> Predictor:
    """Load a run for repeated use.

    Args:
        run: A run directory.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        config: An earlier result of `read_config`; see `read_run`.

    Returns:
        A predictor that no longer needs the directory.
    """
    directory = Path(run)
    config = config or read_config(directory)
    classifier, metrics = read_run(directory, config), read_run_metrics(directory, config)
    model = classifier.model
    is_from_priors = (
        model.settings.method_spec.uses_priors and metrics["images"]["examples"] < MIN_SEPARATING_EXAMPLES
    )
    return Predictor(
        model,
        create_run_extractor(classifier.backbone, model.settings, device),
        metrics["trust"],
        compute_identifiability(model.table).confounded if is_from_priors else (),
    )


def _list_inputs(images: Any) -> list[ImageInput]:
    is_single = isinstance(images, str | os.PathLike | Image.Image) or (
        isinstance(images, np.ndarray) and images.ndim < 4
    )
    return [images] if is_single else [*images]


def _get_image_name(image: ImageInput, index: int) -> str:
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {index}"


def _resolve_sources(images: Sequence[ImageInput]) -> list[ImageSource]:
    for image in images:
        if not isinstance(image, str | os.PathLike | Image.Image | np.ndarray):
            raise InputError(
                f"An image must be a path, a PIL image or a uint8 array, got {type(image).__name__}."
            )
    digests, errors = compute_image_digests(
        [Path(image) for image in images if isinstance(image, str | os.PathLike)]
    )
    if errors:
        raise InputError(format_image_errors(errors))
    return [
        (Path(image), digests[Path(image)]) if isinstance(image, str | os.PathLike) else image
        for image in images
    ]


@contextmanager
def _open_source(image: ImageInput) -> Iterator[ImageSource]:
    try:
        yield _resolve_sources([image])[0]
    except UnreadableImageError as error:
        raise InputError(format_image_errors({Path(_get_image_name(image, 0)): str(error)})) from error
