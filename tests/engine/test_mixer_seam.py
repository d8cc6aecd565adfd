"""A mixer that the package has never heard of works in every pass of the engine.

It is a gated linear recurrence. `sj.forward` runs it as a scan, and the engine's three layouts use
its closed form, so the two share no arithmetic.
"""

import ast
import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import sakiko_jax as sj
from sakiko_jax import engine
from sakiko_jax.models import mesh
from sakiko_jax.models.mixers.attention.mixer import Attention
from sakiko_jax.models.mixers.interface import Lookup
from sakiko_jax.models.model import Model
from sakiko_jax.models.spec import BlockSpec, Spec

VOCAB, WIDTH, SIZE, DECAY, LENGTH = 23, 16, 6, 0.8, 32
rng = np.random.default_rng(0)
PREFIX = rng.integers(VOCAB, size=19).tolist()
PROMPTS, OPTIONS = [[*PREFIX, 5, 6], [*PREFIX, 7], [4]], [[9, 2, 3], [9, 1]]
DIRECTION = rng.normal(size=WIDTH).astype(np.float32)
SMALL = {"batching": sj.Batching(block=8)}


@dataclasses.dataclass(frozen=True)
class Decayed(Lookup):
    """`memory[t] = DECAY * memory[t - 1] + write(x[t])`, read through a gate."""

    state_shapes = ((1, SIZE),)
    output_width = SIZE

    def modules(self, width, dense, norm):
        return {"write": dense((SIZE, width), False), "read_gate": dense((SIZE, width), False)}

    def state(self, modules, x, positions):
        return (modules["write"](x)[:, None],)

    def query(self, modules, x, positions):
        return jax.nn.sigmoid(modules["read_gate"](x))

    def mix_sequence(self, modules, gate, state, positions):
        def step(memory, written):
            return (DECAY * memory + written,) * 2

        return gate * jax.lax.scan(step, jnp.zeros(SIZE), state[0][:, 0])[1]

    def mix_tree(self, gate, state, view, options):
        return gate * from_tree(state, view)

    def mix_suffix(self, gate, prefix_state, suffix_state, spans):
        reader, depth = spans.suffix.node[..., None], spans.suffix.depth[..., None]
        memory = 0
        for span, (written,) in ((spans.prefix, prefix_state), (spans.suffix, suffix_state)):
            may_read = (span.node[:, None] <= reader) & (reader < span.end[:, None])
            memory += decayed(may_read, depth - span.depth[:, None]) @ written[:, :, 0]
        return gate * memory.reshape(-1, SIZE)

    def mix_reply(self, gate, prompt_state, reply_state, views, lanes, options):
        flat = views._replace(newest=views.newest.ravel(), depth=views.depth.ravel())
        distance = lanes.steps[:, None] - jnp.arange(reply_state[0].shape[2])
        from_reply = jnp.einsum(
            "rl,rlh->rh", decayed(distance >= 0, distance), reply_state[0][lanes.slot, 0]
        )
        return gate * (from_tree(prompt_state, flat) + from_reply)


def decayed(may_read, distance):
    return jnp.where(may_read, DECAY**distance, 0)


def from_tree(state, view):
    may_read = view.may_read(jnp.arange(len(state[0])))
    return decayed(may_read, view.depth[:, None] - view.nodes.depth) @ state[0][:, 0]


@pytest.fixture(scope="module")
def model():
    """Recurrent blocks below and above one of attention."""
    mixers = Decayed(), Attention(2, 1, 8, attention_scale=0.3, rope=None), Decayed()
    blocks = tuple(BlockSpec(WIDTH, mixer, mlp_width=24, norm_eps=1e-6) for mixer in mixers)
    spec, dtype = Spec(blocks, VOCAB, LENGTH, tied_head=False), np.dtype(np.float32)
    devices, random = mesh.make_mesh(spec, dtype), np.random.default_rng(1)

    def drawn(leaf):
        array = random.normal(leaf.ndim == 1, 0.3, leaf.shape).astype(dtype)
        return jax.device_put(array, leaf.sharding)

    return Model(
        jax.tree.map(drawn, mesh.weight_layout(spec, dtype, devices)), spec, "", "", devices
    )


@jax.jit
def log_probabilities(model, tokens, vector, first):
    """From a plain pass, with the vector added from position `first` on."""
    edit = sj.Edit("add", "resid_pre", 0, vector, positions=jnp.arange(LENGTH) >= first)
    return jax.nn.log_softmax(sj.forward(model, tokens, edit))


def after(model, prompt, reply, vector, positions):
    """The distribution from which each token of the reply is drawn."""
    tokens = np.pad([*prompt, *reply], (0, LENGTH - len(prompt) - len(reply)))
    first = len(prompt) - 1 if positions == "reply" else 0
    return log_probabilities(model, tokens, vector, first)[len(prompt) - 1 + np.arange(len(reply))]


def plain_score(vector, model, prompt, reply, positions):
    return after(model, prompt, reply, vector, positions)[np.arange(len(reply)), reply].mean()


def test_a_capture_is_the_recurrence_written_out(model):
    params = jax.device_get(model.params)
    weights = {name: module["weight"] for name, module in params["blocks"][0].items()}
    captured = sj.capture(model, PROMPTS, [("attn_heads", 0)], **SMALL)["attn_heads", 0]
    for prompt, activation in zip(PROMPTS, captured, strict=True):
        memory = np.zeros(SIZE)
        for h in params["ends"]["embedding"][prompt]:
            x = h / np.sqrt(np.mean(h**2) + 1e-6) * weights["attn_norm"]
            memory = DECAY * memory + weights["write"] @ x
        expected = memory / (1 + np.exp(-weights["read_gate"] @ x))
        np.testing.assert_allclose(activation, expected, atol=1e-5)


@pytest.mark.parametrize("positions", ["all", "reply"])
def test_scores_gradients_and_replies_match_a_plain_pass(model, positions):
    rows, weights = (PROMPTS, [OPTIONS] * 3), [1.0, 0.0]
    edit = sj.Edit("add", "resid_pre", 0, DIRECTION, positions=positions)
    scores = sj.score(model, *rows, edit, **SMALL)
    gradients = sj.gradient(model, *rows, weights, "resid_pre", 0, positions=positions, **SMALL)
    replies = sj.generate(model, PROMPTS, edit, max_tokens=8, stop=(), **SMALL)
    for row, prompt in enumerate(PROMPTS):
        expected = [plain_score(DIRECTION, model, prompt, reply, positions) for reply in OPTIONS]
        np.testing.assert_allclose(scores[row], expected, atol=1e-4)
        expected = jax.grad(plain_score)(0 * DIRECTION, model, prompt, OPTIONS[0], positions)
        np.testing.assert_allclose(gradients[row], expected, atol=1e-3, rtol=1e-3)
        greedy = after(model, prompt, replies[row], DIRECTION, positions).argmax(axis=-1)
        assert replies[row] == greedy.tolist()


def test_a_step_of_training_follows_the_plain_gradient(model):
    start = sj.Edit("add", "resid_pre", 0, DIRECTION, positions="reply")
    options = {"steps": 1, "optimizer": optax.sgd(1.0)} | SMALL
    fitted = sj.train(model, PROMPTS, [OPTIONS[0]] * 3, start, **options)
    by_row = [jax.grad(plain_score)(DIRECTION, model, p, OPTIONS[0], "reply") for p in PROMPTS]
    np.testing.assert_allclose(fitted.direction - DIRECTION, np.mean(by_row, axis=0), atol=1e-4)


def test_the_engine_imports_no_particular_mixer():
    imported = {
        node.module
        for path in Path(engine.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and ".mixers" in node.module
    }
    assert imported == {"sakiko_jax.models.mixers.contexts", "sakiko_jax.models.mixers.interface"}
