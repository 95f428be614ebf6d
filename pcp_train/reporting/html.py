"""What the HTML reports share: templates that escape all text, and plots inside the page."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from pcp_priors.io.figures import render_figure
from pcp_priors.text import escape_control_characters
from pcp_train.settings import Settings

BLUE = "#0072b2"
ORANGE = "#d55e00"
GRAY = "#777777"


def render_page(template: str, settings: Settings, **context: Any) -> str:
    """Render the file `template` with the variables in `context`, followed by a table of `settings`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pcp_train.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    values = settings.used_values
    if Path(settings.backbone).exists():  # a path may name the user
        values["backbone"] = "a local directory (see config.json)"
    rows = [[name.replace("_", " "), str(value)] for name, value in values.items() if value is not None]
    page = environment.get_template(template).render(settings=[["setting", "value"], *rows], **context)
    return escape_control_characters(page)


def make_data_url(content: bytes, image_type: str) -> str:
    """Return a URL that holds `content`, an image of the MIME subtype `image_type`."""
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"


def render_plot_url(draw: Callable[[], Figure]) -> str:
    """Return a data URL of the figure that `draw` returns, as SVG."""
    return make_data_url(render_figure(draw, "svg"), "svg+xml")
