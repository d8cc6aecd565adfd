"""A wave: the trees that the mesh works on at one time, and their forward pass."""

import functools
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import head, packing, tree_layer
from sakiko_jax.engine.batching import Batching, Sizes, power_of_two
from sakiko_jax.engine.chunking import Chunks
from sakiko_jax.engine.memory import return_freed_memory
from sakiko_jax.engine.packing import NodeBlocks, PackedTree, Resume
from sakiko_jax.engine.programs import Layout, fetch
from sakiko_jax.engine.request import Arms, Point, Row
from sakiko_jax.engine.tree import Ids
from sakiko_jax.engine.tree_layer import Work
from sakiko_jax.engine.walk import Streams, walk
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.mixers.contexts import TreeOptions
from sakiko_jax.models.mixers.interface import State
from sakiko_jax.models.model import Model

SelectNodes = Callable[[PackedTree], Sequence[Ids]]
"""Picks some nodes of a tree, as lists that may overlap."""

_LEAST_HEAD_BLOCK = 8


class ForwardPass(NamedTuple):
    """What `Wave.forward` gives. Beyond the output, it holds only what was asked for.

    Attributes:
      output: Of the last layer that ran, `[trees, arms, C, stream]`.
      inputs: By layer, in the same shape.
      states: By layer, as in `tree_layer.Result`, with a first axis of trees.
      captures: By point, what `read` made of its activations.
    """

    output: Streams
    inputs: dict[int, Streams]
    states: dict[int, State]
    captures: dict[Point, Any]


class Wave:
    """The trees that the mesh works on at one time. `waves` makes them.

    With `resume`, recurrent layers keep each row's memory at that point.

    Attributes:
      model: On the layout's mesh.
      layout: How trees and arms are spread over the devices.
      sizes: How work is cut up.
      trees: At most one for each of `layout.trees`.
      capacity: Of every tree, C.
      row_indices: Where the trees' rows stand in the request, tree after tree.
      nodes: The trees, on the devices.
      mixer_options: The faster routes that mixers may take here.
    """

    def __init__(
        self,
        model: Model,
        layout: Layout,
        sizes: Sizes,
        trees: list[PackedTree],
        resume: Resume | None = None,
    ) -> None:
        self._resume = resume
        self.model, self.layout, self.sizes, self.trees = model, layout, sizes, trees
        self.capacity = trees[0].capacity
        self.row_indices = [index for packed in trees for index in packed.row_indices]
        self.nodes = self.per_tree(lambda packed: packed.nodes)
        self._arms_in_turn = sizes.arms_in_turn(max(len(packed.tree.depth) for packed in trees))
        # Under `vmap`, one head's matmul is a batch again.
        by_head = sizes.by_head and self._arms_in_turn
        self.mixer_options = TreeOptions(sizes.cudnn, by_head, sizes.without_loops)

    def per_tree(self, make: Callable[[PackedTree], Any]) -> Any:
        """What `make` gives for each tree, on that tree's devices. Spare devices repeat one."""
        return self.layout.put_trees([make(packed) for packed in self.trees])

    def schedule(self, needed: SelectNodes, arms: int = 1, top: int | None = None) -> list[Work]:
        """Which nodes each layer computes: all of them, but for the outputs of the top layer.

        Args:
          needed: The nodes whose output from the top layer will be read.
          arms: How many will run together, which sets the size of a block.
          top: The highest layer to run. By default the model's last.

        Returns:
          The work of each layer from 0 to `top`.
        """
        blocks = self.model.spec.blocks[: None if top is None else top + 1]
        reaches = [block.mixer.reach for block in blocks]
        every = {
            reach: self._node_blocks(lambda packed: packed.tree.paths, arms, reach)
            for reach in dict.fromkeys(reaches)
        }
        recurrent = self.model.spec.recurrent_layers
        chunks = [self._chunks if layer in recurrent else None for layer in range(len(blocks))]
        *below, last = (
            Work(self.nodes, every[reach], every[reach], its_chunks)
            for reach, its_chunks in zip(reaches, chunks, strict=True)
        )
        return [*below, last._replace(outputs=self._node_blocks(needed, arms, reaches[-1]))]

    def arm_chunks(self, arms: int, cached: int = 0, slots: int = 0) -> list[range]:
        """Runs of arms that fit in memory together.

        Args:
          arms: How many there are.
          cached: As in `Sizes.arms`.
          slots: As in `Sizes.arms`.
        """
        size = self.sizes.arms(self.capacity, cached, slots) * self.layout.arms
        return [range(arms)[start : start + size] for start in range(0, arms, size)]

    def fill_devices(self, chunk: range) -> Ids:
        """The arms of a `chunk`, with repeats for any devices that it would leave idle."""
        return np.resize(chunk, -(-len(chunk) // self.layout.arms) * self.layout.arms)

    def forward(
        self,
        schedule: Sequence[Work],
        layers: range | None = None,
        stream: Streams | None = None,
        *,
        edited: tuple[Arms, range] | None = None,
        keep_inputs: Container[int] = (),
        keep_states: Container[int] = (),
        capture: Collection[Point] = (),
        read: Callable[[Streams], Any] | None = None,
        on_layer: Callable[[], None] | None = None,
    ) -> ForwardPass:
        """Takes the trees up through some layers.

        Args:
          schedule: From `schedule`.
          layers: Which to run. By default all that the schedule has.
          stream: The input of the first of them. By default the embeddings.
          edited: Some edits, and the chunk of their arms to run. By default nothing is edited.
          keep_inputs: The layers whose input to return.
          keep_states: The layers whose state to return.
          capture: The points at which to read activations.
          read: Brings those of one point to the host. By default it is `mean_at_prompt_ends`.
          on_layer: Called each time that the devices have finished a layer.

        Returns:
          The output, and what was asked for.
        """
        captures = {}

        def run_layer(layer: int, stream: Streams) -> tuple[Streams, State | None]:
            which, edits = self._edits(layer, *edited) if edited else ([], ())
            masks = self.per_tree(lambda packed: tuple(packed.edited[i] for i in which))
            settings = tree_layer.Settings(
                state_dtype=self.sizes.state_dtype,
                capture_sites=tuple(site for site, at in capture if at == layer),
                keep_state=layer in keep_states,
                mixer_options=self.mixer_options,
                arms_in_turn=self._arms_in_turn and stream.shape[1] > self.layout.arms,
            )
            spec, params = self.model.block(layer)
            result = tree_layer.forward(
                self.layout, spec, params, stream, schedule[layer], edits, masks, settings
            )
            for site, activations in result.activations.items():
                captures[site, layer] = (read or self.mean_at_prompt_ends)(activations)
            if on_layer:
                jax.block_until_ready(result.stream)
                on_layer()
            return result.stream, result.state

        layers = range(len(schedule)) if layers is None else layers
        trace = walk(run_layer, self._embed() if stream is None else stream, layers, keep_inputs)
        return ForwardPass(trace.output, trace.inputs, trace.kept, captures)

    def scorer(self, arms: int = 1) -> Callable[[Streams], Float[np.ndarray, "arms rows K"]]:
        """A function from the last layer's output to each candidate's mean log-probability.

        It lays the targets out once, in blocks that suit this many `arms`, for any number of calls.
        """

        def predictors(packed: PackedTree) -> Ids:
            return np.unique(np.concatenate(packed.predictors()))

        size = self._block_size(arms)
        least = max(_LEAST_HEAD_BLOCK, *(len(predictors(packed)) for packed in self.trees))
        while size % 2 == 0 and size // 2 >= least:  # Logits are costly padding.
            size //= 2
        to_score = self.per_tree(lambda p: (p.blocked(predictors(p), size), p.targets(size)))
        embedder = self.model.spec, self.model.embedder_params

        def scores(stream: Streams) -> Float[np.ndarray, "arms rows K"]:
            per_token = fetch(head.log_probabilities(self.layout, *embedder, stream, *to_score))
            means = [_candidate_means(packed, per_token[i]) for i, packed in enumerate(self.trees)]
            return check_overflow(np.concatenate(means, axis=1), self.model)

        return scores

    def mean_at_prompt_ends(
        self, activations: Streams, last: int = 1
    ) -> Float[np.ndarray, "arms rows D"]:
        """The mean `activations` of each prompt's `last` tokens, in the order of `row_indices`."""
        lengths = np.array([len(end) for packed in self.trees for end in packed.prompt_ends(last)])
        rows = power_of_two(max(len(packed.rows) for packed in self.trees))
        width = power_of_two(int(lengths.max()))

        def node_table(packed: PackedTree) -> np.ndarray:
            ends = [packing.padded(end, width, self.capacity) for end in packed.prompt_ends(last)]
            return np.resize(ends, (rows, width))

        sums = fetch(head.sum_over(self.layout, activations, self.per_tree(node_table)))
        by_tree = [sums[i, :, : len(packed.rows)] for i, packed in enumerate(self.trees)]
        return np.concatenate(by_tree, axis=1) / lengths[:, None]

    def at_every_token(self, activations: Streams) -> list[Float[np.ndarray, "arms tokens D"]]:
        """Each prompt's `activations`, in the order of `row_indices`."""
        return [
            by_node[:, packed.prompt_nodes(row)]
            for by_node, packed in zip(fetch(activations), self.trees, strict=False)
            for row in range(len(packed.rows))
        ]

    @functools.cached_property
    def _chunks(self) -> Chunks:
        return self.per_tree(lambda packed: packed.chunks(self.sizes.scan_chunk, self._resume))

    def _node_blocks(self, select: SelectNodes, arms: int, reach: int | None) -> NodeBlocks:
        size = self._block_size(1 if self._arms_in_turn else arms)
        return self.per_tree(lambda packed: packed.node_blocks(select(packed), size, reach))

    def _embed(self) -> Streams:
        return head.embed(self.layout, self.model.spec, self.model.embedder_params, self.nodes)

    def _edits(self, layer: int, arms: Arms, chunk: range) -> tuple[list[int], tuple[Edit, ...]]:
        """Which edits act on a layer, and those edits on the devices."""
        which, edits = arms.at(layer, np.tile(self.fill_devices(chunk), (self.layout.trees, 1)))
        return which, self.layout.put(edits, self.layout.by_arm)

    def _block_size(self, arms: int) -> int:
        on_device = min(-(-arms // self.layout.arms), self.sizes.arms(self.capacity))
        return self.sizes.block(self.capacity, on_device)


def waves(
    model: Model,
    rows: Sequence[Row],
    batching: Batching,
    arms: int = 0,
    resume: Resume | None = None,
) -> Iterator[Wave]:
    """Merges rows into trees, and hands them to the mesh as many at a time as it takes.

    Args:
      model: From `load`.
      rows: From `request.check_rows`.
      batching: Sizes that trade memory for speed.
      arms: How many will run. Zero for a pass with no edit.
      resume: For a pass that keeps states, where each row will be taken up again.

    Yields:
      Waves that between them hold each row once.
    """
    sizes = Sizes(batching, model.spec, model.dtype, model.mesh, keeps_states=bool(resume))
    along_arms, along_data, _ = model.mesh.devices.shape
    if arms > 1 and along_arms == 1 < along_data:
        # Rows that share one long prompt make few trees. Idle devices then take arms instead.
        per_tree = along_data // len(packing.group_rows(rows, model.spec, sizes, along_data))
        most = max(1, min(per_tree, arms))
        along_arms = max(n for n in range(1, most + 1) if along_data % n == 0)
        model = model.regrouped(along_arms) if along_arms > 1 else model
    layout = Layout(model.mesh, has_arms=arms > 0)
    for trees in packing.pack(rows, model.spec, sizes, layout.trees):
        return_freed_memory()
        yield Wave(model, layout, sizes, trees, resume)


def check_overflow(values: np.ndarray, model: Model) -> np.ndarray:
    """Returns the `values`. Raises InputError if one is not finite and the `model` is float16."""
    if model.dtype == np.float16 and not np.isfinite(values).all():
        raise InputError("The model overflowed in float16. Load it in bfloat16 or float32.")
    return values


def _candidate_means(
    packed: PackedTree, per_token: Float[np.ndarray, "arms tokens"]
) -> Float[np.ndarray, "arms R K"]:
    lengths = np.array([len(candidate) for candidate in packed.candidates()])
    sums = np.add.reduceat(per_token[:, : lengths.sum()], np.cumsum(lengths) - lengths, axis=1)
    return (sums / lengths).astype(np.float32).reshape(len(sums), len(packed.rows), -1)
