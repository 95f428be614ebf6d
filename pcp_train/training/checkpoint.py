"""The training state after the last completed epoch."""

import io
import logging
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pcp_priors import InputError
from pcp_priors.io.files import write_bytes
from pcp_train.training.distributed import DistributedContext

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """Only rank 0 reads and writes the file, so nodes need no shared file system."""

    path: Path
    context: DistributedContext

    def load(self) -> dict[str, Any] | None:
        """Return the saved state in every process, or None if there is none."""
        return self.context.call_on_first(self._read_file)

    def save(self, state: dict[str, Any]) -> None:
        """Replace the file with `state`, atomically."""
        if self.context.rank == 0:
            content = io.BytesIO()
            torch.save(state, content)
            write_bytes(self.path, content.getvalue())

    def _read_file(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            with zipfile.ZipFile(self.path) as archive:  # torch writes CRCs, but does not verify them
                if damaged_member := archive.testzip():
                    raise zipfile.BadZipFile(damaged_member)
            state: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise InputError(f"{self.path} is damaged. Delete it to fine-tune from the start.") from error
        log.info(f"Resuming after epoch {len(state['history']['loss'])}.")
        return state
