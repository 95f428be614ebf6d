import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

from pcp_train.metrics.jackknife import Jackknife

SIMULATION = runpy.run_path(Path(__file__).parents[3] / "benchmarks/interval_coverage.py")


def estimate_rate(outcomes, patients):
    jackknife = Jackknife(patients)
    return jackknife.estimate_ratio(
        jackknife.compute_totals(outcomes), jackknife.compute_totals(np.ones(len(outcomes)))
    )


@pytest.mark.parametrize("successes", [0, 60, 149, 150])
def test_independent_samples_get_about_the_wilson_interval(successes):
    _, *limits = estimate_rate(np.arange(150) < successes, np.arange(150)).compute_interval()
    assert limits == pytest.approx(binomtest(successes, 150).proportion_ci(method="wilson"), abs=0.002)


@pytest.mark.parametrize("successes", [15, 20])
def test_copies_of_a_patients_image_do_not_narrow_the_interval(successes):
    outcomes, patients = np.arange(20) < successes, np.arange(20)
    repeated = estimate_rate(outcomes.repeat(10), patients.repeat(10))
    np.testing.assert_allclose(
        repeated.compute_interval(), estimate_rate(outcomes, patients).compute_interval()
    )


def test_pairing_detects_a_gain_that_separate_intervals_do_not():
    patients = np.arange(200)
    better, worse = (estimate_rate(patients < count, patients) for count in (110, 100))
    assert better.compute_interval().low < worse.compute_interval().high
    assert better.compare_with(worse).low > 0


def test_one_patient_gives_a_score_without_an_interval():
    score, low, high = estimate_rate(np.array([True, False]), ["a", "a"]).compute_interval()
    assert score == 0.5
    assert np.isnan([low, high]).all()


@pytest.mark.parametrize("name", ["40 images", "300 images, near 1", "30 patients x 5"])
def test_intervals_cover_the_true_scores(name):
    coverage = SIMULATION["measure_coverage"](
        SIMULATION["SCENARIOS"][name], n_trials=150, population_size=40_000
    )
    by_score = [values.mean() for values in coverage.values()]
    assert 0.935 <= np.mean(by_score) <= 0.975
    assert min(by_score) >= 0.88  # three standard errors of 150 trials below 0.94
