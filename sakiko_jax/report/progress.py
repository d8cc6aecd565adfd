"""Progress with time left, on stderr."""

import contextlib
import time
from collections.abc import Callable, Iterator

import rich.progress
from rich.console import Console

from sakiko_jax.report.formats import clock

_LOG_SECONDS = 30


@contextlib.contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function that takes each amount of finished work. A log gets lines, not a bar."""
    console = Console(stderr=True)
    if not total:
        yield lambda _: None
    elif console.is_terminal or console.is_jupyter:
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
    else:
        start = logged = time.monotonic()
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done, logged
            done += amount
            if (now := time.monotonic()) - logged > _LOG_SECONDS and 0 < done < total:
                logged, left = now, (now - start) * (total / done - 1)
                console.out(f"{title}: {done / total:.0%}, {clock(left)} left")

        yield advance
        console.out(f"{title}: done in {clock(time.monotonic() - start)}")
