"""How quickly `pcp-train` answers: python benchmarks/start_up.py RUN IMAGE

Each figure is the median of interleaved runs, each in a process of its own.
"""

import sys
from statistics import median

from measuring import time_command, use_empty_cache

REPEATS = 5


def main(run: str, image: str) -> None:
    def time_commands() -> dict[str, float]:
        with use_empty_cache() as directory:
            results = {
                "import torch": time_command("python", "-c", "import torch"),
                "import torch, timm": time_command("python", "-c", "import torch, timm"),
                "--help": time_command("pcp-train", "--help"),
                "a missing path": time_command(
                    "pcp-train", "run", "--data=absent", "--priors=wbcatt", f"--out={directory}/run", status=1
                ),
                "predict, one image": time_command(
                    "pcp-train", "predict", run, image, "-o", directory / "one.csv"
                ),
            }
        return {name: result.seconds for name, result in results.items()}

    runs = [time_commands() for _ in range(REPEATS)]
    times = {name: median(each[name] for each in runs) for name in runs[0]}
    for name, time in times.items():
        of_torch, of_both = (time / times[imports] for imports in ("import torch", "import torch, timm"))
        print(f"{name}: {time:.2f} s, {of_torch:.2f} of torch's import, {of_both:.2f} of both")


if __name__ == "__main__":
    main(*sys.argv[1:])
