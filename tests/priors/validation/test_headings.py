import pytest

from pcp_priors import read_table, validate, write_table
from pcp_priors.table_io import read_format1_table


@pytest.mark.parametrize(
    "header",
    [
        "Feature;Benign (n = 50);Malignant (n = 25)",
        "Finding;Benign \uff08n = 50\uff09;Malignant\uff08n=25\uff09",
        "Characteristics, n (%);Benign, N=50;Malignant [n=25], n (%)",
    ],
)
def test_a_published_header_gives_the_classes_and_their_sizes(write_file, header):
    table = read_table(write_file("t.csv", f"Table 2\n{header}\nring;6%;12 (48)\n"))
    assert table.to_dict() == {"Benign": {"ring": 0.06}, "Malignant": {"ring": 0.48}}
    assert table.uncertainty.sample_size.tolist() == [[50], [25]]


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Total", "20%"),
        ("All lesions (n = 75)", "15"),
        ("p value", "0.001"),
        ("P-value*", "NS"),
        ("P", "<0.01"),
    ],
)
def test_totals_and_statistics_are_not_classes(write_file, heading, cell):
    validation = validate(write_file("t.csv", f"concept,a,b,{heading}\nring,6%,48%,{cell}\n"))
    assert validation.table.classes == ("a", "b")
    assert [finding.code for finding in validation.findings] == ["ignored-column"]


@pytest.mark.parametrize("heading", ["total", "ALL", "P", "source"])
def test_a_class_with_such_a_name_is_recognized_by_its_values(write_file, heading):
    table = read_table(write_file("t.csv", f"concept,none,partial,{heading}\nring,0.1,0.5,0.9\n"))
    assert table.classes == ("none", "partial", heading)


def test_the_table_of_a_format1_run_keeps_every_column_when_written_again(write_file, tmp_path):
    classes = ("a:x", "b:y (n = 5)", "Total", "p value")
    table = read_format1_table(write_file("t.csv", f"concept,{','.join(classes)}\nring,0.1,0.5,0.2,0.01\n"))
    write_table(table, tmp_path / "copy.csv")
    diagnoses = read_table(tmp_path / "copy.csv").vocabulary.diagnoses
    assert [(diagnosis.name, diagnosis.parent) for diagnosis in diagnoses] == [(name, "") for name in classes]
