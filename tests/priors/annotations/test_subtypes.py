import pandas as pd

from pcp_priors import Concept, Kind, Layout
from pcp_priors.annotations import build_diagnoses, find_subtype_candidates
from pcp_priors.concepts import Diagnosis
from pcp_priors.manifest import read_manifest

SHEET = pd.DataFrame(
    {
        "image": range(24),
        "label": ["benign"] * 12 + ["malignant"] * 12,
        "shape": ["oval", "round"] * 12,
        "BI-RADS": ["3"] * 6 + ["4a"] * 9 + ["5"] * 8 + [""],
        "diagnosis": ["cyst"] * 12 + ["carcinoma"] * 12,
        "veil": ["yes", "no"] * 12,
        "sex": ["f", "m"] * 12,
        "age": [40, 50] * 12,
        "size": [1.5, 2.5] * 12,
        "patient_id": [1, 2, 3] * 8,
        "seen": ["2020-01-01", "2020-02-01"] * 12,
        "impression": [f"finding {index}" for index in range(24)],
    }
)


def test_only_categories_that_divide_a_class_are_candidates():
    birads, shape = find_subtype_candidates(read_manifest(SHEET))
    assert (birads.column, shape.column) == ("BI-RADS", "shape")
    assert birads.sizes == {"benign:3": 6, "benign:4a": 6, "malignant:4a": 3, "malignant:5": 8}


def test_a_concepts_column_is_no_candidate():
    concepts = [Concept("shape", name, Kind.EXACTLY_ONE) for name in ("oval", "round")]
    assert [each.column for each in find_subtype_candidates(read_manifest(SHEET), concepts)] == ["BI-RADS"]


def test_subtypes_have_their_label_as_parent():
    assert build_diagnoses(read_manifest(SHEET, Layout(subtype_column="bi_rads"))) == (
        Diagnosis("benign:3", parent="benign"),
        Diagnosis("benign:4a", parent="benign"),
        Diagnosis("malignant"),
        Diagnosis("malignant:4a", parent="malignant"),
        Diagnosis("malignant:5", parent="malignant"),
    )
