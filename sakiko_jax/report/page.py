"""One self-contained HTML page: escaped text, inline figures, no scripts."""

import base64
import contextlib
import contextvars
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sakiko_jax.report import formats

GOOD, BAD, SIDEWAYS, NEUTRAL, ACCENT = "#1b7f5c", "#c0392b", "#e0a030", "#aab2bb", "#2457a6"

SIZE = 4.8, 2.8  # Of a chart, in inches.
STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.hashsalt": "sakiko",  # The same records give the same bytes.
    "text.parse_math": False,  # A label may hold a dollar sign.
}


class Contents(NamedTuple):
    """What went into a page, each under the heading or the name that it has there.

    Attributes:
      charts: In the order in which they were drawn.
      tables: In the order of the page.
    """

    charts: list[tuple[str, Figure]]
    tables: list[tuple[str, formats.Table]]


_collected = contextvars.ContextVar[Contents | None]("collected", default=None)


@contextlib.contextmanager
def collecting() -> Iterator[Contents]:
    """A context that keeps the charts and tables of the pages that are made within it."""
    token = _collected.set(contents := Contents([], []))
    try:
        yield contents
    finally:
        _collected.reset(token)


class Figures(dict[str, str]):
    """A page's images by name, as SVG data URLs."""

    @contextlib.contextmanager
    def draw(self, name: str) -> Iterator[Axes]:
        """A context that gives axes to draw on, and at its end stores the figure under `name`."""
        with matplotlib.rc_context(STYLE):
            figure, svg = Figure(SIZE, layout="constrained"), io.BytesIO()
            yield figure.subplots()
            figure.savefig(svg, format="svg", metadata={"Date": None})
        if contents := _collected.get():
            contents.charts.append((name, figure))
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
    environment.globals.update(note_table=_note_table, note_matrix=_note_matrix)
    return environment.get_template(template).render(values)


def _note_table(table: formats.Table, title: str) -> str:
    if contents := _collected.get():
        contents.tables.append((title or table.header[0], table))
    return ""


def _note_matrix(title: str, actions: list[str], cells: list[list[int]]) -> str:
    rows = [[gold, *map(formats.number, row)] for gold, row in zip(actions, cells, strict=True)]
    return _note_table(formats.Table(["Gold", *actions], rows), title)
