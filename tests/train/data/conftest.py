import zlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pcp_priors import Layout, read_table
from pcp_train.data.dataset import prepare_dataset
from pcp_train.settings import Settings


@pytest.fixture
def write_images(tmp_path):
    """Write a distinct image for each relative path. Names with "mask" are binary."""

    def write_files(names):
        for name in names:
            pixels = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (8, 8, 3), np.uint8)
            if "mask" in name.lower():
                pixels = np.where(pixels[..., 0] > 127, 255, 0).astype(np.uint8)
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / name)
        return tmp_path

    return write_files


@pytest.fixture
def write_manifest(tmp_path, write_images):
    """Write a manifest with these columns, and its images."""

    def write_sheet(name="sheet.csv", **columns):
        sheet = pd.DataFrame(columns)
        if "image" not in sheet:
            sheet.insert(0, "image", [f"{index:03}.png" for index in sheet.index])
        path = tmp_path / name
        write_images([(path.parent / image).relative_to(tmp_path).as_posix() for image in sheet["image"]])
        sheet.to_csv(path, index=False)
        return path

    return write_sheet


@pytest.fixture
def make_table():
    def build_table(*classes):
        priors = dict(zip(classes, np.linspace(0.1, 0.9, len(classes)).round(2), strict=True))
        return read_table(pd.DataFrame({"concept": ["ring"], **priors}))

    return build_table


@pytest.fixture
def split_data(make_table):
    def prepare_split(data, table=None, **layout):
        return prepare_dataset(data, table or make_table("a", "b"), Settings(), (), Layout(**layout), False)[
            1
        ]

    return prepare_split
