"""A scanned, rematerialised Flax NNX model that shares no code with ours."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import transformers
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import sakiko_jax as sj
from sakiko_jax.artifacts.monitor import Head, Monitor
from sakiko_jax.backends.interface import ignore_progress
from sakiko_jax.backends.own import as_language_model
from sakiko_jax.interventions import Edit, apply
from sakiko_jax.probes import Probe
from sakiko_jax.sae import Autoencoder
from tests import planted

WIDTH, LAYERS = 48, 3


class Averager(nnx.Module):
    """Each layer adds the mean of the tokens so far. The topic `hard` wrongly gets a call."""

    def __init__(self, dtype=jnp.float32):
        embedding = np.random.default_rng(1).normal(0, 0.03, (len(planted.WORDS), WIDTH))
        head = np.zeros((WIDTH, len(planted.WORDS)))
        for axis, (topic, (gold, taken, _)) in enumerate(planted.TOPICS.items()):
            embedding[:, axis] = np.array(planted.WORDS) == topic
            head[axis, planted.WORDS.index(planted.REPLIES[gold])] = 2.1
            head[axis, planted.WORDS.index(planted.REPLIES[taken])] = 3
        self.embedding, self.head = (nnx.Param(jnp.asarray(x, dtype)) for x in (embedding, head))
        self.mixers = nnx.Param(jnp.tile(jnp.eye(WIDTH, dtype=dtype), (LAYERS, 1, 1)))

    def stream(self, h, edit):
        """The last state, and each layer's update."""

        @jax.checkpoint
        def block(h, layer):
            index, mixer = layer
            mean = jnp.cumsum(h, axis=1) / jnp.arange(1, h.shape[1] + 1, dtype=h.dtype)[:, None]
            update = apply(edit, mean @ mixer, "mlp_out", index)
            return apply(edit, h + update, "resid_post", index), update

        return jax.lax.scan(block, h, (jnp.arange(LAYERS), self.mixers[...]))


def forward(model, tokens, edit):
    return model.stream(model.embedding[...][tokens], edit)[0] @ model.head[...]


@pytest.fixture(scope="module")
def adapted(planted_files):
    tokenizer = transformers.AutoTokenizer.from_pretrained(planted_files[0])
    return sj.adapt(forward, Averager(), tokenizer, layers=LAYERS, width=WIDTH)


def test_its_planted_fault_is_admitted(adapted, config, tmp_path):
    config.arms.random = 19
    result = sj.run(config, tmp_path, adapted)
    assert (result["verdict"], result["model"]["name"]) == ("ADMIT", "own model")
    assert result["counts"]["arrived"] == result["counts"]["channel_errors"] > 40
    assert sj.verify(tmp_path) == []
    prompts = [adapted.tokenize(f"{topic} w0 w0 GO") for topic in ("hard", "fetch")]
    assert sj.load_direction(tmp_path).fires(adapted, prompts).tolist() == [True, False]


def test_a_monitor_reads_it(adapted):
    """One latent, the topic `hard`, and a probe that takes it for a call."""
    axis = np.eye(WIDTH, 1, -list(planted.TOPICS).index("hard"))
    sae = Autoencoder(np.zeros(WIDTH), axis, np.zeros(1), np.zeros(1), axis.T, np.zeros(WIDTH))
    head = Head(np.array([[0, 0]]), Probe(np.array([100.0]), np.array(-9.0)), np.arange(2))
    monitor = Monitor({0: sae}, {"need": head}, last=1, band=0.1, model=adapted)
    hard, chat = (monitor([{"role": "user", "content": t}]).p_tool for t in ("hard", "chat"))
    assert hard > 0.99 > 0.01 > chat


def test_captures_come_out_of_the_scan(adapted):
    prompt, model = [7, 15, 16, 20, 1], Averager()
    _, updates = model.stream(model.embedding[...][np.array([prompt])], None)
    found = adapted.capture([prompt], [("mlp_out", 0), ("mlp_out", 2)], last=2)
    for (_, layer), value in found.items():
        np.testing.assert_allclose(value[0], updates[layer, 0, -2:].mean(axis=0), atol=1e-5)
    with pytest.raises(sj.InputError, match=r"never calls `apply` at .'resid_pre', 1"):
        adapted.capture([prompt], [("resid_pre", 1)], last=1)


def test_an_edit_that_the_model_would_ignore_is_refused(adapted):
    edit = Edit("add", "attn_out", 1, np.ones((1, WIDTH)), np.ones(1))
    with pytest.raises(sj.InputError, match="never calls"):
        adapted.score([[7, 1]], [[[2]]], edit)


def test_the_revision_follows_the_code_as_well_as_the_weights(adapted, planted_files):
    tokenizer = transformers.AutoTokenizer.from_pretrained(planted_files[0])
    functions = forward, lambda *args: 2 * forward(*args)
    same, other = (
        sj.adapt(f, Averager(), tokenizer, layers=LAYERS, width=WIDTH) for f in functions
    )
    assert same.revision == adapted.revision != other.revision


def test_replies_follow_each_arm(adapted):
    toward = np.eye(WIDTH, dtype=np.float32)[[2, 2]]
    edit, prompt = (
        Edit("add", "mlp_out", 1, toward, np.array([0.0, 9.0])),
        adapted.tokenize("fetch GO"),
    )
    replies = adapted.generate([prompt], edit, max_tokens=2)
    assert [adapted.decode(reply) for (reply,) in replies] == ["CALL CALL", "NO NO"]


def test_an_object_that_lacks_members_is_told_which(config, tmp_path):
    with pytest.raises(sj.InputError, match=r"lacks revision, .*encode"):
        sj.run(config, tmp_path, types.SimpleNamespace(name="mine"))


@pytest.mark.skipif(jax.device_count() < 8, reason="needs eight devices")
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("op", ["add", "clamp", "ablate"])
def test_apply_keeps_the_dtype_and_sharding(op, kind):
    mesh = jax.make_mesh((2, 4), ("batch", "width"), (kind, kind))
    sharding = NamedSharding(mesh, P("batch", None, "width"))
    values = jax.random.normal(jax.random.key(0), (2, 4, WIDTH), jnp.bfloat16)
    edit = Edit(op, "resid_post", 1, np.linspace(-1, 1, WIDTH), 3.0)

    @jax.jit
    def run(h, edit):
        block = jax.checkpoint(lambda h, layer: (apply(edit, h * 2, "resid_post", layer), None))
        return jax.lax.scan(block, h, jnp.arange(LAYERS))[0]

    edited = run(jax.device_put(values, sharding), edit)
    assert edited.dtype == jnp.bfloat16
    assert edited.sharding.is_equivalent_to(sharding, 3)
    expected = 2 * apply(edit, values * 4, "resid_post", 1)
    np.testing.assert_allclose(edited.astype(float), expected.astype(float), atol=0.1)


def test_a_reply_beyond_the_limit_is_cut_to_it(adapted, monkeypatch):
    monkeypatch.setattr(adapted, "generate", lambda *_: [[1, 2, 3], [4]])
    replies = as_language_model(adapted).generate([[1], [2]], None, 2, ignore_progress)
    assert replies == [[[1, 2], [4]]]


def test_a_reply_ends_where_the_template_ends_a_turn():
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", eos_token="<|endoftext|>"
    )
    assert tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"]) == [0, 2]

    def counts_down(params, tokens, edit):
        return jax.nn.one_hot(tokens - 1, 8)

    model = sj.adapt(counts_down, None, tokenizer, layers=1, width=8)
    assert model.generate([[5], [1]], None, max_tokens=6) == [[4, 3], []]
