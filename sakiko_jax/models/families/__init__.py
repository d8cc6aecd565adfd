"""Each model family as a mapping from its config and tensor names onto the one decoder."""

from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.models.families import gemma, gemma4, granite, llama, mixtures
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import Spec

FAMILIES = llama.FAMILIES | granite.FAMILIES | gemma.FAMILIES | gemma4.FAMILIES | mixtures.FAMILIES


def describe(values: dict[str, Any]) -> tuple[Spec, Family]:
    """The architecture in a parsed `config.json`. Anything unsupported is refused by name."""
    if (outer_kind := values.get("model_type")) in (
        "gemma3",
        "gemma4",
    ):  # Multimodal: only its text stack is loaded.
        outer = {
            k: v for k, v in values.items() if k in ("quantization_config", "tie_word_embeddings")
        }
        values = values.get("text_config", {}) | outer | {"model_type": f"{outer_kind}_text"}
    config = HFConfig(values)
    kind = config.get("model_type")
    if kind not in FAMILIES:
        known = ", ".join(sorted(FAMILIES))
        raise InputError(f"the model type {kind!r} is not supported, only {known}")
    if config.get("quantization_config", None) and kind != "gpt_oss":
        raise InputError("quantised weights are not supported. Load the original checkpoint")
    spec = FAMILIES[kind].spec(config)
    config.refuse_unread()
    return spec, FAMILIES[kind]
