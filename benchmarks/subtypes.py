"""A run with 50 subtypes against one with 2 classes: python benchmarks/subtypes.py DATA [RUN OPTION...]

DATA is any data set with a few thousand images. Its labels are replaced, and the tables are random.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import time_command

from pcp_priors import Layout
from pcp_train.data.layouts import read_data

N_SUBTYPES = 50
N_CONCEPTS = 30


def main(data: str, *options: str) -> None:
    rng = np.random.default_rng(0)
    rows = read_data(Path(data), Layout()).rows
    codes = pd.factorize(rows["label"])[0]
    per_class = max(N_SUBTYPES // (codes.max() + 1), 1)
    subtypes = (codes * per_class + rng.integers(0, per_class, len(rows))) % N_SUBTYPES
    labels = np.where(subtypes < N_SUBTYPES // 2, "a", "b")
    manifest = pd.DataFrame({"image": rows["path"].map(Path.absolute), "label": labels, "grade": subtypes})
    jobs = {
        "2 classes": (["a", "b"], []),
        "50 subtypes": (
            sorted(set(manifest["label"] + ":" + manifest["grade"].astype(str))),
            ["--subtype-column", "grade"],
        ),
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        manifest.to_csv(directory / "data.csv", index=False)
        for job, (classes, subtype_options) in [*jobs.items()] * 2:  # the first round fills the cache
            table = pd.DataFrame(rng.random((N_CONCEPTS, len(classes))), columns=classes).round(2)
            table.rename(index="concept {}".format).to_csv(directory / "t.csv", index_label="concept")
            inputs = (
                "--data",
                directory / "data.csv",
                "--priors",
                directory / "t.csv",
                *subtype_options,
                *options,
            )
            seconds = time_command("pcp-train", "run", *inputs, "--out", directory / "run", "--force").seconds
            print(f"{job} ({len(classes)} columns): {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
