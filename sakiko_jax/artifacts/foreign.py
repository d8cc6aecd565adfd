"""Other tools' files for steering vectors. None of them can hold a gate."""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.errors import InputError, import_optional
from sakiko_jax.models.model import check_layer
from sakiko_jax.models.spec import Spec

Shifts = dict[int, Float[np.ndarray, " D"]]
"""What to add to each block's output."""

Notes = dict[str, str]
"""A direction's "verdict" and "caveat", where it has them, for whoever finds the file."""

_ARCHITECTURE = "controlvector"


def output_shifts(direction: Direction, spec: Spec) -> Shifts:
    """Restates a direction as additions to blocks' outputs, which is all that .gguf and .pt hold.

    A block's input is the output of the one before. Its MLP's output joins the residual stream
    times the residual multiplier, unless a norm comes between.

    Args:
      direction: Whose gate is ignored.
      spec: The architecture of the model that it is for.

    Returns:
      `[D]` by layer, with the budget folded in.

    Raises:
      InputError: If the direction does not fit the model, or no such additions equal it.
    """
    if direction.experts:
        raise InputError("The format cannot gate an edit on experts.")
    shifts = {}
    for layer, vector in direction.vectors.items():
        check_layer(layer, len(spec.blocks))
        block, shift = spec.blocks[layer], np.asarray(direction.budget * vector, np.float32)
        if len(vector) != block.width_at(direction.site):
            raise InputError(
                f"The direction has width {len(vector)}, which does not fit this model."
            )
        if direction.site == "resid_post":
            shifts[layer] = shift
        elif direction.site == "resid_pre" and layer:
            shifts[layer - 1] = shift
        elif direction.site == "mlp_out" and not block.post_norms:
            shifts[layer] = shift * np.float32(block.residual_multiplier)
        else:
            raise InputError(
                f"In this model, no shift of a block's output equals an edit at {direction.site} "
                f"of layer {layer}, and the format holds nothing else."
            )
    return shifts


def read_gguf(path: Path) -> Direction:
    """Reads a control vector of llama.cpp, which is added at `resid_post`.

    Raises:
      InputError: If the file holds a model instead, or the `gguf` extra is not installed.
    """
    reader = import_optional("gguf", "gguf").GGUFReader(path)
    if (kind := reader.fields["general.architecture"].contents()) != _ARCHITECTURE:
        raise InputError(f"it holds a {kind} model, not a control vector")
    vectors = {int(t.name.removeprefix("direction.")): np.array(t.data) for t in reader.tensors}
    fields = (reader.get_field(f"sakiko.{name}") for name in ("verdict", "caveat"))
    verdict, caveat = (field.contents() if field else "" for field in fields)
    return Direction(_without_zeros(vectors), "resid_post", verdict=verdict, caveat=caveat)


def gguf_bytes(shifts: Shifts, model_type: str, notes: Notes) -> bytes:
    """A control vector for llama.cpp.

    Args:
      shifts: By layer.
      model_type: From the model's config, for the file's hint.
      notes: Become the metadata `sakiko.verdict` and `sakiko.caveat`.

    Raises:
      InputError: If `shifts` has one for block 0, or the `gguf` extra is not installed.
    """
    if 0 in shifts:
        raise InputError("llama.cpp has no slot for a control vector after block 0.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vector.gguf"
        writer = import_optional("gguf", "gguf").GGUFWriter(path, _ARCHITECTURE)
        writer.add_string(f"{_ARCHITECTURE}.model_hint", model_type)
        writer.add_uint32(f"{_ARCHITECTURE}.layer_count", len(shifts))
        for name, text in notes.items():
            writer.add_string(f"sakiko.{name}", text)
        for layer, shift in sorted(shifts.items()):
            writer.add_tensor(f"direction.{layer}", shift)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes()


def read_svec(path: Path, site: str | None) -> Direction:
    """Reads the JSON of IBM's activation-steering library, as a direction at `site`.

    Raises:
      InputError: If `site` is None, since the file does not record one.
    """
    if not site:
        raise InputError("a .svec file does not record its site, so name one")
    stored = json.loads(path.read_bytes())["directions"]
    vectors = {int(layer): np.array(values, np.float32) for layer, values in stored.items()}
    return Direction(_without_zeros(vectors), site)


def lm_eval_bytes(shifts: Shifts, notes: Notes) -> bytes:
    """A .pt file of `shifts` for lm-evaluation-harness's `steered` model. It needs PyTorch.

    The harness takes every top-level key for a module's name, so the `notes` go inside each entry,
    as `sakiko_verdict` and `sakiko_caveat`. There it reads only the keys that it knows.
    """
    torch, buffer = import_optional("torch", "torch"), io.BytesIO()
    settings = {"steering_coefficient": 1.0, "action": "add", "head_index": None, "bias": None}
    settings |= {f"sakiko_{name}": text for name, text in notes.items()}
    hooks = {
        f"layers.{layer}": settings | {"steering_vector": torch.tensor(shift[None])}
        for layer, shift in shifts.items()
    }
    torch.save(hooks, buffer)
    return buffer.getvalue()


def _without_zeros(vectors: Shifts) -> Shifts:
    """Some tools list every layer, with zeros for those that they leave alone."""
    return {layer: vector for layer, vector in vectors.items() if vector.any()} or vectors
