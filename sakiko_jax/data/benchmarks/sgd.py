"""Schema-Guided Dialogue (SGD): should the agent call a tool now, or ask for a value first?

Made by Rastogi et al. at Google. A simulator drew each dialogue's outline and labels, and paid
crowd-workers wrote the utterances. The licence is CC BY-SA 4.0, so this package holds none of it.
The source is https://github.com/google-research-datasets/dstc8-schema-guided-dialogue.
"""

import collections
import functools
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, TypeVar

import tensorflow_datasets as tfds
from typing_extensions import override

from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.data.benchmarks.builder import Benchmark
from sakiko_jax.data.decisions import Decision, parse_rows, parse_with_reply
from sakiko_jax.data.text import existing_file, json_file, located_items
from sakiko_jax.errors import InputError

T = TypeVar("T")

_SCHEMA, _DIALOGUES = "schema.json", "dialogues_*.json"
_ROLES = {"USER": "user", "SYSTEM": "assistant"}
_SHA256 = {
    "dialogues_001.json": "1fa13b0fe607100bc66ed15e0490df9c52a2cec087ca9733e0f506755eef0ada",
    "dialogues_002.json": "b3b2a2596fad9146e96e4e1aa288f975332e2c7a3153bb2379d75e8d71c35a20",
    "dialogues_003.json": "b595a04f7848aed76d11e82250089023e42a6e5ce047c78b8ddd0f4856dcbecb",
    "dialogues_004.json": "5468f85dd867c7cc825aa6918980dd3142c95c926d685a56803b91cd2d3eb379",
    "dialogues_005.json": "9f344d5660b5d8bf6935f72cf4dc11149caaf9febf688fd748eacbe262c67c2b",
    "dialogues_006.json": "249d591df0c32b5518560c37a02cdc09b147ea4f95d1373ac22d42c656788ab7",
    "dialogues_007.json": "24c5c86501aa50d045f4ba8822bf06606967261365fc5ca6ffa8f7375bd54935",
    "dialogues_008.json": "e4ecce8acdd5b3657de7a7660b9bcd339d88a629147711ad2545b695666279c5",
    "schema.json": "0b4af32e01695aec4788681fe6b22fb7ee908907269f5ac7167d01f4c4132bcb",
}


class Builder(Benchmark):
    """2,283 turns of 1,024 dialogues. Made and labelled by Rastogi et al., under CC BY-SA 4.0."""

    name = "sgd"
    VERSION = tfds.core.Version("1.1.0")  # Rows prepared under 1.0.0 have no `missing`.
    URL = (
        "https://raw.githubusercontent.com/google-research-datasets/dstc8-schema-guided-dialogue/"
        "e852981ae34990f4358979625854259302feaa78/"
    )
    FILES: ClassVar = {f"test/{name}": sha256 for name, sha256 in _SHA256.items()}

    @classmethod
    @override
    def _find(cls, path: Path) -> dict[str, Path]:
        return find_files(path)

    @override
    def decisions(self, files: dict[str, Path]) -> list[Decision]:
        by_split: dict[str, dict[str, Path]] = collections.defaultdict(dict)
        for name, path in files.items():
            by_split[PurePosixPath(name).parent.name][PurePosixPath(name).name] = path
        decisions = []
        for split, paths in by_split.items():
            services = dict(_read_array(paths.pop(_SCHEMA), "service", _service_tools))
            read_dialogue = functools.partial(_dialogue_rows, split, services)
            for path in paths.values():
                for rows in _read_array(path, "dialogue", read_dialogue):
                    decisions += rows
        if not decisions:
            raise InputError("No system turn of these dialogues has a call or a REQUEST act.")
        return decisions


def find_files(path: Path) -> dict[str, Path]:
    """The dialogues and schemas of a local copy.

    Args:
      path: A folder with `schema.json` and any `dialogues_*.json`, or a folder of such folders
        (upstream's `train`, `dev` and `test`), or one file of dialogues beside its schema.

    Returns:
      Each file, under the name `FOLDER/FILE`.

    Raises:
      InputError: If there are no dialogues, or their schema is missing.
    """
    path = path.resolve() if path.is_dir() else path.absolute()
    in_folder = sorted(path.glob(_DIALOGUES)) or sorted(path.glob(f"*/{_DIALOGUES}"))
    if not (dialogues := [path] if path.is_file() else in_folder):
        raise InputError(
            f"{path} holds no {_DIALOGUES}. Give a folder of Schema-Guided Dialogue files, "
            "or leave data.path empty to download them."
        )
    schemas = sorted({file.with_name(_SCHEMA) for file in dialogues})
    if missing := [schema for schema in schemas if not schema.is_file()]:
        raise InputError(f"{missing[0]} is missing. Copy it from where the dialogues came from.")
    return {f"{file.parent.name}/{file.name}": existing_file(file) for file in dialogues + schemas}


def _read_array(path: Path, kind: str, read_item: Callable[[Any, str], T]) -> list[T]:
    if not isinstance(items := json_file(path), list):
        raise InputError(f"{path} must hold a JSON array with one object for each {kind}.")
    located = located_items(path, kind, items)
    return parse_rows(path, located, lambda item, _, origin: read_item(item, origin))


def _service_tools(service: dict[str, Any], _origin: str) -> tuple[str, list[Tool]]:
    """One tool for each intent. Defaults and lists of values are left out, to save tokens."""
    descriptions = {slot["name"]: slot["description"] for slot in service["slots"]}
    tools = []
    for intent in service["intents"]:
        properties = {
            slot: {"type": "string", "description": descriptions[slot]}
            for slot in [*intent["required_slots"], *intent["optional_slots"]]
        }
        schema = {"type": "object", "properties": properties, "required": intent["required_slots"]}
        tools.append(
            {"name": intent["name"], "description": intent["description"], "parameters": schema}
        )
    return service["service_name"], tools


def _offered_tools(names: list[str], services: dict[str, list[Tool]]) -> dict[tuple, Tool]:
    """By service and intent. An intent that two of the services have takes its service's name."""
    if unknown := [name for name in names if name not in services]:
        raise InputError(f"the service {unknown[0]!r} is not in the {_SCHEMA} beside this file")
    tools = {(name, tool["name"]): tool for name in names for tool in services[name]}
    uses = collections.Counter(intent for _, intent in tools)
    return {
        (service, intent): tool | {"name": f"{service}_{intent}"} if uses[intent] > 1 else tool
        for (service, intent), tool in tools.items()
    }


def _dialogue_rows(
    split: str, services: dict[str, list[Tool]], dialogue: dict[str, Any], origin: str
) -> list[Decision]:
    group = f"{split}/{dialogue['dialogue_id']}"  # Upstream's ids repeat across its splits.
    tools = _offered_tools(dialogue["services"], services)
    shared = {"group": group, "tools": list(tools.values())}
    return [
        parse_with_reply(row | shared | {"id": f"{group}/{row['turn']}"}, 0, origin)
        for row in _scored_turns(dialogue["turns"], tools)
    ]


def _scored_turns(turns: list[dict[str, Any]], tools: dict[tuple, Tool]) -> Iterator[dict]:
    """The requests before the first call, and that call. Later turns would need its results."""
    history: list[Message] = []
    states: dict[str, dict[str, Any]] = {}  # What the user has told each service so far.
    system_turns = 0
    for turn in turns:
        if turn["speaker"] == "USER":
            states |= {frame["service"]: frame["state"] for frame in turn["frames"]}
        else:
            system_turns += 1
            row = {"messages": list(history), "turn": system_turns}
            if frame := next((f for f in turn["frames"] if f.get("service_call")), None):
                reply = _call_message(frame, tools)
                yield row | {"gold": "tool_call", "gold_reply": reply, "service": frame["service"]}
                return
            if frame := next(filter(_requested, turn["frames"]), None):
                row |= {"gold_reply": turn["utterance"], "service": frame["service"]}
                missing = _requested(frame) + _unfilled(frame["service"], states, tools)
                yield row | {"gold": "request_for_info", "missing": list(dict.fromkeys(missing))}
        history.append({"role": _ROLES[turn["speaker"]], "content": turn["utterance"]})


def _requested(frame: dict[str, Any]) -> list[str]:
    return [action["slot"] for action in frame["actions"] if action["act"] == "REQUEST"]


def _unfilled(
    service: str, states: dict[str, dict[str, Any]], tools: dict[tuple, Tool]
) -> list[str]:
    """The required slots of the user's active intent that have no value yet."""
    state = states.get(service)
    if state is None or (tool := tools.get((service, state["active_intent"]))) is None:
        return []
    return [slot for slot in tool["parameters"]["required"] if slot not in state["slot_values"]]


def _call_message(frame: dict[str, Any], tools: dict[tuple, Tool]) -> Message:
    service, call = frame["service"], frame["service_call"]
    if (tool := tools.get((service, call["method"]))) is None:
        raise InputError(f"it calls {call['method']!r}, which is no intent of {service!r}")
    return {"tool_calls": [{"name": tool["name"], "arguments": call["parameters"]}]}
