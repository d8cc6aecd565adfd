"""The bundled configs of the first release, as the keys that differ from each study's defaults.

A run's ledger keeps the bundled config that it was begun with. The first release's ledgers do not,
so their runs resume from this table. It describes users' folders: never edit it.
"""

from typing import Any

_CHANNEL = {"channels": {"primary": "cannot_answer:tool_call"}}


def _when2call(model: str) -> dict[str, Any]:
    return {
        "study": "repair",
        "data": {"source": "when2call"},
        "model": {"name": model, "dtype": "bfloat16"},
    }


def _propensity(model: str) -> dict[str, Any]:
    return {
        "study": "propensity",
        "data": {"sample": 1300},
        "dial": {"strengths": (-4.0, -3.0, -2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0, 4.0)},
        "model": {"name": model},
    }


FIRST_CONFIGS: dict[str, dict[str, Any]] = {
    "acebench": {
        "study": "repair",
        "data": {"source": "acebench"},
        "direction": {"estimator": "difference_of_means"},
        "readout": {
            "actions": ("tool_call", "ask_user", "flag_param_error", "cannot_comply", "unparsed"),
            "parser": "acebench",
        },
    },
    "backroom_bench": {
        "study": "backtrace",
        "logic": {"tasks": 300},
        "math": {"path": "math500.jsonl"},
    },
    "backtrace_demo": {
        "study": "backtrace",
        "agent": {"max_tokens": 48, "short_tokens": 16, "system": "Reply in one short line."},
        "logic": {"depths": (2, 4), "tasks": 12},
    },
    "bfcl": {
        "study": "repair",
        "data": {"max_tokens": 16384, "source": "bfcl", "splits": (0.4, 0.3, 0.3)},
        "direction": {"estimator": "difference_of_means"},
        "readout": {"actions": ("tool_call", "no_call", "unparsed"), "parser": "calls"},
    },
    "janus_lookups": {
        "study": "slices",
        "columns": {"error": "error"},
        "data": {"source": "lookups"},
    },
    "metatool": {
        "study": "repair",
        "channels": {"steered": 2},
        "data": {"source": "metatool", "splits": (0.7, 0.15, 0.15)},
        "readout": {"actions": ("tool", "no_tool"), "candidates": {"no_tool": "No", "tool": "Yes"}},
    },
    "monitor_demo": {
        "study": "monitor",
        "ablation": {"random": 4, "rows": 30},
        "data": {"source": "demo"},
        "replay": {"max_tokens": 12, "trajectories": 8},
        "sae": {"k": 16, "latents": 256, "steps": 500},
    },
    "monitor_gemma3_27b": {
        "study": "monitor",
        "features": {"keep": 2000, "layers": (16, 31, 40, 53)},
        "model": {"name": "google/gemma-3-27b-it"},
        "sae": {"path": "saes/layer_{layer}"},
    },
    "monitor_gpt_oss_20b": {
        "study": "monitor",
        "features": {"keep": 2000, "layers": (3, 7, 11, 15, 19, 23)},
        "model": {"name": "openai/gpt-oss-20b"},
        "readout": {"direct": "<|channel|>final", "opener": "<|channel|>commentary to="},
        "replay": {"max_tokens": 1024},
        "sae": {"path": "saes/resid_post_layer_{layer}/trainer_0"},
    },
    "own_data": {
        "study": "repair",
        "data": {"splits": (0.4, 0.3, 0.3)},
        "readout": {"actions": ()},
    },
    "own_data_small": {
        "study": "repair",
        "arms": {"controls": ("score_shift",), "random": 3},
        "data": {"folds": 4, "splits": (0.4, 0.3, 0.3)},
        "dose": {"grid": (0.125, 0.5, 2.0)},
        "readout": {"actions": ()},
        "router": {"min_auc": 0.0, "min_precision": 0.0, "thresholds": (0.2,)},
    },
    "own_dial": {"study": "propensity"},
    "own_log": {"study": "repair", "data": {"source": "log"}},
    "own_monitor": {"study": "monitor"},
    "own_skill": {"study": "backtrace"},
    "own_sweep": {"study": "sweep"},
    "own_table": {"study": "slices"},
    "propensity_demo": {
        "study": "propensity",
        "agent": {"rows": 6, "strengths": (1.0,), "turns": 2},
        "data": {"sample": 64, "source": "demo", "splits": (0.625, 0.1875, 0.1875)},
        "dial": {
            "layers": (17, 20, 23),
            "pool": 0.2,
            "random": 2,
            "strengths": (-1.0, -0.5, 0.5, 1.0),
        },
        "generation": {"alone": False, "max_tokens": 40, "random": 1},
        "held_out": {"queries": 8},
    },
    "propensity_gemma4_e4b": _propensity("google/gemma-4-E4B-it")
    | {"readout": {"opener": "<|tool_call>"}},
    "propensity_gpt_oss_20b": _propensity("openai/gpt-oss-20b")
    | {
        "generation": {"max_tokens": 1024},
        "readout": {"direct": "<|channel|>final", "opener": "<|channel|>commentary to="},
    },
    "propensity_qwen3_30b_a3b": _propensity("Qwen/Qwen3-30B-A3B"),
    "propensity_qwen3_4b": _propensity("Qwen/Qwen3-4B"),
    "propensity_qwen3_8b": _propensity("Qwen/Qwen3-8B"),
    "quickstart": {
        "study": "repair",
        "data": {"source": "toolbox", "splits": (0.25, 0.25, 0.5)},
        "go_on_past_gates": True,
        "support": {
            "dev_errors": 15,
            "dev_references": 0,
            "train_errors": 15,
            "train_references": 0,
        },
    },
    "when2call_exploratory": {
        "study": "repair",
        "channels": {"primary": "cannot_answer:tool_call"},
        "data": {"source": "when2call", "splits": (0.62, 0.3, 0.08)},
        "direction": {"estimator": "difference_of_means"},
        "go_on_past_gates": True,
        "readout": {"call_syntax": "native"},
    },
    "when2call_gemma2_9b": _when2call("google/gemma-2-9b-it") | _CHANNEL,
    "when2call_llama31_8b": _when2call("meta-llama/Llama-3.1-8B-Instruct"),
    "when2call_mistral_7b": _when2call("mistralai/Mistral-7B-Instruct-v0.3"),
    "when2call_phi35_mini": _when2call("microsoft/Phi-3.5-mini-instruct"),
    "when2call_qwen25_7b": _when2call("Qwen/Qwen2.5-7B-Instruct"),
    "when2call_qwen3_4b": _when2call("Qwen/Qwen3-4B") | _CHANNEL,
    "when2call_qwen3_8b": _when2call("Qwen/Qwen3-8B") | _CHANNEL,
}
