"""Creates the concept file and the table that a user then edits."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path

from pcp_priors.annotations import build_diagnoses, find_subtype_candidates
from pcp_priors.concept_file import (
    build_vocabulary,
    find_concept_file,
    format_yaml,
    is_concept_file,
    read_concepts,
    to_record,
    to_yaml,
)
from pcp_priors.concepts import Diagnosis, Vocabulary
from pcp_priors.errors import InputError
from pcp_priors.io.documents import Document
from pcp_priors.io.files import PathLike, check_output_is_not_input, check_overwrite
from pcp_priors.io.resources import resolve_table_path
from pcp_priors.io.tabular import Sheet, get_sheet_path
from pcp_priors.manifest import Layout, Manifest, check_single_labels, read_manifest
from pcp_priors.table import PriorTable
from pcp_priors.table_io import TableSource, check_destination, read_table, write_table_files
from pcp_priors.text import format_indented_list

log = logging.getLogger(__name__)

EXAMPLE_PATH = Path(__file__).with_name("example.yaml")
TABLE_FILE = "priors.csv"
CONCEPT_FILE = "priors.yaml"
MAX_LISTED_SUBTYPES = 12


def start(
    folder: PathLike,
    source: TableSource | Vocabulary | None = None,
    *,
    data: Sheet | None = None,
    layout: Layout | None = None,
    images: str | None = None,
    force: bool = False,
) -> PriorTable:
    """Write `priors.yaml` and `priors.csv`: a copy of a table, or a concept file and an empty table.

    Args:
        folder: The output directory.
        source: A built-in name, a table or a concept file. The default is a commented example.
        data: A manifest whose classes replace those of `source`. The table is then empty.
        layout: The columns of `data`. With `subtype_column`, the classes are named LABEL:VALUE.
        images: With `data`, a description of the images for the concept file.
        force: Whether to overwrite existing files.

    Returns:
        The table that was written.
    """
    directory = Path(folder)
    table, concept_path = _read_source(EXAMPLE_PATH if source is None else source)
    check_init_directory(directory, force)
    content: str | bytes
    if data is not None:
        check_output_is_not_input(directory / TABLE_FILE, [get_sheet_path(data)])
        diagnoses = _read_diagnoses(
            table.vocabulary if source is not None else None, data, layout or Layout()
        )
        default_images = "" if source is None else table.images
        vocabulary = replace(table.vocabulary, diagnoses=diagnoses, images=images or default_images)
        # A sheet's labels have not passed a concept file's checks yet.
        vocabulary = build_vocabulary(Document(str(get_sheet_path(data)), to_record(vocabulary)))
        table = PriorTable.create_blank(vocabulary)
        content = _format_example(vocabulary) if source is None else to_yaml(vocabulary)
    elif concept_path and concept_path.suffix != ".json":
        content = concept_path.read_bytes()  # Keeps the comments.
    else:
        content = to_yaml(table.vocabulary)
    write_table_files(table, directory / TABLE_FILE, (directory / CONCEPT_FILE, content))
    return table


def check_init_directory(directory: Path, force: bool) -> None:
    """Raise `InputError` if `start` cannot write to `directory`, or would overwrite without `force`."""
    if directory.is_file():
        raise InputError(f"{directory} is a file. Give a directory for {TABLE_FILE} and {CONCEPT_FILE}.")
    check_destination(directory / TABLE_FILE, None, force)
    check_overwrite(find_concept_file(directory / TABLE_FILE) or directory / CONCEPT_FILE, force)


def read_labels(data: Sheet, layout: Layout | None) -> list[str]:
    """Return the diagnoses in the manifest `data`, whose columns `layout` describes."""
    diagnoses = build_diagnoses(_read_single_label_manifest(data, layout))
    return list(dict.fromkeys(diagnosis.parent or diagnosis.name for diagnosis in diagnoses))


def _read_source(source: TableSource | Vocabulary) -> tuple[PriorTable, Path | None]:
    """Return the table in `source`, blank for a vocabulary, and the path of its concept file."""
    if isinstance(source, Vocabulary):
        return PriorTable.create_blank(source), None
    if not isinstance(source, str | os.PathLike):
        return read_table(source), None
    if is_concept_file(source):
        return PriorTable.create_blank(read_concepts(source)), Path(source)
    return read_table(source), find_concept_file(resolve_table_path(source, ".csv"))


def _read_single_label_manifest(data: Sheet, layout: Layout | None) -> Manifest:
    manifest = read_manifest(data, layout)
    check_single_labels(manifest)
    return manifest


def _read_diagnoses(source: Vocabulary | None, data: Sheet, layout: Layout) -> tuple[Diagnosis, ...]:
    """Return the classes in `data`, described as in `source`, and log the candidate subtype columns."""
    manifest = _read_single_label_manifest(data, layout)
    if not layout.subtype_column:
        _log_subtype_candidates(manifest, source)
    descriptions = {d.name: d.description for d in source.diagnoses} if source else {}

    def describe_class(label: str) -> str:
        return descriptions.get(source.find_class(label) or "", "") if source else ""

    def describe_subtype(diagnosis: Diagnosis) -> str:
        # A value such as "4a" means little to a language model without its column's name.
        subtype = f"{layout.subtype_column} {diagnosis.name.removeprefix(f'{diagnosis.parent}:')}"
        return "; ".join(filter(None, [describe_class(diagnosis.parent), subtype]))

    return tuple(
        replace(d, description=describe_class(d.name) or (describe_subtype(d) if d.parent else ""))
        for d in build_diagnoses(manifest)
    )


def _log_subtype_candidates(manifest: Manifest, source: Vocabulary | None) -> None:
    lines = []
    for candidate in find_subtype_candidates(manifest, source.concepts if source else ()):
        sizes = [f"{name} ({size:,})" for name, size in candidate.sizes.items()]
        if len(sizes) > MAX_LISTED_SUBTYPES:
            sizes[MAX_LISTED_SUBTYPES:] = [f"and {len(sizes) - MAX_LISTED_SUBTYPES} more"]
        lines.append(f'"{candidate.column}": {", ".join(sizes)}')
    if lines:
        log.info(
            f"These columns could be subtypes (images in parentheses):\n{format_indented_list(lines, 20)}\n"
            "A table by subtype teaches more than one by diagnosis. To use a column, repeat the command "
            "with --subtype-column NAME --force. A subtype that was judged from the concepts, or is one of "
            "them, inflates the concept scores."
        )


def _format_example(vocabulary: Vocabulary) -> str:
    """Return the commented example with the images and the classes of `vocabulary`."""
    classes = format_yaml({"classes": to_record(vocabulary)["classes"]})
    images = format_yaml({"images": vocabulary.images})
    if not vocabulary.images:
        images = (
            f"# What the images are, such as: frontal chest radiographs. A language model needs it.\n{images}"
        )
    section = re.compile(r"^images:.*?(?=^#)", re.MULTILINE | re.DOTALL)
    return section.sub(lambda _: f"{images}\n{classes}\n", EXAMPLE_PATH.read_text(encoding="utf-8"))
