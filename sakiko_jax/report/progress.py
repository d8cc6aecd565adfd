"""Progress with time left, on stderr."""

import contextlib
import time
from collections.abc import Callable, Iterator

import rich.progress
from rich.console import Console

from sakiko_jax.report.formats import clock

Advance = Callable[[float], None]

_LOG_SECONDS = 30


@contextlib.contextmanager
def progress_bar(title: str, total: float) -> Iterator[Advance]:
    """Shows the progress of the work done in this context.

    A terminal or a notebook gets a bar. A log gets a line at most every 30 seconds, and one at the
    end.

    Args:
      title: What the work is.
      total: How much of it there is, in any unit. With 0, nothing is shown.

    Yields:
      A function to call with each amount that has just been finished.
    """
    if not total:
        yield lambda _: None
        return
    console = Console(stderr=True)
    display = _bar if console.is_terminal or console.is_jupyter else _log_lines
    with display(console, title, total) as advance:
        yield advance


@contextlib.contextmanager
def _bar(console: Console, title: str, total: float) -> Iterator[Advance]:
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    with rich.progress.Progress(*columns, console=console, speed_estimate_period=600) as bar:
        task = bar.add_task(title, total=total)
        bar.advance(task, 0)  # Starts the clock from which the speed is taken.
        yield lambda amount: bar.advance(task, amount)
        bar.update(task, completed=total)


@contextlib.contextmanager
def _log_lines(console: Console, title: str, total: float) -> Iterator[Advance]:
    start = last_logged = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last_logged
        done += amount
        now = time.monotonic()
        if now - last_logged > _LOG_SECONDS and 0 < done < total:
            last_logged = now
            seconds_left = (now - start) * (total / done - 1)
            console.out(f"{title}: {done / total:.0%}, {clock(seconds_left)} left")

    yield advance
    console.out(f"{title}: done in {clock(time.monotonic() - start)}")
