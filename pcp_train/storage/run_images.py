"""Locates the image files of a finished run."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from pcp_priors import InputError, Layout, PriorTable
from pcp_priors.io.tabular import Sheet
from pcp_priors.manifest import Manifest
from pcp_train.data.layouts import read_data
from pcp_train.data.paths import resolve_image_paths
from pcp_train.images.loading import compute_image_digests
from pcp_train.storage.run_directory import Config, read_run_split

MOVED_REMEDY = "Give the images' directory as image_root (--image-root), or the run's data as data (--data)."


def find_run_images(
    directory: Path,
    config: Config,
    table: PriorTable,
    data: Sheet | None = None,
    image_root: Path | None = None,
) -> Manifest:
    """Join a run's split to its data. Files are hashed only if their names have changed.

    Args:
        directory: The run directory.
        config: Its config.
        table: Its table.
        data: The run's data, if it has moved or was a data frame.
        image_root: The directory that the image names start from, if the images have moved.

    Returns:
        A manifest with a row for each row of split.csv, indexed from 0. `rows` has the columns `image`,
        `label`, `split`, `digest` and `example` of that file, and `path` and `patient`. A path is not
        verified: decoding compares the file with its digest. If the data is unavailable and `image_root`
        locates the images, `source` is split.csv, and there are no ids or annotations.

    Raises:
        InputError: The data is unavailable, or most of the images are missing.
    """
    split = read_run_split(directory, config).rename(columns={"sha256": "digest"}).reset_index(drop=True)
    layout = Layout.from_record(config["layout"])
    if data is not None or image_root is not None:
        layout = replace(layout, image_root=image_root)
    if data is None and config["data"] and Path(config["data"]).exists():
        data = Path(config["data"])
    if data is not None:
        manifest = _join_manifest(split, read_data(data, layout, table.vocabulary))
    elif (root := layout.image_root) is not None:
        rows = split.assign(path=[root / image.replace("\\", "/") for image in split["image"]], patient="")
        manifest = Manifest(directory / "split.csv", rows, pd.DataFrame(index=rows.index))
        manifest = resolve_image_paths(manifest, root)
    else:
        source = f"{config['data']}, which is not there" if config["data"] else "a data frame"
        raise InputError(f"The run was trained on {source}. {MOVED_REMEDY}")
    missing = [path for path in manifest.rows["path"] if not path.exists()]
    if len(missing) > len(split) / 2:
        raise InputError(
            f"{len(missing):,} of the run's {len(split):,} images are missing, such as {missing[0]}. "
            f"{MOVED_REMEDY}"
        )
    return manifest


def _join_manifest(split: pd.DataFrame, manifest: Manifest) -> Manifest:
    """Return the rows of `manifest` in the order of `split`, matched by name or else by content."""
    rows = manifest.rows
    indices = split["image"].map({image: index for index, image in enumerate(rows["image"])})
    if indices.isna().any():
        digests = compute_image_digests(rows["path"])[0]
        by_digest = {digests.get(path): index for index, path in enumerate(rows["path"])}
        indices = split["digest"].map(by_digest)
    if indices.isna().any():
        raise InputError(
            f"{manifest.source} lacks {indices.isna().sum():,} of the run's images, such as "
            f'"{split.loc[indices.isna(), "image"].iloc[0]}". Give the data that it was trained on as data '
            "(--data)."
        )

    def select_rows(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.iloc[indices.to_numpy(int)].reset_index(drop=True)

    return replace(
        manifest,
        rows=split.join(select_rows(rows[["path", "patient"]])),
        annotations=select_rows(manifest.annotations),
        metadata=select_rows(manifest.metadata),
        identifiers=select_rows(manifest.identifiers),
    )
