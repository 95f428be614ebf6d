"""Features for training and for inference, by a run's settings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from pcp_priors.io.files import PathLike
from pcp_train.features.backbone import Backbone, load_pretrained_backbone
from pcp_train.features.extraction import FeatureExtractor
from pcp_train.images.base import ImageFile
from pcp_train.images.loading import check_images_readable, compute_image_digests
from pcp_train.images.preprocessing import estimate_intensity_range
from pcp_train.outputs import Features
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import Precision, Settings
from pcp_train.training.device import choose_device, choose_dtype, translate_oom_error
from pcp_train.training.distributed import DistributedContext


@dataclass(frozen=True)
class ExtractedFeatures:
    backbone: Backbone
    features: Features
    context: DistributedContext


def extract_features(
    images: Iterable[PathLike],
    settings: Settings | None = None,
    *,
    training_images: Iterable[PathLike] | None = None,
    progress: Progress = ignore_progress,
) -> Features:
    """Extract features from image files, through the feature cache.

    Args:
        images: The image files.
        settings: The backbone, image size, crop, device and precision. By default, those of `run`.
        training_images: The files that the intensity range is estimated from, for images of more than 8 bits
            that state none. By default, `images`. Pass the same files to every call whose features one model
            receives.
        progress: Called after each image.

    Returns:
        An (n_images, n_features) array for `PriorGuidedClassifier`.
    """
    settings = settings or Settings()
    files = _identify_files(images)
    backbone = _load_backbone(
        settings, files if training_images is None else _identify_files(training_images)
    )
    return extract_training_features(
        files, settings, DistributedContext(settings), progress, backbone=backbone
    ).features


@translate_oom_error()
def extract_training_features(
    files: Sequence[tuple[Path, str]],
    settings: Settings,
    context: DistributedContext,
    progress: Progress,
    *,
    backbone: Backbone | None = None,
    training_indices: NDArray[np.intp] | None = None,
) -> ExtractedFeatures:
    """Extract features for a new run. Each process extracts one shard.

    Args:
        files: Paths with their digests. An unreadable image raises `InputError`.
        settings: The run's settings.
        context: The device and the other processes.
        progress: Called after each image.
        backbone: A fine-tuned backbone. By default, the pretrained one that `settings` names.
        training_indices: The files that preprocessing may be estimated from. By default, all.

    Returns:
        The backbone, and the features in the order of `files`.
    """
    if backbone is None:
        training_files = files if training_indices is None else [files[index] for index in training_indices]
        backbone = _load_backbone(settings, training_files)
    extractor = FeatureExtractor(backbone, context.device, context.dtype)
    shard = context.shard(torch.arange(len(files))).tolist()
    results = context.all_gather_object(extractor.extract_files([files[index] for index in shard], progress))
    check_images_readable({path: error for _, errors in results for path, error in errors.items()})
    features = np.concatenate([features for features, _ in results])[: len(files)]
    return ExtractedFeatures(backbone, features, context)


@translate_oom_error()
def extract_run_features(
    backbone: Backbone, settings: Settings, files: Sequence[tuple[Path, str]], device: str, progress: Progress
) -> tuple[Features, dict[Path, str]]:
    """Extract features with a trained run's `backbone` and `settings`, on the device named `device`.

    Returns the features of the readable `files`, and the error message of each other file.
    """
    return create_run_extractor(backbone, settings, device).extract_files(files, progress)


def create_run_extractor(backbone: Backbone, settings: Settings, device: str) -> FeatureExtractor:
    """Return an extractor for a trained run's `backbone` and `settings`, on the device named `device`."""
    torch_device = choose_device(device)
    # bf16 is an optimization: never emulate it because the run was trained with it.
    precision = Precision.FP32 if settings.precision is Precision.FP32 else Precision.AUTO
    return FeatureExtractor(backbone, torch_device, choose_dtype(precision, torch_device))


def _identify_files(images: Iterable[PathLike]) -> list[ImageFile]:
    paths = [*map(Path, images)]
    digests, errors = compute_image_digests(paths)
    check_images_readable(errors)
    return [ImageFile(path, digests[path]) for path in paths]


def _load_backbone(settings: Settings, training_files: Sequence[tuple[Path, str]]) -> Backbone:
    backbone = load_pretrained_backbone(
        settings.backbone, settings.image_size, settings.method_spec.center_pooling, settings.crop
    )
    intensity_range = estimate_intensity_range(training_files)
    return replace(backbone, preprocessing=replace(backbone.preprocessing, intensity_range=intensity_range))
