"""Types, limits and errors that every image format shares."""

from pathlib import Path
from typing import NamedTuple

MAX_IMAGE_PIXELS = 100_000_000
MAX_IMAGE_BYTES = 1_000_000_000
TOO_MANY_PIXELS = (
    f"it has more than {MAX_IMAGE_PIXELS // 10**6} million pixels, the limit; save a smaller copy"
)
TOO_MANY_BYTES = f"it holds more than {MAX_IMAGE_BYTES // 10**6:,} MB, the limit; save a smaller copy"


class ImageFile(NamedTuple):
    """An image's path, and the SHA-256 digest of its content."""

    path: Path
    digest: str


class UnreadableImageError(Exception):
    """An image cannot be decoded. The message gives the cause and the remedy, and follows the file's name."""


class NotAnImageError(UnreadableImageError):
    """The file's header is not that of a supported image format."""


def check_image_shape(width: int, height: int, frame_count: int) -> None:
    """Raise `UnreadableImageError` if `width` x `height` exceeds the limit, or `frame_count` exceeds 1."""
    if frame_count > 1:
        raise UnreadableImageError(
            f"it has {frame_count:,} frames, as a volume or a video does; save the one to use by itself"
        )
    if width * height > MAX_IMAGE_PIXELS:
        raise UnreadableImageError(TOO_MANY_PIXELS)
