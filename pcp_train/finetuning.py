"""End-to-end training of a backbone and a concept predictor."""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Generator, Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pcp_train.features.backbone import Backbone
from pcp_train.features.cpu_inference import to_channels_last
from pcp_train.images.loading import check_images_readable
from pcp_train.images.preprocessing import ImageBatch
from pcp_train.methods.base import ConceptPredictor, Targets
from pcp_train.progress import Progress
from pcp_train.settings import Settings
from pcp_train.training.augmentation import apply_affine, sample_affine_matrices
from pcp_train.training.checkpoint import Checkpoint
from pcp_train.training.distributed import DistributedContext
from pcp_train.training.loop import History, Schedule, split_even_batches, train_model

SIMD_CHANNEL_COUNT = 16  # the float32 values in an AVX-512 register


@dataclass(frozen=True)
class ImageDataset:
    files: Sequence[tuple[Path, str]]  # paths with their digests
    targets: Targets


class EndToEndModel(nn.Module):
    """Each process runs the backbone on its shard of a batch, and the predictor on all gathered features.

    So Eq. 5's triplets and Eq. 8's class means are over the global batch.
    """

    def __init__(self, backbone: Backbone, predictor: ConceptPredictor) -> None:
        super().__init__()
        self.network = backbone.network
        self.predictor = predictor
        self.pool_features = backbone.pool_features

    def forward(self, images: Tensor, boxes: Tensor, compute_loss: Callable[[Tensor], Tensor]) -> Tensor:
        features = self.pool_features(self.network(images), boxes)
        with torch.autocast(features.device.type, enabled=False):
            return compute_loss(features)


def finetune_backbone(
    backbone: Backbone,
    predictor: ConceptPredictor,
    training: ImageDataset,
    validation: ImageDataset,
    settings: Settings,
    context: DistributedContext,
    checkpoint: Path,
    progress: Progress,
) -> tuple[Backbone, History]:
    """Train a copy of a backbone together with a concept predictor.

    Args:
        backbone: The pretrained backbone, with the run's preprocessing. It is not modified.
        predictor: Trained in place.
        training: The images to train on.
        validation: The images that select the best epoch. It may be empty.
        settings: The run's settings.
        context: The device and the other processes.
        checkpoint: The file that is resumed from, and saved after each epoch.
        progress: Called after each step.

    Returns:
        The fine-tuned backbone, and the losses of each epoch.
    """
    network = copy.deepcopy(backbone.network)
    memory_format = _choose_memory_format(network, context.device)
    if memory_format is torch.channels_last:
        network = to_channels_last(network)
    backbone = replace(backbone, network=network)
    # Batch norm keeps its pretrained statistics, so no image's features depend on its batch or process.
    model = EndToEndModel(backbone, predictor).eval().requires_grad_().to(context.device)
    parameter_groups = [
        {"params": predictor.parameters(), "lr": settings.learning_rate},
        {"params": network.parameters(), "lr": settings.backbone_learning_rate},
    ]
    optimizer = torch.optim.Adam(parameter_groups, fused=True)
    wrapped_model = context.fabric.setup_module(model)
    training_generator = Generator().manual_seed(settings.seed)
    thread_count = torch.get_num_threads()

    def compute_losses(
        dataset: ImageDataset, batches: Sequence[Tensor], generator: Generator
    ) -> Iterator[Tensor]:
        def load_shard(batch: Tensor) -> ImageBatch:
            files = [dataset.files[index] for index in context.shard(batch).tolist()]
            image_batch, errors = backbone.preprocessing.load_batch(files)
            check_images_readable({path: errors[digest] for path, digest in files if digest in errors})
            return image_batch

        shards = loader_pool.map(load_shard, batches, buffersize=thread_count)
        for batch, (pixels, boxes) in zip(batches, shards, strict=True):
            images = backbone.normalize_pixels(pixels.to(context.device))
            if dataset is training:
                matrices = sample_affine_matrices(len(batch), settings.any_way_up, generator)
                images, boxes = apply_affine(images, boxes, context.shard(matrices))

            def compute_loss(shard_features: Tensor, batch: Tensor = batch) -> Tensor:
                features = predictor.standardize(context.all_gather(shard_features, len(batch)))
                targets = dataset.targets.select_samples(batch).to(features.device)
                return predictor.compute_loss(features, targets, generator)

            yield wrapped_model(images.contiguous(memory_format=memory_format), boxes, compute_loss)

    def compute_validation_loss() -> float:
        batches = split_even_batches(torch.arange(len(validation.files)), settings.batch_size)
        return float(torch.stack([*compute_losses(validation, batches, Generator().manual_seed(0))]).mean())

    with (
        ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,)) as loader_pool,
        use_deterministic_kernels(context.device),
    ):
        history = train_model(
            model,
            optimizer,
            lambda _, batches: compute_losses(training, batches, training_generator),
            Schedule("Fine-tuning", len(training.files), settings.epochs, settings.batch_size),
            training_generator,
            progress,
            validate=compute_validation_loss if validation.files else None,
            backward=context.fabric.backward,
            checkpoint=Checkpoint(checkpoint, context),
        )
    model.zero_grad()
    model.cpu()
    return backbone, history


@contextmanager
def use_deterministic_kernels(device: torch.device) -> Iterator[None]:
    """On a CUDA `device`, select kernels that sum in a fixed order, so that a resumed run does not drift.

    The strict mode would reject backbones with adaptive pooling. In the warning mode, however, the fused
    attention kernels keep their nondeterministic backward pass, so attention uses the math backend.
    """
    if device.type != "cuda":
        yield
        return
    previous_mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(max(previous_mode, 1))  # 1 warns, and 2 is strict
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.set_deterministic_debug_mode(previous_mode)


def _choose_memory_format(network: nn.Module, device: torch.device) -> torch.memory_format:
    """Return channels-last, which is faster, unless `network` would crash in it.

    On the CPU, training a strided 1x1 convolution in channels-last segfaults if its input channels do not
    fill a SIMD register. RepVGG and FastViT apply one to the three color channels.
    """
    has_unsafe_convolution = any(
        isinstance(module, nn.Conv2d)
        and module.kernel_size == (1, 1)
        and module.stride != (1, 1)
        and module.in_channels // module.groups % SIMD_CHANNEL_COUNT
        for module in network.modules()
    )
    return torch.contiguous_format if device.type == "cpu" and has_unsafe_convolution else torch.channels_last
