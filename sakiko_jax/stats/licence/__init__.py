"""Licences: sets of conditions under which an intervention may be called a repair.

Each is one module of this package, whose `LICENCE` is an `interface.Licence`. To add one, write its
module and add its name to `_NAMES`. The command line, configs, the planner and the reports all
read `LICENCES`. `strict.py` is an example to copy.
"""

import importlib

from sakiko_jax.errors import InputError
from sakiko_jax.stats.licence.interface import Condition, Licence
from sakiko_jax.stats.licence.judgement import Judgement, judge
from sakiko_jax.stats.rules import VERDICTS, Rules, Ruling
from sakiko_jax.stats.selection import null_p_value

__all__ = [
    "LICENCES",
    "VERDICTS",
    "Condition",
    "Judgement",
    "Licence",
    "Rules",
    "Ruling",
    "find",
    "judge",
    "null_p_value",
]

_NAMES = ("paper", "strict", "certified")

LICENCES: dict[str, Licence] = {
    name: importlib.import_module(f"{__name__}.{name}").LICENCE for name in _NAMES
}


def find(name: str) -> Licence:
    """The licence of this name, or an InputError that lists the names in `LICENCES`."""
    if not isinstance(name, str) or name not in LICENCES:
        raise InputError(f"Unknown licence {name!r}: use one of {', '.join(LICENCES)}.")
    return LICENCES[name]
