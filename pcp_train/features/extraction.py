"""Feature extraction: from image files through the feature cache, or from images in memory."""

import hashlib
import json
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import astuple
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pcp_priors import InputError
from pcp_train.cache import VECTORS_PER_FILE, FeatureCache, Vector
from pcp_train.features.backbone import Backbone
from pcp_train.features.cpu_inference import CPU_BATCH_SIZE, optimize_for_inference
from pcp_train.images.base import UnreadableImageError
from pcp_train.images.loading import ImageSource
from pcp_train.images.preprocessing import ImageBatch
from pcp_train.progress import Progress, ignore_progress
from pcp_train.training.device import use_single_thread

PIPELINE_VERSION = 3  # increment it with any change to decoding or pooling that changes the features
ACCELERATOR_BATCH_SIZE = 32


class FeatureExtractor:
    """Runs a frozen backbone. The network is optimized once, on first use. Threads may share an instance.

    Args:
        backbone: The network and its preprocessing.
        device: The device to run on.
        dtype: The dtype to compute in.
    """

    def __init__(self, backbone: Backbone, device: torch.device, dtype: torch.dtype) -> None:
        self.backbone = backbone
        self.device = device
        self.dtype = dtype
        self._batch_size = CPU_BATCH_SIZE if device.type == "cpu" else ACCELERATOR_BATCH_SIZE
        self._network: nn.Module | None = None
        self._optimization_lock = threading.Lock()
        self._device_lock = nullcontext() if device.type == "cpu" else threading.Lock()

    @cached_property
    def cache_key(self) -> str:
        """A digest of everything that determines the features."""
        backbone = self.backbone
        recipe = [PIPELINE_VERSION, astuple(backbone.architecture), astuple(backbone.preprocessing)]
        digest = hashlib.sha256(
            json.dumps([*recipe, self.device.type, str(self.dtype)], sort_keys=True).encode()
        )
        for weight in backbone.network.state_dict().values():
            digest.update(np.ascontiguousarray(weight.numpy()).data)
        return digest.hexdigest()[:32]

    def extract_files(
        self, files: Sequence[tuple[Path, str]], progress: Progress = ignore_progress
    ) -> tuple[NDArray[np.float32], dict[Path, str]]:
        """Extract features from image files, through the feature cache.

        Args:
            files: Paths with their digests.
            progress: Called after each image that was not cached.

        Returns:
            The readable files' features, of shape (n_readable, n_features), and each other file's error.
        """
        cache = FeatureCache(self.cache_key)
        paths = {digest: path for path, digest in files}
        features = dict(cache.read_vectors(paths))
        missing = [(path, digest) for digest, path in paths.items() if digest not in features]
        errors: dict[str, str] = {}
        unsaved: dict[str, Vector] = {}
        try:
            with closing(self._compute_file_features(missing)) as results:
                for completed_count, (digest, result) in enumerate(results, 1):
                    if isinstance(result, str):
                        errors[digest] = result
                    else:
                        # Copy it: a small live allocation would stop the worker's heap from shrinking.
                        features[digest] = unsaved[digest] = result.copy()
                    if len(unsaved) == VECTORS_PER_FILE:
                        cache.write_vectors(unsaved)
                        unsaved.clear()
                    progress("Embedding images", completed_count, len(missing))
        finally:
            cache.write_vectors(unsaved)
        vectors = np.array([features[digest] for _, digest in files if digest in features], np.float32)
        return vectors, {path: errors[digest] for path, digest in files if digest in errors}

    def extract_images(self, images: Sequence[ImageSource]) -> tuple[NDArray[np.float32], dict[int, str]]:
        """Extract features in the calling thread, without the feature cache and without padding a batch.

        Args:
            images: `ImageFile`s, PIL images or uint8 arrays.

        Returns:
            The readable images' features, of shape (n_readable, n_features), and each other's error by index.
        """
        vectors: list[Vector] = []
        errors = {}
        for chunk in batched(enumerate(images), self._batch_size, strict=False):
            loaded = []
            for index, source in chunk:
                try:
                    loaded.append(self.backbone.preprocessing.load_image(source))
                except UnreadableImageError as error:
                    errors[index] = str(error)
            if loaded:
                pixels, boxes, _ = zip(*loaded, strict=True)
                vectors.extend(self._compute_features(ImageBatch(torch.stack(pixels), torch.tensor(boxes))))
        return np.array(vectors, np.float32), errors

    @torch.inference_mode()
    def compute_feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """Return the feature maps, on the device, for uint8 `pixels` of shape (n, size, size, 3)."""
        try:
            with self._optimization_lock:
                if self._network is None:
                    self._network = optimize_for_inference(
                        self.backbone.network, self.device, self.dtype, pixels.shape[1]
                    )
            return list(self._network(self.backbone.normalize_pixels(pixels.to(self.device)).to(self.dtype)))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f'"{self.backbone.architecture.name}" cannot run at {pixels.shape[1]} px on {self.device}: '
                f"{error}\nTry another --image-size, --backbone or --device."
            ) from error

    @torch.inference_mode()
    def _compute_features(self, batch: ImageBatch) -> NDArray[np.float32]:
        with self._device_lock:
            return (
                self.backbone.pool_features(self.compute_feature_maps(batch.pixels), batch.boxes)
                .cpu()
                .numpy()
            )

    def _compute_file_features(
        self, files: Sequence[tuple[Path, str]]
    ) -> Generator[tuple[str, Vector | str]]:
        """Yield each digest with its features or its error. Threads overlap decoding with inference."""

        def process_batch(batch_files: Sequence[tuple[Path, str]]) -> dict[str, Vector | str]:
            # All batches have one shape, so that the kernels round an image identically in any batch.
            batch, errors = self.backbone.preprocessing.load_batch(batch_files, self._batch_size)
            vectors = self._compute_features(batch)
            return {
                digest: vector for (_, digest), vector in zip(batch_files, vectors, strict=False)
            } | errors

        batches = batched(files, self._batch_size, strict=False)
        with (
            use_single_thread() as core_count,
            ThreadPoolExecutor(core_count, initializer=torch.set_num_threads, initargs=(1,)) as pool,
        ):
            for results in pool.map(process_batch, batches, buffersize=4 * core_count):
                yield from results.items()
