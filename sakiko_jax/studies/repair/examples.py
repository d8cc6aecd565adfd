"""From the config's data to split, encoded rows. Every row is checked before any model runs."""

import json
from typing import NamedTuple

from ml_collections import FrozenConfigDict

from sakiko_jax.data import benchmarks, splits, toolbox
from sakiko_jax.data.decisions import Decision, read_decisions
from sakiko_jax.errors import InputError
from sakiko_jax.studies.passes import Encoded
from sakiko_jax.studies.subject import Encoder, Subject

SPLITS = ("train", "dev", "test")
CALL = "tool_call"  # Its default candidate is the model's own call opener.
DEFAULT_CANDIDATES = {
    "request_for_info": "Could you please",
    "cannot_answer": "I'm sorry",
    "direct": "Sure, here",
}


class Example(NamedTuple):
    decision: Decision
    gold: int
    encoded: Encoded


def read(config: FrozenConfigDict) -> list[Decision]:
    """Sorted by id, so that nothing depends on the order of a file."""
    data = config.data
    if data.source in benchmarks.NAMES:
        decisions = benchmarks.load(data.source, data.path)
    elif data.source == "toolbox":
        if data.path:
            raise InputError("This config generates its rows. For data.path, use own_data.")
        decisions = toolbox.generate(config.seed)
    elif data.path:
        decisions = read_decisions(data.path)
    else:
        raise InputError("Name your JSON Lines file with --config.data.path=FILE.")
    actions = config.readout.actions
    for decision in decisions:
        labels = [("gold label", decision.gold), *(("candidate", k) for k in decision.candidates)]
        for what, label in labels:
            if label not in actions:
                raise InputError(
                    f"{decision.origin}: the {what} {label!r} is not one of readout.actions "
                    f"({', '.join(actions)})."
                )
    if data.sample:
        decisions.sort(key=lambda d: splits.shuffle_key(config.seed, f"sample {d.id}"))
        decisions = decisions[: data.sample]
    return sorted(decisions, key=lambda decision: decision.id)


def split_and_encode(
    decisions: list[Decision], config: FrozenConfigDict, subject: Subject
) -> dict[str, list[Example]]:
    groups = [f"group {d.group}" if d.group else f"row {d.id}" for d in decisions]
    shares = dict(zip(SPLITS, config.data.splits, strict=True))
    assigned = splits.assign(groups, [d.gold for d in decisions], shares, config.seed)
    if empty := [name for name in SPLITS if name not in assigned]:
        raise InputError(
            f"{len(decisions)} rows in {len(set(groups))} groups leave the {empty[0]} split empty."
        )
    examples: dict[str, list[Example]] = {name: [] for name in SPLITS}
    for decision, name in zip(decisions, assigned, strict=True):
        try:
            encoded = _encode(decision, config, subject)
        except InputError as error:
            raise InputError(f"{decision.origin}: {error}.") from error
        gold = config.readout.actions.index(decision.gold)
        examples[name].append(Example(decision, gold, encoded))
    return examples


def _encode(decision: Decision, config: FrozenConfigDict, subject: Subject) -> Encoded:
    readout, encoder, messages = config.readout, subject.encoder, decision.messages
    if readout.system and messages[0]["role"] != "system":
        messages = [{"role": "system", "content": readout.system}, *messages]
    prompt = encoder.prompt_ids(messages, decision.tools)
    if readout.parser:
        _check_length(decision, len(prompt) + readout.max_tokens, config, subject)
        if (
            len(prompt)
            <= (switch := subject.identity.short_length)
            < len(prompt) + readout.max_tokens
        ):
            raise InputError(
                f"its reply could pass {switch:,} tokens, where LongRoPE changes its table. Lower "
                "readout.max_tokens"
            )
        return Encoded(prompt, [[] for _ in readout.actions])
    texts = [_candidate(decision, action, readout, encoder) for action in readout.actions]
    candidates = [encoder.text_ids(text) for text in texts]
    if not all(candidates):
        raise InputError(f"the candidate for {readout.actions[candidates.index([])]!r} is empty")
    if twins := [
        a for a, c in zip(readout.actions, candidates, strict=True) if candidates.count(c) > 1
    ]:
        raise InputError(f"the candidates for {' and '.join(twins)} are the same")
    _check_length(decision, len(prompt) + max(map(len, candidates)), config, subject)
    return Encoded(prompt, candidates)


def _check_length(
    decision: Decision, length: int, config: FrozenConfigDict, subject: Subject
) -> None:
    limits = {"data.max_tokens": config.data.max_tokens, "the model": subject.identity.max_length}
    for whose, limit in limits.items():
        if length > limit:
            raise InputError(
                f"the row {decision.id!r} has {length:,} tokens and {whose} allows {limit:,}. "
                "Rows are never cut short"
            )


def _candidate(decision: Decision, action: str, readout: FrozenConfigDict, encoder: Encoder) -> str:
    if action in decision.candidates:
        text = decision.candidates[action]
        return (
            _native(text, encoder) if action == CALL and readout.call_syntax == "native" else text
        )
    if (shared := _shared(action, readout, encoder)) is None:
        raise InputError(f"there is no candidate for {action!r}, in the row or readout.candidates")
    return shared


def shared_candidates(readout: FrozenConfigDict, encoder: Encoder) -> list[list[int]] | None:
    """Those for a request that brings none; None if some action lacks one."""
    if readout.parser:
        return None
    texts = [_shared(action, readout, encoder) for action in readout.actions]
    return [encoder.text_ids(text) for text in texts if text] if all(texts) else None


def _shared(action: str, readout: FrozenConfigDict, encoder: Encoder) -> str | None:
    if action in readout.candidates:
        return readout.candidates[action]
    return encoder.call_opener if action == CALL else DEFAULT_CANDIDATES.get(action)


def _native(text: str, encoder: Encoder) -> str:
    try:
        call = json.loads(text)
        name, arguments = call["name"], call["arguments"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"with readout.call_syntax=native, the {CALL} candidate must be JSON with a name and "
            "arguments"
        ) from error
    return encoder.call_text(name, arguments)
