"""A default run from start to finish, with an empty cache: python benchmarks/main_job.py WBCATT

The plain loop of the same backbone extracts features from a sample before and after the run, and is scaled
to all images. The checks are everything that `run` does before it imports torch.
"""

import sys
from pathlib import Path

from measuring import make_plain_loop, time_call, time_command, use_empty_cache

from pcp_priors import Layout, read_table
from pcp_train import Settings
from pcp_train.data.dataset import prepare_dataset
from pcp_train.data.layouts import read_data

PLAIN_SAMPLE_SIZE = 160


def time_plain_loop(*images: str) -> None:
    extract_features, paths = make_plain_loop(Settings.backbone, Settings.image_size), [*map(Path, images)]
    extract_features(paths[:8])
    print(time_call(extract_features, paths))


def main(data: str) -> None:
    paths = read_data(Path(data), Layout()).rows["path"]
    sample = paths.sample(PLAIN_SAMPLE_SIZE, random_state=0).tolist()
    inputs = "--data", data, "--priors", "wbcatt"

    def estimate_plain_seconds() -> float:
        """Use a new process: a child's peak memory includes what its parent held when it started."""
        return float(time_command("python", __file__, "--plain", *sample).output) * len(paths) / len(sample)

    with use_empty_cache() as directory:
        plain_seconds = estimate_plain_seconds()
        results = {"run, empty cache": time_command("pcp-train", "run", *inputs, "--out", directory / "cold")}
        plain_seconds = (plain_seconds + estimate_plain_seconds()) / 2
        results["run, cached"] = time_command("pcp-train", "run", *inputs, "--out", directory / "warm")
    with use_empty_cache():
        check_seconds = time_call(prepare_dataset, data, read_table("wbcatt"), Settings(), (), None, False)
    print(f"{len(paths):,} images. Plain loop, feature extraction alone: {plain_seconds:.0f} s")
    for name, (seconds, gigabytes, _) in results.items():
        print(f"{name}: {seconds:.0f} s, {seconds / plain_seconds:.2f} of it, {gigabytes:.2f} GB")
    print(
        f"Checks: {check_seconds:.1f} s, {check_seconds / results['run, empty cache'].seconds:.1%} of the "
        f"cold run"
    )


if __name__ == "__main__":
    time_plain_loop(*sys.argv[2:]) if sys.argv[1] == "--plain" else main(sys.argv[1])
