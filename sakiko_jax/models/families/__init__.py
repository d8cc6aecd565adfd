"""Each model family as a mapping from its config and tensor names onto the one decoder.

To add one, define a `common.Family` in a module of this package, and give it a line in `FAMILIES`.
"""

import pkgutil
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.models import quantisation
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import Spec

FAMILIES = {
    "gemma2": "gemma:GEMMA2",
    "gemma3_text": "gemma:GEMMA3_TEXT",
    "gemma4_text": "gemma4:GEMMA4_TEXT",
    "gemma4_unified_text": "gemma4:GEMMA4_UNIFIED_TEXT",
    "gpt_oss": "mixtures:GPT_OSS",
    "granite": "granite:GRANITE",
    "granitemoehybrid": "granite:GRANITEMOEHYBRID",
    "lfm2": "lfm2:LFM2",
    "llama": "llama:LLAMA",
    "ministral3": "llama:MINISTRAL3",
    "mistral": "llama:MISTRAL",
    "mixtral": "mixtures:MIXTRAL",
    "nemotron_h": "nemotron:NEMOTRON_H",
    "olmo3": "olmo:OLMO3",
    "phi3": "llama:PHI3",
    "qwen2": "llama:QWEN2",
    "qwen3": "llama:QWEN3",
    "qwen3_5_moe_text": "qwen3_5:QWEN3_5_MOE_TEXT",
    "qwen3_5_text": "qwen3_5:QWEN3_5_TEXT",
    "qwen3_moe": "mixtures:QWEN3_MOE",
    "smollm3": "llama:SMOLLM3",
}
"""For each `model_type` of a `config.json`, the module and the name of its `Family`."""


def describe(values: dict[str, Any]) -> tuple[Spec, Family]:
    """The architecture and the family of a parsed `config.json`.

    Of a multimodal model, only the text stack is described.

    Raises:
      InputError: If the model type, a key or a value is not supported. The message names it.
    """
    config = HFConfig(text_config(values))
    model_type = config.get("model_type")
    if model_type not in FAMILIES:
        known = ", ".join(sorted(FAMILIES))
        raise InputError(f"the model type {model_type!r} is not supported, only {known}")
    family: Family = pkgutil.resolve_name(f"{__name__}.{FAMILIES[model_type]}")
    if settings := config.get("quantization_config", None):
        quantisation.check(settings, family.quantisations)
    spec = family.spec(config)
    config.refuse_unread()
    if spec.recurrent_layers and spec.short_length < spec.max_length:
        raise InputError("LongRoPE is not supported beside recurrent layers")
    return spec, family


def text_config(values: dict[str, Any]) -> dict[str, Any]:
    """The part of a parsed `config.json` that describes the text stack."""
    inner, kind = values.get("text_config", {}), values.get("model_type")
    if kind == "mistral3":  # It wraps any of Mistral's decoders, and ties the head unless told.
        inner = {"model_type": "mistral"} | inner | {"tie_word_embeddings": True}
    elif f"{kind}_text" in FAMILIES:
        inner = inner | {"model_type": f"{kind}_text"}
    else:
        return values
    return inner | {
        k: values[k] for k in ("quantization_config", "tie_word_embeddings") if k in values
    }
