"""One self-contained HTML page: escaped text, inline figures, no scripts."""

import base64
import contextlib
import io
from collections.abc import Iterator
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sakiko_jax.report import formats

GOOD, BAD, SIDEWAYS, NEUTRAL, ACCENT = "#1b7f5c", "#c0392b", "#e0a030", "#aab2bb", "#2457a6"

_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "sakiko",  # The same records give the same bytes.
    "text.parse_math": False,  # A label may hold a dollar sign.
}


class Figures(dict[str, str]):
    """A page's images by name, as SVG data URLs."""

    @contextlib.contextmanager
    def draw(self, name: str) -> Iterator[Axes]:
        """A context that gives axes to draw on, and at its end stores the figure under `name`."""
        with matplotlib.rc_context(_STYLE):
            figure, svg = Figure((4.8, 2.8), layout="constrained"), io.BytesIO()
            yield figure.subplots()
            figure.savefig(svg, format="svg", metadata={"Date": None})
        self[name] = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def render(template: str, **values: Any) -> str:
    """Fills a Jinja template, and escapes every value as HTML.

    Args:
      template: The name of a file in `templates/`.
      **values: The template's variables. To use one that is not given is an error.

    Returns:
      The HTML.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sakiko_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = formats.number
    return environment.get_template(template).render(values)
