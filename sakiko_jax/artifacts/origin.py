"""Verifies the run that a file is taken from, before a loader reads it."""

from pathlib import Path

from sakiko_jax.runs import hosts, outputs


def verify_origin(given: Path) -> None:
    """Raises InputError if `given` is a run folder, or an output in one, that does not verify.

    Anything else passes, such as an export or a file that was copied out of its run.
    """
    if given.is_dir():
        root = given
    elif given.parent.name == outputs.FIXES:
        root = given.parent.parent
    elif given.name in outputs.NAMES:
        root = given.parent
    else:
        return
    # A plan.json alone may be the user's own.
    marks = [(root / name).exists() for name in ("plan.json", "seal.json", "ledger/000000.json")]
    if sum(marks) > 1:
        # The one import that points up: only its study can say what an earlier release's folder,
        # which has no hashes of its outputs, should hold.
        from sakiko_jax.studies.verification import require_intact

        with hosts.on_this_host():  # On a pod, one host may load a file that the others do not.
            require_intact(root)
