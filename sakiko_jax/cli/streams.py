"""Standard output and error that outlive their reader."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """A context in which a closed pipe stops no work and changes no exit code.

    Any failure of stderr is passed over too, since progress is not worth a run.

    Raises:
      OSError: If stdout fails in another way, as on a full disk.
    """
    stdout = sys.stdout and _Guarded(sys.stdout, "standard output", BrokenPipeError)
    stderr = sys.stderr and _Guarded(sys.stderr, "standard error", OSError)
    with (
        contextlib.redirect_stdout(cast(TextIO, stdout)),
        contextlib.redirect_stderr(cast(TextIO, stderr)),
    ):
        yield


class _Guarded:
    """A stream that discards all that it is given once a write has failed."""

    def __init__(self, stream: TextIO, title: str, harmless: type[OSError]) -> None:
        self._stream, self._title, self._harmless = stream, title, harmless

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()  # Or the failure would come at exit, where nothing can catch it.
        except OSError as error:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if not isinstance(error, self._harmless):
                raise OSError(error.errno, error.strerror, self._title) from error
        return len(text)
