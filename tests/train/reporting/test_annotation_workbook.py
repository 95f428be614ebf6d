import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from pcp_priors import InputError, Kind, PriorTable
from pcp_priors.concepts import Concept
from pcp_priors.io.files import compute_sha256
from pcp_train.data.examples import read_examples
from pcp_train.images.base import ImageFile
from pcp_train.images.preprocessing import Preprocessing
from pcp_train.reporting import annotation_workbook
from pcp_train.reporting.annotation_workbook import write_annotation_workbook

TABLE = PriorTable(
    ("nevus", "melanoma"),
    (
        Concept("size", "1-2", Kind.AT_MOST_ONE, description="Long text. " * 40, notes="high in melanoma"),
        Concept("size", "=large, round", Kind.AT_MOST_ONE),
        Concept("", "note", description="A bright\x07 rim."),
    ),
    np.array([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]),
)
GRAY_LEVELS = (40, 100, 160, 220)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"melanoma-smith-{level}.jpg" for level in GRAY_LEVELS]
    for path, level in zip(paths, GRAY_LEVELS, strict=True):
        exif = Image.Exif()
        exif[0x010E] = "melanoma"  # ImageDescription
        Image.new("L", (60, 30), level).save(path, exif=exif, comment="smith")
    return [ImageFile(path, compute_sha256(path.read_bytes())) for path in paths]


@pytest.fixture
def workbook_path(files, tmp_path):
    write_annotation_workbook(tmp_path / "ask.xlsx", files, TABLE, Preprocessing(32), False)
    return tmp_path / "ask.xlsx"


def test_workbook_holds_no_diagnosis_or_file_name(workbook_path, tmp_path):
    with zipfile.ZipFile(workbook_path) as archive:
        content = b"".join(name.encode() + archive.read(name) for name in archive.namelist()).lower()
    assert b"holds patients" in content
    for secret in "melanoma", "nevus", "smith", tmp_path.name:
        assert secret.encode() not in content


def test_row_order_is_independent_of_selection_order(workbook_path, files, tmp_path):
    write_annotation_workbook(tmp_path / "other.xlsx", files[::-1], TABLE, Preprocessing(32), False)
    first, second = (pd.read_excel(path, header=1) for path in (workbook_path, tmp_path / "other.xlsx"))
    assert first["image"].tolist() == second["image"].tolist()


def test_answers_chosen_by_thumbnail_reach_its_image(workbook_path, files):
    workbook = openpyxl.load_workbook(workbook_path)
    sheet = workbook["Images"]
    size_list = sheet.data_validations.dataValidation[0]
    title, _, cells = size_list.formula1.partition("!")
    choices = [cell.value for (cell,) in workbook[title][cells]]
    assert choices == ["1-2", "=large, round", "(none)", "cannot tell"]
    assert str(size_list.sqref) == "C3:C6"
    assert len(size_list.prompt) <= 255
    for drawing in sheet._images:
        thumbnail = Image.open(io.BytesIO(drawing._data())).convert("L")
        level = thumbnail.getpixel((thumbnail.width // 2, thumbnail.height // 2))
        cell = sheet.cell(drawing.anchor._from.row + 1, 3)
        cell.value = choices[np.abs(np.array(GRAY_LEVELS) - level).argmin()]
        cell.data_type = "s"
    answered = workbook_path.with_name("answered.xlsx")
    sheet._images.clear()  # reading a thumbnail closed its stream
    workbook.save(answered)
    rows = pd.DataFrame(files).assign(image="")
    np.testing.assert_array_equal(
        read_examples([answered], rows, TABLE)[:, :2], [[1, 0], [0, 1], [0, 0], [np.nan, np.nan]]
    )


def test_descriptions_are_in_prompts_and_instructions(workbook_path):
    workbook = openpyxl.load_workbook(workbook_path)
    assert workbook["Images"].data_validations.dataValidation[1].prompt == r"A bright\x07 rim."
    assert f"1-2: {TABLE.concepts[0].description}" in [cell.value for cell in workbook["Instructions"]["A"]]


def test_workbook_too_large_to_read_back_is_refused(files, tmp_path, monkeypatch):
    monkeypatch.setattr(annotation_workbook, "MAX_MEGABYTES", 0.001)
    with pytest.raises(InputError, match="--count"):
        write_annotation_workbook(tmp_path / "ask.xlsx", files, TABLE, Preprocessing(32), False)
    assert not (tmp_path / "ask.xlsx").exists()
