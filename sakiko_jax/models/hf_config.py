"""A Hugging Face `config.json` that knows which of its keys were read.

A key that nobody read may change the computation, so it is refused unless listed as harmless.
"""

import re
from typing import Any

from sakiko_jax.errors import InputError

# Patterns for whole names, by why they cannot change a forward pass. A family that does use such a
# key reads it before any of these is tried.
_HARMLESS = {
    "notes": r"""_.* unsloth.* architectures auto_map .*_version transformers\.js_config
        model_name name_or_path tokenizer_(class|name) is_llama_config finetuning_task prefix
        task_specific_params""",
    "other heads": r"id2label label2id num_labels problem_type mtp_.* num_nextn_predict_layers",
    "training": r""".*dropout.* .*_pdrop .*gradient_checkpointing .*_loss_(coef|weight) .*_loss
        router_jitter_noise initializer_.* init_(method|std) .*_init(_scale)? pretraining_tp""",
    "generation": r""".*_token_ids? (max|min)_(length|new_tokens) do_sample temperature top_[kp]
        typical_p num_(beams|beam_groups|return_sequences) early_stopping bad_words_ids
        (encoder_)?no_repeat_ngram_size (repetition|length|diversity)_penalty remove_invalid_values
        (begin_)?suppress_tokens (num_)?logits_to_keep""",
    "what is returned": r"""output_(attentions|hidden_states|router_logits|scores|past)
        return_dict(_in_generate)? is_decoder""",
    "how it is run": r"""(torch_|mamba_ssm_|mamba_ssm_cache_)?dtype (use_)?(bf16|fp16|bfloat16)
        residual_in_fp32 use_cache cache_implementation attn_implementation torchscript
        use_flash_att.* use_(mamba_)?kernels chunk_size_feed_forward .*_[tpe]p_plan""",
}
_IS_HARMLESS = re.compile("|".join(" ".join(_HARMLESS.values()).split())).fullmatch
# transformers 4 wrote these into the config of every model, switched off.
_HARMLESS_IF_OFF = (
    "add_cross_attention",
    "is_encoder_decoder",
    "tie_encoder_decoder",
    "pruned_heads",
)
_REQUIRED = object()


class HFConfig:
    """A config's `values`, with a record of which keys a family has read."""

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = dict(values)
        self._read: set[str] = set()

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """The value of `key`, or `default` if it is absent or null.

        Raises:
          InputError: If it is absent or null and there is no default.
        """
        self._read.add(key)
        value = self._values.get(key)
        if value is None and default is _REQUIRED:
            raise InputError(f"the key {key!r} is missing")
        return default if value is None else value

    def defaults(self, **values: Any) -> None:
        """Sets keys that the file leaves out. A null in the file still switches a feature off."""
        self._values = values | self._values

    def renamed(self, **new_names: str) -> None:
        """Moves the values of older keys to their `new_names`, over any that those have."""
        for old, new in new_names.items():
            if old in self._values:
                self._values[new] = self._values.pop(old)

    def expect(self, key: str, *supported: Any) -> None:
        """Raises InputError if the file gives `key` a value that is not among the `supported`."""
        if (value := self.get(key, supported[0])) not in supported:
            raise InputError(f"{key}={value!r} is not supported, only {supported[0]!r}")

    def ignore(self, *prefixes: str) -> None:
        """Marks the keys that start with any of the `prefixes` as harmless."""
        self._read.update(key for key in self._values if key.startswith(prefixes))

    def rope_settings(self) -> dict[str, Any]:
        """Merges transformers 4's `rope_theta` and `rope_scaling`, and 5's `rope_parameters`."""
        self.expect("rope_interleaved", False)
        return {
            "rope_theta": self.get("rope_theta", 1e4),
            "partial_rotary_factor": self.get("partial_rotary_factor", 1.0),
            **self.get("rope_parameters", {}),
            **self.get("rope_scaling", {}),
        }

    def whole_head_rope(self) -> dict[str, Any]:
        """`rope_settings`, for a family that turns the whole head. Raises InputError otherwise."""
        settings = self.rope_settings()
        if (share := settings.pop("partial_rotary_factor")) != 1:
            raise InputError(f"partial_rotary_factor={share!r} is not supported in this family")
        return settings

    def refuse_unread(self) -> None:
        """Raises InputError, naming them, if any keys are neither read, null nor harmless."""
        given = {
            key
            for key, value in self._values.items()
            if value is not None and (value or key not in _HARMLESS_IF_OFF)
        }
        if unread := sorted(key for key in given - self._read if not _IS_HARMLESS(key)):
            raise InputError(
                f"unknown config keys {', '.join(unread)}. If they do not change the computation, "
                "load a copy of the model whose config.json leaves them out"
            )
