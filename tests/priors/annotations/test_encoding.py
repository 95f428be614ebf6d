import numpy as np
import pandas as pd
import pytest

from pcp_priors import Concept, Kind
from pcp_priors.annotations import encode_concept_labels, parse_annotations
from pcp_priors.concepts import Vocabulary

NAN = np.nan
NETWORK = [Concept("pigment network", name, Kind.EXACTLY_ONE) for name in ("typical", "absent")]
VEIL = Concept("", "blue-whitish veil")


def test_empty_cells_and_missing_columns_are_not_annotated():
    concepts = [Concept("G", name, Kind.AT_MOST_ONE) for name in "xy"] + [Concept("", "v"), Concept("", "w")]
    sheet = pd.DataFrame({"g": ["X", "(none)", "", "n/a"], "V": ["", "no", "TRUE", "#N/A"]})
    np.testing.assert_equal(
        encode_concept_labels(sheet, concepts),
        [[1, 0, NAN, NAN], [0, 0, 0, NAN], [NAN, NAN, 1, NAN], [NAN] * 4],
    )


def test_headings_and_answers_match_across_separators_and_number_formats():
    grades = [Concept("grade", name, Kind.EXACTLY_ONE) for name in ("2", "not graded-yet")]
    sheet = pd.DataFrame(
        {
            "Pigment_Network": ["absent"] * 2,
            "blue_whitish_veil": ["1.0", "0,0"],
            "grade": ["2.0", "Not_graded yet"],
        }
    )
    assert encode_concept_labels(sheet, [*NETWORK, VEIL, *grades]).tolist() == [
        [0, 1, 1, 1, 0],
        [0, 1, 0, 0, 1],
    ]


def test_a_variable_with_an_unknown_answer_is_left_out_whole(caplog):
    sheet = pd.DataFrame({"pigment network": ["typcal", "absent"], VEIL.name: ["yes", "no"]})
    np.testing.assert_equal(encode_concept_labels(sheet, [*NETWORK, VEIL]), [[NAN, NAN, 1], [NAN, NAN, 0]])
    for expected in (
        '"pigment network"',
        'typcal (nearest spelling: "typical")',
        "--concepts",
        "--missing-value",
    ):
        assert expected in caplog.text


def test_soft_labels_are_left_out_and_never_rounded(caplog):
    assert np.isnan(encode_concept_labels(pd.DataFrame({VEIL.name: ["0.67", "1", "0"]}), [VEIL])).all()
    assert "0.67" in caplog.text


def test_minus_one_is_offered_as_a_missing_value():
    assert parse_annotations(pd.DataFrame({VEIL.name: ["-1.0", "1.0"]}), [VEIL]).unknown == {
        VEIL.name: ['-1.0 (if it means "not annotated", pass --missing-value -1)']
    }


def test_a_concept_files_aliases_translate_another_sites_answers():
    aliases = Vocabulary(
        (), (Concept("Pigment Network", "typical", aliases=("regular", "absent"), group_aliases=("PN",)),)
    )
    sheet = pd.DataFrame({"PN": ["regular", "absent"]})
    assert encode_concept_labels(sheet, NETWORK, aliases).tolist() == [[1, 0], [0, 1]]


def test_a_heading_that_nearly_matches_is_named(caplog):
    assert np.isnan(encode_concept_labels(pd.DataFrame({"blue white veil": ["yes"]}), [VEIL])).all()
    assert '"blue white veil"' in caplog.text


def test_the_only_concept_of_a_group_is_answered_by_name_or_by_yes():
    sheet = pd.DataFrame({"g": ["x", "other", "yes", "no"]})
    assert encode_concept_labels(sheet, [Concept("g", "x")]).ravel().tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    "answer", ["atypcal", "atpyical", "atipcal", "a typical", "mildly atypical", "yse", "unsure", "0.5", "-1"]
)
def test_a_typo_or_an_uncertain_answer_is_never_a_no(answer):
    sheet = pd.DataFrame({"g": ["atypical", "typical", "not atypical", "n/a", answer]})
    parsed = parse_annotations(sheet, [Concept("g", "atypical")])
    np.testing.assert_equal(parsed.concept_labels.ravel(), [1, 0, 0, NAN, NAN])
    assert [description.startswith(answer) for description in parsed.unknown["g"]] == [True]


def test_codes_that_never_name_the_only_concept_are_unknown():
    assert (
        len(parse_annotations(pd.DataFrame({"g": ["AT", "T"]}), [Concept("g", "atypical")]).unknown["g"]) == 2
    )
