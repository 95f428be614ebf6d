"""How reading and counting a manifest scale with its rows: python benchmarks/manifests.py

The figures are CPU seconds. Linear growth is a ratio of 10 or less between the last two sizes.
"""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pcp_priors import Layout, count_table
from pcp_priors.manifest import read_manifest

ROW_COUNTS = (1_000, 10_000, 100_000)
CONCEPT_COUNT = 20


def write_manifest(path: Path, row_count: int) -> None:
    """Write a manifest with two id columns, dates, a split, subtypes and missing markers."""
    rng = np.random.default_rng(0)
    lesions = rng.integers(row_count // 2, size=row_count)
    columns = {
        "file_name": [f"images/{index}.png" for index in range(row_count)],
        "diagnosis": rng.choice(["benign", "malignant"], row_count),
        "set": rng.choice(["train", "val", "test"], row_count),
        "patient_id": lesions // 2,
        "lesion_id": [f"L{lesion}" for lesion in lesions],
        "seen": rng.integers(1000, size=row_count).astype("datetime64[D]"),
        "grade": rng.integers(25, size=row_count),
    }
    for index in range(CONCEPT_COUNT):
        columns[f"concept {index}"] = rng.choice(["yes", "no", "n/a"], row_count)
    pd.DataFrame(columns).to_csv(path, index=False)


def main() -> None:
    logging.disable()
    print("| rows | read_manifest | count_table by subtype |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "manifest.csv"
        for row_count in ROW_COUNTS:
            write_manifest(path, row_count)
            durations = []
            for function in (read_manifest, count_table):
                start = time.process_time()
                function(path, Layout(subtype_column="grade"))
                durations.append(f"{time.process_time() - start:.2f}")
            print(f"| {row_count:,} | {' | '.join(durations)} |")


if __name__ == "__main__":
    main()
