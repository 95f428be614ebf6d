import logging

import pandas as pd
import pytest

from pcp_priors import InputError
from pcp_priors.annotations import infer_concepts
from pcp_priors.manifest import read_manifest


def infer_ids(**columns):
    row_count = len(next(iter(columns.values())))
    manifest = read_manifest(pd.DataFrame({"image": range(row_count), "label": "a", **columns}))
    return [concept.id for concept in infer_concepts(manifest)]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([f"v{index}" for index in range(40)], "too many distinct values"),
        (["hair in view", "retaken"] + [""] * 38, "free text"),
        (["the lesion was excised two weeks after this image"] * 40, "free text"),
        (["0.25", "0.75", "1", "0"] * 10, "measurements or fractions"),
        (["n/a"] * 40, "empty"),
    ],
)
def test_used_and_skipped_columns_are_named(caplog, values, reason):
    caplog.set_level(logging.INFO)
    assert infer_ids(extra=values, veil=["yes", "no"] * 20) == ["veil"]
    assert caplog.messages[-2:] == ['Columns counted: "veil".', f'Columns skipped ({reason}): "extra".']


def test_a_second_label_is_no_concept():
    assert infer_ids(diagnosis=["nevus", "melanoma"], veil=["yes", "no"]) == ["veil"]


def test_variant_spellings_are_one_answer():
    colors = ["light blue", "light blue", "Light_Blue", "light-blue", "2.0", "2.0", "2"]
    assert infer_ids(color=colors, veil=["yes", "Y", "n", "1", "0.0", "absent", "FALSE"]) == [
        "color:2",
        "color:light blue",
        "veil",
    ]


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        (["yes", "no", "yse"], 'row 4, column "v": "yse" may be a typo of "yes"'),
        (["no", "no", "noo"], '"noo" may be a typo of "no"'),
        (["atypical", "atypical", "atypcal"], '"atypcal" may be a typo of "atypical"'),
        (["light blue", "light blue", "ligth blue"], '"ligth blue" may be a typo'),
        (["1.0", "0.0", "-1.0"], "--missing-value -1"),
        (["1", "0", "99"], "--missing-value 99"),
    ],
)
def test_a_typo_or_a_missing_code_never_becomes_a_concept(answers, cause):
    with pytest.raises(InputError, match=cause):
        infer_ids(v=answers)


@pytest.mark.parametrize(
    ("frequent", "rare"),
    [
        ("typical", "atypical"), ("regular", "irregular"), ("hypoechoic", "hyperechoic"), ("4a", "4b"),
        ("homogeneous", "heterogeneous"), ("grade ii", "grade iii"), ("type1", "type2"), ("no", "none"),
        ("microcalcification", "macrocalcification"), ("segmented-bilobed", "segmented-multilobed"),
        ("circumscribed", "noncircumscribed"), ("nodular", "lobular"), ("hypoechoic", "isoechoic"),
        ("hyperechoic", "anechoic"), ("ER+", "ER-"), ("male", "female"), ("symmetric", "asymmetric"),
    ],
)  # fmt: skip
def test_similar_terms_are_no_typos(frequent, rare):
    assert set(infer_ids(v=[frequent] * 5 + [rare])) == {f"v:{frequent}", f"v:{rare}"}


def test_a_frequent_word_among_yes_and_no_is_named_and_a_grade_is_not(caplog):
    infer_ids(veil=["yes", "no", "partly", "partly"], grade=["0", "1", "1", "2"])
    (message,) = caplog.messages
    assert 'row 4, column "veil": "partly" is neither yes nor no' in message


@pytest.mark.parametrize(
    ("yes", "no", "stray"),
    [("yes", "no", "maybe"), ("Y", "N", "unsure"), ("1", "0", "l"), ("TRUE", "FALSE", "2")],
)
def test_a_stray_answer_in_a_yes_no_column_is_an_error(yes, no, stray):
    with pytest.raises(InputError, match=f'row 4, column "v": "{stray}" is neither .*--missing-value'):
        infer_ids(v=[yes, no, stray, no, yes])


@pytest.mark.parametrize("answers", [["0", "1", "0", "1", "0", "2", "4a"], ["no", "no", "no", "shadowing"]])
def test_grades_and_categories_beside_no_are_concepts(answers):
    assert set(infer_ids(v=answers)) == {f"v:{answer}" for answer in answers}


@pytest.mark.parametrize(
    "heading", ["sex", "Patient Gender", "site", "anatom_site_general", "View Position", "scanner_model"]
)
def test_a_demographic_or_acquisition_column_is_skipped(caplog, heading):
    assert infer_ids(**{heading: ["first", "second"], "white center": ["yes", "no"]}) == ["white center"]
    assert f'Columns skipped (demographics or acquisition): "{heading}".' in caplog.messages
