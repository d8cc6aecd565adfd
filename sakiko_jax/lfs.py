"""Tells a Git LFS pointer from the large file that it stands for."""

from pathlib import Path

from sakiko_jax.errors import InputError

_OPENING = b"version https://git-lfs.github.com/spec/"


def refuse_pointer(file: Path) -> None:
    """Raises InputError if `file` is the few lines that a clone without Git LFS leaves behind."""
    with file.open("rb") as opened:
        if opened.read(len(_OPENING)) == _OPENING:
            raise InputError(
                f"{file} is a Git LFS pointer, and not the file itself. Run `git lfs pull` in its "
                "repository, or download the file."
            )
