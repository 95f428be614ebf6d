"""Agreement between readers: Cohen's kappa for each concept, with its 95% interval."""

from itertools import combinations

import numpy as np
import pandas as pd

from pcp_train.metrics.scores import Record
from pcp_train.outputs import Floats

POSTERIOR_DRAW_COUNT = 4000
CELL_PSEUDO_COUNT = 0.25  # of the Dirichlet prior: each reader's frequency then has Jeffreys' prior


def compute_reader_agreement(reader_labels: pd.DataFrame | None) -> list[Record]:
    """Compare each pair of readers on the images that both annotated.

    Args:
        reader_labels: The result of `read_reader_labels`, or None if there are no examples.

    Returns:
        A record for each pair that shares an image: `readers`, `images`, and `by_concept` with `annotated`,
        `agreement` (the fraction of equal answers), `kappa` and `kappa_interval`. Kappa is None if both
        readers always gave one and the same answer.
    """
    if reader_labels is None:
        return []
    by_reader = {str(name): labels.droplevel("reader") for name, labels in reader_labels.groupby("reader")}
    records = []
    for readers in combinations(by_reader, 2):
        first, second = by_reader[readers[0]].align(by_reader[readers[1]], join="inner", axis=0)
        # A code from 0 to 3 for each cell of the contingency table, and NaN unless both readers answered.
        codes = (2 * first + second).dropna(how="all").dropna(how="all", axis=1)
        by_concept = {
            concept_id: estimate_kappa(np.bincount(column.dropna().astype(int), minlength=4).astype(float))
            for concept_id, column in codes.items()
        }
        if by_concept:
            records.append({"readers": [*readers], "images": len(codes), "by_concept": by_concept})
    return records


def estimate_kappa(counts: Floats) -> Record:
    """Return one concept's record from the `counts` of the answers no/no, no/yes, yes/no and yes/yes.

    The interval is from the Dirichlet posterior of the four frequencies. Unlike a Wald or bootstrap interval,
    it keeps its width when two readers agree on all of a few images.
    """
    total = counts.sum()
    record: Record = {"annotated": int(total), "agreement": float((counts[0] + counts[3]) / total)}
    if total in (counts[0], counts[3]):
        return record | {"kappa": None}
    kappa = float(_compute_kappa(counts))
    draws = np.random.default_rng(0).dirichlet(counts + CELL_PSEUDO_COUNT, POSTERIOR_DRAW_COUNT)
    low, high = np.quantile(_compute_kappa(draws.T), [0.025, 0.975]).tolist()
    return record | {"kappa": kappa, "kappa_interval": [min(low, kappa), max(high, kappa)]}


def _compute_kappa(cells: Floats) -> Floats:
    """`cells` has the four counts or frequencies on its first axis."""
    neither, second_only, first_only, both = cells
    expected_disagreement = (both + first_only) * (neither + first_only) + (both + second_only) * (
        neither + second_only
    )
    return np.asarray(2 * (neither * both - first_only * second_only) / expected_disagreement)
