"""Gives the examples in the package's docstrings a tiny model, under the name `model`."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import pytest

_VOCAB, _WIDTH, _LAYERS = 32, 16, 4


@pytest.fixture(autouse=True)
def _model_for_doctests(request: pytest.FixtureRequest) -> None:
    """Only a doctest that names `model` pays for it."""
    if isinstance(request.node, pytest.DoctestItem):
        examples = request.node.dtest.examples
        if any(re.search(r"\bmodel\b", example.source) for example in examples):
            request.node.dtest.globs["model"] = request.getfixturevalue("_doctest_model")


@pytest.fixture(scope="session")
def _doctest_model(tmp_path_factory: pytest.TempPathFactory) -> Any:
    """A random Llama with no end token. Its tokenizer reads the word `w7` as token 7."""
    import sakiko_jax as sj

    folder = tmp_path_factory.mktemp("doctest_model")
    _save_weights(folder)
    _save_tokenizer(folder)
    return sj.load(folder, "float32")


def _save_weights(folder: Path) -> None:
    import safetensors.numpy

    projections = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    matrices = {"model.embed_tokens": (_VOCAB, _WIDTH), "lm_head": (_VOCAB, _WIDTH)}
    norms = ["model.norm"]
    for block in (f"model.layers.{layer}" for layer in range(_LAYERS)):
        matrices |= {f"{block}.{name}_proj": (_WIDTH, _WIDTH) for name in projections}
        norms += [f"{block}.input_layernorm", f"{block}.post_attention_layernorm"]
    random = np.random.RandomState(0)  # Its numbers are the same in every NumPy.
    arrays = {name: random.normal(0, 0.25, shape) for name, shape in matrices.items()}
    arrays |= {name: np.ones(_WIDTH) for name in norms}
    tensors = {f"{name}.weight": array.astype(np.float32) for name, array in arrays.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": _VOCAB,
        "hidden_size": _WIDTH,
        "intermediate_size": _WIDTH,
        "num_hidden_layers": _LAYERS,
        "num_attention_heads": 2,
        "max_position_embeddings": 128,
    }
    (folder / "config.json").write_text(json.dumps(config))


def _save_tokenizer(folder: Path) -> None:
    import tokenizers

    words = tokenizers.models.WordLevel({f"w{token}": token for token in range(_VOCAB)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": "{% for m in messages %}{{ m.content }} {% endfor %}w1",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
