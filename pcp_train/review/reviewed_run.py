"""The run under review: its model, its image files and the examples that it was trained on."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Manifest
from pcp_priors.text import format_count, get_indices
from pcp_train.data.dataset import SplitDataset, find_example_rows
from pcp_train.data.examples import read_examples
from pcp_train.data.patients import link_dicom_patients
from pcp_train.data.recounting import find_counted_rows
from pcp_train.data.splits import find_leaked_rows
from pcp_train.hierarchy import get_diagnoses, get_parent_indices
from pcp_train.images.base import ImageFile, UnreadableImageError
from pcp_train.images.loading import identify_images
from pcp_train.methods.prior_update import count_annotations
from pcp_train.outputs import Features, Floats, Labels
from pcp_train.predictor import Predictor, load_predictor
from pcp_train.progress import Progress
from pcp_train.storage.run_directory import Config, read_run_metrics, read_run_table
from pcp_train.storage.run_images import find_run_images

log = logging.getLogger(__name__)

RASTER_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})


@dataclass(frozen=True, eq=False)
class ReviewedRun:
    """A loaded run. An image index is a row of its split.csv.

    Attributes:
        directory: The run directory, which is never written.
        config: Its config.
        metrics: Its metrics.
        predictor: Its model.
        manifest: From `find_run_images`.
        example_sheets: The sheets of the examples that it was trained on.
        image_errors: By image index, why a file was found unreadable.
    """

    directory: Path
    config: Config
    metrics: dict[str, Any]
    predictor: Predictor
    manifest: Manifest
    example_sheets: Sequence[Sheet]
    image_errors: dict[int, str] = field(default_factory=dict)

    @property
    def table(self) -> PriorTable:
        return self.predictor.model.table

    @property
    def rows(self) -> pd.DataFrame:
        return self.manifest.rows

    @property
    def takes_examples(self) -> bool:
        return self.predictor.model.settings.method_spec.supervision == "examples"

    @cached_property
    def digests(self) -> list[str]:
        return self.rows["digest"].tolist()

    @cached_property
    def diagnosis_labels(self) -> Labels:
        """Each image's index in `get_diagnoses(table)`."""
        codes, labels = pd.factorize(self.rows["label"])
        return get_parent_indices(self.table, labels)[codes]

    @cached_property
    def indices_by_digest(self) -> dict[str, int]:
        """The index of each distinct image. Of several copies, a training row is preferred."""
        order = self.rows["split"].eq("train").to_numpy().argsort(stable=True).tolist()
        return {self.digests[index]: index for index in order}

    @cached_property
    def is_training(self) -> NDArray[np.bool_]:
        return self.rows["split"].eq("train").to_numpy()

    @cached_property
    def is_held_out(self) -> NDArray[np.bool_]:
        """Whether each image is in the test split, and independent of the other splits and of the table."""
        is_used = find_leaked_rows(self.rows) | find_counted_rows(self.table, self.manifest)
        return (self.rows["split"].eq("test") & ~is_used).to_numpy()

    @cached_property
    def original_examples(self) -> pd.DataFrame:
        """The concept labels in `example_sheets`, by digest."""
        if not self.example_sheets:
            return pd.DataFrame(columns=range(len(self.table.ids)), dtype=float)
        labels = read_examples(self.example_sheets, self.rows, self.table)
        frame = pd.DataFrame(labels, self.digests)[find_example_rows(labels)]
        return frame[~frame.index.duplicated()]

    @cached_property
    def refit_error(self) -> str | None:
        """Why a refit would lose what the run has learned from examples, or None if it would not."""
        is_lost = self.rows["example"].eq("yes") & ~self.rows["digest"].isin(self.original_examples.index)
        if not is_lost.any():
            return None
        return (
            f"The run learned from {format_count(int(is_lost.sum()), 'annotated image')} whose sheet was not "
            "found, and a new model would lose them. Restart the review with that sheet as examples "
            "(--examples). The answers given here are kept."
        )

    @cached_property
    def dataset(self) -> SplitDataset:
        """The data set without examples. Reading the patient ids of DICOM files makes it slow to build."""
        manifest = self.manifest
        if Layout.from_record(self.config["layout"]).detects_patients:
            paths = self.rows["path"]
            identities = identify_images(each for each in paths if each.suffix.lower() not in RASTER_SUFFIXES)
            patients = {path: identity.patient for path, identity in identities[0].items()}
            manifest = link_dicom_patients(manifest, pd.Series([patients.get(path, "") for path in paths]))
        rows = manifest.rows.assign(
            diagnosis=np.array(get_diagnoses(self.table))[self.diagnosis_labels],
            scored=~find_leaked_rows(manifest.rows) & self.is_held_out,
        )
        examples = np.broadcast_to(np.nan, (len(rows), len(self.table.ids)))
        return SplitDataset(replace(manifest, rows=rows), self.table, False, examples)

    def get_file(self, index: int) -> ImageFile:
        """Return the path and the digest of the image at `index`."""
        return ImageFile(self.rows["path"].iloc[index], self.digests[index])

    def get_indices(self, labels: pd.DataFrame) -> Labels:
        """Return the image index of each row of `labels`, which is indexed by digest."""
        return np.array([self.indices_by_digest[digest] for digest in labels.index], np.intp)

    def merge_examples(self, labels: pd.DataFrame) -> pd.DataFrame:
        """Return the mean of `original_examples` and the concept `labels`, by digest."""
        return pd.concat([self.original_examples, labels]).groupby(level=0).mean()

    def count_examples(self, labels: pd.DataFrame) -> tuple[Floats, Floats]:
        """Return `count_annotations` of the concept `labels` of training images, indexed by digest."""
        classes = get_indices(self.rows["label"].iloc[self.get_indices(labels)], self.table.classes)
        return count_annotations(labels.to_numpy(), np.array(classes, np.intp), len(self.table.classes))

    def extract_features(self, indices: Labels, progress: Progress) -> tuple[Features, NDArray[np.bool_]]:
        """Return the features of the readable images at `indices`, and the mask of those images."""
        rows = self.rows.iloc[indices]
        files = [*zip(rows["path"], rows["digest"], strict=True)]
        features, errors = self.predictor.extractor.extract_files(files, progress)
        for index, (path, _) in zip(indices.tolist(), files, strict=True):
            if errors and path in errors:
                self._record_error(index, errors[path])
        return features, np.array([not errors or path not in errors for path, _ in files], bool)

    def render_image(self, index: int, max_size: int | None) -> Image.Image:
        """Render the image at `index`, with no side longer than `max_size`. An error names no file."""
        try:
            return self.predictor.extractor.backbone.preprocessing.render_image(
                self.get_file(index), max_size
            )
        except UnreadableImageError as error:
            self._record_error(index, str(error))
            raise InputError(
                "This image cannot be read: its file is missing, changed or damaged. The terminal names it."
            ) from error

    def _record_error(self, index: int, message: str) -> None:
        if index not in self.image_errors:
            log.warning(f"{self.get_file(index)[0]} cannot be read: {message}")
        self.image_errors[index] = message


def load_reviewed_run(
    directory: Path,
    config: Config,
    data: Sheet | None,
    image_root: Path | None,
    examples: Sequence[Sheet],
    device: str,
) -> ReviewedRun:
    """Load the run in `directory`, which has this `config`. See `serve_review` for the other parameters."""
    manifest = find_run_images(directory, config, read_run_table(directory, config), data, image_root)
    recorded_sheets = [path for path in map(Path, config.get("examples", ())) if path.is_file()]
    return ReviewedRun(
        directory,
        config,
        read_run_metrics(directory, config),
        load_predictor(directory, device=device, config=config),
        manifest,
        examples or recorded_sheets,
    )


def encode_png(image: Image.Image) -> bytes:
    """Return the pixels of `image` as a PNG file without metadata."""
    image.info.clear()
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()
