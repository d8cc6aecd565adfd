"""A block's second branch: one MLP, or a mixture of experts with perhaps a shared MLP beside it.

Axis letters: T tokens, D width, k experts a token.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.models import mixture
from sakiko_jax.models.layers import GATED, UNGATED, Linear, Product, Weights, linear
from sakiko_jax.models.mixers.interface import Modules
from sakiko_jax.models.spec import BlockSpec, Experts

Tokens = Float[Array, "T D"]


def modules(
    spec: BlockSpec, dense: Callable[..., nn.Module], norm: Callable[[], nn.Module]
) -> dict[str, nn.Module]:
    """Declares the branch's weights, as `Mixer.modules` does.

    Args:
      spec: The block's architecture.
      dense: Makes a `layers.Linear` from its shape `(out, in)` and whether it has a bias.
      norm: Makes the block's kind of RMS norm.
    """

    def shapes(hidden: int) -> dict[str, tuple[int, int]]:
        widen = hidden, spec.width
        return {"gate": widen, "up": widen, "down": widen[::-1]}

    experts, bias = spec.experts, spec.mlp_bias
    for_all = shapes(experts.shared_width if experts else spec.mlp_width)
    declared = {name: dense(shape, bias) for name, shape in for_all.items()}
    if not experts:
        return declared
    for name, shape in shapes(spec.mlp_width).items():
        declared[f"expert_{name}"] = Weights((experts.count, *shape), bias)
    return declared | {
        "router": Linear((experts.count, spec.width), bias),
        "router_norm": norm(),
        "choice_bias": Weights((experts.count,)),
        "expert_norm": norm(),
        "expert_scales": Weights((experts.count,)),
        "expert_post_norm": norm(),
        "shared_gate": Linear((1, spec.width)),
        "shared_post_norm": norm(),
    }


def apply(
    spec: BlockSpec, modules: Modules, x: Tokens, stream: Tokens, product: Product
) -> tuple[Tokens, Int[Array, "T k"] | None]:
    """Runs the branch.

    Args:
      spec: The block's architecture.
      modules: From `modules`, bound to their weights.
      x: The branch's normed input, `[T, D]`.
      stream: The same before its norm, for experts that have norms of their own.
      product: As in `layers.linear`.

    Returns:
      The branch's output `[T, D]`, and each token's experts if there are any.
    """

    def for_all() -> Tokens:
        return _mlp(spec.activation, lambda name, rows: modules[name](rows), x)

    if not (experts := spec.experts):
        return for_all(), None
    if experts.own_norms:
        to_route = modules["router_norm"](stream) * spec.width**-0.5
        inputs = to_route, modules["expert_norm"](stream)
        routed, chosen = _mixture(spec.activation, experts, modules, product, *inputs)
        return modules["shared_post_norm"](for_all()) + modules["expert_post_norm"](routed), chosen
    routed, chosen = _mixture(spec.activation, experts, modules, product, x, x)
    if experts.shared_width:
        gate = jax.nn.sigmoid(modules["shared_gate"](x)) if experts.shared_gate else 1
        routed += gate * for_all()
    return routed, chosen


def matrices(activation: str) -> tuple[str, ...]:
    """The names of the projections of an MLP that has this `activation`."""
    return ("gate", "up", "down") if activation in GATED else ("up", "down")


def _mlp(activation: str, through: Callable[[str, Array], Array], x: Tokens) -> Tokens:
    inputs = (through(name, x) for name in matrices(activation)[:-1])
    return through("down", {**GATED, **UNGATED}[activation](*inputs))  # type: ignore[operator]


def _mixture(
    activation: str,
    experts: Experts,
    modules: Modules,
    product: Product,
    to_route: Tokens,
    x: Tokens,
) -> tuple[Tokens, Int[Array, "T k"]]:
    stacked = {name: modules[f"expert_{name}"].arrays() for name in matrices(activation)}
    dense = functools.partial(linear, product=product)

    def expert(index: Int[Array, ""], rows: Float[Array, "tile D"]) -> Float[Array, "tile D"]:
        own = jax.tree.map(lambda w: jnp.asarray(w)[index], stacked)
        return _mlp(activation, lambda name, rows: dense(own[name], rows), rows)

    bias = modules["choice_bias"].value() if experts.sigmoid_scale else 0.0
    weights, chosen = mixture.route(experts, modules["router"](to_route), bias)
    if experts.own_norms:
        weights *= modules["expert_scales"].value()[chosen]
    outputs = mixture.dispatch(experts, expert, x, chosen)
    return jnp.sum(weights[..., None] * outputs, axis=1), chosen
