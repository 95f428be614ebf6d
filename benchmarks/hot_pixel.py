"""Labels that one hot pixel changes in 12-bit copies: python benchmarks/hot_pixel.py WBCATT [IMAGE_COUNT]"""

import sys
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
from measuring import use_empty_cache
from PIL import Image

import pcp_priors
import pcp_train

# The value of one pixel in each test image.
VARIANTS = frozendict({"12-bit": None, "pixel at 4096": 4096, "pixel at 65535": 65535})


def write_copies(paths: list[Path], directory: Path, hot_value: int | None) -> list[Path]:
    directory.mkdir()
    rng = np.random.default_rng(0)
    copies = [directory / f"{path.stem}.png" for path in paths]
    for path, copy in zip(paths, copies, strict=True):
        samples = (np.asarray(Image.open(path)) * (4095 / 255)).round().astype(np.uint16)
        if hot_value:
            samples[tuple(rng.integers(samples.shape[:2]))] = hot_value
        copy.write_bytes(imagecodecs.png_encode(samples, level=0))
    return copies


def main(data: str, image_count: str = "200") -> None:
    training, test = (pd.read_csv(Path(data, f"pbc_attr_v1_{split}.csv")) for split in ("train", "test"))
    training = training.sample(min(int(image_count), len(training)), random_state=0)
    training_paths, test_paths = ([Path(data, path) for path in rows["path"]] for rows in (training, test))
    test_paths = test_paths[: int(image_count)]
    settings = pcp_train.Settings(backbone="resnet18", image_size=96, crop=0.5)
    priors = pcp_priors.count_table(Path(data, "pbc_attr_v1_train.csv"))
    with tempfile.TemporaryDirectory() as name, use_empty_cache():
        root = Path(name)
        variants = {key: write_copies(test_paths, root / key, value) for key, value in VARIANTS.items()}
        training_sets = {
            "8-bit": training_paths,
            "12-bit": write_copies(training_paths, root / "train", None),
        }
        for key, paths in training_sets.items():
            manifest = root / f"{key}.csv"
            pd.DataFrame({"image": paths, "label": training["label"].to_numpy()}).to_csv(
                manifest, index=False
            )
            run = pcp_train.run(manifest, priors, root / f"run-{key}", settings)
            expected = pcp_train.predict(run.folder, test_paths, allow_ood=True).rows["label"].to_numpy()
            for variant, copies in variants.items():
                labels = pcp_train.predict(run.folder, copies, allow_ood=True).rows["label"].to_numpy()
                print(
                    f"Trained on {key}, {variant}: {(labels != expected).sum()} of {len(labels)} labels "
                    f"changed"
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
