"""Selects the device, the dtype and the thread count."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pcp_priors import InputError
from pcp_train.settings import Precision


def choose_device(name: str) -> torch.device:
    """Return the device called `name`. "auto" is CUDA or MPS if available, and otherwise the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    available_names = ["cpu"]
    if accelerator:
        available_names += [
            accelerator.type,
            *(f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())),
        ]
    if name == "auto":
        return accelerator or torch.device("cpu")
    if name not in available_names:
        raise InputError(
            f'This machine has no device "{name}". Set device (--device) to one of: auto, '
            f"{', '.join(available_names)}."
        )
    return torch.device(name)


def choose_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Return the dtype for `precision`. "auto" is bf16 only where `device` need not emulate it."""
    if precision is not Precision.AUTO:
        use_bf16 = precision is Precision.BF16
    elif device.type == "cuda":
        with torch.cuda.device(device):
            use_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        use_bf16 = device.type == "cpu" and any(
            capabilities.get(flag) for flag in ("avx512_bf16", "amx_bf16")
        )
    return torch.bfloat16 if use_bf16 else torch.float32


@contextmanager
def translate_oom_error() -> Iterator[None]:
    """Turn a GPU out-of-memory error into an `InputError` that names the settings to lower."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(
            "The GPU ran out of memory. Close what else is using it, or lower --image-size, choose a smaller "
            "--backbone, or give --device cpu.\nWith --finetune, halve --batch-size first, or share the "
            "batch among more GPUs."
        ) from error


@contextmanager
def use_single_thread() -> Iterator[int]:
    """Limit torch to one intra-op thread, and yield the previous thread count.

    Reductions then round identically on any number of cores, and no thread busy-waits for another.
    """
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield thread_count
    finally:
        torch.set_num_threads(thread_count)
