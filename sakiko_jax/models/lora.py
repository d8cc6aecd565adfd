"""A LoRA adapter as peft saves it, merged into its base's tensors while they are read."""

import dataclasses
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sakiko_jax.errors import InputError
from sakiko_jax.models.spec import Spec
from sakiko_jax.models.tensors import Tensors, is_outside_decoder, names_in

SETTINGS, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"

# Settings that are read here, or that the tensors show, or that matter only in training.
_UNDERSTOOD = frozenset(
    """peft_type base_model_name_or_path revision lora_alpha alpha_pattern use_rslora use_dora
    init_lora_weights r rank_pattern target_modules exclude_modules modules_to_save bias
    layers_to_transform layers_pattern ensure_weight_tying task_type auto_mapping peft_version
    inference_mode lora_dropout eva_config megatron_core qalora_group_size
    runtime_config""".split()  # noqa: SIM905
)
# Any other start takes a part out of the base's weights, and the folder does not hold that part.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_EMBEDDINGS = ("embed_tokens", "embeddings")


def read_settings(folder: Path) -> dict[str, Any]:
    """The settings of the adapter in `folder`. Raises InputError unless it can be merged."""
    path = folder / SETTINGS
    try:
        settings = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is not a whole config ({error}). Copy it again.") from error
    unknown = [name for name, value in settings.items() if value and name not in _UNDERSTOOD]
    if (start := settings.get("init_lora_weights", True)) not in _PLAIN_STARTS:
        unknown = [f"init_lora_weights={start!r}"]
    if (kind := settings.get("peft_type")) != "LORA":
        unknown = [f"peft_type={kind!r}"]
    if unknown:
        raise InputError(
            f"{path}: an adapter with {', '.join(unknown)} is not supported. Merge it into its "
            "base with peft's `merge_and_unload`, and load what `save_pretrained` then writes."
        )
    if not settings.get("base_model_name_or_path"):
        raise InputError(f"{path} does not name its base. Set base_model_name_or_path in it.")
    return settings


class Adapter:
    """The LoRA in a folder.

    Raises:
      InputError: If its files are missing or damaged, or it cannot be merged.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._settings = folder, read_settings(folder)
        self._tensors = Tensors({folder / WEIGHTS: names_in(folder / WEIGHTS)})
        # Beside a module that it trained whole, peft may save the base's own.
        trained = (name for name in self._tensors if ".original_module." not in name)
        self._names = {_key(name): name for name in trained if not is_outside_decoder(name)}

    def adapted(self, spec: Spec) -> Spec:
        """The base's `spec`, with any tokens that were added, and its head untied if need be."""
        ends = [key for key in self._names if key.partition(".")[0] in (*_EMBEDDINGS, "lm_head")]
        whole = [self._names[key] for key in ends if key.count(".") == 1 and key.endswith("weight")]
        vocab = self._tensors.shape(whole[0])[0] if whole else spec.vocab
        return dataclasses.replace(spec, vocab=vocab, tied_head=spec.tied_head and not ends)

    def merged(self, name: str, read_base: Callable[[], np.ndarray]) -> np.ndarray:
        """The base's tensor of this `name`, from `read_base`, as the adapter changes it."""
        module, _, kind = _key(name).rpartition(".")
        stored = read_base()
        if (whole := self._read(_key(name))) is not None:
            stored = whole
        if kind != "weight":
            return stored
        is_embedding = module in _EMBEDDINGS
        ending = "lora_embedding_{}" if is_embedding else "lora_{}.weight"
        down, up = (self._read(f"{module}.{ending.format(x)}") for x in "AB")
        if down is None and up is None:
            return stored
        sides = stored.shape[::-1] if is_embedding else stored.shape
        if down is None or up is None or (len(up), down.shape[-1]) != sides:
            raise InputError(
                f"{self._folder}: the adapter's {module} does not fit the base's, which has shape "
                f"{stored.shape}. Check base_model_name_or_path in {SETTINGS}."
            )
        update = self._scale(self._names[f"{module}.{ending.format('A')}"], len(down)) * up @ down
        weight = stored.astype(np.float32) + (update.T if is_embedding else update)
        lengths = None if is_embedding else self._read(f"{module}.lora_magnitude_vector")
        if lengths is not None:  # DoRA.
            weight *= (lengths / np.linalg.norm(weight, axis=1))[:, None]
        return weight

    def refuse_unread(self) -> None:
        """Raises InputError if any of its tensors was not merged into the decoder."""
        if unread := sorted(self._tensors.unread & {*self._names.values()}):
            raise InputError(
                f"{self._folder}: the base has no place for the adapter's {', '.join(unread[:3])}. "
                "If it is the right base, load what peft's `merge_and_unload` makes of the two."
            )

    def _read(self, key: str) -> np.ndarray | None:
        name = self._names.get(key)
        return None if name is None else self._tensors.read(name).astype(np.float32)

    def _scale(self, name: str, rank: int) -> float:
        module = name.removeprefix("base_model.model.").partition(".lora_")[0]
        patterns = (self._settings.get("alpha_pattern") or {}).items()
        matching = (alpha for p, alpha in patterns if re.match(rf"(.*\.)?({p})$", module))
        alpha = next(matching, self._settings.get("lora_alpha", 8))
        return alpha / (rank**0.5 if self._settings.get("use_rslora") else rank)


def _key(name: str) -> str:
    """A tensor's name within the decoder: peft and checkpoints put different modules above it."""
    inner = re.sub(r"\.(base_layer|modules_to_save)\.", ".", name)
    return re.sub(r"^((base_model|model|language_model|backbone)\.)+", "", inner)
