"""How a page reaches its reader: as a file, or in a notebook."""

import html
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sakiko_jax.errors import InputError


def save(path: str | os.PathLike, page: str) -> None:
    """Only to an .html name, so that a slip cannot overwrite the input."""
    target = Path(path).expanduser()
    if "://" in str(path):
        raise InputError(f"The report must be a local file, unlike {path}.")
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, unlike {path}.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page, "utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"The report cannot be written to {path}: {error}") from error


def framed(page: str) -> str:
    """In a frame, so that the page's styles leave the notebook alone."""
    style = "width:100%;height:44rem;border:0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'


class _Displayed(dict[str, Any]):
    page: Callable[[], str]

    def _repr_html_(self) -> str:
        return framed(self.page())

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


def delivered(
    result: dict[str, Any], page: Callable[[], str], path: str | os.PathLike | None = None
) -> dict[str, Any]:
    """The result, which a notebook displays as the page. With `path`, the page is also saved."""
    if path:
        save(path, page())
    displayed = _Displayed(result)
    displayed.page = page
    return displayed
