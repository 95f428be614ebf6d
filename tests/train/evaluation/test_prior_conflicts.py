import numpy as np
import pytest

from pcp_priors import Concept, PriorTable
from pcp_train.evaluation.prior_conflicts import find_priors_exceeding_tv_distance

TABLE = PriorTable(
    ("a", "b"), (Concept("", "far"), Concept("", "near")), np.array([[0.95, 0.4], [0.05, 0.5]])
)
LABELS = np.arange(400) % 2


@pytest.mark.parametrize(("separation", "expected_cells"), [(0, [(0, 0)]), (4, []), (-4, [(0, 0)]), (20, [])])
def test_priors_cannot_differ_more_than_the_images_do(separation, expected_cells):
    odds = np.exp(np.random.default_rng(0).normal(separation * LABELS))
    probabilities = np.column_stack([1 / (1 + odds), odds / (1 + odds)])
    assert [
        conflict[:2] for conflict in find_priors_exceeding_tv_distance(TABLE, probabilities, LABELS)
    ] == expected_cells
