"""One image in memory, against the bare backbone: python benchmarks/predictor.py RUN IMAGE"""

import sys
from statistics import median

import torch
from measuring import time_call
from PIL import Image

import pcp_train

REPEATS = 40


def main(run: str, path: str) -> None:
    predictor, image = pcp_train.load_predictor(run, device="cpu"), Image.open(path).convert("RGB")
    backbone = predictor.extractor.backbone
    batch = backbone.normalize_pixels(backbone.preprocessing.load_image(image).pixels[None])
    calls = {
        "bare backbone": torch.inference_mode()(lambda: backbone.network(batch)),
        "predict": lambda: predictor.predict(image),
        "explain": lambda: predictor.explain(image, allow_ood=True),
        "all concept maps": lambda: dict(predictor.compute_concept_maps(image, 512)),
    }
    repeats = [{name: time_call(call) for name, call in calls.items()} for _ in range(REPEATS)]
    times = {name: median(each[name] for each in repeats) for name in calls}
    for name, seconds in times.items():
        print(
            f"{name}: {1000 * seconds:.0f} ms, {seconds / times['bare backbone']:.2f} of the backbone's time"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
