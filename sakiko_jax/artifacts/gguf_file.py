"""Control vectors in llama.cpp's GGUF format: a tensor `direction.N` for each layer N."""

import re
import tempfile
from pathlib import Path

import numpy as np

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.artifacts.foreign import Notes, Shifts, without_zeros
from sakiko_jax.errors import InputError, import_optional

_ARCHITECTURE = "controlvector"
# GLP files keep llama.cpp's tensors, and state another operation or site under `glp.`.
_GLP_SITES = {
    "residual_stream_post_layer": "resid_post",
    "ffn_out_pre_residual": "mlp_out",
    "attn_out_pre_residual": "attn_out",
}
# Where llama.cpp's name for an architecture is not just transformers' without the underscores.
_ALSO_CALLED = {
    "mistral": ("llama",),
    "mixtral": ("llama",),
    "granitemoehybrid": ("granite", "granitehybrid"),
}


def read(path: Path) -> Direction:
    """Reads a control vector, which is added at `resid_post` unless the file names another site.

    Raises:
      InputError: If the file holds a model or a projection, or the `gguf` extra is not installed.
    """
    reader = import_optional("gguf", "gguf").GGUFReader(path)

    def field(name: str, default: object = "") -> str:
        return str(reader.fields[name].contents() if name in reader.fields else default)

    if (kind := reader.fields["general.architecture"].contents()) != _ARCHITECTURE:
        raise InputError(f"it holds a {kind} model, not a control vector")
    hook = field("glp.hook_point", "residual_stream_post_layer")
    if hook not in _GLP_SITES:
        raise InputError(f"it is for the hook {hook!r}, which is none of {', '.join(_GLP_SITES)}")
    if (mode := field("glp.mode", "add")) != "add":
        raise InputError(
            f"its operation is {mode!r} at {_GLP_SITES[hook]}, and a Direction can only add. To "
            'project its vectors out, give each to `sj.Edit("ablate", ...)`'
        )
    if others := [t for t in reader.tensors if t.data.dtype.kind != "f"]:
        raise InputError(f"its tensor {others[0].name} is {others[0].tensor_type.name}, not F32")
    vectors = {int(t.name.removeprefix("direction.")): np.array(t.data) for t in reader.tensors}
    scale = np.float32(field("glp.alpha_default", 1))
    return Direction(
        without_zeros({layer: scale * vector for layer, vector in vectors.items()}),
        _GLP_SITES[hook],
        verdict=field("sakiko.verdict"),
        caveat=field("sakiko.caveat"),
        family=field(f"{_ARCHITECTURE}.model_hint"),
    )


def to_bytes(shifts: Shifts, model_type: str, notes: Notes) -> bytes:
    """A control vector for llama.cpp.

    Args:
      shifts: By layer.
      model_type: From the model's config, for the file's hint.
      notes: Become the metadata `sakiko.verdict` and `sakiko.caveat`.

    Raises:
      InputError: If `shifts` has one for block 0, or the `gguf` extra is not installed.
    """
    if 0 in shifts:
        raise InputError(
            "llama.cpp has no slot for a control vector after block 0. To leave that one out, name "
            "the other layers, as in `--layer 1-20` or `load_direction(path, layer=range(1, 21))`."
        )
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


def names_family(hint: str, model_type: str) -> bool:
    """Whether a file's `hint` is transformers' or llama.cpp's name for this `model_type`.

    >>> names_family("gemma3", "gemma3_text"), names_family("gemma2", "llama")
    (True, False)
    """
    plain_hint, plain_type = (re.sub("_text$|[-_]", "", x.lower()) for x in (hint, model_type))
    return plain_hint in (plain_type, *_ALSO_CALLED.get(plain_type, ()))
