"""One writer a folder, where a dead writer never blocks the next."""

import uuid

import filelock
from etils import epath

from sakiko_jax.errors import InputError
from sakiko_jax.runs import store
from sakiko_jax.runs.hosts import on_first_host


class Lock:
    """A disk has real locks. In a bucket the newest writer signs its name, and older ones stop."""

    def __init__(self, root: epath.Path) -> None:
        self._root, self._path, self._name = root, root / ".lock", uuid.uuid4().bytes
        self._held = (
            None if store.is_bucket(root) else filelock.FileLock(self._path, blocking=False)
        )

    @on_first_host
    def acquire(self) -> None:
        try:
            if self._held is None:
                store.write(self._path, self._name)
            else:
                self._root.mkdir(parents=True, exist_ok=True)
                self._held.acquire()
        except filelock.Timeout as error:
            raise InputError(f"Another process is writing to {self._root}.") from error
        except (OSError, ImportError) as error:
            raise InputError(f"{self._root} cannot be used as a run folder: {error}") from error

    @on_first_host
    def check(self) -> None:
        if self._held is None and store.read(self._path) != self._name:
            raise InputError(f"Another process has taken over {self._root}, so this one stops.")

    def release(self) -> None:
        if self._held is not None:
            self._held.release()
