import os
import subprocess
import sys

import pytest

from pcp_train.cluster import get_cluster_info

TWO_TASK_STEP = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1", "SLURM_PROCID": "0"}


def set_environment(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, (0, 1, 1)),  # a batch script without srun
        ({"SLURM_STEP_NUM_TASKS": "8", "SLURM_STEP_NUM_NODES": "2", "SLURM_PROCID": "5"}, (5, 8, 2)),
        ({"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4", "RANK": "6"}, (6, 8, 2)),
        (TWO_TASK_STEP | {"SLURM_PTY_PORT": "4000"}, (0, 1, 1)),  # a container in an interactive shell
        (TWO_TASK_STEP | {"SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": str(os.getpid())}, (0, 2, 1)),
    ],
)
def test_cluster_info_follows_the_launcher(monkeypatch, environment, expected):
    set_environment(monkeypatch, environment)
    assert get_cluster_info() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
@pytest.mark.parametrize(("has_terminal", "world_size"), [(True, 1), (False, 2)])
def test_interactive_shell_is_one_process_but_an_srun_inside_it_is_not(monkeypatch, has_terminal, world_size):
    descriptors = os.openpty()
    with subprocess.Popen(["sleep", "60"], stdin=descriptors[1] if has_terminal else subprocess.PIPE) as task:
        set_environment(
            monkeypatch, TWO_TASK_STEP | {"SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": str(task.pid)}
        )
        cluster_info = get_cluster_info()
        task.kill()
    for descriptor in descriptors:
        os.close(descriptor)
    assert cluster_info.world_size == world_size
