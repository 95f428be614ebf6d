from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from pcp_priors import read_table
from pcp_train.experiments.uncertainty import sample_scenarios

MODEL_LABELLED_TABLE = Path(__file__).parents[3] / "benchmarks/model_labelled/wbcatt.csv"


def test_counts_follow_their_posterior_ranges_are_uniform_and_numbers_are_fixed(write_file):
    table = read_table(write_file("t.csv", "concept,a,b\nx,12/40,30-50%\ny,0/10,0.25\n"))
    (scenario,) = sample_scenarios(table, 4000, seed=0)
    cells = scenario.priors
    for draws, expected in [
        (cells[:, 0, 0], stats.beta(12.5, 28.5)),
        (cells[:, 0, 1], stats.beta(0.5, 10.5)),
        (cells[:, 1, 0], stats.uniform(0.3, 0.2)),
    ]:
        assert stats.kstest(draws, expected.cdf).statistic < 0.03
    assert (cells[:, 1, 1] == 0.25).all()


def test_groups_stay_valid_around_a_fixed_cell(write_file):
    text = "group,concept,a,b\ng,x,0.2,2/10\ng,y,20-40%,3/10\ng,z,40-60%,5/10\n"
    (scenario,) = sample_scenarios(read_table(write_file("t.csv", text)), 500, seed=0)
    np.testing.assert_allclose(scenario.priors.sum(axis=2), 1)
    assert (scenario.priors[:, 0, 0] == 0.2).all()
    assert scenario.priors[:, 1, 2].std() == pytest.approx(stats.beta(5 + 1 / 3, 5 + 2 / 3).std(), rel=0.1)


def test_model_labelled_cells_have_the_measured_errors_in_any_order():
    table = read_table(MODEL_LABELLED_TABLE)
    scenarios = sample_scenarios(table, 5, seed=0)
    errors = [np.abs(scenario.priors - table.priors).mean() for scenario in scenarios]
    assert errors == pytest.approx([0.056, 0.15], abs=1e-3)
    for priors in scenarios[1].priors[:5]:
        read_table(replace(table, priors=priors))
    reordered = sample_scenarios(table.reorder(table.classes[::-1], table.ids[::-1]), 5, seed=0)
    np.testing.assert_array_equal(reordered[1].priors[:, ::-1, ::-1], scenarios[1].priors)


def test_table_of_plain_numbers_has_no_scenario(write_file):
    assert sample_scenarios(read_table(write_file("t.csv", "concept,a,b\nx,0.1,0.9\n")), 5, seed=0) == []
