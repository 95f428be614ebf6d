import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pcp_priors import Concept, InputError, Kind, PriorTable, perturb, read_table, write_table
from pcp_priors.perturbation import KINDS

YES_NO = PriorTable(("a", "b"), (Concept("", "v"),), np.array([[0.2], [0.7]]))


@pytest.mark.parametrize("kind", KINDS)
@given(st.sampled_from(Kind), st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_any_perturbed_table_is_valid_and_seeded(tmp_path_factory, kind, group, prior, level, seed):
    concepts = (*(Concept("g", name, group) for name in "xyz"), Concept("", "v"))
    table = PriorTable(("a", "b"), concepts, np.array([[prior, 1 - prior, 0, prior], [0.33, 0.33, 0.33, 1]]))
    path = tmp_path_factory.mktemp("perturbed") / "t.csv"
    write_table(perturb(table, kind, level, seed), path)
    reordered = table.reorder("ba", table.ids[::-1])
    assert read_table(path).to_dict() == perturb(reordered, kind, level, seed).to_dict()


@pytest.mark.parametrize("kind", KINDS)
def test_level_0_changes_nothing_and_a_higher_level_more(kind):
    table = read_table("wbcatt")
    errors = [np.abs(perturb(table, kind, level).priors - table.priors).mean() for level in (0, 0.1, 0.4, 1)]
    assert 0 == errors[0] < errors[1] < errors[2] < errors[3]


@pytest.mark.parametrize(
    ("kind", "level", "priors"),
    [
        ("hedge", 0.5, [0.325, 0.575]),
        ("overconfident", 5 / 9, [1 / 17, 49 / 58]),
        ("coarse", 0.4, [1 / 3, 2 / 3]),
    ],
)
def test_the_deterministic_kinds_match_hand_computed_values(kind, level, priors):
    assert perturb(YES_NO, kind, level).priors.ravel() == pytest.approx(priors, abs=1e-6)


def test_jitter_has_the_stated_spread_and_moves_a_zero():
    table = PriorTable(("a", "b"), tuple(Concept("", str(n)) for n in range(900)), np.tile([[0.5], [0]], 900))
    halves, zeros = perturb(table, "jitter", 0.4).priors
    assert np.log(halves / (1 - halves)).std() == pytest.approx(1.2, rel=0.1)
    assert zeros.min() > 0


def test_mistakes_make_that_fraction_of_cells_outliers_and_leave_the_rest():
    table = read_table("wbcatt")
    errors = np.abs(perturb(table, "mistakes", 0.1, seed=3).priors - table.priors)
    assert (errors > 0.399).sum() in (14, 15)
    assert errors[errors <= 0.399].max() < 1e-5


def test_the_command_writes_a_table_or_names_the_choices(priors_command, tmp_path):
    command_line = ("perturb", "wbcatt", "--kind", "hedge", "--level", "1", "-o", tmp_path / "t.csv")
    assert priors_command(*command_line).exit_code == 0
    assert np.ptp(read_table(tmp_path / "t.csv").priors, axis=0).max() < 1e-5
    assert '"mistakes"' in priors_command(*command_line, "--force", "--kind", "typos").stderr
    with pytest.raises(InputError, match="from 0 to 1"):
        perturb("wbcatt", "jitter", float("nan"))
