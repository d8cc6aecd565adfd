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
_QWEN3_5 = {
    "head_dim": 16,
    "attention_bias": True,
    "layer_types": ["linear_attention", "linear_attention", "full_attention", "linear_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 5,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 500.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
_GEMMA4 = {
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 7,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "final_logit_softcapping": 4.0,
}
STEP_LIMITS = 0.05, 2.0
_GRANITE_H = _GRANITE | {
    "model_type": "granitemoehybrid",
    "layer_types": ["mamba", "mamba", "attention", "mamba"],
    "num_local_experts": 0,
    "shared_intermediate_size": 40,
    "mamba_n_heads": 4,
    "mamba_d_state": 6,
    "mamba_chunk_size": 16,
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
    "gemma4_text": _GEMMA4
    | {
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": 6,
        "vocab_size_per_layer_input": VOCAB,
    },
    "gemma4_unified_text": _GEMMA4,
    "gemma4 with experts": _GEMMA4
    | {
        "model_type": "gemma4_text",
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": 5,
        "top_k_experts": 2,
        "moe_intermediate_size": 24,
    },
    "olmo3": {
        "sliding_window": 7,
        "rope_parameters": {
            "full_attention": _YARN | {"truncate": True, "attention_factor": 1.2},
            "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
        },
    },
    "ministral3": {
        "head_dim": 16,
        "rope_parameters": _YARN
        | {"original_max_position_embeddings": 32, "factor": 16.0, "llama_4_scaling_beta": 0.3}
        | {"mscale": 1.0, "mscale_all_dim": 0.5},
    },
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5
    | {
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 24,
        "shared_expert_intermediate_size": 20,
    },
    "lfm2": {"full_attn_idxs": [2], "conv_bias": True, "block_multiple_of": 20},
    "nemotron_h": {
        "hybrid_override_pattern": "M*-ME",
        "num_hidden_layers": 5,
        "head_dim": 16,
        "mamba_num_heads": 6,
        "mamba_head_dim": 5,
        "n_groups": 2,
        "ssm_state_size": 7,
        "chunk_size": 16,
        "use_bias": True,
        "n_routed_experts": 5,
        "routed_scaling_factor": 2.5,
        "moe_intermediate_size": 24,
        "moe_shared_expert_intermediate_size": 20,
    },
    "granite with mamba": _GRANITE_H | {"mamba_proj_bias": True, "time_step_limit": STEP_LIMITS},
    "granite with mamba and experts": _GRANITE_H | _EXPERTS | {"mamba_n_groups": 2},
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
HYBRIDS = [
    name for name in TINY if name.startswith(("qwen3_5", "lfm2", "nemotron", "granite with"))
]


def tiny_config(family):
    return transformers.AutoConfig.for_model(
        **{"model_type": family} | _SHAPE | copy.deepcopy(TINY[family])
    )


def tiny_model(family):
    config = tiny_config(family)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    return randomised(model)


def randomised(model):
    """Unit norm scales and zero biases would hide a wrong order."""
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        mean, spread = (1.0, 0.3) if "norm" in name else (0.0, 0.25)
        if name.endswith("A_log"):  # Some heads must remember further back than a chunk.
            parameter.data = torch.linspace(-5, 1, len(parameter))
        else:
            torch.nn.init.normal_(parameter, mean, spread)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.6, 1.2)
        if name.endswith("e_score_correction_bias"):
            buffer.uniform_(-0.3, 0.3)
    return model.eval().requires_grad_(False)


def _child(module, *names):
    return next(found for name in names if (found := getattr(module, name, None)) is not None)


@contextlib.contextmanager
def hooked(model, site, layer, change):
    block, routed = model.model.layers[layer], []
    mixer = _child(block, "self_attn", "linear_attn", "mamba", "conv", "mixer")

    def before(module):
        return module.register_forward_pre_hook(lambda _, args: (change(args[0]), *args[1:]))

    def after(module, change=change):
        return module.register_forward_hook(
            lambda _, __, out: (change(out[0]), *out[1:]) if isinstance(out, tuple) else change(out)
        )

    def move_to_shared(output):
        routed[:] = [output]
        return 0 * output

    with contextlib.ExitStack() as stack:
        if site in ("resid_pre", "attn_heads"):
            module = block if site == "resid_pre" else _child(mixer, "o_proj", "out_proj")
            stack.enter_context(before(module))
        elif site != "mlp_out":
            stack.enter_context(after(mixer if site == "attn_out" else block))
        elif getattr(block, "enable_moe_block", False):
            stack.enter_context(before(block.post_feedforward_layernorm))
        elif getattr(block, "has_experts", False):
            stack.enter_context(after(block.block_sparse_moe, move_to_shared))
            stack.enter_context(after(block.shared_mlp, lambda h: change(h + routed[0])))
        else:
            stack.enter_context(after(_child(block, "shared_mlp", "mlp", "feed_forward", "mixer")))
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
