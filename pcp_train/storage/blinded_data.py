"""A blinded workbook as evaluation data. Its images and diagnoses are found through a run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Manifest, read_manifest
from pcp_priors.manifest.headings import find_column
from pcp_priors.manifest.sheet import read_manifest_sheet
from pcp_priors.text import format_indented_list
from pcp_train.data.image_codes import CANNOT_TELL, parse_image_codes, resolve_image_codes
from pcp_train.data.loading import LoadedData, filter_known_labels, hash_images
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.images.loading import check_images_readable
from pcp_train.storage.run_directory import Config
from pcp_train.storage.run_images import find_run_images


def load_blinded_data(
    source: Sheet,
    layout: Layout | None,
    directory: Path,
    config: Config,
    tables: Sequence[PriorTable],
    skip_unreadable: bool,
) -> LoadedData | None:
    """Join the answers of a workbook from `suggest` to a run's images, diagnoses, ids and other columns.

    Args:
        source: The data to evaluate on.
        layout: Its `image_root` locates the run's images if they have moved.
        directory: A run whose data includes the workbook's images.
        config: That run's config.
        tables: The tables of all runs to score, beginning with that run's.
        skip_unreadable: Whether to leave out unreadable images.

    Returns:
        The rows, as from `load_evaluation_data`, or None if `source` names its images otherwise than by code.
    """
    layout = layout or Layout()
    if not _has_image_codes(source, layout):
        return None
    answer_layout = Layout(missing_values=(CANNOT_TELL, *layout.missing_values))
    answers = read_manifest(source, answer_layout, labelled=False, vocabulary=tables[0].vocabulary)
    if answers.annotations.eq("").to_numpy().all():
        raise InputError(f"{answers.source} has no annotations yet. Fill in some of its cells.")
    images = find_run_images(directory, config, tables[0], image_root=layout.image_root)
    manifest = _join_answers(images, answers, directory)
    diagnoses = get_diagnoses(tables[0])
    labels = [diagnoses[index] for index in get_parent_indices(tables[0], manifest.rows["label"])]
    rows = manifest.rows.assign(label=labels, split="")
    data = LoadedData(replace(manifest, rows=rows), None, layout=Layout.from_record(config["layout"]))
    is_known = pd.concat([data.match_diagnoses(table).ne("") for table in tables], axis=1).all(axis=1)
    if not is_known.any():
        raise InputError(f"{answers.source} has no class that every run knows. Evaluate {directory} alone.")
    data = hash_images(filter_known_labels(data, is_known, "a run's table"), skip_unreadable)
    hashed = data.manifest.rows
    changed = hashed.loc[hashed["digest"].ne(rows.loc[hashed.index, "digest"]), "path"]
    check_images_readable(dict.fromkeys(changed, "it is no longer the file that the reader was shown"))
    return data


def _has_image_codes(source: Sheet, layout: Layout) -> bool:
    if not isinstance(source, pd.DataFrame) and not Path(source).is_file():
        return False
    sheet = read_manifest_sheet(source, layout)
    heading = find_column(sheet, "image")
    return heading is not None and bool(parse_image_codes(sheet[heading])["prefix"].notna().any())


def _join_answers(images: Manifest, answers: Manifest, directory: Path) -> Manifest:
    """Return the rows of `images` that `answers` lists, with its annotations instead of their own."""
    codes = answers.rows["image"]
    digests = resolve_image_codes(codes, images.rows["digest"])
    errors = [
        f'row {row}: "{code}" {cause}'
        for cause, is_invalid in (
            (f"is not an image of {directory}", digests.isna()),
            ("occurs twice", digests.notna() & digests.duplicated()),
        )
        for row, code in codes[is_invalid].items()
    ]
    if errors:
        raise InputError(
            f"{answers.source} has invalid image codes:\n{format_indented_list(errors, 10)}\n"
            "Delete these rows, or give first the run that `pcp-train suggest` made the workbook from."
        )
    manifest = images.select_rows(images.rows["digest"].isin(digests) & ~images.rows["digest"].duplicated())
    annotations = answers.annotations.set_axis(pd.Index(digests)).loc[manifest.rows["digest"]]
    return replace(manifest, annotations=annotations.set_axis(manifest.rows.index))
