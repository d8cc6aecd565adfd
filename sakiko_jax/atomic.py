"""Writing a local file whole or not at all."""

import contextlib
import os
import shutil
from pathlib import Path


def write(path: str | os.PathLike, content: bytes) -> None:
    """Writes a file, and creates its folder if need be.

    After a failure or a crash, the file holds all of `content` or is as it was.

    Args:
      path: The file. One that exists keeps its permissions, and a link is followed.
      content: What it is to hold.

    Raises:
      OSError: With `path` as its file name, which a full disk's error would otherwise lack.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{os.getpid()}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            if target.is_file():
                with contextlib.suppress(OSError):  # Some file systems have no permissions.
                    shutil.copymode(target, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
