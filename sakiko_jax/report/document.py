"""A result as headings, figures and tables, for the page and the terminal alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from sakiko_jax.report import page
from sakiko_jax.report.formats import Table
from sakiko_jax.report.terminal import say, tabulate


class Chart(NamedTuple):
    """A figure that is drawn only when a page is made.

    Attributes:
      caption: Shown below it. No two charts of a document may share one.
      draw: Draws it on the axes that it is given.
    """

    caption: str
    draw: Callable[[Axes], None]


class Section(NamedTuple):
    """One part of a `Document`.

    Attributes:
      title: Its heading.
      note: A few sentences on how to read it.
      charts: Shown side by side, on the page only.
      tables: Shown below the charts.
      brief: Whether the terminal prints its title too, and its tables or, with none, its note.
    """

    title: str
    note: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    brief: bool = False


class Document(NamedTuple):
    """A result as people read it.

    >>> Document("Sweep", "A small model", "It helps.", ["The gain is 0.120."]).show()
    It helps.
    <BLANKLINE>
    The gain is 0.120.

    Attributes:
      title: Of the page.
      about: A line under the title, as from `about`.
      headline: The finding, in one sentence.
      lines: The sentences that support it.
      sections: The detail.
      tone: "plain", or the verdict whose colour the headline takes, such as "ADMIT".
    """

    title: str
    about: str
    headline: str
    lines: Sequence[str] = ()
    sections: Sequence[Section] = ()
    tone: str = "plain"

    def html(self) -> bytes:
        """Draws the charts, and gives the whole page in UTF-8."""
        figures = page.Figures()
        for section in self.sections:
            for chart in section.charts:
                with figures.draw(chart.caption) as axes:
                    chart.draw(axes)
        text = page.render("document.html", document=self, figures=figures)
        return text.encode(errors="replace")

    def show(self) -> None:
        """Prints the headline, the lines, and the tables of the `brief` sections."""
        say(self.headline, "bold")
        say()
        for line in self.lines:
            say(line)
        for section in self.sections:
            if section.brief:
                say()
                say(section.title, "bold")
                if not section.tables:
                    say(section.note)
                for table in section.tables:
                    tabulate(table, most=40)


def about(result: Mapping[str, Any]) -> str:
    """One line on a run, from its result: the model, the splits' sizes and the plan's hash."""
    model, sizes = result["model"], result["split_sizes"]
    rows = ", ".join(f"{size:,} in {name}" for name, size in sizes.items())
    dtype = f" in {model['dtype']}" if "dtype" in model else ""
    return f"{model['name']}{dtype} · rows: {rows} · plan {result['plan'][:12]}"
