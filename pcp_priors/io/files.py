"""Size-limited reads, atomic writes, overwrite checks and the cache directory."""

import codecs
import hashlib
import io
import os
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

lazy import platformdirs

from pcp_priors.errors import InputError, SizeLimitError

MAX_LINE_LENGTH = 1_000_000  # characters
RENAME_LOCK = threading.Lock()  # Keeps two threads from interleaving the files of two `write_files` calls.

type PathLike = str | os.PathLike[str]


def check_overwrite(path: Path, force: bool) -> None:
    """Raise `InputError` if `path` is a directory, or is an existing file and `force` is False."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Give the name of a file to write.")
    if path.exists() and not force:
        raise InputError(
            f"{path} already exists. Choose another name, or pass force=True (--force) to replace it."
        )


def check_output_is_not_input(out: Path, inputs: Iterable[Path]) -> None:
    """Raise `InputError` if `out` is the same file as one of `inputs`."""
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is also an input. Write the result under another name.")


def read_bytes(path: Path, max_megabytes: int) -> bytes:
    """Return the content of `path`. Raises `SizeLimitError` if it is larger than `max_megabytes`."""
    if not path.is_file():
        raise InputError(f"{path}: {'a directory, not a file' if path.is_dir() else 'no such file'}.")
    if path.stat().st_size > max_megabytes * 10**6:
        raise SizeLimitError(f"{path} is larger than {max_megabytes} MB, the limit. Is it the right file?")
    return path.read_bytes()


def decode_text(content: bytes, path: Path) -> str:
    """Return `content`, which was read from `path`, decoded as by `iter_lines`."""
    return "".join(iter_lines(content, path, max_length=len(content)))


def iter_lines(
    content: bytes, path: Path, save_as: str = "UTF-8", max_length: int = MAX_LINE_LENGTH
) -> Iterator[str]:
    """Yield the lines of UTF-8 text, or of UTF-16 text with a byte-order mark, with their line endings.

    Args:
        content: The encoded text.
        path: The file's name in error messages.
        save_as: The format that the error for another encoding recommends.
        max_length: The limit on the characters in one line.
    """
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    stream = io.TextIOWrapper(io.BytesIO(content), encoding, newline="")
    message = f"{path} is not UTF-8 text, and its encoding cannot be known. Save it as {save_as}."
    try:
        while line := stream.readline(max_length + 1):
            if "\0" in line[:2]:  # UTF-16 without a byte-order mark decodes as UTF-8, with NUL characters.
                raise InputError(message)
            if len(line) > max_length:
                raise SizeLimitError(
                    f"{path} has a line of over {max_length:,} characters, the limit. Is it the right file?"
                )
            yield line
    except UnicodeError as error:
        raise InputError(message) from error


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    write_files({path: text})


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    write_files({path: content})


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write each of `contents` to a temporary file, then rename all of them in order. Thread-safe.

    No reader sees a partial file, and a failed write, as on a full disk, changes none of the files.
    """
    temporary_paths = {
        path: path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial") for path in contents
    }
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_paths[path].write_bytes(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
        with RENAME_LOCK:
            for path, temporary_path in temporary_paths.items():
                temporary_path.replace(path)
    except OSError as error:
        raise make_write_error(path, error) from error
    finally:
        for temporary_path in temporary_paths.values():
            with suppress(OSError):
                temporary_path.unlink()


def make_write_error(path: Path, error: OSError) -> OSError:
    """Return a copy of `error` that names `path`, where the original names a temporary file or none."""
    return OSError(error.errno, f"not written ({error.strerror})", str(path))


def compute_sha256(content: bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()


def get_cache_directory() -> Path:
    """Return the cache directory, created if necessary, with access for its owner only."""
    name = os.environ.get("PCP_CACHE_DIR") or platformdirs.user_cache_dir("pcp-toolkit")
    directory = Path(name).expanduser()
    with suppress(OSError):  # The cache is optional, and its writers report their own errors.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = directory.stat().st_mode
        # The sticky bit marks a system directory, such as /tmp, on which other users depend.
        if mode & 0o077 and not mode & stat.S_ISVTX:
            directory.chmod(0o700)
    return directory
