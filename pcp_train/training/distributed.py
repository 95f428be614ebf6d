"""Single-process and multi-process execution, on Lightning Fabric's DDP."""

import logging
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
lazy from lightning_fabric import Fabric
lazy from lightning_fabric.plugins import environments
lazy from lightning_fabric.strategies import DDPStrategy
lazy from lightning_fabric.utilities.exceptions import MisconfigurationException

from pcp_priors import InputError
from pcp_train.cluster import get_cluster_info
from pcp_train.settings import Settings
from pcp_train.training.device import choose_device, choose_dtype
lazy from pcp_train.training.slurm import SlurmStepEnvironment


class DistributedContext:
    """This process's device and collective operations. A single process uses Fabric only to fine-tune."""

    def __init__(self, settings: Settings) -> None:
        self.rank, self.world_size, self.node_count = get_cluster_info()
        self.device = choose_device(settings.device)
        self.dtype = choose_dtype(settings.precision, self.device)
        if self.world_size > 1:
            self.device = self.fabric.device

    @cached_property
    def fabric(self) -> Fabric:
        options: dict[str, Any] = {
            "accelerator": self.device.type,
            "precision": "bf16-mixed" if self.dtype is torch.bfloat16 else "32-true",
        }
        if self.world_size > 1:
            # A static graph allows a backbone to have parameters that its pooled stages do not use.
            strategy = DDPStrategy(static_graph=True, cluster_environment=_create_cluster_environment())
            options |= {
                "strategy": strategy,
                "devices": self.world_size // self.node_count,
                "num_nodes": self.node_count,
            }
        else:
            devices = 1 if self.device.index is None else [self.device.index]
            options |= {"devices": devices, "plugins": environments.LightningEnvironment()}
        fabric_class = Fabric  # resolves the lazy import, which sets the logger's level
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        try:
            fabric = fabric_class(**options)
            fabric.launch()
        except (RuntimeError, ValueError, MisconfigurationException) as error:
            raise InputError(
                f"{self.world_size} processes cannot start on {self.device.type}: {error}\n"
                "Start one process for each GPU, the same number on every node."
            ) from error
        return fabric

    def call_on_first[Value](self, function: Callable[[], Value]) -> Value:
        """Call `function` on rank 0, and return its result, or raise its expected error, in every process."""
        if self.world_size == 1:
            return function()
        result: Any = None
        if self.rank == 0:
            try:
                result = function()
            except (InputError, OSError) as error:  # otherwise the other ranks would wait until their timeout
                result = error
        result = self.fabric.broadcast(result)
        if isinstance(result, Exception):
            raise result
        return result

    def all_gather_object[Value](self, value: Value) -> list[Value]:
        """Return each process's `value`, by rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            torch.distributed.all_gather_object(values, value)
        return values

    def shard(self, batch: Tensor) -> Tensor:
        """Return this process's rows of `batch`. Shards have equal size, so the last ones may repeat rows."""
        shard_size = math.ceil(len(batch) / self.world_size)
        return batch[torch.arange(self.rank * shard_size, (self.rank + 1) * shard_size) % len(batch)]

    def all_gather(self, shard: Tensor, row_count: int) -> Tensor:
        """Return the batch of `row_count` rows of which each process has a `shard`. It is differentiable."""
        if self.world_size == 1:
            return shard
        gathered: Any = self.fabric.all_gather(shard, sync_grads=True)
        return gathered.flatten(0, 1)[:row_count]


def _create_cluster_environment() -> environments.ClusterEnvironment:
    """Fabric's own detection skips a Slurm job named "bash", and would then spawn processes itself."""
    if environments.TorchElasticEnvironment.detect():
        return environments.TorchElasticEnvironment()
    return SlurmStepEnvironment()
