from pathlib import Path

import pandas as pd
import pytest

from pcp_priors import InputError
from pcp_priors.manifest import Manifest
from pcp_train.evaluation.subgroups import check_subgroup_columns, read_subgroups

SHEET = pd.DataFrame(
    {
        "image": [f"{index}.png" for index in range(60)],
        "patient": [f"P{index // 6}" for index in range(60)],
        "surname": [f"Name {index // 6}" for index in range(60)],
        "site": ["north"] * 30 + ["south"] * 24 + ["home visit"] * 6,
    }
)
MANIFEST = Manifest(Path("sheet.csv"), SHEET[["image", "patient"]], SHEET[[]], SHEET)


@pytest.mark.parametrize("column", ["image", "patient", "surname"])
def test_a_column_that_identifies_patients_is_rejected(column):
    with pytest.raises(InputError, match="look like ids"):
        check_subgroup_columns(MANIFEST, [column])


def test_an_unknown_column_is_rejected_with_the_nearest_spelling():
    with pytest.raises(InputError, match='nearest spelling: "site"'):
        check_subgroup_columns(MANIFEST, "sites")


def test_a_value_of_one_patient_is_not_named():
    assert set(read_subgroups(MANIFEST, "SITE")["site"]) == {"north", "south", "(rare values)"}
