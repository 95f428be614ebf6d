import os

import pytest

from pcp_train.training.slurm import SlurmStepEnvironment


def test_step_variables_override_those_of_the_allocation(monkeypatch):
    allocation = {"SLURM_NTASKS": "8", "SLURM_NNODES": "4", "SLURM_NODELIST": "node[1-4]"}
    step = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NODELIST": "node[3-4]"}
    monkeypatch.setattr(os, "environ", allocation | step | {"SLURM_STEP_TASKS_PER_NODE": "2(x2)"})
    environment = SlurmStepEnvironment()
    environment.validate_settings(num_devices=2, num_nodes=2)
    assert (environment.main_address, environment.world_size()) == ("node3", 4)
    os.environ["SLURM_STEP_TASKS_PER_NODE"] = "3,1"
    with pytest.raises(ValueError, match="unequal"):
        environment.validate_settings(num_devices=2, num_nodes=2)
