import numpy as np
import pytest

from pcp_priors import InputError, Layout, count_table, read_concepts, read_table
from pcp_priors.annotations import encode_concept_labels
from pcp_priors.counting import recount_table
from pcp_priors.manifest import read_manifest

TEXT = """\
||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Pigment Network | Dots/Globules \
| Streaks | Regression Areas | Blue-Whitish Veil ||  Colors ||
|| IMD901 ||                        ||  0 ||  0 |   T |   A |  A |  A |  A ||     4 ||
|| IMD902 ||       Dysplastic Nevus ||  1 ||  1 |  AT |   T |  P |  A |  A ||  3  4 ||
|| IMD903 ||               Melanoma ||  2 ||  2 |  AT |  AT |  A |  P |  P ||  1  6 ||


Legends for Clinical Diagnosis:
   0 - Common Nevus;
""".replace("\n", "\r\n")
HEADER = (
    "Image Name,Histological Diagnosis,Common Nevus,Atypical Nevus,Melanoma,Asymmetry\n(0/1/2),"
    "Pigment Network\n(AT/T),Dots/Globules\n(A/AT/T),Streaks\n(A/P),Regression Areas\n(A/P),"
    "Blue-Whitish Veil\n(A/P),White,Red,Light-Brown,Dark-Brown,Blue-Gray,Black"
)
ROWS = [
    "IMD901,,X,,,0,T,A,A,A,A,,,,X,,",
    "IMD902,Dysplastic Nevus,,X,,1,AT,T,P,A,A,,,X,X,,",
    "IMD903,Melanoma,,,X,2,AT,AT,A,P,P,X,,,,,X",
]


def parse_cells(lines):
    return [[int(c) if c.isdigit() else c or None for c in line.split(",")] for line in lines]


@pytest.fixture
def manifest(write_file):
    return read_manifest(write_file("PH2_dataset.txt", TEXT), Layout())


def test_the_workbook_and_the_text_give_one_manifest(manifest, write_workbook):
    legend = [",,,,,Legends", ",,,,,Asymmetry,0,Fully Simmetric", *[""] * 9, ",,Clinical Diagnosis"]
    workbook_manifest = read_manifest(
        write_workbook("PH2.xlsx", parse_cells([*legend, HEADER, *ROWS]), ["F2:F4", "C12:E12"]), Layout()
    )
    assert workbook_manifest.rows.to_numpy().tolist() == manifest.rows.to_numpy().tolist()
    assert workbook_manifest.annotations.to_dict("records") == manifest.annotations.to_dict("records")
    assert workbook_manifest.rows["label"].tolist() == ["common nevus", "atypical nevus", "melanoma"]
    assert (
        workbook_manifest.rows["image"].iloc[0]
        == "PH2 Dataset images/IMD901/IMD901_Dermoscopic_Image/IMD901.bmp"
    )


def test_one_manifest_answers_both_codings_and_ham10000(manifest):
    def encode(name):
        vocabulary = read_concepts(name)
        assert manifest.rows["label"].map(vocabulary.find_class).tolist() == ["nevus", "nevus", "melanoma"]
        return encode_concept_labels(manifest.annotations, vocabulary.concepts)

    assert encode("ph2")[2].tolist() == [0, 0, 1, 0, 1, 0, 0, 1, 0, 1, 1, 1, 0, 0, 0, 0, 1]
    assert encode("ph2-paper").tolist() == [
        [1, 0, 1, 0, 1, 0, 0, 0],
        [0, 1, 0, 1, 1, 0, 0, 0],
        [0, 1, 1, 0, 0, 1, 1, 1],
    ]
    assert read_concepts("ham10000").concepts[:17] == read_concepts("ph2").concepts
    np.testing.assert_equal(encode("ham10000")[:, :17], encode("ph2"))


@pytest.mark.parametrize("name", ["ph2", "ph2-paper"])
def test_a_built_in_table_is_recounted_with_all_its_concepts(manifest, name):
    table = read_table(name)
    recounted = recount_table(table, manifest.select_rows(manifest.rows["label"].ne("common nevus")))
    assert len(table.provenance.images) == 200
    assert recounted.vocabulary == table.vocabulary
    assert recounted.to_dict()["nevus"]["pigment network:atypical"] == 1


def test_the_subtypes_add_up_to_the_papers_table():
    subtypes, paper = read_table("ph2-subtypes"), read_table("ph2-paper")
    assert [each.parent for each in subtypes.vocabulary.diagnoses] == ["nevus", "nevus", ""]
    assert (subtypes.concepts, subtypes.provenance.images) == (paper.concepts, paper.provenance.images)
    np.testing.assert_allclose([subtypes.priors[:2].mean(axis=0), subtypes.priors[2]], paper.priors)


def test_the_papers_table_has_the_published_values():
    expected = [[0.481, 0.106, 0.231, 0.025, 0.037], [0.975, 0.325, 0.55, 0.525, 0.75]]
    np.testing.assert_allclose(read_table("ph2-paper").priors[:, [1, 3, 5, 6, 7]], expected, atol=0.0006)


@pytest.mark.parametrize(("old", "new"), [("|   T |   A", "|   Q |   A"), ("  4 ||", "  9 ||")])
def test_an_unknown_code_is_named_by_its_row(write_file, old, new):
    with pytest.raises(InputError, match=r'row 2: "[Q9]"'):
        count_table(write_file("PH2.txt", TEXT.replace(old, new, 1)))


def test_a_row_needs_exactly_one_diagnosis(write_workbook):
    with pytest.raises(InputError, match="row 2: put an X under exactly one"):
        count_table(
            write_workbook("PH2.xlsx", parse_cells([HEADER, ROWS[0].replace(",X,,,0", ",X,X,,0"), *ROWS[1:]]))
        )
