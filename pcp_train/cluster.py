"""The rank and world size that torchrun or Slurm's srun gave this process. This module imports no torch."""

import os
from pathlib import Path
from typing import NamedTuple


class ClusterInfo(NamedTuple):
    rank: int = 0
    world_size: int = 1
    node_count: int = 1


def get_cluster_info() -> ClusterInfo:
    """Return this process's rank, and the numbers of processes and nodes of its job."""
    environment = os.environ
    if "TORCHELASTIC_RUN_ID" in environment:
        world_size = int(environment["WORLD_SIZE"])
        node_count = world_size // int(environment["LOCAL_WORLD_SIZE"])
        return ClusterInfo(int(environment["RANK"]), world_size, node_count)
    # Only srun sets SLURM_STEP_NUM_TASKS. A batch script has SLURM_NTASKS, but is a single process.
    if "SLURM_STEP_NUM_TASKS" in environment and not _is_in_interactive_shell():
        return ClusterInfo(
            *(int(environment[f"SLURM_{name}"]) for name in ("PROCID", "STEP_NUM_TASKS", "STEP_NUM_NODES"))
        )
    return ClusterInfo()


def _is_in_interactive_shell() -> bool:
    """Return whether this process descends from the shell of `srun --pty`, whose other tasks do not run it.

    SLURM_PTY_PORT alone does not tell: a second srun in that shell passes it on to its own tasks. Their
    standard input is not a terminal, however.
    """
    task_pid = os.environ.get("SLURM_TASK_PID")
    if "SLURM_PTY_PORT" not in os.environ or task_pid == str(os.getpid()):
        return False
    try:
        return Path(f"/proc/{task_pid}/fd/0").readlink().is_relative_to("/dev/pts")
    except OSError:  # the shell has exited, or is outside this container's PID namespace
        return True
