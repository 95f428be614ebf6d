from pathlib import Path

import pandas as pd
import pytest

from pcp_priors import InputError, Layout
from pcp_priors.manifest import concatenate_manifests, read_manifest


def read_columns(columns, layout=None):
    row_count = len(next(iter(columns.values())))
    sheet = {"image": [f"{index}.png" for index in range(row_count)], "label": "a", **columns}
    return read_manifest(pd.DataFrame(sheet), layout)


def get_groups(manifest):
    """Return the group index of each row, in order of appearance, and -1 for a row without an id."""
    patients = manifest.rows["patient"]
    return pd.factorize(patients.mask(patients.eq("")))[0].tolist()


@pytest.mark.parametrize(
    ("heading", "kind"),
    [
        *(
            (heading, "patient")
            for heading in ("patient", "patient_id", "Patient ID", "PatientID", "patientId")
        ),
        *(
            (heading, "patient")
            for heading in ("subject_id", "Patient No.", "Patient #", "MRN", "id_patient")
        ),
        *((heading, "patient") for heading in ("anon_patient_id", "pat-id", "Participant", "patient_name")),
        *((heading, "lesion") for heading in ("lesion_id", "Lesion", "nodule_id")),
        *((heading, "case") for heading in ("CaseID", "case_num", "AccessionNumber", "slide_id")),
        *((heading, "study") for heading in ("study_id", "StudyInstanceUID", "exam")),
    ],
)
def test_usual_id_headings_link_rows(heading, kind):
    manifest = read_columns({heading: ["X1", "x1", "X2", "X3"]})
    assert get_groups(manifest) == [0, 0, 1, 2]
    assert manifest.group_columns == (heading,)
    assert manifest.identifiers.to_dict("list") == {kind: ["x1", "x1", "x2", "x3"]}
    assert manifest.annotations.columns.empty


@pytest.mark.parametrize(
    "heading", ["Patient Age", "patient_sex", "pT", "lesion size", "study type", "skin lesion"]
)
def test_other_headings_link_nothing(heading):
    assert read_columns({heading: ["1", "1", "2", "3"]}).group_columns == ()


def test_ids_link_transitively_but_not_across_columns():
    manifest = read_columns(
        {"patient_id": ["1", "1", "", "2", "", ""], "lesion_id": ["7", "8", "8", "9", "2", ""]}
    )
    assert get_groups(manifest) == [0, 0, 0, 1, 2, -1]
    assert manifest.group_columns == ("patient_id", "lesion_id")


def test_numeric_ids_match_by_value():
    assert get_groups(read_columns({"patient": ["7", "7.0", "007", "70"]})) == [0, 0, 0, 1]


@pytest.mark.parametrize("placeholder", ["unknown", "Unknown", "N/A", "anonymous", "-1", "?", "nan"])
def test_a_placeholder_is_not_one_patient(placeholder):
    assert get_groups(read_columns({"patient_id": [placeholder, placeholder, "1", "1"]})) == [-1, -1, 0, 0]


@pytest.mark.parametrize("lesions_per_patient", [2, 30])
@pytest.mark.parametrize("heading", ["lesion", "abnormality id", "study_id"])
def test_a_counter_links_only_within_its_patient(heading, lesions_per_patient):
    patients = [patient for patient in range(8) for _ in range(lesions_per_patient)]
    manifest = read_columns({"patient_id": patients, heading: [*range(1, lesions_per_patient + 1)] * 8})
    assert get_groups(manifest) == patients
    assert manifest.group_columns == ("patient_id",)


def test_a_counter_links_only_within_its_case():
    cases = [case for case in range(8) for _ in range(7)]
    assert get_groups(read_columns({"case_id": cases, "lesion_id": [*range(7)] * 8})) == cases


def test_a_lesion_id_that_many_patients_share_links_nothing():
    lesions = ["0"] * 5 + [f"L{index}" for index in range(15)]
    assert get_groups(read_columns({"patient_id": range(20), "lesion_id": lesions})) == [*range(20)]


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("study", ["MSK", "UDA", "SONIC"] * 20),
        ("study", [f"trial {index}" for index in range(8)] * 30),
        ("study_id", [1, 2, 3] * 20),
        ("case", ["case", "control"] * 2),
        ("lesion", [1] * 40 + [2] * 10 + [3, 4, 5, 6, 7]),
    ],
)
def test_a_few_large_values_are_no_patients(heading, values):
    manifest = read_columns({heading: values})
    assert set(get_groups(manifest)) == {-1}
    assert manifest.group_columns == ()


def test_a_few_small_cases_are_grouped():
    assert get_groups(read_columns({"case_id": [*range(5)] * 4})) == [*range(5)] * 4


def test_a_column_of_mostly_zeros_links_its_other_ids():
    assert get_groups(read_columns({"lesion_id": [0] * 8 + [17, 17, 18]})) == [-1] * 8 + [0, 0, 1]


def test_many_tiles_of_a_dozen_cases_are_grouped():
    assert get_groups(read_columns({"case_id": [*range(12)] * 100})) == [*range(12)] * 100


@pytest.mark.parametrize("answers", [["mass", "cyst", "mass"], ["1", "0", "1"]])
def test_a_lesion_column_of_findings_is_an_annotation(answers):
    manifest = read_columns({"lesion": answers})
    assert (manifest.group_columns, manifest.annotations["lesion"].tolist()) == ((), answers)


@pytest.mark.parametrize(
    "template",
    ["CheXpert-v1.0/train/patient{:05}/study{}/view1.jpg", "sub-{:02}_ses-{}.png", "Case {}\\{}.png"],
)
def test_ids_in_image_paths_link_rows(template):
    images = [template.format(*numbers) for numbers in [(1, 1), (1, 2), (2, 1), (3, 1)]]
    assert get_groups(read_columns({"image": images})) == [0, 0, 1, 2]


def test_numbered_file_names_are_no_ids():
    assert read_columns({"image": ["case001.png", "case002.png"]}).group_columns == ()


def test_a_patients_name_is_not_the_linking_id():
    manifest = read_columns({"patient_name": ["Ann Example", "Ann Example", "Bo Example"]})
    assert get_groups(manifest) == [0, 0, 1]
    assert not manifest.rows["patient"].str.contains("example", case=False).any()


def test_patient_columns_override_detection():
    columns = {"family": ["x", "x", "y", "z"], "ward": ["x", "y", "y", "z"], "patient_id": [1, 2, 3, 1]}
    assert get_groups(read_columns(columns, Layout(patient_columns=("Family", "ward")))) == [0, 0, 0, 1]
    assert get_groups(read_columns(columns, Layout(patient_columns="none"))) == [-1] * 4
    with pytest.raises(InputError, match=r'(?s)no column "famly".*"family".*--patient-column'):
        read_columns(columns, Layout(patient_columns="famly"))


def test_an_ignored_id_column_still_links_rows():
    assert get_groups(read_columns({"patient_id": [1, 1, 2]}, Layout(ignore_columns="patient_id"))) == [
        0,
        0,
        1,
    ]


def test_concatenation_links_rows_across_sheets():
    parts = [
        read_columns({"patient_id": ["1", "2"], "lesion_id": ["L1", "L2"], "veil": ["yes", "no"]}),
        read_columns({"patient_id": ["3", ""], "lesion_id": ["L3", "L1"]}),
    ]
    manifest = concatenate_manifests(parts, Path("data"), Layout())
    assert get_groups(manifest) == [0, 1, 2, 0]
    assert manifest.annotations.to_dict("list") == {"veil": ["yes", "no", "", ""]}
