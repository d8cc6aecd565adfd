"""Checks the work that an unfinished run keeps, so that a damaged piece is done again.

Every JSON file in `checkpoints/` holds its own hash. A checkpoint's list holds the hashes of its
other files, and `checkpoints/shards/NAME.json` holds that of the table `development/NAME`.
"""

from collections.abc import Iterator

import pandas as pd
from etils.epath import Path

from sakiko_jax.errors import InputError
from sakiko_jax.runs import checkpoints, files, store
from sakiko_jax.runs.formats import NewerFormatError
from sakiko_jax.runs.hosts import on_first_host

CHECKPOINTS, DEVELOPMENT = "checkpoints", "development"
_SHARD_HASHES = f"{CHECKPOINTS}/shards"


def keep_shard(root: Path, name: str, table: pd.DataFrame) -> None:
    """Stores a table of development's records, with its hash.

    Args:
      root: The run folder.
      name: Of the file, in `development/`.
      table: What it holds.
    """
    files.write_table(path := root / DEVELOPMENT / name, table)
    files.write_json(root / _SHARD_HASHES / f"{name}.json", {"shard": files.file_digest(path)})


def kept_shards(root: Path) -> set[str]:
    """The names that `keep_shard` has stored in the run folder `root`."""
    return {name.removesuffix(".json") for name in store.names(root / _SHARD_HASHES)}


@on_first_host
def damaged(root: Path) -> dict[str, str]:
    """Finds the kept work in the run folder `root` that is not as it was written.

    Returns:
      What is wrong, by the name of the file or folder that must go for the work to be done again.

    Raises:
      NewerFormatError: If a newer release kept the work.
    """
    wrong = {}
    for name in _pieces(root):
        try:
            _check(root, name)
        except NewerFormatError:
            raise
        except InputError as error:
            wrong[name] = str(error).removeprefix(f"{root}/").rstrip(".")
    return wrong


def _pieces(root: Path) -> Iterator[str]:
    for name in (f"{CHECKPOINTS}/{entry}" for entry in store.names(root / CHECKPOINTS)):
        if name.endswith(".json") or checkpoints.exists(root / name):
            yield name
        else:
            inside = store.names(root / name)
            yield from (f"{name}/{entry}" for entry in inside if entry.endswith(".json"))


def _check(root: Path, name: str) -> None:
    if not name.endswith(".json"):
        checkpoints.read(root / name)
    elif expected := files.read_json(root / name).get("shard"):
        files.read_hashed(root / DEVELOPMENT / (root / name).stem, expected)
