"""`export`: a run as one ONNX file."""

import json
import logging
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pcp_priors import InputError, PriorTable
from pcp_priors.io.files import PathLike, check_overwrite, write_bytes
from pcp_train.images.base import ImageFile
from pcp_train.images.loading import ImageSource, find_corrupt_images
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import Settings
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import Config, read_run
from pcp_train.storage.run_images import find_run_images
lazy from pcp_train.storage.onnx_graph import build_onnx_model
lazy from pcp_train.storage.onnx_metadata import METADATA_KEY, build_onnx_metadata
lazy from pcp_train.storage.onnx_verification import generate_probe_images, verify_onnx_model

log = logging.getLogger(__name__)

VERIFICATION_FILE_COUNT = 2  # of the run's own images: the reference evaluator takes seconds for each
TASK_NAME = "Exporting and verifying"


@dataclass(frozen=True)
class ExportedModel:
    """The result of `export`.

    Attributes:
        path: The ONNX file.
        metadata: The JSON value of its metadata key "pcp".
        image_count: The number of images on which it was compared with the run.
        max_difference: The largest difference between the two in any output.
    """

    path: Path
    metadata: dict[str, Any]
    image_count: int
    max_difference: float


def export(
    run: PathLike, out: PathLike, *, force: bool = False, progress: Progress = ignore_progress
) -> ExportedModel:
    """Write a run with a CBM as one ONNX file, after verifying it against the run.

    The input "image" is uint8, of shape (batch, size, size, 3). The outputs are "class_probabilities",
    "concept_probabilities" and "ood_score".

    Args:
        run: The run directory.
        out: The .onnx file to write.
        force: Replace `out`.
        progress: Called with a task's name, its completed steps and its total steps.

    Returns:
        The file's metadata, and the result of the verification.
    """
    directory, path = Path(run), Path(out)
    config = read_config(directory)
    _check_exportable(Settings(**config["settings"]), directory)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"out (--out) is {path}. Give a name that ends in .onnx.")
    check_overwrite(path, force)
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise InputError("export needs the extra onnx. In the toolkit's directory: pip install '.[onnx]'")
    progress(TASK_NAME, 0, 2)
    classifier = read_run(directory, config)
    model, metadata = build_onnx_model(classifier), build_onnx_metadata(classifier)
    model.metadata_props.add(key=METADATA_KEY, value=json.dumps(metadata, allow_nan=False))
    content = model.SerializeToString()
    progress(TASK_NAME, 1, 2)
    files = _find_verification_files(directory, config, classifier.model.table)
    probes = generate_probe_images(classifier.backbone.preprocessing.size)
    images: list[ImageSource] = [*files, *(probes[:2] if files else probes)]
    max_difference = verify_onnx_model(content, classifier, images)
    write_bytes(path, content)
    progress(TASK_NAME, 2, 2)
    if metadata["ood_threshold"] is None:
        log.warning(
            f"{directory} has no out-of-distribution threshold, so the exported model answers for any image. "
            "To get one, train again with this release and at least 20 images."
        )
    return ExportedModel(path, metadata, len(images), max_difference)


def _check_exportable(settings: Settings, directory: Path) -> None:
    if not settings.method_spec.predicts_concepts:
        raise InputError(
            f"{directory} is a black box, and export covers concept bottleneck models only. "
            "Train with another --method, or deploy with pcp_train.load_predictor."
        )
    if settings.classifier_spec.is_sequential:
        raise InputError(
            f"{directory} uses {settings.classifier_spec.display_name}, which cannot be exported: it asks "
            "each image its own sequence of questions. Train with --classifier cbm, or deploy with "
            "pcp_train.load_predictor."
        )


def _find_verification_files(directory: Path, config: Config, table: PriorTable) -> list[ImageFile]:
    """Return a few of the run's images if they are available: on probes, the concepts are near the lookup."""
    try:
        rows = find_run_images(directory, config, table).rows.head(VERIFICATION_FILE_COUNT)
    except (InputError, OSError) as error:
        log.debug(f"The run's images are unavailable for verification: {error}")
        return []
    digests = dict(zip(rows["path"], rows["digest"], strict=True))
    errors = find_corrupt_images(digests)
    return [ImageFile(path, digest) for path, digest in digests.items() if path not in errors]
