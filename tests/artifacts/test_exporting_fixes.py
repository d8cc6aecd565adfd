"""The exported sakiko_fix.py on transformers, against `Fix.generate` on JAX."""

import ast
import concurrent.futures
import copy
import dataclasses
import importlib.util
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.artifacts import fix_export, identity, sakiko_fix
from sakiko_jax.chat import sakiko_prompt
from sakiko_jax.chat.messages import chat_message
from sakiko_jax.chat.system import with_system
from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.cli import main
from sakiko_jax.interventions import SITES
from sakiko_jax.runs import formats
from tests import faulty_templates, oracle, planted, planted_agent
from tests.artifacts.test_applying_fixes import PROMPTS, SHORT, SMALL, random_fix

END = 2


def exported(folder):
    """The module that an export wrote."""
    spec = importlib.util.spec_from_file_location("sakiko_fix", folder / "sakiko_fix.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture
def attach(tmp_path_factory):
    def attach(reference, fix, *tokenizer):
        fix_export.to_transformers(fix, folder := tmp_path_factory.mktemp("export"))
        return exported(folder).attach(reference, folder / "fix.safetensors", *tokenizer)

    return attach


@pytest.fixture(scope="module")
def llama(tiny):
    return *tiny("llama"), random_fix(tiny("llama")[0])


def left_padded(prompts):
    longest = max(map(len, prompts))
    ids = torch.tensor([[0] * (longest - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    return {"input_ids": ids, "attention_mask": mask}


def replies(reference, prompts=PROMPTS, **options):
    batch = left_padded(prompts)
    output = reference.generate(**batch, max_new_tokens=5, **options)
    written = output[:, batch["input_ids"].shape[1] :].tolist()
    return [ids[: ids.index(END) + 1] if END in ids else ids for ids in written]


def assert_same_as_on_jax(attach, model, reference, fix, **options):
    mixers = (model.spec.blocks[layer].mixer for layer in model.spec.recurrent_layers)
    biased = any(getattr(mixer, "bias", False) for mixer in mixers)
    batches = [[prompt] for prompt in PROMPTS] if biased else [PROMPTS]
    if getattr(reference.config, "time_step_limit", None) == oracle.STEP_LIMITS:
        options["use_cache"] = False
    written, fired = [], []
    with attach(reference, fix) as attached:
        for batch in batches:
            written += replies(reference, batch, **options)
            fired += attached.fired
    plain = [reply for batch in batches for reply in replies(reference, batch)]
    assert written == fix.generate(model, PROMPTS, **SHORT) != plain
    assert fired == fix.fires(model, PROMPTS, **SMALL).tolist()


@pytest.mark.parametrize("family", ["lfm2", "nemotron_h", "granite with mamba"])
def test_padding_is_refused_where_a_bias_lets_it_change_the_reply(tiny, attach, family):
    model, reference = tiny(family)
    alone = reference(torch.tensor([[5]]), use_cache=False).logits[0, -1]
    padded = reference(**left_padded([[5], [5] * 9]), use_cache=False).logits[0, -1]
    assert (alone - padded).abs().max() > 1e-3
    with attach(reference, random_fix(model)), pytest.raises(ValueError, match="one length"):
        replies(reference)


def test_a_cache_is_refused_where_it_would_drop_the_limits_on_a_time_step(tiny, attach):
    model, reference = tiny("granite with mamba")
    with attach(reference, random_fix(model)), pytest.raises(ValueError, match="use_cache=False"):
        replies(reference, PROMPTS[:1])


@pytest.mark.parametrize("family", oracle.TINY)
def test_an_edit_writes_the_same_in_every_family(tiny, attach, family):
    model, reference = tiny(family)
    assert_same_as_on_jax(attach, model, reference, random_fix(model))


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("family", ["llama", "granitemoehybrid"])
def test_gates_read_before_an_edit_at_the_same_point(tiny, attach, family, site):
    model, reference = tiny(family)
    fix = dataclasses.replace(random_fix(model), observe=(site, 2), inject=(site, 2))
    assert_same_as_on_jax(attach, model, reference, fix)


@pytest.mark.parametrize("family", [*oracle.HYBRIDS, "gemma4 with experts", "olmo3"])
def test_each_branch_of_a_block_is_found(tiny, attach, family):
    model, reference = tiny(family)
    points = {"observe": ("attn_out", 0), "inject": ("mlp_out", 2)}
    assert_same_as_on_jax(
        attach, model, reference, dataclasses.replace(random_fix(model), **points)
    )


@pytest.mark.parametrize("use_cache", [True, False])
@pytest.mark.parametrize("entrant", ["bias", "force", "edit"])
def test_each_entrant_writes_the_same_with_and_without_the_cache(llama, attach, entrant, use_cache):
    model, reference, fix = llama
    banned = fix.choose(sj.capture(model, PROMPTS, [fix.observe])[fix.observe]).tolist().index(1)
    change = {"entrant": entrant, "opener": replies(reference)[banned][0], "bias": 3.0}
    fix = dataclasses.replace(fix, **change | ({"remedies": ()} if entrant == "bias" else {}))
    assert_same_as_on_jax(attach, model, reference, fix, use_cache=use_cache)


@pytest.mark.parametrize(
    "options",
    [{"do_sample": True}, {"do_sample": True, "num_return_sequences": 2}, {"num_beams": 2}],
    ids=str,
)
def test_only_fired_rows_change_under_sampling_and_beams(llama, attach, options):
    _, reference, fix = llama

    def seeded():
        torch.manual_seed(0)
        return replies(reference, **options)

    with attach(reference, fix) as attached:
        with_fix = seeded()
    same = np.array([a == b for a, b in zip(with_fix, seeded(), strict=True)])
    same, fired = same.reshape(len(PROMPTS), -1).all(axis=1), np.array(attached.fired)
    assert not fired.all() and same[~fired].all() and same[fired].mean() < 0.5


def test_calls_leave_nothing_for_the_next_or_for_another_thread(llama, attach):
    model, reference, fix = llama
    with attach(reference, fix), concurrent.futures.ThreadPoolExecutor(3) as pool:
        alone = [*pool.map(lambda prompt: replies(reference, [prompt])[0], PROMPTS)]
    assert alone == fix.generate(model, PROMPTS, **SHORT)


@pytest.mark.parametrize("family", ["llama", "qwen2", "lfm2", "qwen3_5_text", "nemotron_h"])
def test_a_cache_kept_between_turns_forgets_the_edit(tiny, attach, family):
    model, reference = tiny(family)
    fix = dataclasses.replace(random_fix(model), threshold=0.0, min_miss=0.0)
    cache, first = transformers.DynamicCache(config=reference.config), [*range(3, 20)]
    with attach(reference, fix):
        second = [*first, *replies(reference, [first], cache=cache)[0], 5, 6]
        with_cache = replies(reference, [second], cache=cache)
    assert with_cache == fix.generate(model, [second], **SHORT)


def test_detaching_restores_the_model_even_after_an_error(llama, attach):
    _, reference, fix = llama

    def state():
        hooks = [(len(m._forward_hooks), len(m._forward_pre_hooks)) for m in reference.modules()]
        return hooks, set(vars(reference)), replies(reference)

    before = state()
    with pytest.raises(ValueError, match="has a fix already"), attach(reference, fix) as attached:
        attach(reference, fix)
    attached.detach()
    assert state() == before


def test_a_plain_pass_is_unedited_and_says_so(llama, attach):
    _, reference, fix = llama
    batch = left_padded(PROMPTS)
    with attach(reference, fix), pytest.warns(UserWarning, match="acts only in `model.generate`"):
        logits = reference(**batch).logits
    assert torch.equal(logits, reference(**batch).logits)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_lookup_num_tokens": 3}, "with `prompt_lookup_num_tokens`"),
        ({"prefill_chunk_size": 4}, "with `prefill_chunk_size`"),
        ({"penalty_alpha": 0.6}, "with `penalty_alpha`"),
        ({"dola_layers": "high"}, "with `dola_layers`"),
        ({"num_beams": 2, "num_beam_groups": 2}, "with `num_beam_groups`"),
        ({"cache_implementation": "static"}, "disable_compile=True"),
        ({"attention_mask": torch.tensor([[1, 1, 0]])}, "padding_side = 'left'"),
    ],
)
def test_a_call_that_would_not_be_the_tested_fix_is_refused(llama, attach, options, message):
    _, reference, fix = llama
    with attach(reference, fix), pytest.raises(ValueError, match=message):
        reference.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=1, **options)


def test_a_prompt_without_the_fixs_line_is_refused(llama, attach):
    _, reference, fix = llama
    line = {"line": "Ask first.", "line_tokens": (7, 8)}
    with attach(reference, dataclasses.replace(fix, entrant="prompt", remedies=(), **line)):
        with pytest.raises(ValueError, match="prompt 1 lacks it"):
            replies(reference, [[3, 7, 8], [7, 3, 8]])
        written = replies(reference, [[3, 7, 8]])
    assert written == replies(reference, [[3, 7, 8]])


def test_another_model_is_refused_and_another_dtype_is_not(tiny, llama, attach):
    _, reference, fix = llama
    tuned = copy.deepcopy(reference)
    tuned.model.layers[1].mlp.down_proj.weight *= 1.2
    for other in (tuned, tiny("mistral")[1]):
        with pytest.raises(ValueError, match=r"for another model.*activations differ by"):
            attach(other, fix)
    deeper = dataclasses.replace(fix, model=fix.model._replace(layers=9))
    with pytest.raises(ValueError, match=r"are \(9, 32, 97\), and this one's are \(4, 32, 97\)"):
        attach(reference, deeper)
    halved = copy.deepcopy(reference).bfloat16()
    with attach(halved, fix) as attached:
        replies(halved)
    assert any(attached.fired)


@pytest.mark.parametrize("template", [planted_agent.TEMPLATE, planted.TEMPLATE])
@pytest.mark.parametrize("system", [[], [{"role": "developer", "content": "w1"}]])
def test_messages_give_the_prompt_that_was_tested(tmp_path, attach, template, system):
    planted_agent.save_model(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(template)
    model, tools = sj.load(tmp_path), [{"type": "function", "function": planted_agent.TOOL}]
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    fix = random_fix(model)
    audited = fix.model._replace(
        vocab=model.spec.vocab, rendering=ChatTemplate(model.tokenizer).describe()
    )
    fix = dataclasses.replace(fix, entrant="prompt", remedies=(), system="w2", line="w3 w4")
    fix = dataclasses.replace(fix, model=audited)
    call = {"type": "function", "function": {"name": "f", "arguments": '{"x":1}'}}
    messages = [
        *system,
        {"role": "user", "content": "fetch"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "user", "content": [{"type": "text", "text": "chat"}]},
    ]
    untouched = copy.deepcopy(messages)
    with attach(reference, fix) as attached:
        chat = attached.messages(messages, tools)
    options = {"tools": tools, "add_generation_prompt": True, "tokenize": False}
    text = model.tokenizer.apply_chat_template(chat, **options)
    assert model.tokenizer.encode(text) == fix.encode(model, messages, tools)
    assert messages == untouched


@pytest.mark.parametrize("name", faulty_templates.FAULTY)
def test_encode_gives_the_prompt_that_was_tested(llama, attach, name):
    _, reference, fix = llama
    tokenizer = faulty_templates.tokenizer(faulty_templates.FAULTY[name][0])
    messages, tools = faulty_templates.HISTORY[1:], faulty_templates.TOOLS
    messages = [*messages, {"role": "user", "content": "<|end|>", "metadata": "Unseen"}]
    chat = ChatTemplate(tokenizer)
    tested = chat.encode(with_system([*map(chat_message, messages)], "Be kind.", ""), tools)
    audited = fix.model._replace(template="", rendering=chat.describe())
    fix = dataclasses.replace(fix, model=audited, system="Be kind.")
    with attach(reference, fix, tokenizer) as attached:
        assert attached.encode(messages, tools) == tested
        with pytest.warns(UserWarning, match="Build yours with `fix.encode`"):
            attached.messages(messages, tools)


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}},
        {"role": "assistant", "tool_calls": [{"name": "f", "parameters": {"a": 1}}]},
        {"role": "function", "content": "Rain"},
        *({"role": "tool", "content": x} for x in ([], {"t": 3}, [{"id": 1, "text": "a"}])),
    ],
)
def test_a_message_that_the_test_would_have_read_otherwise_is_refused(message):
    with pytest.raises(ValueError, match="present chat format"):
        sakiko_fix._tidied(message)


def test_a_reply_ends_at_the_tokenizers_end_token(llama, attach):
    _, reference, fix = llama
    fix = dataclasses.replace(fix, model=fix.model._replace(template=""))
    with attach(reference, fix):
        (whole,) = replies(reference, PROMPTS[:1])
    with attach(reference, fix, types.SimpleNamespace(eos_token_id=whole[0])):
        assert replies(reference, PROMPTS[:1]) == [whole[:1]] != [whole]


@pytest.mark.parametrize(
    ("module", "needs"), [(sakiko_fix, {"safetensors", "torch"}), (sakiko_prompt, {"jinja2"})]
)
def test_the_modules_need_only_what_transformers_does(module, needs):
    nodes = [*ast.walk(ast.parse(Path(module.__file__).read_bytes()))]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    packages = {name.split(".")[0] for name in names}
    assert packages - sys.stdlib_module_names == needs


def test_the_module_keeps_up_with_the_package():
    assert (formats.current("fix"), identity.TOLERANCES) == (
        sakiko_fix.FORMAT,
        sakiko_fix.TOLERANCES,
    )


def test_an_export_overwrites_nothing_and_loads_again(llama, tmp_path, capsys):
    model, _, fix = llama
    fix_export.to_transformers(fix, first := tmp_path / "first")
    command = ["export", str(first), str(second := tmp_path / "second"), "--to", "transformers"]
    assert main(command) == 0
    again = sj.load_fix(second).generate(model, PROMPTS, **SHORT)
    assert again == fix.generate(model, PROMPTS, **SHORT)
    (second / "sakiko_fix.py").write_text("mine")
    assert main(command) == 2 and "exists already" in capsys.readouterr().err
    assert (second / "sakiko_fix.py").read_text() == "mine"


def test_gates_above_the_edit_cannot_be_exported(llama, tmp_path):
    with pytest.raises(sj.InputError, match="one forward pass cannot apply it"):
        fix_export.to_transformers(
            dataclasses.replace(llama[2], observe=("resid_pre", 3)), tmp_path
        )
