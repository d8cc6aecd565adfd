"""Describes the model that a fix is tested on, so that another can be told from it."""

import hashlib
import warnings
import weakref
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import Model, load_tokenizer
from sakiko_jax.models.spec import Spec

TOLERANCES = {"float32": 0.005, "float16": 0.03, "bfloat16": 0.1}
"""The relative error that rounding may cause in a signature. Of two dtypes, the coarser counts."""

_SIGNATURE_TEXT = "Please book a table for two in Lisbon on Friday, and tell me when it is done."


class Audited(NamedTuple):
    """The model that a fix was tested on.

    Attributes:
      name: Its hub name; empty for a local folder.
      revision: The hub's commit, or a hash of the files.
      dtype: Of its weights.
      layers: How many blocks it has.
      width: Of its residual stream.
      vocab: The size of its vocabulary.
      template: The SHA-256 of its chat template; empty if unknown.
      rendering: The choices that were made in applying that template.
      signature_tokens: A short, fixed prompt.
      signature: The last block's output at that prompt's last token, `[D]`. It tells this model
        from a fine-tune of the same shape, in any framework. None if unknown.
    """

    name: str
    revision: str
    dtype: str
    layers: int
    width: int
    vocab: int
    template: str
    rendering: dict[str, str]
    signature_tokens: list[int]
    signature: Float[np.ndarray, " D"] | None


class _Passed(NamedTuple):
    """What a model was last found to be, and its weights then: a user may replace them in place."""

    audited: list[Audited]
    weights: list[jax.Array]


_PASSED: weakref.WeakKeyDictionary[Model, _Passed] = weakref.WeakKeyDictionary()


def template_hash(model: PortedModel) -> str:
    """The SHA-256 of the model's chat template, as it is used when tools are on offer."""
    template = load_tokenizer(str(model.checkpoint.tokenizer_folder)).get_chat_template(tools=[{}])
    return hashlib.sha256(template.encode()).hexdigest()


def signature_tokens(model: PortedModel) -> list[int]:
    """The prompt from which a new fix's `signature` is taken."""
    return model.tokenize(_SIGNATURE_TEXT)[: model.identity.max_length]


def signature(model: PortedModel, tokens: list[int]) -> Float[np.ndarray, " D"]:
    """The output of the `model`'s last block at the last of the `tokens`, before the final norm."""
    point = "resid_post", len(model.spec.blocks) - 1
    return np.asarray(model.capture([tokens], [point], 1)[point][0], np.float32)


def check_shape(audited: Audited, spec: Spec, name: str) -> None:
    """The part of `check_model` that needs no weights.

    Args:
      audited: What the fix records.
      spec: The architecture of the model at hand.
      name: That model's, for the message.

    Raises:
      InputError: If it has another depth, width or size of vocabulary.
    """
    expected = audited.layers, audited.width, audited.vocab
    if (found := (len(spec.blocks), spec.width, spec.vocab)) != expected:
        shape = "{} layers, width {} and {} tokens".format
        raise InputError(
            f"This fix is for a model with {shape(*expected)}, and {name} has {shape(*found)}. "
            f"{_advice(audited)}"
        )


def check_model(audited: Audited, model: Model) -> None:
    """Checks that a model is the one that a fix was tested on. Another chat template only warns.

    Weights that have passed are not run again.

    Args:
      audited: What the fix records.
      model: From `load`.

    Raises:
      InputError: If it has another shape or signature or, with no signature, another revision.
    """
    if not isinstance(model, Model):
        raise InputError(f"A fix needs a model from `load`, not a {type(model).__name__}.")
    check_shape(audited, model.spec, model.name)
    ported, weights = PortedModel.loaded(model), jax.tree.leaves(model.params)
    passed = _PASSED.get(model)
    if not passed or [*map(id, passed.weights)] != [*map(id, weights)]:
        passed = _PASSED[model] = _Passed([], weights)
    if not any(earlier is audited for earlier in passed.audited):
        _check_weights(audited, ported)
        passed.audited.append(audited)
    if audited.template and not (
        model.tokenizer.chat_template and template_hash(ported) == audited.template
    ):
        warnings.warn(
            f"{model.name} has another chat template than the fix was tested with. Its prompts may "
            "differ, and the verdict may not hold.",
            stacklevel=4,
        )


def _check_weights(audited: Audited, model: PortedModel) -> None:
    if audited.signature is None:
        if (revision := model.identity.revision) != audited.revision:
            raise InputError(
                f"This fix is for other weights: {model.name} has the revision {revision}. "
                f"{_advice(audited)}"
            )
        return
    difference = signature(model, audited.signature_tokens) - audited.signature
    error = np.linalg.norm(difference) / np.linalg.norm(audited.signature)
    tolerance = max(TOLERANCES[audited.dtype], TOLERANCES[model.dtype.name])
    if not error <= tolerance:
        raise InputError(
            f"This fix is for other weights: on a fixed prompt, the activations of {model.name} "
            f"differ from the tested model's by {error:.1%}, and rounding explains at most "
            f"{tolerance:.1%}. {_advice(audited)}"
        )


def _advice(audited: Audited) -> str:
    return (
        f"Load the one that was tested, {audited.name or 'a local folder'} at revision "
        f"{audited.revision}, or run `sakiko repair` on this one."
    )
