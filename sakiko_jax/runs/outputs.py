"""A run's outputs: the files that follow from its records, and that people take from the folder."""

from etils.epath import Path

from sakiko_jax.runs import files, store
from sakiko_jax.runs.ledger import Ledger

RESULT, REPORT, FIX, FIXES = "result.json", "report.html", "fix.safetensors", "fixes"
NAMES = (RESULT, REPORT, "direction.safetensors", "monitor.safetensors", FIX)


def present(root: Path) -> list[str]:
    """The names of the files in the run folder `root` that a reader would take for outputs."""
    fixes = [f"{FIXES}/{name}" for name in store.names(root / FIXES)]
    in_root = [name for name in store.names(root) if name in NAMES]
    return in_root + [name for name in fixes if name.endswith(".safetensors")]


def problems(ledger: Ledger) -> dict[str, str]:
    """By name, what is wrong with each output that is not as the `ledger` notes it."""
    noted, wrong = ledger.outputs(), {}
    for name, expected in noted.items():
        if not store.exists(ledger.root / name):
            wrong[name] = f"{name} is missing"
        elif files.file_digest(ledger.root / name) != expected:
            wrong[name] = f"{name} was changed after the run wrote it"
    if RESULT in noted:  # Then so is every other output.
        strays = [name for name in present(ledger.root) if name not in noted]
        wrong |= {name: f"{name} is not in the ledger" for name in strays}
    return wrong
