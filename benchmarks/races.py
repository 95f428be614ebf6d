"""Races two runs on one output directory: python benchmarks/races.py DATA BACKBONE [RACE_COUNT]

DATA is a directory with manifest.csv and priors.csv. The two runs have different tables. A race passes if
exactly one run succeeds, and the directory has that run's table and weights. It needs `fork`.
"""

import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch

import pcp_train
from pcp_priors import InputError, PriorTable, perturb, read_table
from pcp_train.storage.config import read_config
from pcp_train.storage.run_directory import read_run

REFUSED_STATUS = 3
START_DELAYS_SECONDS = (0, 0.002, 0.05, 0.3, 1)  # of the second run


def start_run(
    manifest: Path, table: PriorTable, out: Path, settings: pcp_train.Settings, delay: float
) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        time.sleep(delay)
        pcp_train.run(manifest, table, out, settings)
        status = 0
    except InputError:
        status = REFUSED_STATUS
    finally:
        if status == 1:
            traceback.print_exc()
        os._exit(status)


def main(data: str, backbone: str, race_count: str = "20") -> None:
    torch.set_num_threads(1)  # an OpenMP thread pool does not survive a fork
    manifest = Path(data, "manifest.csv")
    tables = [read_table(Path(data, "priors.csv")), perturb(Path(data, "priors.csv"), "jitter", 0.5)]
    settings = pcp_train.Settings(backbone=backbone, image_size=32, device="cpu")
    intact_count = 0
    with tempfile.TemporaryDirectory() as scratch:
        references = [
            pcp_train.run(manifest, table, Path(scratch, f"reference{index}"), settings).folder
            for index, table in enumerate(tables)
        ]
        for race in range(int(race_count)):
            out = Path(scratch, str(race))
            delays = [0, 0]
            delays[race % 2] = START_DELAYS_SECONDS[race % len(START_DELAYS_SECONDS)]
            pids = [start_run(manifest, tables[index], out, settings, delays[index]) for index in range(2)]
            statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]
            if sorted(statuses) == [0, REFUSED_STATUS]:
                reference = references[statuses.index(0)]
                read_run(out)
                intact_count += read_config(out) == read_config(reference) and all(
                    (out / name).read_bytes() == (reference / name).read_bytes()
                    for name in ("priors.csv", "predictions.csv", "split.csv")
                )
    print(f"{intact_count} of {race_count} races left exactly one intact run")


if __name__ == "__main__":
    main(*sys.argv[1:])
