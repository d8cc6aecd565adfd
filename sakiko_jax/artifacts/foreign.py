"""Other tools' vector files. They add to a block's output, and none can carry a router."""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.errors import InputError, optional
from sakiko_jax.models.model import check_layer
from sakiko_jax.models.spec import Spec

Shifts = dict[int, Float[np.ndarray, " D"]]
"""What to add to each block's output."""

_ARCHITECTURE = "controlvector"


def shifts(direction: Direction, spec: Spec) -> Shifts:
    """The same edit at `resid_post`, where there is one."""
    if direction.experts:
        raise InputError("The format cannot gate an edit on experts.")
    found = {}
    for layer, vector in direction.vectors.items():
        check_layer(layer, len(spec.blocks))
        block, shift = spec.blocks[layer], np.asarray(direction.budget * vector, np.float32)
        if len(vector) != block.width_at(direction.site):
            raise InputError(
                f"The direction has width {len(vector)}, which does not fit this model."
            )
        if direction.site == "resid_post":
            found[layer] = shift
        elif direction.site == "resid_pre" and layer:
            found[layer - 1] = shift
        elif direction.site == "mlp_out" and not block.post_norms:
            found[layer] = shift * np.float32(block.residual_multiplier)
        else:
            raise InputError(
                f"In this model, no shift of a block's output equals an edit at {direction.site} "
                f"of layer {layer}, and the format holds nothing else."
            )
    return found


def read_gguf(path: Path) -> Direction:
    reader = optional("gguf", "gguf").GGUFReader(path)
    if (kind := reader.fields["general.architecture"].contents()) != _ARCHITECTURE:
        raise InputError(f"it holds a {kind} model, not a control vector")
    vectors = {int(t.name.removeprefix("direction.")): np.array(t.data) for t in reader.tensors}
    return Direction(_without_zeros(vectors), "resid_post")


def gguf_bytes(added: Shifts, model_type: str) -> bytes:
    if 0 in added:
        raise InputError("llama.cpp has no slot for a control vector after block 0.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vector.gguf"
        writer = optional("gguf", "gguf").GGUFWriter(path, _ARCHITECTURE)
        writer.add_string(f"{_ARCHITECTURE}.model_hint", model_type)
        writer.add_uint32(f"{_ARCHITECTURE}.layer_count", len(added))
        for layer, shift in sorted(added.items()):
            writer.add_tensor(f"direction.{layer}", shift)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()


def read_svec(path: Path, site: str | None) -> Direction:
    if not site:
        raise InputError("a .svec file does not record its site, so name one")
    stored = json.loads(path.read_bytes())["directions"]
    vectors = {int(layer): np.array(values, np.float32) for layer, values in stored.items()}
    return Direction(_without_zeros(vectors), site)


def lm_eval_bytes(added: Shifts) -> bytes:
    """For lm-evaluation-harness's `steered` model, which reads it with PyTorch."""
    torch, buffer = optional("torch", "torch"), io.BytesIO()
    fixed = {"steering_coefficient": 1.0, "action": "add", "head_index": None, "bias": None}
    hooks = {
        f"layers.{layer}": fixed | {"steering_vector": torch.tensor(shift[None])}
        for layer, shift in added.items()
    }
    torch.save(hooks, buffer)
    return buffer.getvalue()


def _without_zeros(vectors: Shifts) -> Shifts:
    """Some tools list every layer, with zeros for those that they leave alone."""
    return {layer: vector for layer, vector in vectors.items() if vector.any()} or vectors
