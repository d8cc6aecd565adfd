"""Fits an edit's arrays by gradient descent, with the model's weights held still."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import ArrayLike

from sakiko_jax.engine import request
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.prefix_cache import CachedRow, PrefixCache
from sakiko_jax.engine.request import Arms, Prompts
from sakiko_jax.engine.scoring import Progress, scaled
from sakiko_jax.engine.suffix_batch import Shape
from sakiko_jax.errors import InputError, expect
from sakiko_jax.interventions import Conditional, Edit, Edits, LowRank, Plane, as_edits
from sakiko_jax.models.model import Model, check_model

_RATE = 0.04  # Adam's first steps, as a share of the residual stream's root mean square.
_LOGIT_STEP = 0.25  # Those of a probe, in its logit.
_SCALED_BY_STRENGTH = ("add", "add_conditional", "low_rank")
_PREFILL_SHARE = 0.5  # Of the work, for the progress bar.


def train(
    model: Model,
    prompts: Prompts,
    targets: Prompts,
    edit: Edits,
    *,
    steps: int = 40,
    batch_size: int = 8,
    optimizer: optax.GradientTransformation | None = None,
    weights: Sequence[ArrayLike] | None = None,
    seed: int = 0,
    batching: Batching = Batching(),
    progress: Progress | None = None,
) -> Any:
    """Fits an edit so that the model writes each target after its prompt.

    Each step lowers `-sum(w * log p(target token)) / sum(w)` over a batch of rows. Everything
    before the first edited token, and below the lowest edited layer, is computed once for all
    steps. So with `positions="reply"` a step costs only the targets' tokens in the upper layers.

    The direction is fitted, or the arrays in its place. So is the strength, unless it would only
    repeat their size, as for "add", "add_conditional" and "low_rank".

    Args:
      model: From `load`. Its weights do not change.
      prompts: A list of token ids for each row.
      targets: For each row, the token ids that should follow.
      edit: Where to start from: an `Edit` with no arm axis, or several to fit together. For "add",
        the direction `[D]` may be zero. For "low_rank", start from `LowRank.identity`.
      steps: How many updates.
      batch_size: Rows in each update. Every row is seen once before any is seen again.
      optimizer: By default Adam with cosine decay, at a rate that suits the activations' size.
      weights: For each row, a weight `w` for each target token. By default all are 1.
      seed: Of the order of the rows.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work.

    Returns:
      The edit with its fitted arrays, or a list of them if several were given.

    Raises:
      InputError: If an argument is malformed, or the loss stops being finite.

    Examples:
      Fit a vector, from zero, that makes the model answer with token 7.

      >>> import numpy as np
      >>> import optax
      >>> import sakiko_jax as sj
      >>> prompts = [[3, 4, 5], [3, 6]]
      >>> start = sj.Edit("add", "resid_post", 3, np.zeros(model.width), positions="reply")
      >>> fitted = sj.train(model, prompts, [[7], [7]], start, optimizer=optax.adam(0.5))
      >>> sj.generate(model, prompts, fitted, max_tokens=2)
      [[7, 7], [7, 7]]
    """
    check_model(model)
    request.check_lists(prompts=prompts, targets=targets)
    edits = as_edits(edit)
    arms = request.check_arms(model.spec, edits, may_add_zero=True)
    if not edits or arms.has_axis:
        raise InputError("Give `train` an Edit with one direction [D] and one strength to fit.")
    if len(targets) != len(prompts):
        raise InputError(f"There are {len(prompts)} prompts, but {len(targets)} targets.")
    request.check_counts(steps=steps, batch_size=batch_size)
    is_optimizer = optimizer is None or hasattr(optimizer, "update")
    expect(is_optimizer, "an optax optimizer, such as optax.adam(0.01)", optimizer)
    rows = request.check_rows(model.spec, prompts, [[target] for target in targets], edits)
    per_token = _token_weights(weights, targets)
    advance = progress or (lambda _: None)
    cache = PrefixCache(model, rows, arms.lowest, batching, scaled(advance, _PREFILL_SHARE))
    params: Any = [_fitted_arrays(each) for each in arms.edits]
    optimizer = optimizer or _default_optimizer(cache.rows, arms, steps)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    shape = Shape.fitting([row.cut for row in cache.rows], cache.sizes.ancestor_chunk)
    for step, chosen in enumerate(_batches(len(rows), batch_size, steps, seed)):
        total = sum(per_token[row_index].sum() for row_index in chosen)
        shares = {row_index: -per_token[row_index] / total for row_index in chosen}
        current = dataclasses.replace(arms, edits=_with_arrays(arms.edits, params))
        batch = [cache.rows[row_index] for row_index in chosen]
        loss, gradients = _loss_and_gradients(cache, batch, current, shares, shape)
        if not all(np.isfinite(x).all() for x in jax.tree.leaves((loss, gradients))):
            raise InputError(f"The loss is not finite at step {step + 1}. Lower the learning rate.")
        of_params = [{name: g[name] for name in p} for g, p in zip(gradients, params, strict=True)]
        updates, state = update(of_params, state, params)
        params = jax.device_get(optax.apply_updates(params, updates))
        advance((1 - _PREFILL_SHARE) / steps)
    fitted = [dataclasses.replace(e, **arrays) for e, arrays in zip(edits, params, strict=True)]
    return fitted[0] if isinstance(edit, Edit) else fitted


def _token_weights(weights: Sequence[ArrayLike] | None, targets: Prompts) -> list[np.ndarray]:
    if weights is None:
        return [np.ones(len(target), np.float32) for target in targets]
    given = [np.asarray(row, np.float32) for row in weights]
    if [row.shape for row in given] != [(len(target),) for target in targets]:
        raise InputError("`weights` needs one number for each token of each target.")
    if not all(np.isfinite(row).all() and row.min() >= 0 and row.max() > 0 for row in given):
        raise InputError("Weights must be finite and 0 or more, with one above 0 in each row.")
    return given


def _fitted_arrays(edit: Edit) -> dict[str, Any]:
    strength = {} if edit.op in _SCALED_BY_STRENGTH else {"strength": edit.strength}
    return jax.tree.map(lambda x: x[0], {"direction": edit.direction} | strength)


def _with_arrays(edits: Sequence[Edit], params: list[dict]) -> tuple[Edit, ...]:
    pairs = zip(edits, jax.tree.map(lambda x: np.asarray(x)[None], params), strict=True)
    return tuple(dataclasses.replace(edit, **as_one_arm) for edit, as_one_arm in pairs)


def _default_optimizer(
    cached: list[CachedRow], arms: Arms, steps: int
) -> optax.GradientTransformation:
    # The median, since a first token's activation can be a hundred times the others'.
    size = np.median(np.concatenate([np.sqrt(np.mean(row.stream**2, axis=-1)) for row in cached]))
    gain = max([abs(float(e.strength[0])) for e in arms.edits if e.op == "add"], default=1.0)
    rate = _RATE * float(size) / (gain or 1)
    factors = [_relative_rates(edit, float(size), rate) for edit in arms.edits]
    return optax.chain(
        optax.adam(optax.cosine_decay_schedule(rate, steps, 0.1)),
        optax.stateless(lambda updates, _: jax.tree.map(operator.mul, updates, factors)),
    )


def _relative_rates(edit: Edit, size: float, rate: float) -> dict[str, Any]:
    """Each array's step over `rate`, so that it moves activations of this `size` as a vector does.

    Adam moves every entry by about its rate, so a product with D entries moves D times as far.
    """
    arrays = _fitted_arrays(edit)
    direction = arrays["direction"]
    width = jax.tree.leaves(direction)[0].shape[-1]

    def of_own_size(x: np.ndarray) -> float:
        return _RATE * float(np.sqrt(np.mean(x**2))) / rate

    if isinstance(direction, LowRank):
        per_entry = _RATE / width**0.5 / rate
        bias = (width / len(direction.bias)) ** 0.5
        return {"direction": LowRank(of_own_size(direction.basis), per_entry, bias)}
    if isinstance(direction, Plane):
        return {"direction": Plane(*map(of_own_size, direction)), "strength": _RATE / rate}
    if isinstance(direction, Conditional):
        logit = _LOGIT_STEP / rate
        return {"direction": Conditional(1.0, logit / (width * size), logit)}
    return dict.fromkeys(arrays, 1.0)


def _batches(rows: int, size: int, steps: int, seed: int) -> Iterator[list[int]]:
    random, size = np.random.RandomState(seed), min(size, rows)
    waiting: list[int] = []
    for _ in range(steps):
        if len(waiting) < size:  # Rows that are still waiting come last, so no batch has one twice.
            waiting += sorted(random.permutation(rows).tolist(), key=set(waiting).__contains__)
        yield waiting[:size]
        waiting = waiting[size:]


def _loss_and_gradients(
    cache: PrefixCache,
    rows: list[CachedRow],
    arms: Arms,
    weights: dict[int, np.ndarray],
    shape: Shape,
) -> tuple[float, list[dict[str, np.ndarray]]]:
    """The weighted sum over the rows and its gradient, in as many parts as memory asks for."""
    layout, sizes = cache.layout, cache.sizes
    fitting = min(
        sizes.suffix_tokens(shape.prefix + shape.suffix) // shape.suffix, sizes.tree // shape.prefix
    )
    parts = -(-len(rows) // (max(1, fitting) * layout.trees))
    shape = shape._replace(rows=-(-len(rows) // (parts * layout.trees)))
    by_tree = [rows[start : start + shape.rows] for start in range(0, len(rows), shape.rows)]
    results = []
    for part in (by_tree[i : i + layout.trees] for i in range(0, len(by_tree), layout.trees)):
        value, by_edit = cache.batch(part, shape).value_and_gradients(arms, weights)
        sums = [jax.tree.map(lambda x: x.sum(axis=0), g._asdict()) for g in by_edit]
        results.append((value, sums))
    return jax.tree.map(lambda *terms: sum(terms), *results)
