"""The images of a report: inside the page, or in the cache and linked by a style sheet beside the page.

With the style sheet, the page itself holds no pixel, name or path, and shows the images only where it is.
"""

import io
from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

from PIL import Image

from pcp_train.cache import ThumbnailCache
from pcp_train.images.base import UnreadableImageError
from pcp_train.reporting.html import make_data_url

STYLE_SHEET_NAME = "report-images.css"
THUMBNAIL_SIZE = 224
MAX_NAME_LENGTH = 32  # of a longer path, only the file name is shown


class Thumbnail(NamedTuple):
    """What a template needs to show an image. `data_url` and `name` are empty unless it is embedded."""

    number: int  # in its CSS classes
    data_url: str = ""
    name: str = ""


class ThumbnailCollection:
    """The thumbnails of one report, which are inside the page if `embed` is set."""

    def __init__(self, embed: bool) -> None:
        self.embed = embed
        self._cache = ThumbnailCache()
        self._thumbnails: dict[str, Thumbnail] = {}
        self._rules = [".with-images { display: block !important }", ".without-images { display: none }"]

    def add(self, key: str, name: str, draw: Callable[[], Image.Image]) -> Thumbnail:
        """Add an image.

        Args:
            key: Determines its pixels, as a cache key.
            name: The name of its file.
            draw: Returns the image. If that is no longer readable, the thumbnail is blank.

        Returns:
            The thumbnail.
        """
        if key in self._thumbnails:
            return self._thumbnails[key]
        if len(name) > MAX_NAME_LENGTH:
            name = PurePath(name).name
        number = len(self._thumbnails)
        url = self._get_url(key, draw)
        self._thumbnails[key] = Thumbnail(number, url, name) if self.embed else Thumbnail(number)
        if not self.embed:
            self._rules.append(f'.name-{number}::after {{ content: "{_escape_css(name)}" }}')
            self._rules.append(f'.image-{number} {{ background-image: url("{url}") }}')
        return self._thumbnails[key]

    def render_files(self) -> dict[str, str]:
        """Return the style sheet by file name, unless the images are embedded."""
        return {} if self.embed else {STYLE_SHEET_NAME: "\n".join(self._rules) + "\n"}

    def _get_url(self, key: str, draw: Callable[[], Image.Image]) -> str:
        def encode_jpeg() -> bytes:
            content = io.BytesIO()
            draw().save(content, "JPEG", quality=80)
            return content.getvalue()

        try:
            if self.embed:
                return make_data_url(encode_jpeg(), "jpeg")
            path = self._cache.get_or_create_file(key, encode_jpeg)
        except UnreadableImageError:  # a missing thumbnail must not fail a finished run
            return ""
        return path.absolute().as_uri() if path else ""


def _escape_css(text: str) -> str:
    return "".join(char if char.isascii() and char.isalnum() else f"\\{ord(char):06x}" for char in text)
