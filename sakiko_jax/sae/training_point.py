"""Where in a model an autoencoder was trained, as far as the files of its library say."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple


class TrainingPoint(NamedTuple):
    """What an autoencoder reads.

    Attributes:
      site: "resid_post" for a block's output, and otherwise its library's own name for the place.
      layer: The block; None if that name has none.
    """

    site: str
    layer: int | None


# The ways to name a block's output: TransformerLens, sparsify, Gemma Scope 2, dictionary_learning.
_OUTPUT = re.compile(r"blocks\.\d+\.hook_resid_post|[\w.]*layers\.\d+(\.output)?|resid_post.*")
_INPUT = re.compile(r"blocks\.[1-9]\d*\.hook_resid_pre")
_OUTPUT_KEYS = "hook_name_out", "hook_point_out", "out_hook_point", "hf_hook_point_out"
# Gemma Scope 1 has no config, but the names of its repositories and folders say both.
_GEMMA_SCOPE = re.compile(r"gemma-scope-\d+b-(?:pt|it)-([a-z]+)")


def is_transcoder(file: Path) -> bool:
    """Whether the weights in `file` reconstruct another site than the one that they read."""
    settings, repository = _settings(file), _GEMMA_SCOPE.search(file.absolute().as_posix())
    flagged = any(settings.get(key) for key in (*_OUTPUT_KEYS, "is_transcoder"))
    return flagged or bool(repository and repository[1] == "transcoders")


def training_point(file: Path) -> TrainingPoint | None:
    """The point that is named for the weights in `file`; None if nothing names one."""
    settings, path = _settings(file), file.absolute()
    keys = "hook_name", "hook_point", "hf_hook_point_in", "submodule_name"
    name = next((str(settings[key]) for key in keys if settings.get(key)), "")
    if not name and re.fullmatch(r"[\w.]*layers\.\d+[\w.]*", path.parent.name):
        name = path.parent.name  # sparsify names each folder after its module.
    if not name and (repository := _GEMMA_SCOPE.search(path.as_posix())):
        layers = re.findall(r"/layer_(\d+)/", path.as_posix())
        is_residual = repository[1] == "res" and layers
        return TrainingPoint("resid_post" if is_residual else repository[0], _last(layers))
    if not name:
        return None
    layer = _last(re.findall(r"(?:blocks\.|layers\.|layer_)(\d+)", name))
    if layer and _INPUT.fullmatch(name):
        return TrainingPoint("resid_post", layer - 1)
    return TrainingPoint("resid_post" if _OUTPUT.fullmatch(name) else name, layer)


def _last(numbers: list[str]) -> int | None:
    return int(numbers[-1]) if numbers else None


def _settings(file: Path) -> dict[str, Any]:
    """The config beside the weights, with the sections in which libraries nest these keys."""
    configs = (file.with_name(name) for name in ("cfg.json", "config.json"))
    settings: Any = next((json.loads(path.read_bytes()) for path in configs if path.exists()), {})
    return settings | (settings.get("metadata") or {}) | (settings.get("trainer") or {})
