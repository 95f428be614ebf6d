"""How quickly `pcp-priors` starts and checks a table: python benchmarks/priors_speed.py

Each figure is the median of interleaved runs, each in a process of its own.
"""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from measuring import time_call, time_command

REPEATS = 9
SIZE = 1000


def write_large_table(path: Path) -> None:
    """Six decimals, so that few cells repeat. Half of the concepts are in exclusive groups of five."""
    rng = np.random.default_rng(0)
    grouped = rng.dirichlet(np.ones(5), (SIZE // 10, SIZE)).transpose(0, 2, 1).reshape(-1, SIZE)
    table = pd.DataFrame(np.vstack([grouped, rng.random((SIZE // 2, SIZE))])).add_prefix("class ")
    table.insert(0, "concept", [f"concept {row}" for row in range(SIZE)])
    table.insert(0, "group", [f"group {row // 5}" if row < len(grouped) else "" for row in range(SIZE)])
    table.to_csv(path, index=False, float_format="%.6f")


def main(large: Path) -> None:
    write_large_table(large)
    calls = {
        "bare import": ("python", "-c", "import pandera, typer, rich, jsonschema"),
        "--help": ("pcp-priors", "--help"),
        "validate wbcatt": ("pcp-priors", "validate", "wbcatt"),
        "validate large": ("pcp-priors", "validate", large),
    }
    runs = [
        {name: time_command(*call).seconds for name, call in calls.items()}
        | {"read_csv": time_call(pd.read_csv, large)}
        for _ in range(REPEATS)
    ]
    times = {name: median(run[name] for run in runs) for name in runs[0]}
    for name, time in times.items():
        print(f"{name}: {time:.2f} s")
    bare, small = times["bare import"], times["validate wbcatt"]
    print(f"--help / bare import: {times['--help'] / bare:.2f} (at most 0.33)")
    print(f"validate wbcatt / bare import: {small / bare:.2f} (at most 1.5)")
    beyond_reading = times["validate large"] - times["read_csv"]
    print(f"(validate large - read_csv) / validate wbcatt: {beyond_reading / small:.2f} (at most 5)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory) / "large.csv")
