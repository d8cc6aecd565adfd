"""Runs a range of a transformers model's own layers, over key-value caches that suit each job.

It suits models whose layers all have full attention, such as Granite 4.0 and Qwen3.

Axis letters: B rows, H key-value heads, T tokens, K a head's width, D the model's.
"""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

Pair = tuple[Tensor, Tensor]  # One layer's keys and values.
Prefix = list[Pair]  # One prompt's, [H, T, K] at each layer.


class Layers:
    """The parts of a model, whose weights need no gradients."""

    def __init__(self, model: Any) -> None:
        self._model, self._body = model.requires_grad_(False), model.model
        self.count, self.width = len(self._body.layers), model.config.hidden_size
        self.dtype, self.device = model.dtype, model.device
        names = inspect.signature(self._body.layers[0].forward).parameters
        self._cache_name = "cache" if "cache" in names else "past_key_values"

    def embed(self, tokens: Tensor) -> Tensor:
        scale = getattr(self._model.config, "embedding_multiplier", 1)
        return self._body.embed_tokens(tokens) * scale

    def run(
        self, layers: slice, hidden: Tensor, positions: Tensor, cache: Any, mask: Tensor | None
    ) -> Tensor:
        """`hidden` is [B, T, D]. With no `mask`, attention is causal, which is the fastest."""
        options = {self._cache_name: cache, "attention_mask": mask}
        angles = self._body.rotary_emb(hidden, positions)
        for layer in self._body.layers[layers]:
            hidden = layer(hidden, position_embeddings=angles, **options)
        return hidden

    def logits(self, hidden: Tensor) -> Tensor:
        scale = getattr(self._model.config, "logits_scaling", 1)
        return self._model.lm_head(self._body.norm(hidden) / scale).float()


class AppendingCache:
    """Puts new tokens after fixed earlier ones, [B, H, T, K] by layer. Gradients pass through.

    Attributes:
      joined: Both together, by layer, from the latest pass.
    """

    def __init__(self, earlier: Mapping[int, Pair]) -> None:
        self._earlier, self.joined = earlier, {}

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> Pair:
        if layer in self._earlier:
            old_keys, old_values = self._earlier[layer]
            keys, values = torch.cat([old_keys, keys], 2), torch.cat([old_values, values], 2)
        self.joined[layer] = keys, values
        return keys, values


class SlotCache:
    """A batch for decoding that replies join and leave, allocated once.

    transformers' own cache copies itself at every token, and cannot take in a new row.
    The replies in progress fill the first slots, each from position 0.
    """

    def __init__(self, like: Prefix, slots: int, tokens: int) -> None:
        self._buffers = [
            [x.new_zeros(slots, x.shape[0], tokens, x.shape[2]) for x in pair] for pair in like
        ]

    def load(self, slot: int, prefix: Prefix) -> None:
        for buffers, pair in zip(self._buffers, prefix, strict=True):
            for buffer, x in zip(buffers, pair, strict=True):
                buffer[slot, :, : x.shape[1]] = x

    def view(self, slot: int, tokens: int) -> Prefix:
        return [
            (keys[slot, :, :tokens], values[slot, :, :tokens]) for keys, values in self._buffers
        ]

    def begin_step(self, positions: Tensor) -> Tensor:
        """Notes where each slot's next token goes, and gives the mask for that step."""
        self._slots = torch.arange(len(positions), device=positions.device)
        self._positions, self._longest = positions, int(positions.max()) + 1
        return torch.arange(self._longest, device=positions.device) <= positions.view(-1, 1, 1, 1)

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> Pair:
        all_keys, all_values = self._buffers[layer]
        all_keys[self._slots, :, self._positions] = keys[:, :, 0]
        all_values[self._slots, :, self._positions] = values[:, :, 0]
        return all_keys[: len(keys), :, : self._longest], all_values[
            : len(keys), :, : self._longest
        ]
