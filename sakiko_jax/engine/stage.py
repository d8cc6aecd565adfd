"""Some layers of a decoding step, with their caches.

Axis letters: S slots on a device, U lanes on a device.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from sakiko_jax.engine import decoding, lanes
from sakiko_jax.engine.memory import return_freed_memory
from sakiko_jax.engine.programs import MeshProgram
from sakiko_jax.engine.walk import Streams, walk
from sakiko_jax.engine.wave import Wave
from sakiko_jax.interventions import Edit
from sakiko_jax.models.mixers.contexts import Lanes
from sakiko_jax.models.mixers.interface import State

EditsAt = Callable[[int], tuple[tuple[Edit, ...], tuple[Any, ...]]]
"""From a layer, its edits and their masks, by lane and on the devices."""


class Stage:
    """Consecutive layers that have the same slots and lanes.

    Args:
      wave: Holds the prompts.
      prompt_states: Of these layers alone, over the wave's trees.
      shape: Of the caches on a device: arms, S, and room for so many tokens.
    """

    def __init__(
        self, wave: Wave, prompt_states: Mapping[int, State], shape: tuple[int, int, int]
    ) -> None:
        self._wave, self._prompt_states = wave, prompt_states
        self._caches = {
            layer: decoding.empty_cache(wave.layout, wave.model.spec.blocks[layer], state, shape)
            for layer, state in prompt_states.items()
        }
        self._recurrent = prompt_states.keys() & wave.model.spec.recurrent_layers
        self._located: tuple[bytes, Any] = b"", None

    def forward(
        self,
        stream: Streams,
        assigned: Lanes,
        ends: Int[np.ndarray, "3 trees devices S"],
        edits_at: EditsAt = lambda _: ((), ()),
    ) -> Streams:
        """Takes each lane's token through the layers, and writes its state into the caches.

        Args:
          stream: The first layer's input, `[trees, arms, U, stream]`.
          assigned: From `lanes.assign`.
          ends: The node of each slot's last prompt token, its parent, and the slot's row if its
            reply begins at this step, or else -1.
          edits_at: By default nothing is edited.

        Returns:
          The last layer's output.
        """
        wave, layout = self._wave, self._wave.layout
        last, before_last = (lanes.by_lane(nodes, assigned.slot) for nodes in ends[:2])
        if (key := last.tobytes()) != self._located[0]:
            prompts = lanes.locate(wave.trees, last, before_last)
            self._located = key, layout.put(prompts, layout.by_arm)
        where = wave.nodes, self._located[1], layout.put(assigned, layout.by_arm)
        if self._recurrent and (ends[2] >= 0).any():
            self._start_replies(
                np.broadcast_to(ends[2], (layout.trees, layout.arms, ends.shape[3]))
            )

        def run_layer(layer: int, stream: Streams) -> tuple[Streams, None]:
            states = self._prompt_states[layer], self._caches[layer]
            arguments = *wave.model.block(layer), stream, *states, *where, *edits_at(layer)
            stream, self._caches[layer] = decoding.forward(layout, *arguments, wave.mixer_options)
            return stream, None

        return walk(run_layer, stream, self._caches).output

    def set_room(self, room: int) -> None:
        """Makes each slot hold `room` tokens."""
        self._change_caches(sorted(self._caches.keys() - self._recurrent), decoding.with_room, room)

    def keep_slots(self, slots: Int[np.ndarray, "trees fewer"]) -> None:
        """Drops all but these `slots`."""
        layout = self._wave.layout
        kept = layout.put(slots.astype(np.int32), layout.by_tree)
        self._change_caches(self._caches, decoding.keep_slots, kept)

    def _start_replies(self, rows: Int[np.ndarray, "trees devices S"]) -> None:
        layout = self._wave.layout
        on_devices = layout.put(rows, layout.by_arm)
        for layer in sorted(self._recurrent):
            states = self._prompt_states[layer], self._caches[layer]
            self._caches[layer] = decoding.start_replies(layout, *states, on_devices)

    def _change_caches(self, layers: Iterable[int], change: MeshProgram, argument: Any) -> None:
        """A layer at a time, so that the old caches and the new never all exist together."""
        for layer in layers:
            changed = change(self._wave.layout, self._caches[layer], argument)
            self._caches[layer] = jax.block_until_ready(changed)
        return_freed_memory()
