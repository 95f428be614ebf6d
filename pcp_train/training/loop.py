"""The training loop of every gradient-trained model."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field

import torch
from torch import Generator, Tensor, nn

from pcp_train.progress import Progress
from pcp_train.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class Schedule:
    task: str  # the name that is passed to `Progress`
    n_samples: int
    epochs: int
    batch_size: int


@dataclass
class History:
    loss: list[float] = field(default_factory=list)  # each epoch's mean
    validation_loss: list[float] = field(default_factory=list)

    @property
    def kept_epoch(self) -> int:
        """The epoch with the lowest validation loss, or the last where there is none."""
        losses = self.validation_loss
        return losses.index(min(losses)) + 1 if losses else len(self.loss)


def split_even_batches(indices: Tensor, batch_size: int) -> Sequence[Tensor]:
    """Split `indices` into batches of nearly equal size, at most `batch_size`.

    A small final batch would give class means with a high variance.
    """
    return indices.tensor_split(math.ceil(len(indices) / batch_size))


def train_model(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    compute_losses: Callable[[int, Sequence[Tensor]], Iterable[Tensor]],
    schedule: Schedule,
    generator: Generator,
    progress: Progress,
    *,
    validate: Callable[[], float] | None = None,
    backward: Callable[[Tensor], object] = Tensor.backward,
    checkpoint: Checkpoint | None = None,
) -> History:
    """Train a model in place.

    Args:
        model: The module to train.
        optimizer: Takes one step for each loss.
        compute_losses: Given the epoch and its shuffled batches of sample indices, yields each batch's loss.
        schedule: The numbers of samples and epochs, and the batch size.
        generator: The only source of randomness, so that a resumed run equals an uninterrupted one.
        progress: Called after each step.
        validate: Returns the validation loss. If given, `model` ends with the weights of its best epoch.
        backward: Computes the gradients of a loss.
        checkpoint: Loaded if it exists, and saved after each epoch.

    Returns:
        The losses of each epoch.
    """
    history = History()
    best_state = None
    if checkpoint and (saved := checkpoint.load()):
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        generator.set_state(saved["generator"])
        history = History(**saved["history"])
        best_state = saved["best"]
    for epoch in range(len(history.loss), schedule.epochs):
        batches = split_even_batches(
            torch.randperm(schedule.n_samples, generator=generator), schedule.batch_size
        )
        batch_losses = []
        for step, loss in enumerate(compute_losses(epoch, batches), epoch * len(batches) + 1):
            optimizer.zero_grad()
            backward(loss)
            optimizer.step()
            batch_losses.append(loss.detach())
            progress(schedule.task, step, schedule.epochs * len(batches))
        history.loss.append(float(torch.stack(batch_losses).mean()))
        if validate:
            with torch.no_grad():
                history.validation_loss.append(validate())
            if history.kept_epoch == epoch + 1:
                best_state = copy.deepcopy(model.state_dict())
        if checkpoint:
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "best": best_state}
            checkpoint.save(states | {"generator": generator.get_state(), "history": asdict(history)})
    if best_state is not None:
        model.load_state_dict(best_state)
    return history


def build_seeded[Result](seed: int, build: Callable[[], Result]) -> tuple[Result, Generator]:
    """Call `build` under `seed`, and return its result with a generator that continues the random stream.

    The state of torch's global generator is restored.
    """
    with torch.random.fork_rng(devices=[]):
        generator = torch.default_generator.manual_seed(seed)
        return build(), generator.clone_state()
