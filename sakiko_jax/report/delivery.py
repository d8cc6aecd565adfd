"""How a page reaches its reader: as a file, or in a notebook."""

import html
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from sakiko_jax import atomic
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path

Result = TypeVar("Result", bound=Mapping[str, Any])


def save(path: str | os.PathLike, page: str) -> None:
    """Writes the HTML text `page` to the file `path`, and creates its folder if need be.

    If that fails, a page that was there is left as it was.

    Raises:
      InputError: If it cannot be written, is not local, or is not named .html or .htm. The last
        keeps a slip from overwriting the input.
    """
    target = user_path(path)
    if "://" in str(path):
        raise InputError(f"The report must be a local file, unlike {path}.")
    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, unlike {path}.")
    try:
        atomic.write(target, page.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"The report cannot be written to {path}: {error.strerror}.") from error


def framed(page: str) -> str:
    """The HTML text `page` in a sandboxed frame, so that its styles leave a notebook alone."""
    style = "width:100%;height:44rem;border:0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'


class _Displayed(dict[str, Any]):
    """A result that a notebook shows as its page. It is pickled and copied as a plain dict."""

    page: Callable[[], str]

    def _repr_html_(self) -> str:
        return framed(self.page())

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)


def with_page(
    result: Result, page: Callable[[], str], path: str | os.PathLike | None = None
) -> Result:
    """Attaches a page to a result.

    Args:
      result: What a study computed.
      page: Makes the HTML. It is called only when the page is saved or displayed.
      path: Where to `save` the page, if anywhere.

    Returns:
      A dict equal to `result`, which a notebook displays as the page.
    """
    if path:
        save(path, page())
    displayed = _Displayed(result)
    displayed.page = page
    return cast(Result, displayed)
