"""A loaded model, and its plain forward pass."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from sakiko_jax import interventions
from sakiko_jax.errors import InputError, expect
from sakiko_jax.models.decoder import Block, Embedder, edit_hook
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec, Spec


class Checkpoint(NamedTuple):
    """Where a model's files are.

    Attributes:
      folder: Holds its config and weights.
      adapter: Holds a LoRA that changes those weights, if there is one.
    """

    folder: Path
    adapter: Path | None = None

    @property
    def tokenizer_folder(self) -> Path:
        """A fine-tune that brings a tokenizer may have changed its tokens or its template."""
        has_own = self.adapter and (self.adapter / "tokenizer_config.json").exists()
        return self.adapter if self.adapter and has_own else self.folder


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["params"],
    meta_fields=["spec", "name", "folder", "mesh", "adapter"],
)
@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A decoder and its weights, from `load`. It is a pytree whose leaves are the weights.

    Attributes:
      params: "ends" has the parameters of `decoder.Embedder`, which is at both ends of the stack,
        and "blocks" a list of those of each `decoder.Block`. Users' code that changes weights
        relies on these keys, and a plan hashes such weights in the order of these leaves.
      spec: The architecture.
      name: The hub name or folder that `load` was given.
      folder: Where its files are.
      mesh: The devices that hold the weights, along (arms, data, model).
      adapter: The folder of the LoRA that was merged into them, if any. `folder` is its base's.
    """

    params: dict = dataclasses.field(repr=False)
    spec: Spec = dataclasses.field(repr=False)
    name: str
    folder: str
    mesh: jax.sharding.Mesh
    adapter: str = ""

    @property
    def checkpoint(self) -> Checkpoint:
        """Where its files are."""
        return Checkpoint(Path(self.folder), Path(self.adapter) if self.adapter else None)

    @property
    def embedder_params(self) -> dict:
        """The parameters of the embedding, the final norm and the output head."""
        return self.params["ends"]

    @property
    def layers(self) -> int:
        """How many blocks it has."""
        return len(self.spec.blocks)

    @property
    def width(self) -> int:
        """The width of its residual stream."""
        return self.spec.width

    @property
    def dtype(self) -> np.dtype:
        """The dtype of its matrices."""
        return self.embedder_params["embedding"].dtype

    @property
    def tokenizer(self) -> Any:
        """The Hugging Face tokenizer, loaded on first use."""
        return load_tokenizer(str(self.checkpoint.tokenizer_folder))

    @property
    def end_tokens(self) -> list[int]:
        """The tokens that end a reply."""
        return read_end_tokens(self.checkpoint)

    def regrouped(self, arms: int) -> "Model":
        """The same weights on the same devices, with this many of them along the arms axis."""
        devices = self.mesh.devices
        mesh = jax.sharding.Mesh(devices.reshape(arms, -1, devices.shape[-1]), self.mesh.axis_names)

        def moved(x: Any) -> Array:
            parts = [shard.data for shard in x.addressable_shards]
            sharding = jax.NamedSharding(mesh, x.sharding.spec)
            return jax.make_array_from_single_device_arrays(x.shape, sharding, parts)

        return dataclasses.replace(self, params=jax.tree.map(moved, self.params), mesh=mesh)

    def block(self, layer: int) -> tuple[BlockSpec, dict]:
        """The spec and the parameters of the block at `layer`."""
        return self.spec.blocks[layer], self.params["blocks"][layer]


def read_end_tokens(checkpoint: Checkpoint) -> list[int]:
    """The tokens that end a reply: those that the configs list, and the tokenizer's own.

    A chat model may list them only in its generation config, and a fine-tune may name its end of
    turn only in its tokenizer.

    Raises:
      InputError: If one of the `checkpoint`'s configs is damaged.
    """
    listed, folder = _listed_end_tokens(checkpoint.folder), checkpoint.tokenizer_folder
    own = None
    if (folder / "tokenizer_config.json").exists():
        with contextlib.suppress(InputError):  # Token ids alone need no tokenizer.
            own = load_tokenizer(str(folder)).eos_token_id
    return listed if own is None or own in listed else [*listed, own]


def _listed_end_tokens(folder: Path) -> list[int]:
    for path in (folder / name for name in ("generation_config.json", "config.json")):
        try:
            listed = json.loads(path.read_bytes()).get("eos_token_id") if path.exists() else None
        except (ValueError, AttributeError) as error:
            raise InputError(f"{path} is not a whole config ({error}). Copy it again.") from error
        if listed is not None:
            return np.ravel(listed).tolist()
    return []


@functools.cache
def load_tokenizer(folder: str) -> Any:
    """The Hugging Face tokenizer in `folder`. Raises InputError if there is no usable one."""
    # Or it warns that models are not available without PyTorch, which is untrue here.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    from transformers import AutoTokenizer  # Seconds to import, and only text needs it.

    try:
        return AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} has no usable tokenizer: {error}") from error


def check_model(model: object) -> None:
    """Raises InputError unless the `model` is one that `load` gave."""
    wanted = 'a model from `sj.load`, such as sj.load("ibm-granite/granite-4.0-350m")'
    expect(isinstance(model, Model), wanted, model)


def check_layer(layer: int, layers: int) -> None:
    """Raises InputError unless `layer` is a whole number from 0 to `layers` - 1."""
    if not isinstance(layer, int | np.integer) or not 0 <= layer < layers:
        raise InputError(f"Layer {layer} is out of range: the model has layers 0 to {layers - 1}.")


def check_point(site: str, layer: int, spec: Spec) -> None:
    """Checks that a model has a place to edit or to read.

    Args:
      site: Where in the block.
      layer: Which block.
      spec: The model's architecture.

    Raises:
      InputError: If the site or the layer does not exist, or that layer lacks that site.
    """
    interventions.check_site(site)
    check_layer(layer, len(spec.blocks))
    if site not in spec.blocks[layer].sites:
        having = [str(i) for i, block in enumerate(spec.blocks) if site in block.sites]
        raise InputError(
            f"Layer {layer} has no {site}: this model's layers are each a mixer or an MLP. "
            f"Use resid_post, or one of the layers {', '.join(having)}."
        )


def check_experts(experts: Sequence[int], site: str, count: int) -> None:
    """Checks that an edit can be limited to the tokens that go to some experts.

    Args:
      experts: Those that the edit names, if any.
      site: Where it acts.
      count: How many experts its layer has.

    Raises:
      InputError: If an expert does not exist, or the site comes before the router.
    """
    if outside := [expert for expert in experts if not 0 <= expert < count]:
        raise InputError(f"Expert {outside[0]} is out of range: the layer has {count} experts.")
    if experts and site not in ("mlp_out", "resid_post"):
        raise InputError("Routing is known only at mlp_out and resid_post, so gate the edit there.")


def check_edit(edit: interventions.Edit, spec: Spec) -> None:
    """Raises InputError unless the model `spec` has the site and experts that `edit` names."""
    check_point(edit.site, edit.layer, spec)
    experts = spec.blocks[edit.layer].experts
    check_experts(edit.experts, edit.site, experts.count if experts else 0)


def forward(
    model: Model, tokens: Int[ArrayLike, "... T"], edit: interventions.Edits = None
) -> Float[Array, "... T V"]:
    """Logits from one ordinary causal pass. Pure: it works under `jit`, `vmap` and `grad`.

    It shares nothing between sequences, so `score` and `generate` are faster at what they do.

    Args:
      model: From `load`.
      tokens: Token ids, `[..., T]`.
      edit: An `Edit`, or several that apply in order. Each holds one arm, and its positions are
        "all" or a mask that broadcasts to `tokens`.

    Returns:
      The logits of each next token, `[..., T, vocabulary]`, in float32.

    Raises:
      InputError: If an edit does not fit the model, has an arm axis, or has other positions.

    Examples:
      >>> import jax
      >>> import numpy as np
      >>> import sakiko_jax as sj
      >>> jax.jit(sj.forward)(model, np.array([[3, 4, 5]])).shape
      (1, 3, 32)
    """
    check_model(model)
    edits = interventions.as_edits(edit)
    for each in edits:
        check_edit(each, model.spec)
    dtype = tokens.dtype if isinstance(tokens, jax.Array) else np.asarray(tokens).dtype
    expect(dtype.kind in "iu", "an array of token ids, which are whole numbers", tokens)
    ids = jnp.asarray(tokens)
    masks = {
        i: jnp.broadcast_to(jnp.asarray(each.positions), ids.shape)
        for i, each in enumerate(edits)
        if not isinstance(each.positions, str)
    }

    def sequence(row: Int[Array, " T"], row_masks: dict[int, Array]) -> Float[Array, "T V"]:
        row_edits = [
            dataclasses.replace(each, positions=row_masks.get(i, each.positions))
            for i, each in enumerate(edits)
        ]
        embedder = Embedder(model.spec).bind({"params": model.embedder_params})
        stream, is_long = embedder.embed(row), len(row) > model.spec.short_length
        positions = Positions(jnp.arange(len(row)), jnp.full(len(row), is_long))
        for layer, spec in enumerate(model.spec.blocks):
            block = Block(spec).bind({"params": model.params["blocks"][layer]})
            stream = block.over_sequence(stream, positions, edit_hook(row_edits, layer))
        return embedder.logits(stream)

    batched = sequence
    for _ in range(ids.ndim - 1):
        batched = jax.vmap(batched)
    return batched(ids, masks)
