"""Describes the current Slurm job step to Lightning Fabric."""

import os
from typing import override

from lightning_fabric.plugins.environments import SLURMEnvironment


class SlurmStepEnvironment(SLURMEnvironment):
    """Reads the step's variables. Fabric reads the allocation's, and rejects `srun --ntasks`."""

    @property
    @override
    def main_address(self) -> str:
        if "SLURM_STEP_NODELIST" in os.environ:
            os.environ.setdefault(
                "MASTER_ADDR", self.resolve_root_node_address(os.environ["SLURM_STEP_NODELIST"])
            )
        return super().main_address

    @override
    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    @override
    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        task_counts = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")  # "2(x3)" if equal, and else as "2,1"
        if "," in task_counts or num_devices * num_nodes != self.world_size():
            raise ValueError(f"the nodes have unequal numbers of tasks ({task_counts}).")

    @staticmethod
    @override
    def _validate_srun_variables() -> None:
        """Do not require SLURM_NTASKS_PER_NODE, which only `--ntasks-per-node` sets."""
