"""The decision threshold that gives a target sensitivity."""

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.metrics import roc_curve

from pcp_train.outputs import Floats


def find_sensitivity_threshold(
    sensitivity: float, probabilities: Floats, is_positive: NDArray[np.bool_]
) -> float:
    """Find the highest threshold that reaches `sensitivity`.

    Args:
        sensitivity: The target true positive rate.
        probabilities: (n_samples,) probabilities of the positive class.
        is_positive: (n_samples,) true labels, with at least one positive.

    Returns:
        The midpoint between the lowest accepted probability and the next lower one.
    """
    # A negative sample below 0 gives the lowest probability a lower neighbor.
    _, rates, thresholds = roc_curve(
        np.append(is_positive, False), np.append(probabilities, -1e-9), drop_intermediate=False
    )
    index = np.argmax(rates >= sensitivity - 1e-9)
    return float(thresholds[index : index + 2].mean())
