"""Activation edits as pure functions. Needs JAX and nothing else.

`add`, `clamp` and `ablate` change activations `h` along a direction `v`. `low_rank`, `rotate` and
`add_conditional` take a few arrays in its place. An `Edit` says which of them to use and where in a
model, and `apply` is the hook that carries it out. An *arm* is one version of an edit, a direction
with a strength; an `Edit` can hold many on a leading axis.

>>> import jax.numpy as jnp
>>> h, v = jnp.array([3.0, 4.0]), jnp.array([0.0, 2.0])
>>> add(h, v, 0.5).tolist(), clamp(h, v, 1.0).tolist(), ablate(h, v).tolist()
([3.0, 5.0], [3.0, 1.0], [3.0, 0.0])
"""

from sakiko_jax.interventions.along_a_direction import ablate, add, clamp
from sakiko_jax.interventions.edit import HEADS as HEADS
from sakiko_jax.interventions.edit import POSITION_RULES as POSITION_RULES
from sakiko_jax.interventions.edit import SITES, Edit, apply, grid, in_head
from sakiko_jax.interventions.edit import Edits as Edits
from sakiko_jax.interventions.edit import as_edits as as_edits
from sakiko_jax.interventions.edit import check_site as check_site
from sakiko_jax.interventions.with_several_arrays import (
    Conditional,
    LowRank,
    Plane,
    add_conditional,
    low_rank,
    rotate,
)

__all__ = [
    "SITES",
    "Conditional",
    "Edit",
    "LowRank",
    "Plane",
    "ablate",
    "add",
    "add_conditional",
    "apply",
    "clamp",
    "grid",
    "in_head",
    "low_rank",
    "rotate",
]
