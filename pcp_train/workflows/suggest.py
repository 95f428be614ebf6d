"""`suggest`: a sheet of images to annotate, as examples for training or for verification."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
lazy import torch

from pcp_priors import InputError, PriorTable
from pcp_priors.io.files import PathLike, check_output_is_not_input, check_overwrite
from pcp_priors.io.tabular import Sheet, check_csv_output, get_sheet_path, write_sheet
from pcp_priors.manifest import Manifest
from pcp_priors.text import get_indices
from pcp_train.data.dataset import find_example_rows
from pcp_train.data.examples import VERIFICATION_PURPOSE, read_examples
from pcp_train.data.layouts import to_sheet_list
from pcp_train.data.splits import find_leaked_rows
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.images.base import ImageFile
from pcp_train.images.loading import check_images_readable
from pcp_train.images.preprocessing import Preprocessing
from pcp_train.progress import Progress, ignore_progress
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import Config, list_run_files, read_run, read_run_table
from pcp_train.storage.run_images import find_run_images
lazy from pcp_train.features.pipeline import extract_run_features
lazy from pcp_train.methods.active_learning import select_annotation_batch
lazy from pcp_train.methods.class_statistics import compute_class_statistics
lazy from pcp_train.reporting.annotation_workbook import write_annotation_workbook

MAX_WORKBOOK_IMAGES = 1000


@dataclass(frozen=True)
class Suggestions:
    """The result of `suggest`.

    Attributes:
        rows: The CSV sheet, which is not blinded: `image`, `label`, and an empty column for each question.
        answers: The allowed answers of each of those columns.
    """

    rows: pd.DataFrame
    answers: dict[str, list[str]]


def suggest(
    run: PathLike,
    count: int,
    out: PathLike | None = None,
    *,
    held_out: bool = False,
    examples: Sheet | Iterable[Sheet] = (),
    data: Sheet | None = None,
    image_root: PathLike | None = None,
    device: str = "auto",
    force: bool = False,
    progress: Progress = ignore_progress,
) -> Suggestions:
    """Select images to annotate.

    Args:
        run: The run directory.
        count: The number of images. Fewer are returned if there are no more.
        out: The CSV sheet to write or, if its name ends in .xlsx, a blinded workbook with the pictures.
        held_out: Draw test images at random, for `evaluate`, instead of the most informative training images.
            The run's seed fixes their order, so a larger `count` extends a smaller one.
        examples: Sheets of annotated images to leave out, in addition to the run's own examples.
        data: The run's data, if it has moved or was a data frame.
        image_root: The directory that the run's image names start from, if the images have moved.
        device: The torch device, or "auto".
        force: Replace `out`.
        progress: Called with a task's name, its completed steps and its total steps.

    Returns:
        The images, in the order of selection.
    """
    directory, sheets = Path(run), to_sheet_list(examples)
    config = read_config(directory)
    table = read_run_table(directory, config)
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"count (--count) must be an integer of at least 1, got {count!r}.")
    if out is not None:
        sources = [each for each in (config["data"], data, *sheets) if each is not None]
        _check_output(Path(out), count, [*map(get_sheet_path, sources), *list_run_files(directory)], force)
    manifest = find_run_images(directory, config, table, data, Path(image_root) if image_root else None)
    rows = manifest.rows.sort_values(["digest", "label"])
    rows["is_annotated"] = rows["example"].eq("yes") | find_example_rows(read_examples(sheets, rows, table))
    if held_out:
        selected = _draw_test_rows(rows, count, directory, config)
    else:
        selected = _select_training_rows(rows, count, directory, config, device, progress)
    answers = {variable.column: [*table.get_answer_names(variable)] for variable in table.variables}
    sheet = _build_sheet(selected, manifest, table, held_out)
    if out is not None and is_workbook_path(Path(out)):
        files = [*map(ImageFile, selected["path"], selected["digest"], strict=True)]
        preprocessing = Preprocessing.from_record(config["preprocessing"])
        write_annotation_workbook(Path(out), files, table, preprocessing, held_out)
    elif out is not None:
        write_sheet(Path(out), sheet)
    return Suggestions(sheet, answers)


def is_workbook_path(path: Path) -> bool:
    """Return whether `suggest` writes a workbook to `path`."""
    return path.suffix.lower() == ".xlsx"


def _check_output(path: Path, count: int, inputs: Iterable[Path], force: bool) -> None:
    if not is_workbook_path(path):
        check_csv_output(path, inputs, force)
        return
    check_output_is_not_input(path, inputs)
    check_overwrite(path, force)
    if count > MAX_WORKBOOK_IMAGES:
        raise InputError(
            f"count (--count) is {count:,}, and a workbook is limited to {MAX_WORKBOOK_IMAGES:,} images. "
            "Give a smaller count, or a name that ends in .csv."
        )


def _draw_test_rows(rows: pd.DataFrame, count: int, directory: Path, config: Config) -> pd.DataFrame:
    # The run's next version trains on `examples`, which leaks the other images of their patients too.
    rows = rows.assign(split=rows["split"].mask(rows["is_annotated"], "train"))
    candidates = rows[rows["split"].eq("test") & ~find_leaked_rows(rows)].drop_duplicates("digest")
    if candidates.empty:
        raise InputError(
            f"held_out (--held-out) needs test images that are independent of training, and {directory} has "
            "none. The final model of a run with --folds is trained on all images. Train without --folds, or "
            'give the images of some patients the split "test".'
        )
    order = np.random.default_rng(config["settings"]["seed"]).permutation(len(candidates))
    return candidates.iloc[order[:count]]


def _select_training_rows(
    rows: pd.DataFrame, count: int, directory: Path, config: Config, device: str, progress: Progress
) -> pd.DataFrame:
    rows = rows[rows["split"].eq("train")].drop_duplicates("digest")
    if rows["is_annotated"].all():
        raise InputError(f"Every training image of {directory} is annotated already.")
    classifier = read_run(directory, config)
    settings, table = classifier.model.settings, classifier.model.table
    files = [*zip(rows["path"], rows["digest"], strict=True)]
    features, errors = extract_run_features(classifier.backbone, settings, files, device, progress)
    check_images_readable(errors)
    labels, classes = pd.factorize(rows["label"], sort=True)
    indices = select_annotation_batch(
        compute_class_statistics(torch.from_numpy(features), torch.from_numpy(labels), settings.seed),
        torch.from_numpy(table.priors[get_indices(classes, table.classes)]),
        torch.from_numpy(np.array(rows["is_annotated"])),
        count,
    )
    return rows.iloc[indices]


def _build_sheet(
    rows: pd.DataFrame, manifest: Manifest, table: PriorTable, is_verification: bool
) -> pd.DataFrame:
    diagnoses = get_diagnoses(table)
    columns = {
        "image": [str(path.absolute()) for path in rows["path"]],
        "label": [diagnoses[index] for index in get_parent_indices(table, rows["label"])],
    }
    if is_verification:  # `evaluate` resamples patients, so it needs their ids
        columns |= {str(name): ids[rows.index].tolist() for name, ids in manifest.identifiers.items()}
        columns[table.get_unique_heading("purpose")] = [VERIFICATION_PURPOSE] * len(rows)
    return pd.DataFrame(columns | {variable.column: [""] * len(rows) for variable in table.variables})
