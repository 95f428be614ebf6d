"""Renders matplotlib figures, without interpreting users' text as TeX."""

import io
import logging
import warnings
from collections.abc import Callable
from pathlib import Path

lazy import matplotlib
lazy from matplotlib.figure import Figure

from pcp_priors.errors import InputError
from pcp_priors.io.files import check_overwrite, write_bytes
from pcp_priors.text import format_names

log = logging.getLogger(__name__)

SUFFIXES = (".png", ".svg", ".pdf")
STYLE = frozendict({"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9})


def check_figure_path(path: Path, force: bool) -> None:
    """Raise `InputError` if `path` has no figure suffix, or exists and `force` is False."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a figure's file name must end in one of {format_names(SUFFIXES)}.")
    check_overwrite(path, force)


def save_figure(build_figure: Callable[[], Figure], path: Path, force: bool) -> None:
    """Write the result of `build_figure` to `path`, replacing an existing file only if `force`."""
    check_figure_path(path, force)
    write_bytes(path, render_figure(build_figure, path.suffix.lower()[1:]))


def render_figure(build_figure: Callable[[], Figure], format: str) -> bytes:
    """Return the result of `build_figure`, encoded in `format`: "png", "svg" or "pdf"."""
    content = io.BytesIO()
    with matplotlib.rc_context(dict(STYLE)), warnings.catch_warnings(record=True, action="always") as caught:  # type: ignore[arg-type]
        build_figure().savefig(content, format=format, dpi=150, bbox_inches="tight")
    if format != "svg" and any("Glyph" in str(warning.message) for warning in caught):
        log.warning("The font lacks some characters in the names. An .svg file uses the viewer's fonts.")
    return content.getvalue()
