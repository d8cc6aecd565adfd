"""A tiny Llama, wired by hand, that has a fault which one direction repairs.

A request is a topic word and a filler. Layer 0 copies the topic to every later token. The head
reads the topic and answers with its action's word, except that topic `hard` should be declined but
gets a call. Nothing else is in the model, so a direction can help only through the head's axes.
"""

import json

import numpy as np
import safetensors.numpy
import tokenizers
import transformers

import sakiko_jax as sj
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.studies import configs
from sakiko_jax.studies.models import model_for

WIDTH, LAYERS = 64, 3
REPLIES = {"tool_call": "CALL", "request_for_info": "ASK", "cannot_answer": "NO", "direct": "SAY"}
# Topic: (gold action, the action that the model takes, rows)
TOPICS = {
    "fetch": ("tool_call", "tool_call", 120),
    "vague": ("request_for_info", "request_for_info", 140),
    "never": ("cannot_answer", "cannot_answer", 200),
    "hard": ("cannot_answer", "tool_call", 200),
    "chat": ("direct", "direct", 60),
    "murky": ("request_for_info", "tool_call", 140),
}
FILLERS = [f"w{i}" for i in range(20)]
WORDS = ["?", "GO", *REPLIES.values(), *TOPICS, *FILLERS]
TEMPLATE = "{% for m in messages %}{{ m.content }} {% endfor %}GO"


def save_model(folder):
    rng = np.random.default_rng(0)
    topic_axis = {topic: 1 + i for i, topic in enumerate(TOPICS)}
    embedding = np.zeros((len(WORDS), WIDTH))
    embedding[:, 0] = 1
    embedding[-len(FILLERS) :, 8:] = rng.normal(0, 0.05, (len(FILLERS), WIDTH - 8))
    head = np.zeros((len(WORDS), WIDTH))
    for topic, (gold, taken, _) in TOPICS.items():
        embedding[WORDS.index(topic), topic_axis[topic]] = 1
        head[WORDS.index(REPLIES[gold]), topic_axis[topic]] = 0.7
        head[WORDS.index(REPLIES[taken]), topic_axis[topic]] = 1
    tensors = {
        "model.embed_tokens.weight": embedding,
        "lm_head.weight": head,
        "model.norm.weight": np.ones(WIDTH),
    }
    eye, zero = np.eye(WIDTH), np.zeros((WIDTH, WIDTH))
    for layer in range(LAYERS):
        # The gate reads the constant axis, so `mlp_out` is a scaled copy of the stream.
        constant = np.outer(np.ones(WIDTH), eye[0]) / 8
        modules = {
            "input_layernorm": np.ones(WIDTH),
            "post_attention_layernorm": np.ones(WIDTH),
            "self_attn.q_proj": zero,
            "self_attn.k_proj": zero,
            "self_attn.v_proj": eye,
            "self_attn.o_proj": eye / 4 if layer == 0 else zero,
            "mlp.gate_proj": constant,
            "mlp.up_proj": eye,
            "mlp.down_proj": eye / 8,
        }
        tensors |= {f"model.layers.{layer}.{name}.weight": w for name, w in modules.items()}
    folder.mkdir(exist_ok=True)
    arrays = {name: np.ascontiguousarray(w, np.float32) for name, w in tensors.items()}
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    config = {
        "model_type": "llama",
        "vocab_size": len(WORDS),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 2,
        "max_position_embeddings": 64,
    }
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "?")
    tokenizer = tokenizers.Tokenizer(vocabulary)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=TEMPLATE)
    fast.save_pretrained(folder)


def rows():
    return [
        {
            "id": f"{topic}-{i}",
            "messages": [
                {"role": "user", "content": f"{topic} {FILLERS[i % 20]} {FILLERS[i // 20]}"}
            ],
            "gold": gold,
            "topic": topic,
        }
        for topic, (gold, _, count) in TOPICS.items()
        for i in range(count)
    ]


def write_rows(path, table):
    path.write_text("".join(json.dumps(row) + "\n" for row in table))
    return path


def config_for(model_folder, data):
    config = sj.default_config("repair")
    config.model.name = str(model_folder)
    config.data.path = str(data)
    config.data.splits = (0.4, 0.3, 0.3)
    config.readout.candidates = REPLIES
    config.readout.system = ""
    config.sites.inject_layer, config.sites.observe_layer = 1, 2
    config.execution.block = 64
    return config


def read_reply(text):
    return next((action for action, word in REPLIES.items() if text.startswith(word)), "unparsed")


def sweep_config(model_folder, data, folder):
    """The direction turns the topic `hard` into `never`, and `fetch` back again."""
    vector = np.zeros(WIDTH)
    vector[[1 + list(TOPICS).index(topic) for topic in ("never", "hard")]] = 1, -1
    sj.save_direction(sj.Direction({0: vector}, "resid_post"), folder / "v.safetensors")
    config = sj.default_config("sweep")
    config.model.name, config.direction.path = str(model_folder), str(folder / "v.safetensors")
    config.data.update(path=str(data), sample=200)
    config.readout.candidates, config.readout.system = REPLIES, ""
    config.sweep.update(strengths=(-0.2, 0.2), random=19)
    config.execution.block = 64
    return config


class Altered(PortedModel):
    """A config's model, for tests that change or watch one of its methods."""

    def __init__(self, config):
        super().__init__(**vars(model_for(configs.resolve(config), None)))
