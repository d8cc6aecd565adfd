"""A Hugging Face `config.json` that knows which of its keys were read.

A key that nobody read may change the computation, so it is refused unless listed as harmless.
"""

import inspect
from collections.abc import Callable
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.models import rope

_HARMLESS = frozenset(
    """architectures attention_dropout auto_map bos_token_id cache_implementation
    chunk_size_feed_forward dtype eos_token_id id2label init_method initializer_range
    is_llama_config label2id
    output_attentions output_hidden_states output_router_logits pad_token_id pretraining_tp
    problem_type return_dict router_aux_loss_coef torch_dtype transformers.js_config
    transformers_version use_cache""".split()  # noqa: SIM905
)
_HARMLESS_PREFIXES = ("_", "unsloth")
_ROPES: dict[str, Callable[..., rope.Rope]] = {"default": rope.default, "llama3": rope.llama3}
_REQUIRED = object()


class HFConfig:
    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values
        self._read: set[str] = set()

    def get(self, key: str, default: Any = _REQUIRED) -> Any:
        """The key's value; null counts as absent."""
        self._read.add(key)
        value = self._values.get(key)
        if value is None and default is _REQUIRED:
            raise InputError(f"the key {key!r} is missing")
        return default if value is None else value

    def nullable(self, key: str, default: Any) -> Any:
        """For a feature that is on by default and that null switches off."""
        self._read.add(key)
        return self._values.get(key, default)

    def expect(self, key: str, supported: Any) -> None:
        if (value := self.get(key, supported)) != supported:
            raise InputError(f"{key}={value!r} is not supported, only {supported!r}")

    def ignore(self, *prefixes: str) -> None:
        self._read.update(key for key in self._values if key.startswith(prefixes))

    def rope(self, head_dim: int, default_theta: float) -> rope.Rope:
        """Reads transformers 4's `rope_theta` and `rope_scaling`, and 5's `rope_parameters`."""
        self.expect("rope_interleaved", False)
        self.expect("partial_rotary_factor", 1.0)
        settings = {
            "rope_theta": self.get("rope_theta", default_theta),
            **self.get("rope_parameters", {}),
            **self.get("rope_scaling", {}),
        }
        kind = settings.pop("rope_type", settings.pop("type", "default"))
        if kind not in _ROPES:
            raise InputError(f"the RoPE type {kind!r} is not supported, only {', '.join(_ROPES)}")
        try:
            inspect.signature(_ROPES[kind]).bind(head_dim, **settings)
        except TypeError as error:
            raise InputError(f"the {kind} RoPE settings do not fit: {error}") from error
        return _ROPES[kind](head_dim, **settings)

    def refuse_unread(self) -> None:
        self.ignore(*_HARMLESS_PREFIXES)
        if unread := sorted(self._values.keys() - self._read - _HARMLESS):
            raise InputError(
                f"unknown config keys {', '.join(unread)}. If they do not change the computation, "
                "load a copy of the model whose config.json leaves them out"
            )
