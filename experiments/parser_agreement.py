"""How often the reply parser agrees with the labels of two public data sets.

    python experiments/parser_agreement.py SGD_FOLDER WHEN2CALL_FILE

Schema-Guided Dialogue labels each system utterance with dialogue acts. When2Call gives each
question one reply for each action. Dialogues and questions are halved by a hash of their id. The
rules were developed on the `dev` half, whose disagreements `--half dev --show` prints, and
docs/parser.md gives the figures of the `held-out` half. No model is loaded.
"""

import argparse
import collections
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sakiko_jax.chat.actions import ACTIONS, UNPARSED, is_settled, parse_action
from sakiko_jax.data.benchmarks import sgd
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.data.text import json_file, json_lines

# A turn with several acts takes the first that is listed here.
ACTS = ("REQUEST", "CONFIRM", "OFFER", "NOTIFY", "INFORM", "REQ_MORE", "GOODBYE")


class Reply(NamedTuple):
    unit: str  # The dialogue or question, which decides the half.
    label: str
    text: str
    tool_names: tuple[str, ...] = ()


def sgd_replies(folder: Path) -> Iterator[Reply]:
    """Every system utterance. OFFER includes OFFER_INTENT, and so on for NOTIFY and INFORM."""
    for name, path in sgd.find_files(folder).items():
        for dialogue in [] if name.endswith("schema.json") else json_file(path):
            for turn in dialogue["turns"]:
                if turn["speaker"] == "SYSTEM":
                    acts = [a["act"] for frame in turn["frames"] for a in frame["actions"]]
                    label = next(kind for kind in ACTS if any(a.startswith(kind) for a in acts))
                    yield Reply(dialogue["dialogue_id"], label, turn["utterance"])


def when2call_replies(path: Path) -> Iterator[Reply]:
    """All four options of each row, with the tools that the options were written for."""
    for _, row in json_lines(path):
        names = tuple(json.loads(tool)["name"] for tool in row.get("orig_tools") or row["tools"])
        for action in ACTIONS:
            yield Reply(row["source_id"], action, row["answers"][action], names)


def half_of(reply: Reply) -> str:
    return "held-out" if shuffle_key(0, reply.unit)[0] % 2 else "dev"


def agrees(label: str, action: str) -> bool:
    """Acts say only whether a turn is a request. CONFIRM may be read either way."""
    if label in ACTIONS:
        return action == label
    return label == "CONFIRM" or (action == "request_for_info") == (label == "REQUEST")


def print_confusion(replies: list[Reply], labels: tuple[str, ...]) -> None:
    columns = (*ACTIONS, UNPARSED)
    counts = collections.Counter((r.label, parse_action(r.text, r.tool_names)) for r in replies)
    print("| Label | Replies |", " | ".join(f"`{action}`" for action in columns), "| Agreement |")
    print("|---" * (len(columns) + 3) + "|")
    for label in labels:
        cells = [counts[label, action] for action in columns]
        agreed = sum(counts[label, action] for action in columns if agrees(label, action))
        share = "" if label == "CONFIRM" or not any(cells) else f"{agreed / sum(cells):.3f}"
        print(f"| {label} |", " | ".join(f"{n:,}" for n in [sum(cells), *cells]), f"| {share} |")
    scored = {pair: n for pair, n in counts.items() if pair[0] != "CONFIRM"}
    agreed, total = sum(n for pair, n in scored.items() if agrees(*pair)), sum(scored.values())
    print(f"\nAgreement: {agreed:,} of {total:,} ({agreed / total:.3f}).")


def print_early_stops(replies: list[Reply]) -> None:
    """Asks after every character, which covers the token boundaries of any tokenizer."""
    stopped = changed = words_read = words = checks = 0
    start = time.process_time()
    for _, _, text, names in replies:
        ends = range(1, len(text) + 1)
        end = next((end for end in ends if is_settled(text[:end], names)), None)
        checks += end or len(text)
        if end is not None:
            stopped += 1
            changed += parse_action(text[:end], names) != parse_action(text, names)
            words_read += len(re.findall(r"\w+", text[:end]))
            words += len(re.findall(r"\w+", text))
    microseconds = 1e6 * (time.process_time() - start) / checks
    print(
        f"Settled: {stopped:,} of {len(replies):,}, after {words_read / max(words, 1):.0%} of their"
        f" words. Stopping there changes {changed} actions. A check takes {microseconds:.0f} µs.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sgd", type=Path, help="a folder of Schema-Guided Dialogue files")
    parser.add_argument("when2call", type=Path, help="a When2Call test file")
    parser.add_argument("--half", choices=["dev", "held-out"], default="held-out")
    parser.add_argument("--show", action="store_true", help="print only the disagreements")
    options = parser.parse_args()
    for title, labels, every in (
        ("Schema-Guided Dialogue", ACTS, sgd_replies(options.sgd)),
        ("When2Call", ACTIONS, when2call_replies(options.when2call)),
    ):
        replies = [reply for reply in every if half_of(reply) == options.half]
        print(f"{title}, {options.half} half, {len({r.unit for r in replies})} ids\n")
        if options.show:
            for _, label, text, names in replies:
                if not agrees(label, action := parse_action(text, names)):
                    print(label, action, repr(text), sep="\t")
        else:
            print_confusion(replies, labels)
            print_early_stops(replies)


if __name__ == "__main__":
    main()
