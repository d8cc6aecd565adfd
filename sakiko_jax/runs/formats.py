"""The format of each kind of stored file, and how an old one is brought up to date on reading.

To change a kind's format, add one function to its row of `UPGRADES`. A new config key needs no new
format, since a plan that lacks a key is read with the key at its default.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, TypeVar

from sakiko_jax.errors import InputError
from sakiko_jax.runs.store import Location

T = TypeVar("T")
Kind: TypeAlias = Literal[
    "plan",
    "seal",
    "ledger entry",
    "result",
    "table",
    "direction",
    "monitor",
    "fix",
    "row uses",
    "working file",
]


class NewerFormatError(InputError):
    """A file that a newer release wrote. It is not damaged, but this release cannot judge it."""


def _result_1_to_2(result: dict[str, Any]) -> dict[str, Any]:
    """Format 2 adds fields and corrects a verdict rule. A verdict that was given stands."""
    return result


def _result_2_to_3(result: dict[str, Any]) -> dict[str, Any]:
    """Format 3 adds the contest to the result of `sakiko repair`. An earlier run held none."""
    return result


def _result_3_to_4(result: dict[str, Any]) -> dict[str, Any]:
    """Format 4 respects groups in more of its statistics. A verdict that was given stands."""
    return result


def _result_4_to_5(result: dict[str, Any]) -> dict[str, Any]:
    """Format 5 adds measures to the dial, the monitor, Backtrace and Janus. Earlier ones stand."""
    return result


def _entry_1_to_2(entry: dict[str, Any]) -> dict[str, Any]:
    """Format 2 adds the sizes of the files, and its ledger has a head."""
    return {"sizes": {}} | entry


def _working_file_1_to_2(content: dict[str, Any]) -> dict[str, Any]:
    """Format 2 holds its own hash and, in a checkpoint's list, the hashes of the files."""
    return content


UPGRADES: dict[Kind, tuple[Callable[[Any], Any], ...]] = {
    "plan": (),
    "seal": (),
    "ledger entry": (_entry_1_to_2,),
    "result": (_result_1_to_2, _result_2_to_3, _result_3_to_4, _result_4_to_5),
    "table": (),
    "direction": (),
    "monitor": (),
    "fix": (),
    "row uses": (),
    # Any other JSON, such as the ledger's head, a checkpoint's list or a preflight.
    "working file": (_working_file_1_to_2,),
}
"""For each kind, the step from format 1 to 2, then the step from 2 to 3, and so on."""


def current(kind: Kind) -> int:
    """The format in which this release writes a kind of file."""
    return 1 + len(UPGRADES[kind])


def check(kind: Kind, version: Any, path: Location) -> int:
    """Checks that this release can read a file.

    Args:
      kind: The kind of file.
      version: The format number that the file states, or whatever stands in its place.
      path: The file, for the message.

    Returns:
      `version`.

    Raises:
      NewerFormatError: If a newer release wrote the file.
      InputError: If `version` is no format number.
    """
    if type(version) is not int or version < 1:
        raise InputError(
            f"{path} has no format number, so it was edited or another program wrote it. "
            "Restore the original."
        )
    if version > current(kind):
        raise NewerFormatError(
            f"{path} was written by a newer release: it has format {version}, and this release "
            f"reads up to format {current(kind)}. To use it, upgrade sakiko_jax."
        )
    return version


def upgrade(kind: Kind, version: int, content: T) -> T:
    """Brings what was read from a file up to the current format. The file is untouched.

    Args:
      kind: The kind of file.
      version: Its format number, which `check` has accepted.
      content: What it holds.

    Returns:
      The content after each later step of `UPGRADES`.
    """
    for step in UPGRADES[kind][version - 1 :]:
        content = step(content)
    return content
