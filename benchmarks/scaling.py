"""Each command and its function on synthetic data: python benchmarks/scaling.py IMAGES CLASSES CONCEPTS
[SIDE]

The backbone is ResNet-18 at 32 px, so that it does not hide the rest. Images are SIDE px, 32 by default.
Only the first `run` finds the cache empty. The functions run last, in this process, with their imports done.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import time_call, time_command, use_empty_cache
from PIL import Image

import pcp_priors
import pcp_train

GROUP_SIZE = 5


def make_data(directory: Path, images: int, classes: int, concepts: int, side: int) -> None:
    rng, labels = np.random.default_rng(0), np.arange(images) % classes
    templates = rng.integers(0, 128, (classes, 8, 8), np.uint8)
    for number, label in enumerate(labels):
        image = Image.fromarray(templates[label] + rng.integers(0, 128, (8, 8), np.uint8))
        image.resize((side, side)).save(directory / f"{number}.png", compress_level=1)
    rows = {
        "image": [f"{number}.png" for number in range(images)],
        "label": [f"class {label}" for label in labels],
    }
    for group in range(concepts // GROUP_SIZE):
        bounds = rng.dirichlet(np.ones(GROUP_SIZE), classes).cumsum(axis=1)[labels]
        rows[f"group {group}"] = np.array([*"abcde"])[(rng.random((images, 1)) > bounds[:, :-1]).sum(axis=1)]
    pd.DataFrame(rows).to_csv(directory / "data.csv", index=False)


def get_name(command_line: str) -> str:
    return "run --folds" if "--folds" in command_line else command_line.split()[0]


def main(images: int, classes: int, concepts: int, side: int = 32) -> None:
    with use_empty_cache() as directory:
        make_data(directory, images, classes, concepts, side)
        data, table, wrong, run, image = (
            directory / name for name in ("data.csv", "t.csv", "w.csv", "run", "0.png")
        )
        inputs = f"--data {data} --priors {table} --backbone resnet18 --image-size 32"
        small = pcp_train.Settings(backbone="resnet18", image_size=32)
        paper = pcp_train.Settings("cxr4", method="paper", backbone="resnet18", image_size=32, epochs=2)
        paper_options = "--preset cxr4 --row pcp-cbm --epochs 2 --seeds 1"
        priors: dict[str, Callable[[], object]] = {
            f"generate --annotations {data} -o {table}": lambda: pcp_priors.count_table(data),
            f"validate {table}": lambda: pcp_priors.validate(table),
            f"perturb {table} --kind jitter --level 0.2 -o {wrong}": lambda: pcp_priors.perturb(
                table, "jitter", 0.2
            ),
            f"pool {table} {wrong} -o {directory}/p.csv": lambda: pcp_priors.pool([table, wrong]),
            f"show {table} -o {directory}/a.png": lambda: pcp_priors.heat_map(table).save(
                directory / "b.png"
            ),
            f"export {table} -o {directory}/a.xlsx": lambda: pcp_priors.export_workbook(
                table, directory / "b.xlsx"
            ),
            f"init {directory}/i --from {table}": lambda: pcp_priors.start(directory / "j", table),
            "list": lambda: pcp_priors.list_tables(),
        }
        train: dict[str, Callable[[], object]] = {
            f"run {inputs} --out {run}": lambda: pcp_train.run(data, table, directory / "r", small),
            f"run {inputs} --folds 5 --out {directory}/f": lambda: pcp_train.run(
                data, table, directory / "g", small, folds=5
            ),
            f"predict {run} {data} -o {directory}/a.csv": lambda: pcp_train.predict(
                run, data, directory / "b.csv"
            ),
            f"evaluate {run} --data {data}": lambda: pcp_train.evaluate(run, data),
            f"explain {run} {image} --allow-ood -o {directory}/e.png": lambda: pcp_train.explain(
                run, image, picture=directory / "f.png", allow_ood=True
            ),
            f"suggest {run} --count 200 -o {directory}/s.csv": lambda: pcp_train.suggest(run, 200),
            f"noise {inputs} --kind jitter --level 0.4 --seeds 1 --out {directory}/n": lambda: (
                pcp_train.noise(data, table, directory / "m", small, kinds=["jitter"], levels=[0.4], seeds=1)
            ),
            f"reproduce {inputs} {paper_options} --out {directory}/x": lambda: pcp_train.reproduce(
                data, paper, directory / "y", priors=table, rows=["pcp-cbm"], seeds=1
            ),
            "cache": lambda: pcp_train.cache_contents(),
        }
        for program, calls in ("pcp-priors", priors), ("pcp-train", train):
            for command_line in calls:
                result = time_command(program, *command_line.split())
                print(
                    f"{get_name(command_line)}: {result.seconds:.1f} s, {result.gigabytes:.1f} GB", flush=True
                )
        pcp_train.explain(run, image, allow_ood=True)
        for command_line, function in (priors | train).items():
            print(f"{get_name(command_line)}, in Python: {time_call(function):.1f} s", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
