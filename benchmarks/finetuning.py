"""A fine-tuning epoch beside a plain fp32 training loop: python benchmarks/finetuning.py WBCATT

ResNet-34 at 224 px, on the first images of the training and validation sheets, in WBCatt's proportion.
The toolkit's epoch includes augmentation, validation and its checkpoint. The plain loop has none of them.
"""

import resource
import sys
import time
from itertools import batched
from pathlib import Path

import pandas as pd
import timm
import torch
from measuring import make_plain_loader, time_call, use_empty_cache

import pcp_train
from pcp_priors import Layout
from pcp_train.data.layouts import read_data
from pcp_train.training.device import choose_device

TRAINING_COUNT = 768
VALIDATION_COUNT = 128
BATCH_SIZE = 32


def measure_baseline_rate(rows: pd.DataFrame) -> float:
    network = timm.create_model("resnet34", pretrained=True, num_classes=5).train().to(choose_device("auto"))
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    load_images = make_plain_loader(network, 224)
    samples = list(zip(rows["path"], pd.factorize(rows["label"])[0], strict=True))

    def train_on_images(images: list[tuple[Path, int]]) -> None:
        for batch in batched(images, BATCH_SIZE, strict=False):
            paths, labels = zip(*batch, strict=True)
            optimizer.zero_grad()
            logits = network(load_images(paths))
            torch.nn.functional.cross_entropy(logits, torch.tensor(labels, device=logits.device)).backward()
            optimizer.step()

    train_on_images(samples[:BATCH_SIZE])
    return len(samples) / time_call(train_on_images, samples)


def main(data: str) -> None:
    rows = read_data(Path(data), Layout()).rows
    training, validation = (rows[rows["split"] == split] for split in ("train", "val"))
    epoch_ends = []

    def record_epoch_end(task: str, done: int, total: int) -> None:
        if task == "Fine-tuning" and done % (TRAINING_COUNT // BATCH_SIZE) == 0:
            epoch_ends.append(time.perf_counter())

    first_baseline = measure_baseline_rate(training[: 5 * BATCH_SIZE])
    with use_empty_cache() as scratch:
        sheet = pd.concat([training[:TRAINING_COUNT], validation[:VALIDATION_COUNT]])
        sheet.assign(image=sheet["path"].map(Path.resolve)).to_csv(
            scratch / "m.csv", columns=["image", "label", "split"]
        )
        settings = pcp_train.choose_settings(method="paper", backbone="resnet34", finetune=True, epochs=2)
        pcp_train.run(scratch / "m.csv", "wbcatt", scratch / "run", settings, progress=record_epoch_end)
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    baseline = (first_baseline + measure_baseline_rate(training[: 5 * BATCH_SIZE])) / 2
    toolkit = TRAINING_COUNT / (epoch_ends[1] - epoch_ends[0])
    print(f"plain {baseline:.1f} images/s, toolkit {toolkit:.1f} images/s: {toolkit / baseline:.2f}x")
    print(f"peak memory {peak_gigabytes:.1f} GB")


if __name__ == "__main__":
    main(sys.argv[1])
