"""Abstention across modalities, and concepts at another clinic.

usage: python benchmarks/out_of_distribution.py WBCATT PH2 HAM10000 BREAST_MANIFEST CXR4
Each run sets its threshold on its own held-out images, before it sees any other set.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import pcp_train
from pcp_priors import Layout, count_table
from pcp_train.data.directories import find_images
from pcp_train.data.layouts import read_data
from pcp_train.images.loading import compute_image_digests

SAMPLE_SIZE = 100
SYNTHETIC_COUNT = 20


def write_synthetic_images(directory: Path) -> dict[str, list[Path]]:
    """Write blank images (white, black, gray and random colors) and uniform noise of several grain sizes."""
    rng = np.random.default_rng(0)
    colors = [(255,) * 3, (0,) * 3, (128,) * 3, *map(tuple, rng.integers(0, 256, (SYNTHETIC_COUNT - 3, 3)))]
    sides = np.geomspace(32, 512, SYNTHETIC_COUNT).astype(int)
    images = {
        "blank": [Image.new("RGB", (256, 256), color) for color in colors],
        "noise": [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for side in sides],
    }
    paths = {kind: [directory / f"{kind}-{index}.png" for index in range(SYNTHETIC_COUNT)] for kind in images}
    for kind in images:
        for image, path in zip(images[kind], paths[kind], strict=True):
            image.save(path)
    return paths


def sample_paths(paths: list[Path]) -> list[Path]:
    candidates = pd.Series(paths).sample(frac=1, random_state=0)[: 2 * SAMPLE_SIZE]
    return [*compute_image_digests(candidates)[0]][:SAMPLE_SIZE]


def format_rate(rows: pd.DataFrame) -> str:
    flags = rows["out_of_distribution"].dropna()
    return f"{flags.eq('yes').mean():.1%} of {len(flags)} ({rows['ood_score'].median():.1f})"


def format_transfer(run: Path, ph2: Path) -> str:
    scores = pcp_train.evaluate(run, ph2)["runs"][0]
    cells = [
        " / ".join(
            f"{100 * scores[part][name]:.1f}" for name in ("accuracy", "f1", "within_class_auroc", "brier")
        )
        for part in ("concepts", "lookup", "hard_lookup")
    ]
    return f"| {run.name} | {' | '.join(cells)} | {100 * scores['classes']['macro_f1']:.1f} |"


def main(wbcatt: Path, ph2: Path, ham10000: Path, breast: Path, cxr4: Path) -> None:
    breast_table = count_table(breast, Layout(ignore_columns=("birads",)))
    jobs = {
        "WBCatt": (wbcatt, "wbcatt", "wbcatt", None),
        "PH2": (ph2, "ph2-paper", "ph2", 5),
        "BrEaST": (breast, breast_table, None, 5),
        "ham10000": (ham10000, "ham10000", "ham10000", None),
        "ham10000-7": (ham10000, "ham10000-7", "ham10000", None),
    }
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        sources = {"WBCatt": wbcatt, "PH2": ph2, "HAM10000": ham10000, "BrEaST": breast}
        paths = {name: read_data(source, Layout()).rows["path"].tolist() for name, source in sources.items()}
        probes = write_synthetic_images(directory) | {
            name: sample_paths(each) for name, each in paths.items()
        }
        probes |= {"PH2": paths["PH2"], "CXR4": sample_paths(find_images([cxr4])[cxr4])}
        print("Flagged as out of distribution, with the median score in brackets.")
        print(f"| run | own held-out images | {' | '.join(probes)} |\n{'|---' * (len(probes) + 2)}|")
        for name, (data, table, preset, folds) in jobs.items():
            run = pcp_train.run(data, table, directory / name, pcp_train.choose_settings(preset), folds=folds)
            cells = [
                "" if sources.get(probe) == data else format_rate(pcp_train.predict(run.folder, images).rows)
                for probe, images in probes.items()
            ]
            print(f"| {name} | {format_rate(run.predictions)} | {' | '.join(cells)} |", flush=True)
        print("\nOn PH2: accuracy / F1 / within-class AUROC / Brier.")
        print(
            "| run | concepts | weighted lookup | predicted-class lookup | class F1 |\n|---|---|---|---|---|"
        )
        for name in "ham10000", "ham10000-7":
            print(format_transfer(directory / name, ph2))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
