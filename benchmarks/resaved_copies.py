"""Measures the detection of re-saved copies: false matches, recall and CPU time.

usage: python benchmarks/resaved_copies.py DATA... [--sample N] [--max-images N]
Without DATA, it times the candidate search on up to 100,000 synthetic look-alikes.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from pcp_priors import Layout
from pcp_train.data.copies import CHROMA_SIZE, LUMA_SIZE, find_matching_pairs, find_resaved_copies
from pcp_train.data.layouts import read_data
from pcp_train.images.loading import compute_image_digests

# By file name: the size, as a factor or in pixels, and the options of `Image.save`.
VARIANTS: dict[str, tuple[float | tuple[int, int], dict[str, int]]] = {
    "lossless.png": (1, {"compress_level": 1}),
    "quality75.jpg": (1, {"quality": 75}),
    "quality30.jpg": (1, {"quality": 30}),
    "quality60.webp": (1, {"quality": 60, "method": 0}),
    "half.jpg": (0.5, {"quality": 75}),
    "larger.jpg": (1.3, {"quality": 90}),
    "square224.jpg": ((224, 224), {"quality": 85}),
    "square64.png": ((64, 64), {}),
}


def hash_files(paths: list[Path]) -> dict[str, Path]:
    return {digest: path for path, digest in compute_image_digests(paths)[0].items()}


def measure_matches(originals: dict[str, Path]) -> None:
    for state in ("cold", "warm"):
        start = time.process_time()
        groups = find_resaved_copies(originals)
        print(f"  {state}: {1000 * (time.process_time() - start) / len(originals):.2f} ms of CPU per image")
    pairs = [(originals[digest], originals[lowest]) for digest, lowest in groups.items() if digest != lowest]
    print(f"  {len(pairs)} matches among {len(originals):,} distinct files")
    for first, second in pairs[:20]:
        print(f"    {first} {second}")


def measure_recall(originals: dict[str, Path], sample_size: int, directory: Path) -> None:
    for name, (size, options) in VARIANTS.items():
        sources = {}
        for digest in sorted(originals)[:sample_size]:
            image = Image.open(originals[digest]).convert("RGB")
            target = size if isinstance(size, tuple) else (int(image.width * size), int(image.height * size))
            image.resize(target).save(directory / f"{digest}-{name}", None, **options)
            sources[directory / f"{digest}-{name}"] = digest
        copies = hash_files([*sources])
        groups = find_resaved_copies(originals | copies)
        count = sum(groups[digest] == groups[sources[path]] for digest, path in copies.items())
        print(f"  {name}: {count} of {len(copies)} copies found")


def measure_search_time() -> None:
    rng = np.random.default_rng(0)
    base = rng.integers(60, 200, LUMA_SIZE**2 + 2 * CHROMA_SIZE**2, np.uint8)
    for count in (10_000, 30_000, 100_000):
        signatures = base + rng.integers(0, 30, (count, len(base)), np.uint8)
        start = time.process_time()
        find_matching_pairs(signatures)
        print(
            f"{count:,} look-alikes: {1000 * (time.process_time() - start) / count:.3f} ms of CPU per image"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--sample", type=int, default=30, help="images to copy in each way")
    parser.add_argument("--max-images", type=int)
    arguments = parser.parse_args()
    if not arguments.data:
        measure_search_time()
    for data in arguments.data:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["PCP_CACHE_DIR"] = directory
            print(data)
            originals = hash_files(read_data(data, Layout()).rows["path"].tolist()[: arguments.max_images])
            measure_matches(originals)
            measure_recall(originals, arguments.sample, Path(directory))


if __name__ == "__main__":
    main()
