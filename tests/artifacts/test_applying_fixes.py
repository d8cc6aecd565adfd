"""`Fix.fires` and `Fix.generate` on a random model, against transformers and the audit's gates."""

import dataclasses

import jax
import numpy as np
import pytest
import torch

import sakiko_jax as sj
from sakiko_jax.artifacts import identity
from sakiko_jax.artifacts.fix import Audited, Fix, Remedy
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.engine import tree_layer
from sakiko_jax.probes import Probe
from sakiko_jax.studies.repair import gates
from tests import oracle

rng = np.random.default_rng(0)
PROMPTS = [rng.integers(3, oracle.VOCAB, n).tolist() for n in rng.integers(1, 30, 16)]
VECTORS = rng.normal(size=(2, oracle.WIDTH)).astype(np.float32)
PROBES = [Probe(weight, np.array(0.0)) for weight in rng.normal(0, 0.05, (4, oracle.WIDTH))]
OBSERVE, INJECT, OPENING = ("resid_pre", 1), ("resid_post", 2), (8, 9)
SMALL = {"batching": sj.Batching(16, 128)}  # Several trees, so that rows change their order.
SHORT = {"max_tokens": 5} | SMALL


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("llama")[0]


@pytest.fixture(scope="module")
def fix(model):
    return random_fix(model)


def random_fix(model):
    ported, tokens = PortedModel.loaded(model), [*range(3, 22)]
    shape = model.layers, model.width, oracle.VOCAB
    signature = identity.signature(ported, tokens)
    audited = Audited("", ported.identity.revision, "float32", *shape, "", {}, tokens, signature)
    remedies = Remedy("a", *PROBES[:2], VECTORS[0], OPENING), Remedy("b", *PROBES[2:], VECTORS[1])
    settings = {"threshold": 0.45, "min_miss": 0.3, "dose": 3.0, "opener": 11}
    return Fix(
        "edit", "ADMIT", "", audited, "actions", "", 9, 4, OBSERVE, INJECT, remedies, **settings
    )


def audited_winners(fix, activations):
    settings = {"min_miss": fix.min_miss}
    its_gates = [
        gates.NeedAndMiss({"need": r.need, "miss": r.miss}, gates.Errors(r.action), settings)
        for r in fix.remedies
    ]
    confidence = np.column_stack([gate.confidence(activations) for gate in its_gates])
    return gates.winners(confidence, fix.threshold, "probability")


@pytest.fixture(scope="module")
def winners(tiny, fix):
    activations = [oracle.capture(tiny("llama")[1], prompt, *OBSERVE)[-1] for prompt in PROMPTS]
    found = audited_winners(fix, np.array(activations))
    assert set(found) == {-1, 0, 1}
    return found


def hf_reply(reference, prompt, opening=(), shift=0.0, **options):
    def add(h):
        return h + torch.tensor(shift) * (torch.arange(h.shape[1]) >= len(prompt) - 1)[:, None]

    ids = torch.tensor([[*prompt, *opening]])
    options |= {"max_length": len(prompt) + 5, "use_cache": False, "pad_token_id": 0}
    with oracle.hooked(reference, *INJECT, add):
        written = reference.generate(ids, attention_mask=torch.ones_like(ids), **options)
    return written[0, len(prompt) :].tolist()


@pytest.mark.parametrize(("threshold", "min_miss"), [(0.5, 0.5), (0.0, 0.6), (0.7, 0.0)])
def test_the_gates_choose_as_the_audits_do(fix, threshold, min_miss):
    fix = dataclasses.replace(fix, threshold=threshold, min_miss=min_miss)
    activations = np.random.default_rng(1).normal(0, 4, (300, oracle.WIDTH)).astype(np.float32)
    activations[0] = 0  # Every probe gives exactly one half.
    np.testing.assert_array_equal(fix.choose(activations), audited_winners(fix, activations))


def test_an_edit_is_a_hook_on_the_rows_that_fire(tiny, fix, winners):
    model, reference = tiny("llama")
    shifts = [3 * VECTORS[w] if w >= 0 else 0.0 for w in winners]
    expected = [hf_reply(reference, p, shift=s) for p, s in zip(PROMPTS, shifts, strict=True)]
    assert fix.generate(model, PROMPTS, **SHORT) == expected != sj.generate(model, PROMPTS, **SHORT)
    np.testing.assert_array_equal(fix.fires(model, PROMPTS, **SMALL), winners >= 0)


def test_forcing_writes_the_opening_or_bans_the_opener(tiny, fix, winners):
    model, reference = tiny("llama")
    opener = hf_reply(reference, PROMPTS[list(winners).index(1)])[0]
    options = {-1: {}, 0: {"opening": OPENING}, 1: {"begin_suppress_tokens": [opener]}}
    expected = [hf_reply(reference, p, **options[w]) for p, w in zip(PROMPTS, winners, strict=True)]
    forcing = dataclasses.replace(fix, entrant="force", opener=opener)
    assert forcing.generate(model, PROMPTS, **SHORT) == expected


def test_a_bias_acts_on_every_rows_first_token(tiny, fix):
    model, reference = tiny("llama")
    biased = dataclasses.replace(fix, entrant="bias", remedies=(), bias=3.0)
    logits = [reference(torch.tensor([prompt])).logits[0, -1] for prompt in PROMPTS]
    first = [int((row + 3 * (torch.arange(oracle.VOCAB) == 11)).argmax()) for row in logits]
    expected = [hf_reply(reference, p, [token]) for p, token in zip(PROMPTS, first, strict=True)]
    assert biased.generate(model, PROMPTS, **SHORT) == expected
    assert 0 < first.count(11) < len(first)
    assert biased.fires(model, PROMPTS).tolist() == [True] * len(PROMPTS)


def test_unfired_rows_are_sampled_as_without_the_fix(model, fix, winners):
    options = {"temperature": 1, "seed": 5} | SHORT
    replies = fix.generate(model, PROMPTS, **options), sj.generate(model, PROMPTS, **options)
    same = np.array([with_fix == without for with_fix, without in zip(*replies, strict=True)])
    assert same[winners < 0].all() and not same[winners >= 0].all()


def test_prompts_are_read_once_and_the_signature_only_at_first(model, fix, monkeypatch):
    fix.fires(model, PROMPTS, **SMALL)
    real, passes = tree_layer.forward, []
    monkeypatch.setattr(tree_layer, "forward", lambda *a: passes.append(1) or real(*a))
    fix.generate(model, PROMPTS[:2], **SHORT)
    assert len(passes) == model.layers


@pytest.mark.parametrize(
    "change",
    [
        {"max_tokens": 0},
        {"max_tokens": 10**6},
        {"temperature": -1.0},
        {"temperature": float("nan")},
        {"prompts": []},
        {"prompts": [[3], []]},
        {"prompts": [[oracle.VOCAB]]},
        {"prompts": ["text"]},
    ],
    ids=str,
)
def test_bad_arguments_get_the_messages_of_generate(model, fix, change):
    messages = set()
    for generate in (sj.generate, fix.generate):
        with pytest.raises(sj.InputError) as error:
            generate(model, **{"prompts": PROMPTS} | SHORT | change)
        messages.add(str(error.value))
    assert len(messages) == 1


def tuned(params, scale):
    noise = np.random.default_rng(2)

    def moved(x):
        step = scale * np.std(np.asarray(x, np.float32)) * noise.standard_normal(x.shape)
        return jax.device_put((np.asarray(x) + step).astype(x.dtype), x.sharding)

    return jax.tree.map(moved, params)


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 0.005), ("bfloat16", 0.1)])
def test_the_same_weights_pass_in_any_dtype_and_a_fine_tune_does_not(model, fix, dtype, scale):
    loaded = sj.load(model.folder, dtype)
    identity.check_model(fix.model, loaded)
    loaded.params.update(tuned(loaded.params, scale))  # In place, after it has passed.
    for use in (fix.fires, fix.generate):
        with pytest.raises(sj.InputError, match="for other weights: on a fixed prompt"):
            use(loaded, PROMPTS)


def test_with_no_signature_the_revision_decides(model, fix):
    audited = fix.model._replace(signature=None)
    identity.check_model(audited, model)
    changed = dataclasses.replace(model, params=tuned(model.params, 1e-4))
    for pair in [(audited, changed), (audited._replace(revision="abc"), model)]:
        with pytest.raises(sj.InputError, match="has the revision sha256"):
            identity.check_model(*pair)


@pytest.mark.parametrize("field", ["layers", "width", "vocab"])
def test_another_shape_is_refused(model, fix, field):
    other = dataclasses.replace(fix, model=fix.model._replace(**{field: 500}))
    with pytest.raises(sj.InputError, match=r"for a model with .*500.* has 4 layers, width 32"):
        other.fires(model, PROMPTS)


def test_a_pytorch_model_is_refused(tiny, fix):
    with pytest.raises(sj.InputError, match="from `load`, not a LlamaForCausalLM"):
        fix.generate(tiny("llama")[1], PROMPTS)
