"""transformers on PyTorch with forward hooks: the reference for the decoder and the engine."""

import contextlib
import copy

import numpy as np
import torch
import transformers

VOCAB, WIDTH, LAYERS = 97, 32, 4

_SHAPE = {
    "vocab_size": VOCAB,
    "hidden_size": WIDTH,
    "intermediate_size": 48,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_GRANITE = {
    "attention_multiplier": 0.2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.4,
    "logits_scaling": 2.0,
}
_LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 8.0,
    "truncate": False,
    "original_max_position_embeddings": 64,
}
_EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
_GEMMA3 = {
    "head_dim": 16,
    "sliding_window": 7,
    "query_pre_attn_scalar": 40,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "rope_theta": 900.0, "factor": 4.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}
TINY = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_parameters": _LLAMA3_ROPE},
    "qwen2": {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True},
    "smollm3": {"no_rope_layer_interval": 3},
    "mistral": {"sliding_window": 9, "head_dim": 16},
    # Caps this low saturate.
    "gemma2": {
        "head_dim": 16,
        "sliding_window": 7,
        "query_pre_attn_scalar": 9,
        "attn_logit_softcapping": 3.0,
        "final_logit_softcapping": 4.0,
    },
    # The parity tests have sequences on both sides of 75 tokens, some of them in one row.
    "phi3": {
        "original_max_position_embeddings": 75,
        "sliding_window": 20,
        "rope_parameters": {
            "rope_type": "longrope",
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.75,
            "short_factor": [1.0, 1.2, 1.5],
            "long_factor": [1.5, 3.0, 8.0],
        },
    },
    "gemma3_text": _GEMMA3,
    "gemma4_text": {
        "head_dim": 8,
        "global_head_dim": 16,
        "sliding_window": 7,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "attention_k_eq_v": True,
        "num_global_key_value_heads": 1,
        "hidden_size_per_layer_input": 6,
        "vocab_size_per_layer_input": VOCAB,
        "final_logit_softcapping": 4.0,
    },
    "mixtral": _EXPERTS | {"sliding_window": 11},
    "qwen3_moe": _EXPERTS | {"moe_intermediate_size": 24, "mlp_only_layers": [1]},
    "gpt_oss": _EXPERTS
    | {"head_dim": 16, "intermediate_size": 64, "sliding_window": 7, "rope_parameters": _YARN},
    "granite": _GRANITE,
    "granitemoehybrid": _GRANITE
    | {
        "layer_types": ["attention"] * LAYERS,
        "num_local_experts": 0,
        "num_experts_per_tok": 0,
        "shared_intermediate_size": 40,
        "position_embedding_type": "rope",
        "mamba_n_heads": 4,
    },
}


def tiny_config(family):
    return transformers.AutoConfig.for_model(family, **_SHAPE | copy.deepcopy(TINY[family]))


def tiny_model(family):
    config = tiny_config(family)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return randomised(model)


def randomised(model):
    """Unit norm scales and zero biases would hide a wrong order."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        mean, spread = (1.0, 0.3) if "norm" in name else (0.0, 0.25)
        torch.nn.init.normal_(parameter, mean, spread)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.6, 1.2)
    return model.eval().requires_grad_(False)


@contextlib.contextmanager
def hooked(model, site, layer, change):
    block = model.model.layers[layer]
    if site in ("resid_pre", "attn_heads"):
        module = block if site == "resid_pre" else block.self_attn.o_proj
        handle = module.register_forward_pre_hook(lambda _, args: (change(args[0]), *args[1:]))
    else:
        mlp = block.shared_mlp if hasattr(block, "shared_mlp") else block.mlp
        module = {"attn_out": block.self_attn, "mlp_out": mlp, "resid_post": block}[site]
        handle = module.register_forward_hook(
            lambda _, __, out: (change(out[0]), *out[1:]) if isinstance(out, tuple) else change(out)
        )
    with handle:
        yield


def change_for(op, direction, strength):
    v = torch.tensor(np.asarray(direction), dtype=torch.float32)
    u = v / v.norm()
    if op == "add":
        return lambda h: h + strength * v
    target = strength if op == "clamp" else 0.0
    return lambda h: h + (target - h @ u)[..., None] * u


def score_one(model, prompt, candidate):
    logits = model(torch.tensor([[*prompt, *candidate]]), use_cache=False).logits[0]
    predicted = logits[len(prompt) - 1 : -1].float().log_softmax(-1)
    return predicted[torch.arange(len(candidate)), torch.tensor(candidate)].mean()


def score(model, prompts, candidates):
    pairs = zip(prompts, candidates, strict=True)
    return np.array([[score_one(model, p, c).item() for c in options] for p, options in pairs])


def capture(model, prompt, site, layer):
    seen = []
    with hooked(model, site, layer, lambda h: seen.append(h) or h):
        model(torch.tensor([prompt]), use_cache=False)
    return seen[0][0].numpy()


def gradient(model, prompt, options, weights, site, layer, width=None):
    shift = torch.zeros(width or model.config.hidden_size, requires_grad=True)
    with hooked(model, site, layer, lambda h: h + shift):
        pairs = zip(weights, options, strict=True)
        sum(float(w) * score_one(model, prompt, c) for w, c in pairs).backward()
    return shift.grad.numpy()


def cosine(a, b):
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
