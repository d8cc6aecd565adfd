"""Whether a sweep fits on a TPU pod, in the terminal."""

from typing import Any

from sakiko_jax.report.formats import Table, counted
from sakiko_jax.report.terminal import say, tabulate


def show_pod(found: dict[str, Any]) -> None:
    mesh = " by ".join(f"{size} {axis}" for axis, size in found["mesh"].items())
    peak, chip, weights = (found[f"{name}_bytes"] / 2**30 for name in ("peak", "chip", "weight"))
    say(
        f"It {'fits' if found['fits'] else 'does not fit'}: {peak:.1f} of {chip:.0f} GiB a chip.",
        "bold",
    )
    say(f"The mesh is {mesh}, and weights take {weights:.1f} GiB. Compiled, not run.")
    say(
        f"It takes {counted(found['arms_at_once'], 'arm')} at once, on trees of "
        f"{found['tree_tokens']:,} tokens."
    )
    rows = [
        [
            name,
            ", ".join(f"{n} {kind}" for kind, n in program["collectives"].items()) or "none",
            f"{program['bytes'] / 2**30:.2f}",
        ]
        for name, program in found["programs"].items()
    ]
    tabulate(Table(["Program", "Collectives", "GiB"], rows, 2))
