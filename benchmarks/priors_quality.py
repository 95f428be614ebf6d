"""Model-labelled tables against counted ones: python benchmarks/priors_quality.py

The tables in model_labelled/ came from `generate --prompt` alone; their provenance has prompts and replies.
"""

from pathlib import Path

import numpy as np

from pcp_priors import read_table
from pcp_priors.table import get_cell_intervals

LARGE_ERROR = 0.2


def main() -> None:
    print(f"| table | cells | mean error | largest | off by over {LARGE_ERROR} | correlation ", end="")
    print("| mean spread | inside the spread | class-blind error |")
    print("|---" * 9 + "|")
    for name in "wbcatt", "ph2-paper":
        counted = read_table(name)
        labeled = read_table(Path(__file__).parent / "model_labelled" / f"{name}.csv")
        labeled, truth = labeled.reorder(counted.classes, counted.ids), counted.priors
        error, (low, high) = np.abs(labeled.priors - truth), get_cell_intervals(labeled)
        values = (
            f"{error.mean():.3f}",
            f"{error.max():.2f}",
            (error > LARGE_ERROR).sum(),
            f"{np.corrcoef(labeled.priors.ravel(), truth.ravel())[0, 1]:.2f}",
            f"{(high - low).mean():.3f}",
            ((low <= truth) & (truth <= high)).sum(),
            f"{np.abs(truth - truth.mean(axis=0)).mean():.3f}",
        )
        print(f"| `{name}` | {error.size} | {' | '.join(map(str, values))} |")


if __name__ == "__main__":
    main()
