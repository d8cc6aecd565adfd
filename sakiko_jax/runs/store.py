"""The few things that a run asks of a disk or a bucket. None needs append, or a bucket's rename."""

import os
from typing import TypeAlias

from etils import epath

from sakiko_jax.errors import InputError
from sakiko_jax.runs.hosts import on_first_host

Location: TypeAlias = str | os.PathLike


def locate(place: Location) -> epath.Path:
    try:
        return epath.Path(os.path.expanduser(place))
    except KeyError as error:
        raise InputError(f"{place} is not a folder, or a gs://, s3:// or az:// place.") from error


def is_bucket(path: Location) -> bool:
    return "://" in os.fspath(path)


@on_first_host
def exists(path: Location) -> bool:
    return locate(path).exists()


@on_first_host
def names(folder: Location) -> list[str]:
    """Of what the folder holds, less drafts and other hidden files. Empty if it is not there."""
    found = locate(folder).iterdir() if locate(folder).is_dir() else ()
    return sorted(path.name for path in found if not path.name.startswith("."))


@on_first_host
def read(path: Location) -> bytes:
    return locate(path).read_bytes()


@on_first_host
def write(path: Location, content: bytes) -> None:
    """After a crash, `path` holds all of `content` or is as it was."""
    target = locate(path)
    if is_bucket(target):  # An object appears only once it is whole.
        target.write_bytes(content)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(target)


@on_first_host
def remove(path: Location) -> None:
    target = locate(path)
    if target.is_dir():
        target.rmtree()
    elif target.exists():
        target.unlink()
