import pytest
import torch
from torch.testing import assert_close

from pcp_train.features.pooling import compute_pooling_weights


@pytest.mark.parametrize("center_weighted", [False, True])
def test_padded_content_is_weighted_as_it_is_without_padding(center_weighted):
    expected = torch.zeros(1, 10, 10)
    expected[:, 2:7] = compute_pooling_weights(torch.tensor([[0.0, 0, 1, 1]]), 5, 10, center_weighted)
    assert_close(compute_pooling_weights(torch.tensor([[0.2, 0, 0.7, 1]]), 10, 10, center_weighted), expected)


def test_a_cell_counts_by_the_fraction_of_it_that_is_content():
    weights = compute_pooling_weights(torch.tensor([[0, 0.25, 1, 0.625]]), 1, 4, center_weighted=False)
    assert_close(weights, torch.tensor([[[0, 2 / 3, 1 / 3, 0]]]))


def test_content_thinner_than_a_cell_has_finite_weights():
    weights = compute_pooling_weights(torch.tensor([[0.5, 0, 0.501, 1]]), 4, 1, center_weighted=True)
    assert_close(weights.flatten(), torch.tensor([0.0, 0, 1, 0]))
