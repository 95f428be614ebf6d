"""Published data sets in their publishers' layouts. Each is one reader and one entry in `DATASET_LAYOUTS`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from pcp_priors.errors import InputError
from pcp_priors.manifest import Layout, Manifest, concatenate_manifests, read_manifest
from pcp_priors.text import format_names
from pcp_train.data.directories import iter_files, read_class_directories

SPLITS = ("train", "val", "test")
WBCATT_SHEETS = tuple(f"pbc_attr_v1_{split}.csv" for split in SPLITS)
PH2_SHEETS = ("PH2_dataset.xlsx", "PH2_dataset.txt")
HAM_SHEETS = ("HAM10000_metadata.csv", "HAM10000_metadata.tab", "HAM10000_metadata")
CXR4_CLASSES = ("COVID19", "NORMAL", "PNEUMONIA", "TURBERCULOSIS")


@dataclass(frozen=True)
class DatasetLayout:
    """How to recognize and read one published data set.

    Attributes:
        name: The data set's name.
        markers: Relative paths, any of which identifies its directory.
        read: Returns the manifest of a directory.
        image_directories: What must be unpacked in its directory, for error messages.
        label_aliases: By normalized label, the other names that a table may use.
        skips_unknown_classes: Whether labels that the table lacks are always left out.
    """

    name: str
    markers: tuple[str, ...]
    read: Callable[[Path, Layout], Manifest]
    image_directories: str
    label_aliases: Mapping[str, tuple[str, ...]] = frozendict()
    skips_unknown_classes: bool = False


def detect_layout(directory: Path) -> DatasetLayout | None:
    """Return the layout of the published data set in `directory`, or None."""
    for layout in DATASET_LAYOUTS:
        if any((directory / marker).exists() for marker in layout.markers):
            return layout
    return None


def _require_paths(root: Path, names: Sequence[str], dataset_name: str) -> None:
    if missing := [name for name in names if not (root / name).exists()]:
        raise InputError(
            f"{root} looks like {dataset_name}, but lacks {format_names(missing)}. "
            "Finish the download, and unpack all of it there."
        )


def _find_first_path(root: Path, names: Sequence[str]) -> Path:
    return next(root / name for name in names if (root / name).exists())


def _read_wbcatt(root: Path, layout: Layout) -> Manifest:
    _require_paths(root, WBCATT_SHEETS, "WBCatt")
    parts = []
    for split, name in zip(SPLITS, WBCATT_SHEETS, strict=True):
        part = read_manifest(root / name, layout)
        parts.append(replace(part, rows=part.rows.assign(split=split)))
    return concatenate_manifests(parts, root, layout)


def _read_ph2(root: Path, layout: Layout) -> Manifest:
    """The sheet names each photograph, so the masks beside them are never listed."""
    return read_manifest(_find_first_path(root, PH2_SHEETS), layout)


def _read_ham10000(root: Path, layout: Layout) -> Manifest:
    sheet = _find_first_path(root, HAM_SHEETS)
    manifest = read_manifest(sheet, replace(layout, image_column="image_id", label_column="dx"))
    if "lesion_id" not in manifest.metadata:
        raise InputError(f'{sheet} has no column "lesion_id", by which it is split. Download it again.')
    image_root = layout.image_root or root
    files = iter_files(image_root) if image_root.is_dir() else ()
    # Masks are PNG files. Kaggle's copy holds each photograph twice, and the first path is used.
    photographs = {file.stem: file for file in sorted(files, reverse=True) if file.suffix == ".jpg"}
    paths = [photographs.get(image, image_root / f"{image}.jpg") for image in manifest.rows["image"]]
    rows = manifest.rows.assign(
        image=[path.relative_to(image_root).as_posix() for path in paths],
        path=pd.Series(paths, manifest.rows.index),
    )
    return replace(manifest, rows=rows, annotations=manifest.annotations[[]])


def _read_cxr4(root: Path, _: Layout) -> Manifest:
    _require_paths(root, [f"{split}/{label}" for split in SPLITS for label in CXR4_CLASSES], "CXR4")
    return read_class_directories(root)


DATASET_LAYOUTS = (
    DatasetLayout("WBCatt", WBCATT_SHEETS, _read_wbcatt, "PBC_dataset_normal_DIB"),
    DatasetLayout(
        "PH2",
        PH2_SHEETS,
        _read_ph2,
        '"PH2 Dataset images"',
        frozendict({"common nevus": ("nevus",), "atypical nevus": ("nevus",)}),
    ),
    DatasetLayout(
        "HAM10000",
        HAM_SHEETS,
        _read_ham10000,
        "HAM10000_images_part_1 and HAM10000_images_part_2",
        frozendict(
            nv=("nevus", "melanocytic nevus"),
            mel=("melanoma",),
            bkl=("benign keratosis",),
            bcc=("basal cell carcinoma",),
            akiec=("actinic keratosis",),
            vasc=("vascular lesion",),
            df=("dermatofibroma",),
        ),
        skips_unknown_classes=True,
    ),
    DatasetLayout(
        "CXR4",
        tuple(f"{split}/TURBERCULOSIS" for split in SPLITS),  # The publisher's spelling.
        _read_cxr4,
        "train, val and test",
        frozendict(covid19=("COVID-19",), turberculosis=("tuberculosis",)),
    ),
)
