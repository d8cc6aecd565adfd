"""Numbers and tables as people read them, for the terminal and the page alike."""

import datetime
from typing import Any, NamedTuple


class Table(NamedTuple):
    """Cells are plain text. The first `labels` columns hold words, and the rest numbers."""

    header: list[str]
    rows: list[list[str]]
    labels: int = 1


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "undefined"
    return f"{value:{'+' * signed}{',' if isinstance(value, int) else '.3f'}}"


def interval(estimate: dict[str, Any]) -> str:
    if estimate["low"] is None:
        return number(estimate["value"])
    return f"{number(estimate['value'])} [{number(estimate['low'])}, {number(estimate['high'])}]"


def channel_name(channel: dict[str, Any]) -> str:
    return f"{channel['gold']} → {channel['source']}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


def looks(result: dict) -> list[str]:
    lines = []
    if plans := result.get("looks"):
        first = "only this plan has" if plans == 1 else f"{plans} plans, this one included, have"
        lines.append(f"By your ledger, {first} opened these test rows.")
    if rows := result.get("fitted_elsewhere"):
        lines.append(
            f"WARNING: another plan was fitted on {counted(rows, 'test row')}. If this one uses a "
            "direction, layer or dose from that one, those rows are no test of it."
        )
    return lines
