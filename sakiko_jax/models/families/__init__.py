"""Each model family as a mapping from its config and tensor names onto the one decoder.

To add one, define a `common.Family` in a module of this package, and give it a line in `FAMILIES`.
"""

import pkgutil
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import Spec

FAMILIES = {
    "gemma2": "gemma:GEMMA2",
    "gemma3_text": "gemma:GEMMA3_TEXT",
    "gemma4_text": "gemma4:GEMMA4_TEXT",
    "gpt_oss": "mixtures:GPT_OSS",
    "granite": "granite:GRANITE",
    "granitemoehybrid": "granite:GRANITEMOEHYBRID",
    "llama": "llama:LLAMA",
    "mistral": "llama:MISTRAL",
    "mixtral": "mixtures:MIXTRAL",
    "phi3": "llama:PHI3",
    "qwen2": "llama:QWEN2",
    "qwen3": "llama:QWEN3",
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
    if (text_type := f"{values.get('model_type')}_text") in FAMILIES:
        shared = {
            k: values[k] for k in ("quantization_config", "tie_word_embeddings") if k in values
        }
        values = values.get("text_config", {}) | shared | {"model_type": text_type}
    config = HFConfig(values)
    model_type = config.get("model_type")
    if model_type not in FAMILIES:
        known = ", ".join(sorted(FAMILIES))
        raise InputError(f"the model type {model_type!r} is not supported, only {known}")
    family: Family = pkgutil.resolve_name(f"{__name__}.{FAMILIES[model_type]}")
    if config.get("quantization_config", None) and not family.reads_quantised:
        raise InputError("quantised weights are not supported. Load the original checkpoint")
    spec = family.spec(config)
    config.refuse_unread()
    return spec, family
