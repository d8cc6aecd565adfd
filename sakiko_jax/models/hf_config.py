"""A Hugging Face `config.json` that knows which of its keys were read.

A key that nobody read may change the computation, so it is refused unless listed as harmless.
"""

from typing import Any

from sakiko_jax.errors import InputError

_HARMLESS = frozenset(
    """architectures attention_dropout auto_map bos_token_id cache_implementation
    chunk_size_feed_forward dtype eos_token_id id2label init_method initializer_range
    is_llama_config label2id
    output_attentions output_hidden_states output_router_logits pad_token_id pretraining_tp
    problem_type return_dict router_aux_loss_coef torch_dtype transformers.js_config
    transformers_version use_cache""".split()  # noqa: SIM905
)
_HARMLESS_PREFIXES = ("_", "unsloth")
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

    def expect(self, key: str, supported: Any) -> None:
        """Raises InputError if the file gives `key` any value but the `supported` one."""
        if (value := self.get(key, supported)) != supported:
            raise InputError(f"{key}={value!r} is not supported, only {supported!r}")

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
        """Raises InputError, naming them, if any keys are neither read nor harmless."""
        self.ignore(*_HARMLESS_PREFIXES)
        if unread := sorted(self._values.keys() - self._read - _HARMLESS):
            raise InputError(
                f"unknown config keys {', '.join(unread)}. If they do not change the computation, "
                "load a copy of the model whose config.json leaves them out"
            )
