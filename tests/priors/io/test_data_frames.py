from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pcp_priors
from pcp_priors import InputError, Layout, count_table, read_table, validate
from pcp_priors.manifest import read_manifest

TABLE = pd.DataFrame(
    {"group": ["g", "g", None], "concept": ["None", 1, "=x"], "a": [0.52, 0.48, 1], "b": [0, 1, 0.1]}
)
CELLS = {"a": {"g:None": 0.52, "g:1": 0.48, "=x": 1}, "b": {"g:None": 0, "g:1": 1, "=x": 0.1}}
SHEET = pd.DataFrame(
    {"image": ["1.png", "2.png", "3.png"], "label": [0.0, 0, 1], "veil": [True, None, False]}
)


@pytest.mark.parametrize(
    "frame",
    [
        TABLE,
        TABLE.astype({"a": "float32", "b": "Float32", "group": "category"}),
        TABLE.set_index(["group", "concept"]),
        TABLE.set_index("concept", drop=False),
        TABLE.set_axis([7, 7, 3]),
    ],
)
def test_a_frame_reads_like_its_file_and_is_not_modified(frame):
    before = frame.copy()
    assert read_table(frame).to_dict() == CELLS
    pd.testing.assert_frame_equal(frame, before)


def test_fractions_that_were_computed_in_float32_add_up():
    assert validate(TABLE.assign(group="g", a=np.float32(1 / 3), b=[0, 1, 0])).valid


def test_an_error_in_a_frame_is_named_by_its_cell():
    (finding,) = validate(TABLE.assign(b=[0, 1, np.nan])).findings
    assert finding.message.startswith('the data frame, row 4, column "b": the cell is empty')
    with pytest.raises(InputError, match="the data frame has no header that fits"):
        read_table(TABLE.T)


def test_a_table_is_edited_as_a_frame():
    table = read_table("ph2")
    frame = table.to_frame()
    frame.loc[frame["concept"] == "streaks", "nevus"] *= 2
    edited = read_table(frame, table.vocabulary)
    assert edited.vocabulary == table.vocabulary
    assert (edited.priors != table.priors).sum() == 1
    assert edited.to_dict()["nevus"]["streaks"] == 2 * table.to_dict()["nevus"]["streaks"]


def test_a_table_in_memory_gets_the_warnings_of_its_file():
    def list_findings(table):
        return [(finding.code, finding.row) for finding in validate(table).findings]

    assert list_findings(read_table("ham10000")) == list_findings("ham10000") != []


def test_every_function_takes_a_frame_and_prints_nothing(tmp_path, capfd):
    other = TABLE.assign(b=[0, 1, 0.5])
    pooled = pcp_priors.pool([TABLE, other], weights=np.array([3, 1]))
    assert pooled.to_dict()["b"]["=x"] == 0.2
    assert pcp_priors.heat_map(TABLE, other).values.max() == 0.4
    assert pcp_priors.perturb(TABLE, "hedge", 1).to_dict()["a"]["=x"] == 0.55
    pcp_priors.export_workbook(TABLE, tmp_path / "book.xlsx")
    pcp_priors.start(tmp_path, TABLE)
    assert (
        read_table(tmp_path / "book.xlsx").to_dict() == read_table(tmp_path / "priors.csv").to_dict() == CELLS
    )
    assert count_table(SHEET).to_dict() == {"0": {"veil": 1}, "1": {"veil": 0}}
    assert capfd.readouterr() == ("", "")


def test_a_frames_images_are_in_the_working_directory_or_the_image_root():
    assert read_manifest(SHEET).rows["path"].iloc[0] == Path("1.png")
    assert read_manifest(SHEET, Layout(image_root=Path("scans"))).rows["path"].iloc[0] == Path("scans/1.png")
