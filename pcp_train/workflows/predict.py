"""`predict`: a finished run, applied to new images."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from pcp_priors import InputError, Layout
from pcp_priors.io.files import PathLike
from pcp_priors.io.tabular import Sheet, check_csv_output, get_sheet_path, write_sheet
from pcp_train.data.layouts import list_images, to_sheet_list
from pcp_train.images.loading import compute_image_digests, format_image_errors
from pcp_train.predictor import load_predictor
from pcp_train.progress import Progress, ignore_progress
from pcp_train.settings import CLASSIFIERS
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import list_run_files


@dataclass(frozen=True)
class Predictions:
    rows: pd.DataFrame  # one for each given image; an unreadable or out-of-distribution one has no answers
    unreadable: dict[Path, str]  # the error message of each unreadable image
    questions: pd.DataFrame | None  # V-IP's queries, one row each


def predict(
    run: PathLike,
    images: Sheet | Iterable[Sheet],
    out: PathLike | None = None,
    *,
    allow_ood: bool = False,
    layout: Layout | None = None,
    device: str = "auto",
    force: bool = False,
    progress: Progress = ignore_progress,
) -> Predictions:
    """Predict concepts and a class for each image.

    Args:
        run: A run directory.
        images: Image files, directories of them, or manifests.
        out: A CSV file to write. V-IP's queries go beside it, in a file that ends in `.questions.csv`.
        allow_ood: Also answer for images that are unlike the training images.
        layout: The manifests' image column and image root.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        force: Replace `out` if it exists.
        progress: Called with a task's name, its completed steps and its total steps.

    Returns:
        The rows of the predictions file, and the images that could not be read.
    """
    directory, inputs = Path(run), to_sheet_list(images)
    config = read_config(directory)
    is_sequential = CLASSIFIERS[config["settings"]["classifier"]].is_sequential
    output_paths = [] if out is None else [Path(out)]
    if output_paths and is_sequential:
        output_paths.append(output_paths[0].with_suffix(".questions.csv"))
    for path in output_paths:
        check_csv_output(path, [*map(get_sheet_path, inputs), *list_run_files(directory)], force)
    listed = list_images(inputs, layout or Layout())
    digests, errors = compute_image_digests(listed["path"])
    if not digests:
        raise _make_no_images_error(errors)

    predictor = load_predictor(directory, device=device, config=config)
    files = [(path, digests[path]) for path in listed["path"] if path in digests]
    features, decoding_errors = predictor.extractor.extract_files(files, progress)
    errors |= decoding_errors
    if not len(features):
        raise _make_no_images_error(errors)

    readable = listed.index[[path not in errors for path in listed["path"]]]
    prediction = predictor.model.predict(features)
    rows = listed[["image"]].join(prediction.to_frame(allow_ood).set_axis(readable))
    questions = prediction.build_question_frame(listed.loc[readable, "image"], allow_ood)
    for path, sheet in zip(output_paths, [rows] if questions is None else [rows, questions], strict=False):
        write_sheet(path, sheet)
    return Predictions(rows, errors, questions)


def _make_no_images_error(errors: dict[Path, str]) -> InputError:
    return InputError(
        f"{format_image_errors(errors)}\nThere is nothing to predict. Give image files, directories or a "
        f"manifest."
    )
