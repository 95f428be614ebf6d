"""What the benchmarks share: the plain loop that they compare with, and timed commands."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import NamedTuple

lazy import timm
lazy import torch
lazy from PIL import Image
lazy from torchvision import transforms

lazy from pcp_train.training.device import choose_device


class CommandResult(NamedTuple):
    seconds: float
    gigabytes: float  # peak resident memory
    output: str


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """Return the seconds that `function(*arguments)` takes."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def time_command(program: str, *arguments: object, status: int = 0) -> CommandResult:
    """Run one of this environment's programs, and exit unless its exit status is `status`."""
    start = time.perf_counter()
    command_line = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, wait_status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(wait_status) != status:
        sys.exit(f"Failed: {' '.join(command_line)}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return CommandResult(time.perf_counter() - start, peak_bytes / 1e9, output)


@contextmanager
def use_empty_cache() -> Iterator[Path]:
    """Yield a temporary directory, and put the toolkit's cache inside it."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ["PCP_CACHE_DIR"] = f"{directory}/cache"
        yield Path(directory)


def make_plain_loader(network: torch.nn.Module, size: int) -> Callable[[Sequence[Path]], torch.Tensor]:
    """Return a function that loads a batch for `network` with PIL and torchvision, at `size` pixels."""
    normalize = transforms.Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"])
    transform = transforms.Compose([transforms.Resize((size, size)), transforms.ToTensor(), normalize])
    device = next(network.parameters()).device
    return lambda paths: torch.stack([transform(Image.open(path).convert("RGB")) for path in paths]).to(
        device
    )


def make_plain_loop(backbone: str, size: int) -> Callable[[Sequence[Path]], None]:
    """Return feature extraction as a tutorial writes it: PIL, torchvision and timm, in fp32."""
    options = {"img_size": size} if backbone.startswith("vit") else {}
    network = (
        timm.create_model(backbone, pretrained=True, num_classes=0, **options)
        .eval()
        .to(choose_device("auto"))
    )
    load_batch = make_plain_loader(network, size)

    @torch.inference_mode()
    def extract_features(paths: Sequence[Path]) -> None:
        for batch in batched(paths, 32, strict=False):
            network(load_batch(batch)).cpu()

    return extract_features
