import numpy as np
import pytest

from pcp_train.classifiers.threshold import find_sensitivity_threshold


@pytest.mark.parametrize(
    ("sensitivity", "threshold"), [(0.25, 0.85), (0.5, 0.55), (0.6, 0.2), (0.75, 0.2), (1, 0.05)]
)
def test_the_threshold_is_the_highest_that_gives_the_sensitivity(sensitivity, threshold):
    probabilities = np.array([0.9, 0.8, 0.6, 0.5, 0.3, 0.3, 0.1])
    positive = np.array([1, 0, 1, 0, 1, 0, 1], dtype=bool)
    assert find_sensitivity_threshold(sensitivity, probabilities, positive) == pytest.approx(threshold)


def test_a_positive_image_at_zero_is_above_the_threshold():
    assert find_sensitivity_threshold(1, np.array([0.0, 0.5]), np.array([True, False])) < 0
