"""Reading and writing bytes, the same on a disk and in a bucket.

Nothing here appends to a file or renames one in a bucket, since buckets can do neither. On a pod,
only the first host touches the files.
"""

import os
from typing import TypeAlias

from etils import epath

from sakiko_jax import atomic
from sakiko_jax.errors import InputError
from sakiko_jax.home import expanded
from sakiko_jax.runs.hosts import on_first_host

Location: TypeAlias = str | os.PathLike


def locate(place: Location) -> epath.Path:
    """A local path, with `~` expanded, or a bucket's URL, as a path object.

    Raises:
      InputError: For a URL of an unknown kind, or anything that is no path.
    """
    try:
        return epath.Path(expanded(place))
    except KeyError as error:
        raise InputError(f"{place} is not a folder, or a gs://, s3:// or az:// place.") from error


def is_bucket(path: Location) -> bool:
    """Whether `path` is a URL, such as `gs://bucket/run`."""
    return "://" in os.fspath(path)


@on_first_host
def exists(path: Location) -> bool:
    """Whether there is a file or folder at `path`."""
    return locate(path).exists()


@on_first_host
def names(folder: Location) -> list[str]:
    """The sorted names in a folder, less hidden ones such as drafts. Empty if it is not there."""
    paths = locate(folder).iterdir() if locate(folder).is_dir() else ()
    return sorted(path.name for path in paths if not path.name.startswith("."))


@on_first_host
def read(path: Location) -> bytes:
    """The bytes of the file at `path`."""
    return locate(path).read_bytes()


@on_first_host
def write(path: Location, content: bytes) -> None:
    """Writes a file atomically: after a crash, `path` holds all of `content` or is as it was."""
    target = locate(path)
    if is_bucket(target):  # An object appears only once it is whole.
        target.write_bytes(content)
    else:
        atomic.write(target, content)


@on_first_host
def remove(path: Location) -> None:
    """Deletes a file, or a folder with all that it holds, if it is there."""
    target = locate(path)
    if target.is_dir():
        target.rmtree()
    elif target.exists():
        target.unlink()
