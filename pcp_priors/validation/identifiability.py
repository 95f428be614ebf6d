"""What class labels can teach with a table: its independent signals and its confounded concepts.

A concept is learned from how its prior differs between classes. Concepts whose differences are
proportional get the same direction in feature space, whatever the images show.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pcp_priors.table import PriorTable
from pcp_priors.text import format_count, format_indented_list, format_names

CONCEPT_TOLERANCE = 0.02  # Priors that differ by no more than this count as equal.
ROUNDING_ERROR = 0.005  # Of a prior that is given to two decimals.
MIN_CONFOUNDED_CORRELATION = 0.95


@dataclass(frozen=True)
class Identifiability:
    """The structure of a table.

    Attributes:
        rank: The number of independent signals: the numerical rank of the centered table.
        confounded: Sets of concept ids whose predictions will be almost perfectly correlated.
    """

    rank: int
    confounded: tuple[tuple[str, ...], ...]

    def to_dict(self) -> dict[str, Any]:
        return {"rank": self.rank, "confounded": [list(ids) for ids in self.confounded]}

    def format_lines(self) -> list[str]:
        """Return the result as lines of text for the user."""
        lines = [f"Class labels can teach {format_count(self.rank, 'independent signal')} with this table."]
        if self.confounded:
            sets = (f"{number}. {format_names(ids, 12)}" for number, ids in enumerate(self.confounded, 1))
            lines += [
                "The concepts of each set are one signal: their predictions will rise and fall together, or "
                "mirror each other.",
                *format_indented_list(sets, 10).splitlines(),
                "To separate them, add classes or subtypes in which they vary independently "
                "(--subtype-column), or annotate some images (pcp-train suggest).",
            ]
        return lines


def find_constant_concepts(table: PriorTable) -> NDArray[np.bool_]:
    """Return the mask of the concepts that have about the same prior in every class of `table`."""
    return np.ptp(table.priors, axis=0) <= CONCEPT_TOLERANCE + 1e-9


def compute_identifiability(table: PriorTable) -> Identifiability:
    """Return the rank and the confounded concepts of the valid `table`, whatever its order."""
    varying = sorted(np.flatnonzero(~find_constant_concepts(table)).tolist(), key=table.ids.__getitem__)
    if not varying:
        return Identifiability(0, ())
    centered = table.priors[:, varying] - table.priors[:, varying].mean(axis=0)
    # Rounding errors of this size in every cell give singular values up to about this threshold.
    threshold = ROUNDING_ERROR * np.sqrt(centered.shape).sum()
    rank = max(1, int(np.linalg.matrix_rank(centered, tol=threshold)))
    directions = centered / np.linalg.norm(centered, axis=0)
    clusters = _cluster_concepts(np.abs(directions.T @ directions).round(9))
    index_sets = sorted(sorted(varying[index] for index in cluster) for cluster in clusters)
    confounded = tuple(
        tuple(table.ids[index] for index in indices)
        for indices in index_sets
        # The answers of one exclusive group mirror each other by definition.
        if len({table.concepts[index].column for index in indices}) > 1
    )
    return Identifiability(rank, confounded)


def _cluster_concepts(correlations: NDArray[np.float64]) -> list[list[int]]:
    """Greedily partition the concepts so that every pair within a cluster is highly correlated."""
    is_linked = correlations >= MIN_CONFOUNDED_CORRELATION
    is_free = np.ones(len(correlations), dtype=bool)
    clusters = []
    for seed in np.argsort(-is_linked.sum(axis=1), kind="stable"):
        cluster = []
        is_candidate = is_linked[seed] & is_free & is_free[seed]
        while is_candidate.any():
            member = int((correlations[seed] * is_candidate).argmax())
            cluster.append(member)
            is_free[member] = False
            is_candidate &= is_linked[member] & is_free
        if cluster:
            clusters.append(cluster)
    return clusters
