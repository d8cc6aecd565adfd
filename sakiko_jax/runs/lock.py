"""One writer a folder, where a dead writer never blocks the next."""

import uuid

import filelock
from etils import epath

from sakiko_jax.errors import InputError
from sakiko_jax.runs import store
from sakiko_jax.runs.hosts import on_first_host


class Lock:
    """The right to write in the folder `root`.

    On a disk it is a file lock, which the system frees when its holder dies. A bucket has no locks,
    so there the newest writer stores a random token, and an older one stops at its next `check`.
    """

    def __init__(self, root: epath.Path) -> None:
        self._root = root
        self._path = root / ".lock"
        self._token = uuid.uuid4().bytes
        self._file_lock = (
            None if store.is_bucket(root) else filelock.FileLock(self._path, blocking=False)
        )

    @on_first_host
    def acquire(self) -> None:
        """Takes the lock without waiting, and creates the folder if need be.

        Raises:
          InputError: If another process holds it on a disk, or the folder cannot be written.
        """
        try:
            if self._file_lock is None:
                store.write(self._path, self._token)
            else:
                self._root.mkdir(parents=True, exist_ok=True)
                self._file_lock.acquire()
        except filelock.Timeout as error:
            raise InputError(f"Another process is writing to {self._root}.") from error
        except (OSError, ImportError) as error:
            raise InputError(f"{self._root} cannot be used as a run folder: {error}") from error

    @on_first_host
    def check(self) -> None:
        """Raises InputError if the folder is in a bucket, and a newer writer has taken it over."""
        if self._file_lock is None and store.read(self._path) != self._token:
            raise InputError(f"Another process has taken over {self._root}, so this one stops.")

    def release(self) -> None:
        """Frees a file lock. In a bucket there is nothing to free."""
        if self._file_lock is not None:
            self._file_lock.release()
