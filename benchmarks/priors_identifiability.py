"""Confounded concepts against real runs: python benchmarks/priors_identifiability.py RUN...

Prints the median absolute correlation of the predicted probabilities, for pairs of concepts inside and
outside a confounded set. Pairs from one exclusive group, and constant concepts, are excluded.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from pcp_priors import read_table
from pcp_priors.text import get_indices
from pcp_priors.validation.identifiability import compute_identifiability, find_constant_concepts


def format_run(directory: Path) -> str:
    table = read_table(directory / "priors.csv")
    identifiability = compute_identifiability(table)
    predictions = pd.read_csv(directory / "predictions.csv")
    correlations = predictions[[f"p({id})" for id in table.ids]].corr().abs().to_numpy()
    is_confounded = np.zeros(correlations.shape, dtype=bool)
    for ids in identifiability.confounded:
        indices = get_indices(ids, table.ids)
        is_confounded[np.ix_(indices, indices)] = True
    columns = np.array([concept.column for concept in table.concepts])
    is_varying = ~find_constant_concepts(table)
    is_pair = np.triu(columns[:, None] != columns) & is_varying & is_varying[:, None]
    cells = [
        f"{np.median(correlations[mask]):.2f} ({mask.sum()} pairs)" if mask.any() else "no pair"
        for mask in (is_pair & is_confounded, is_pair & ~is_confounded)
    ]
    return f"| {directory.name} | {identifiability.rank} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| run | rank | confounded | other |\n|---|---|---|---|")
    for argument in sys.argv[1:]:
        print(format_run(Path(argument)))
