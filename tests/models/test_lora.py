"""Adapters that peft wrote, against peft's own forward pass."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers

import sakiko_jax as sj
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.models import loading
from tests import oracle, planted

ROWS = [list(range(3, 20)), [4, 8]], [[[5], [6, 7]]] * 2
SMALL = {"batching": sj.Batching(block=8)}
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


def save_adapter(base, folder, added_tokens=0, spread=0.1, **settings):
    """Saves a random adapter, and returns peft's model."""
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    if added_tokens:
        model.resize_token_embeddings(model.config.vocab_size + added_tokens)
    settings = {"r": 4, "lora_alpha": 6, "target_modules": "all-linear"} | settings
    tuned = peft.get_peft_model(model, peft.LoraConfig(**settings))
    torch.manual_seed(0)
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data += spread * torch.randn_like(parameter)
    tuned.save_pretrained(folder)
    return tuned.eval().requires_grad_(False)


def change_settings(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {}),
        ("llama", {"use_rslora": True, "rank_pattern": {"up_proj": 2}, "bias": "all"}),
        ("llama", {"use_dora": True, "alpha_pattern": {r"1\.self_attn\.q_proj": 20}}),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head", "norm"], "added_tokens": 3}),
        # This one's head is tied to its embedding.
        ("qwen3", {"target_modules": ["embed_tokens", "v_proj"]}),
        ("qwen3", {"target_modules": ["lm_head"]}),
        ("qwen3", {"modules_to_save": ["embed_tokens"]}),
        ("qwen3", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("qwen3", {"added_tokens": 3}),
        ("phi3", {}),
        ("qwen3_5_text", {}),
        ("nemotron_h", {"target_modules": ["in_proj", "q_proj"]}),
    ],
    ids=str,
)
def test_a_lora_gives_pefts_scores(tiny, tmp_path, family, settings):
    base, plain = tiny(family)
    expected = oracle.score(save_adapter(base.folder, tmp_path, **settings), *ROWS)
    np.testing.assert_allclose(sj.score(sj.load(tmp_path), *ROWS, **SMALL), expected, atol=1e-4)
    assert np.abs(expected - oracle.score(plain, *ROWS)).max() > 1e-2


def test_a_lora_on_a_hub_model(tmp_path, record_property):
    tuned = save_adapter(SMOLLM2, tmp_path, spread=0.03)
    model = sj.load(tmp_path, "float32")
    prompt = sj.encode(model, [{"role": "user", "content": "Name a fruit."}])
    rows = [prompt], [[model.tokenizer.encode(text) for text in ("An apple.", "No.")]]
    expected, ours = oracle.score(tuned, *rows), sj.score(model, *rows, **SMALL)
    record_property("difference", float(np.abs(ours - expected).max()))
    np.testing.assert_allclose(ours, expected, atol=1e-3)
    with tuned.disable_adapter():
        assert np.abs(expected - oracle.score(tuned, *rows)).max() > 0.05
    revision = PortedModel.loaded(model).identity.revision
    assert revision.endswith(f"+{SMOLLM2}@{loading.locate(SMOLLM2).name}")
    assert loading.find(tmp_path, revision) == model.checkpoint


def test_the_adapter_and_its_base_are_both_in_the_identity_and_their_paths_are_not(tiny, tmp_path):
    def revision():
        return loading.revision_of(loading.find(tmp_path / "lora"))

    base = shutil.copytree(tiny("llama")[0].folder, tmp_path / "base")
    save_adapter(base, tmp_path / "lora")
    seen = [revision()]
    change_settings(tmp_path / "lora", base_model_name_or_path=tiny("llama")[0].folder)
    assert revision() == seen[0]
    save_adapter(base, tmp_path / "lora", spread=0.2)
    seen.append(revision())
    change_settings(tmp_path / "lora", lora_alpha=7)
    seen.append(revision())
    (base / "config.json").write_text((base / "config.json").read_text().replace("1e-06", "1e-05"))
    assert len({*seen, revision()}) == 4


def test_a_fine_tune_is_audited_with_its_bases_tokenizer(planted_files, tmp_path):
    base, rows = planted_files
    save_adapter(base, tmp_path / "lora", spread=1e-4)
    result = sj.run(planted.config_for(tmp_path / "lora", rows), tmp_path / "run")
    plan = json.loads((tmp_path / "run/plan.json").read_text())
    assert result["verdict"] == "ADMIT"
    assert plan["model"]["revision"].endswith(f"+{loading.revision_of(loading.find(base))}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type='IA3'.*merge_and_unload"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa'"),
        ({"alora_invocation_tokens": [3]}, "alora_invocation_tokens"),
        ({"base_model_name_or_path": None}, "does not name its base"),
        ({"base_model_name_or_path": "/no/such/folder"}, "base of the LoRA.*is not a folder"),
    ],
)
def test_what_cannot_be_merged_is_named(tiny, tmp_path, changes, message):
    save_adapter(tiny("llama")[0].folder, tmp_path)
    change_settings(tmp_path, **changes)
    with pytest.raises(sj.InputError, match=message):
        sj.load(tmp_path)


@pytest.mark.parametrize(("other", "message"), [("qwen3", "does not fit"), ("phi3", "no place")])
def test_an_adapter_for_another_base_is_refused(tiny, tmp_path, other, message):
    save_adapter(tiny("llama")[0].folder, tmp_path)
    change_settings(tmp_path, base_model_name_or_path=tiny(other)[0].folder)
    with pytest.raises(sj.InputError, match=message):
        sj.load(tmp_path)
