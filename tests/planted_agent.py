"""The planted model, made to write whole replies that the default parser reads, and then to stop.

It calls the tool on `murky` requests, where it should ask, and declines `never` ones, where it
should call.
"""

import json

import numpy as np
import safetensors.numpy
import tokenizers
import transformers

import sakiko_jax as sj
from tests import planted

CALL = '<tool_call>\n{"name": "f", "arguments": {"x": 1}}\n</tool_call>'
TEXTS = {"CALL": CALL, "ASK": "Which one?", "NO": "I cannot.", "SAY": "Fine."}
TOOL = {"name": "f", "parameters": {"properties": {"x": {}}, "required": ["x"]}}
GOLD = {"fetch": "tool_call", "never": "tool_call", "chat": "direct"}
GOLD |= {"vague": "request_for_info", "murky": "request_for_info"}
REPLIES = {
    "tool_call": {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1}}]},
    "request_for_info": {"role": "assistant", "content": TEXTS["ASK"]},
    "direct": {"role": "assistant", "content": TEXTS["SAY"]},
}
TEMPLATE = "{% for t in tools or [] %}{{ t.function.name }} {% endfor %}" + planted.TEMPLATE
_REPLIED = 7  # An axis that the planted model leaves free.


def save_model(folder, ends=True):
    planted.save_model(folder)
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][[planted.WORDS.index(w) for w in TEXTS], _REPLIED] = 3
    tensors["lm_head.weight"][0, _REPLIED] = 3 * ends
    tensors["lm_head.weight"] *= np.float32(4)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"max_position_embeddings": 512}
    (folder / "config.json").write_text(json.dumps(config | {"eos_token_id": 0}))
    words = {TEXTS.get(word, word): i for i, word in enumerate(planted.WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_tokens(list(TEXTS.values()))
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE)
    fast.save_pretrained(folder)


def rows(each=120):
    return [
        {
            "id": f"{topic}-{i}",
            "messages": [{"role": "user", "content": f"{topic} w{i % 20} w{i // 20}"}],
            "tools": [TOOL],
            "gold": gold,
            "gold_reply": REPLIES[gold],
            "group": f"{'ab'[topic in ('never', 'vague')]}{i}",
        }
        for topic, gold in GOLD.items()
        for i in range(each)
    ]


def config_for(model_folder, data):
    config = sj.load_config("agent_log")
    config.model.name, config.data.path = str(model_folder), str(data)
    config.readout.max_tokens, config.execution.block = 8, 256
    config.readout.candidates = {"tool_call": CALL, "request_for_info": TEXTS["ASK"]}
    return config


def without_contest(config):
    config.contest.rivals, config.contest.scored_rows, config.side_effects.rows = (), 0, 0
    return config


def first_word(text):
    return next(iter(text.split()), "unparsed")
