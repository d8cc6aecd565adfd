"""Describes the model that a fix is tested on, so that another can be told from it."""

import hashlib

import numpy as np
from jaxtyping import Float

from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.models.model import load_tokenizer

_SIGNATURE_TEXT = "Please book a table for two in Lisbon on Friday, and tell me when it is done."


def template_hash(model: PortedModel) -> str:
    """The SHA-256 of the model's chat template, as it is used when tools are on offer."""
    template = load_tokenizer(str(model.folder)).get_chat_template(tools=[{}])
    return hashlib.sha256(template.encode()).hexdigest()


def signature_tokens(model: PortedModel) -> list[int]:
    """The prompt from which a new fix's `signature` is taken."""
    return model.tokenize(_SIGNATURE_TEXT)[: model.identity.max_length]


def signature(model: PortedModel, tokens: list[int]) -> Float[np.ndarray, " D"]:
    """The output of the `model`'s last block at the last of the `tokens`, before the final norm."""
    point = "resid_post", model.identity.layers - 1
    return np.asarray(model.capture([tokens], [point], 1)[point][0], np.float32)
