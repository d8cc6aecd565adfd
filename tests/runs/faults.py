"""Damages run folders, and fails their writes. experiments/check_integrity.py uses this too."""

import contextlib
import errno
import io
import os
import shutil
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import sakiko_jax as sj
from sakiko_jax import atomic
from sakiko_jax.cli import main
from sakiko_jax.runs import store

KINDS = ("flip", "cut", "delete", "swap")


def files_in(folder):
    """By name, less the lock, which holds nothing."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path for path in paths}


def damaged(kind, name, content, others, random):
    """What a file holds after the damage; None if it is gone. `others` are other runs' files."""
    if kind == "delete":
        return None
    if kind == "swap":
        # The likest file that differs: of the same name, else in the same place, else any.
        def unlikeness(other):
            return other != name, Path(other).name != Path(name).name, other[:6] != name[:6]

        shuffled = random.sample(others, len(others))
        alike = (path.read_bytes() for _, path in sorted(shuffled, key=lambda o: unlikeness(o[0])))
        return next(other for other in alike if other != content)
    if not content:  # Orbax's marker of success has no bit to flip or cut.
        return b"\0"
    place = random.randrange(len(content))
    flipped = bytes([content[place] ^ 1 << random.randrange(8)])
    return content[:place] + (flipped + content[place + 1 :] if kind == "flip" else b"")


def damages(folder, other_folders, random, kinds=KINDS):
    """Does each kind of damage to each file in turn, and yields its name and the kind."""
    others = [pair for other in other_folders for pair in files_in(other).items()]
    for name, path in files_in(folder).items():
        whole = path.read_bytes()
        for kind in kinds:
            content = damaged(kind, name, whole, others, random)
            path.unlink() if content is None else path.write_bytes(content)
            try:
                yield name, kind
            finally:
                path.write_bytes(whole)


def is_caught(folder):
    try:
        return bool(sj.verify(folder))
    except sj.InputError:  # A format number with no hash may turn into that of a later release.
        return True


class Attempt(NamedTuple):
    code: int
    messages: list[str]
    failed_at: Path | None


def attempt(command, fails=lambda path: False):
    """Runs `sakiko`. The disk fails from the first write or removal at which `fails(path)`."""
    write, remove, failed = atomic.write, store.remove, []

    def is_failing(path):
        if not failed and fails(Path(path)):
            failed.append(Path(path))
        return bool(failed)

    def fill_up(descriptor):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def writing(path, content):
        with mock.patch.object(os, "fsync", fill_up if is_failing(path) else lambda _: None):
            write(path, content)

    def removing(path):
        if Path(path).exists() and is_failing(path):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        remove(path)

    with (
        mock.patch.object(atomic, "write", writing),
        mock.patch.object(store, "remove", removing),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        code = main([str(word) for word in command])
    lines = [line for line in stderr.getvalue().splitlines() if not is_progress(line)]
    return Attempt(code, lines, failed[0] if failed else None)


def is_progress(line):
    return ": done in " in line or line.endswith(" left") or line.startswith("Report: ")


def outcome(folder):
    """What must not depend on faults. Times are in the ledger, and random names in the seal's."""
    kept = files_in(folder).items()
    return {name: p.read_bytes() for name, p in kept if not name.startswith(("ledger/", "sealed/"))}


def emptied(folder):
    shutil.rmtree(folder, ignore_errors=True)
    return folder
