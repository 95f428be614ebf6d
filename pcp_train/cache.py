"""The disk cache of features and thumbnails, and its size limit. An unusable cache costs only time.

Files are written atomically and never modified, so runs share a cache without locks, on a network disk too.
"""

import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
from numpy.typing import NDArray

from pcp_priors.errors import InputError
from pcp_priors.io.files import compute_sha256, get_cache_directory, write_bytes

log = logging.getLogger(__name__)

DEFAULT_GB = 10
VECTORS_PER_FILE = 256
# The names of the toolkit's files, by subdirectory. No other file is counted or deleted.
FILE_PATTERNS = frozendict(
    features=r"[0-9a-f]{32}-[0-9a-f]{64}\.(?:safetensors|vectors)",  # release 0.1.0 wrote .vectors
    thumbnails=r"[0-9a-f]{64}\.thumbnail\.jpg",
    replies=r"[0-9a-f]{64}\.json",
)
EVICTABLE_KINDS = ("features", "thumbnails")  # LLM replies cost money to recreate

type Vector = NDArray[Any]


@dataclass(frozen=True)
class Usage:
    files: int
    size: int  # bytes


@dataclass(frozen=True)
class CacheContents:
    folder: Path
    limit: int  # bytes, for the features and thumbnails together
    features: Usage
    thumbnails: Usage
    replies: Usage


class _CacheFile(NamedTuple):
    access_time: int
    size: int
    path: str


def cache_contents() -> CacheContents:
    """Return the cache's directory, its size limit, and the count and size of each kind of file."""
    return _summarize_files({kind: _list_files(kind) for kind in FILE_PATTERNS})


def clear_cache(*, replies: bool = False) -> CacheContents:
    """Delete the features and thumbnails, and with `replies` the LLM replies. Returns what was deleted."""
    files_to_delete = {
        kind: _list_files(kind) if replies or kind in EVICTABLE_KINDS else [] for kind in FILE_PATTERNS
    }
    deleted = _summarize_files(files_to_delete)
    for files in files_to_delete.values():
        for file in files:
            Path(file.path).unlink(missing_ok=True)
    return deleted


class FeatureCache:
    """One extractor's feature vectors, by image digest, in safetensors files with one tensor per image.

    Args:
        extractor_key: A digest of everything that determines the features.
    """

    def __init__(self, extractor_key: str) -> None:
        self._prefix = compute_sha256(extractor_key.encode())[:32]
        self._writer = _CacheWriter()

    def read_vectors(self, digests: Iterable[str]) -> Iterator[tuple[str, Vector]]:
        """Yield each of `digests` that is cached, once, with its vector."""
        remaining = set(digests)
        for path in (get_cache_directory() / "features").glob(f"{self._prefix}-{'?' * 64}.safetensors"):
            if not remaining:
                break
            with suppress(OSError):  # another run has just evicted the file
                vectors = self._read_file(path, remaining)
                remaining.difference_update(vectors)
                yield from vectors.items()

    def write_vectors(self, vectors: Mapping[str, Vector]) -> None:
        """Store `vectors`, a mapping from image digest to features."""
        for items in batched(vectors.items(), VECTORS_PER_FILE, strict=False):
            content = safetensors.numpy.save(dict(items))
            self._writer.write_file(self._get_path(content), content)

    def _get_path(self, content: bytes) -> Path:
        """The file's name holds its checksum, which safetensors lacks."""
        checksum = compute_sha256((self._prefix + compute_sha256(content)).encode())
        return get_cache_directory() / "features" / f"{self._prefix}-{checksum}.safetensors"

    def _read_file(self, path: Path, digests: set[str]) -> dict[str, Vector]:
        with suppress(safetensors.SafetensorError):
            with safetensors.safe_open(path, "numpy") as file:
                if digests.isdisjoint(file.keys()):
                    return {}
            content = path.read_bytes()
            if self._get_path(content) == path:
                _update_access_time(path)
                vectors = safetensors.numpy.load(content)
                return {digest: vector for digest, vector in vectors.items() if digest in digests}
        log.warning(f"{path} is damaged. Its features are computed again.")
        path.unlink()
        return {}


class ThumbnailCache:
    """Small JPEG files for reports to link to."""

    def __init__(self) -> None:
        self._writer = _CacheWriter()

    def get_or_create_file(self, key: str, render: Callable[[], bytes]) -> Path | None:
        """Return the thumbnail's path, or None if it cannot be stored.

        `key` must identify everything that determines the content, which `render` returns on a cache miss.
        """
        path = get_cache_directory() / "thumbnails" / f"{compute_sha256(key.encode())}.thumbnail.jpg"
        if not path.is_file():
            return path if self._writer.write_file(path, render()) else None
        _update_access_time(path)
        return path


class _CacheWriter:
    """Frees 1% of the size limit at a time, so that the directories are seldom listed."""

    def __init__(self) -> None:
        self.limit = _get_size_limit()
        self.free_bytes = 0
        self.warned = False

    def write_file(self, path: Path, content: bytes) -> bool:
        if len(content) > self.limit:
            return False
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)  # it is derived from patients' images
            if len(content) > self.free_bytes:
                self.free_bytes = max(len(content), self.limit // 100)
                _evict_files(max_size=self.limit - self.free_bytes)
            self.free_bytes -= len(content)
            write_bytes(path, content)
        except OSError as error:
            if not self.warned:
                log.warning(
                    f"Continuing without writing to the cache {path.parent} ({error.strerror}). "
                    "Free disk space, or set PCP_CACHE_DIR to a writable directory."
                )
            self.free_bytes = 0
            self.warned = True
            return False
        return True


def _get_size_limit() -> int:
    value = os.environ.get("PCP_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if 0 <= (gigabytes := float(value)) < math.inf:
            return round(gigabytes * 10**9)
    raise InputError(f'PCP_CACHE_GB is "{value}". Set it to a number of gigabytes, such as 10 or 0.5.')


def _evict_files(max_size: int) -> None:
    """Delete the least recently used files until the total size is at most `max_size`."""
    files = sorted((file for kind in EVICTABLE_KINDS for file in _list_files(kind)), reverse=True)
    size = sum(file.size for file in files)
    while size > max_size:
        oldest = files.pop()
        Path(oldest.path).unlink(missing_ok=True)
        size -= oldest.size


def _update_access_time(path: Path) -> None:
    with suppress(OSError):  # a read-only cache is still read
        os.utime(path)


def _list_files(kind: str) -> list[_CacheFile]:
    """Includes the temporary files that a killed run left."""
    pattern = re.compile(rf"{FILE_PATTERNS[kind]}|\.{FILE_PATTERNS[kind]}\.[\w.-]+\.partial")
    files = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(get_cache_directory() / kind) as entries:
        for entry in entries:
            if pattern.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(FileNotFoundError):
                    files.append(_CacheFile(entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    return files


def _summarize_files(files: Mapping[str, list[_CacheFile]]) -> CacheContents:
    usage = {kind: Usage(len(group), sum(file.size for file in group)) for kind, group in files.items()}
    return CacheContents(get_cache_directory(), _get_size_limit(), **usage)
