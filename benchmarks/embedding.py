"""Feature extraction against a plain loop: python benchmarks/embedding.py DATA [BACKBONE [SIZE]]"""

import statistics
import sys
from pathlib import Path

from measuring import make_plain_loop, time_call, use_empty_cache

from pcp_priors import Layout
from pcp_train.data.layouts import read_data
from pcp_train.features.backbone import load_pretrained_backbone
from pcp_train.features.extraction import FeatureExtractor
from pcp_train.images.loading import compute_image_digests
from pcp_train.settings import Precision
from pcp_train.training.device import choose_device, choose_dtype

MAX_CPU_IMAGES = 512
MAX_GPU_IMAGES = 4096
ROUND_COUNT = 3


def main(data: str, backbone: str = "resnet34", size: str = "224") -> None:
    images = read_data(Path(data), Layout()).rows["path"].sample(frac=1, random_state=0).tolist()
    device = choose_device("auto")
    images = images[: MAX_CPU_IMAGES if device.type == "cpu" else MAX_GPU_IMAGES]
    dtype = choose_dtype(Precision.AUTO, device)
    pretrained = load_pretrained_backbone(backbone, int(size))

    def extract_features(
        images: list[Path],
    ) -> None:  # with hashing, rewriting the network and filling the cache
        with use_empty_cache():
            FeatureExtractor(pretrained, device, dtype).extract_files(
                list(compute_image_digests(images)[0].items())
            )

    loops = make_plain_loop(backbone, int(size)), extract_features
    for loop in loops:
        loop(images[:32])
    rounds = [[len(images) / time_call(loop, images) for loop in loops] for _ in range(ROUND_COUNT)]
    for plain, fast in rounds:
        print(f"plain {plain:.1f} images/s, toolkit ({dtype}) {fast:.1f} images/s")
    print(f"Median ratio: {statistics.median(fast / plain for plain, fast in rounds):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
