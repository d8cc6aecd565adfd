"""Reads the files of Gemma Scope 1 and 2, SAELens, sparsify and dictionary_learning."""

import json
import os
import pickle
import tokenize
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from sakiko_jax.errors import InputError, import_optional
from sakiko_jax.home import user_path
from sakiko_jax.lfs import refuse_pointer
from sakiko_jax.ranges import whole
from sakiko_jax.sae.autoencoder import Autoencoder
from sakiko_jax.sae.training_point import is_transcoder, training_point

# By lower-case name. A reader pops what it uses, so that what it leaves can be refused.
_Tensors = dict[str, np.ndarray]

_SPARSIFY_FLAGS = "transcode", "skip_connection", "signed"


def load(path: str | os.PathLike) -> Autoencoder:
    """Reads a sparse autoencoder that another library saved. The file's name says which library.

    | File | Library | Also read, beside it |
    |---|---|---|
    | `params.npz`, `params.safetensors` | Gemma Scope 1 and 2 | |
    | `sae_weights.safetensors` | SAELens: standard, JumpReLU or TopK | `cfg.json` |
    | `sae.safetensors` | sparsify: TopK | `cfg.json` |
    | `ae.pt`, which needs torch | dictionary_learning: BatchTopK | `config.json` |

    Args:
      path: The weights file, under the name that its library gave it, or that file's folder.

    Returns:
      The autoencoder, with NumPy arrays in float32.

    Raises:
      InputError: If there is no such file, it is damaged, or it has a setting or a tensor that
        would change the encoding in a way that `Autoencoder` cannot express.
    """
    file = _weights_file(path)
    try:
        if is_transcoder(file):
            raise InputError("it is a transcoder, which does not reconstruct what it reads")
        tensors = {name.lower(): np.asarray(x, np.float32) for name, x in _tensors(file).items()}
        autoencoder = _READERS[file.name](tensors, file.parent)
        _check(autoencoder, unread=[name for name in tensors if name != "k"])
    except KeyError as error:
        raise InputError(f"{file}: {error} is missing.") from error
    except (
        OSError,
        ValueError,
        EOFError,
        RuntimeError,
        TypeError,
        AttributeError,
        zipfile.BadZipFile,
        zlib.error,
        tokenize.TokenError,  # From the header of an array in a .npz file.
        pickle.UnpicklingError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(f"{file}: {str(error).rstrip('.')}.") from error
    return autoencoder


def check_training_point(path: str | os.PathLike, layer: int) -> None:
    """Raises InputError if the SAE at `path` is named for another point than `layer`'s output.

    `load` must have accepted it. Files that name no point pass.
    """
    point = training_point(_weights_file(path))
    if point and (point.site != "resid_post" or point.layer not in (None, layer)):
        where = f"resid_post of layer {point.layer}" if point.site == "resid_post" else point.site
        raise InputError(
            f"The SAE {path} was trained on {where}, and would be given resid_post of layer "
            f"{layer}. Its latents would mean nothing there. Use an SAE of that block's output."
        )


def _weights_file(path: str | os.PathLike) -> Path:
    given = user_path(path)
    candidates = [given, *(given / name for name in _READERS)]
    file = next((file for file in candidates if file.is_file() and file.name in _READERS), None)
    if not file:
        raise InputError(
            f"{path} is no known kind of SAE: it is not, and has no, {', '.join(_READERS)}."
        )
    refuse_pointer(file)
    return file


def _tensors(file: Path) -> dict[str, Any]:
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            return dict(arrays)
    if file.suffix == ".pt":
        stored = import_optional("torch", "torch").load(file, map_location="cpu", weights_only=True)
        return {name: tensor.float().numpy() for name, tensor in stored.items()}
    with safetensors.safe_open(file, "numpy") as opened:
        return {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118


def _settings(folder: Path, **allowed: tuple) -> dict[str, Any]:
    """Reads `cfg.json`. A key of `allowed` must be absent or have one of the values given."""
    settings = json.loads((folder / "cfg.json").read_bytes())
    for key, values in allowed.items():
        if settings.get(key, values[0]) not in values:
            raise InputError(f"{key} = {settings[key]!r} is not supported")
    return settings


def _gemma_scope(tensors: _Tensors, _: Path) -> Autoencoder:
    parts: Any = {
        name: tensors.pop(name) for name in ("w_enc", "b_enc", "threshold", "w_dec", "b_dec")
    }
    return Autoencoder(np.zeros_like(parts["b_dec"]), **parts)


def _sae_lens(tensors: _Tensors, folder: Path) -> Autoencoder:
    settings = _settings(
        folder,
        architecture=("standard", "jumprelu", "topk"),
        normalize_activations=("none", None, False),
        reshape_activations=("none",),
        activation_fn_str=("relu", "topk"),
        activation_fn=("relu", "topk"),
    )
    options = settings.get("activation_fn_kwargs") or {}
    if options.get("signed"):
        raise InputError("a TopK that keeps negative latents is not supported")
    w_enc, b_enc, w_dec, b_dec = (tensors.pop(n) for n in ("w_enc", "b_enc", "w_dec", "b_dec"))
    kind, k = settings.get("architecture"), 0
    threshold = tensors.pop("threshold") if kind == "jumprelu" else np.zeros_like(b_enc)
    if "topk" in (kind, settings.get("activation_fn_str"), settings.get("activation_fn")):
        k = settings.get("k") or options["k"]
    if kind == "topk" and settings.get("rescale_acts_by_decoder_norm"):
        norms = np.linalg.norm(w_dec, axis=1)
        w_enc, b_enc, w_dec = w_enc * norms, b_enc * norms, w_dec / norms[:, None]
    if np.all(tensors.get("scaling_factor", 0) == 1):  # Any other factor is left, and refused.
        del tensors["scaling_factor"]
    centre = b_dec * bool(settings.get("apply_b_dec_to_input", True))
    return Autoencoder(centre, w_enc, b_enc, threshold, w_dec, b_dec, k)


def _sparsify(tensors: _Tensors, folder: Path) -> Autoencoder:
    settings = _settings(folder, activation=("topk",), **dict.fromkeys(_SPARSIFY_FLAGS, (False,)))
    encoder, b_enc, w_dec, b_dec = (
        tensors.pop(n) for n in ("encoder.weight", "encoder.bias", "w_dec", "b_dec")
    )
    return Autoencoder(b_dec, encoder.T, b_enc, np.zeros_like(b_enc), w_dec, b_dec, settings["k"])


def _dictionary_learning(tensors: _Tensors, folder: Path) -> Autoencoder:
    names = "encoder.weight", "encoder.bias", "decoder.weight", "b_dec", "threshold"
    encoder, b_enc, decoder, b_dec, threshold = (tensors.pop(name) for name in names)
    kind = json.loads((folder / "config.json").read_bytes())["trainer"]["dict_class"]
    if kind != "BatchTopKSAE":
        raise InputError(f"dict_class = {kind!r} is not supported")
    return Autoencoder(b_dec, encoder.T, b_enc, np.full_like(b_enc, threshold), decoder.T, b_dec)


_READERS: dict[str, Callable[[_Tensors, Path], Autoencoder]] = {
    "params.npz": _gemma_scope,
    "params.safetensors": _gemma_scope,
    "sae_weights.safetensors": _sae_lens,
    "sae.safetensors": _sparsify,
    "ae.pt": _dictionary_learning,
}


def _check(autoencoder: Autoencoder, unread: list[str]) -> None:
    if unread:
        raise InputError(f"it is of an unknown kind, with the tensor {unread[0]}")
    width, latents = autoencoder.b_dec.size, autoencoder.b_enc.size
    shapes = {"w_enc": (width, latents), "w_dec": (latents, width), "b_dec": (width,)}
    shapes |= dict.fromkeys(("b_enc", "threshold"), (latents,))
    for name, expected in shapes.items():
        if (array := getattr(autoencoder, name)).shape != expected:
            raise InputError(f"{name} has shape {array.shape}, not {expected}")
        # An infinite threshold only switches its latent off.
        if np.isnan(array).any() or (name != "threshold" and np.isinf(array).any()):
            raise InputError(f"{name} holds numbers that are not finite")
    whole(0, latents).check("k", autoencoder.k)
