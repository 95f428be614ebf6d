import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcp_priors import Concept, InputError, Kind, PriorTable, read_table, write_table

NAMES = st.sampled_from(
    ["=1+1", "'=x", "-", "@a", "<b>", "[/bold]", 'a"b', "a,b", "a;b", "é", "NA", "x\ny", "1"]
)


@given(st.lists(NAMES, min_size=5, max_size=5, unique=True), st.sampled_from(Kind), st.floats(0, 1))
def test_a_written_table_reads_back_the_same(tmp_path_factory, names, kind, prior):
    group, first, second, *classes = names
    concepts = (Concept(group, first, kind, notes=second), Concept(group, second, kind))
    table = PriorTable(tuple(classes), concepts, np.array([[prior, 1 - prior], [0, 1]]))
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(table, path)
    reloaded = read_table(path)
    assert (reloaded.concepts, reloaded.to_dict()) == (concepts, table.to_dict())
    with path.open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith(tuple("=+-@")) for row in csv.reader(file) for cell in row)


def test_rounded_cells_stay_valid_when_written_again(write_file, tmp_path):
    table = read_table(write_file("t.csv", "group,concept,a,b\ng,x,0.3,1\ng,y,0.3,0\ng,z,0.3,0\n"))
    write_table(table, tmp_path / "copy.csv")
    assert read_table(tmp_path / "copy.csv").to_dict() == table.to_dict()


def test_a_table_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        read_table("wbcatt").priors[0, 0] = 2


def test_the_provenance_of_a_table_with_the_same_stem_is_not_overwritten(tmp_path):
    write_table(read_table("wbcatt"), tmp_path / "t.csv")
    with pytest.raises(InputError, match=r"t\.provenance\.json already exists"):
        write_table(read_table("wbcatt"), tmp_path / "t.tsv")


def test_the_built_in_table_is_what_its_provenance_counted():
    table = read_table("wbcatt")
    assert table.priors.shape == (5, 29)
    assert not table.edited.any()
    assert sum(counts["granularity"].annotated for counts in table.provenance.counts.values()) == 6169


def test_a_table_copies_the_callers_array_and_checks_its_shape():
    priors = np.array([[0.2], [0.7]])
    table = PriorTable(("a", "b"), (Concept("", "x"),), priors)
    priors[0, 0] = 1
    assert table.priors[0, 0] == 0.2
    with pytest.raises(InputError, match=r"\(2, 1\), got \(1, 2\)"):
        PriorTable(table.classes, table.concepts, priors.T)


def test_sorting_keeps_each_value_with_its_names(table_path):
    table = read_table(table_path)
    assert (table.sort().classes, table.sort().ids[0]) == (("melanoma", "nevus"), "network:atypical")
    assert table.sort().to_dict() == table.to_dict()


def test_each_kind_has_its_answer_names(table_path):
    table = read_table(table_path)
    expected = [("typical", "atypical"), ("regular", "irregular", "(none)"), ("yes", "no")]
    assert [table.get_answer_names(variable) for variable in table.variables] == expected


def test_a_prediction_heading_does_not_replace_a_concept(write_file):
    table = read_table(write_file("t.csv", "group,concept,kind,a,b\n,Fold,,0,1\nlabel,a,independent,1,0\n"))
    headings = [table.get_unique_heading(name) for name in ("fold", "p(label:a)", "ood_score")]
    assert headings == ["fold_", "p(label:a)_", "ood_score"]
