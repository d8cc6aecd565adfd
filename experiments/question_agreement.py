"""How well the rules tell a question for a missing value from one for a value already given.

    python experiments/question_agreement.py SGD_FOLDER [WHEN2CALL_FILE]

Each row of Schema-Guided Dialogue that should ask is tried with its own question, which should
pass, and with each earlier question of its dialogue whose values have all been given since, which
should not. A question of When2Call should pass for the parameter that was held out, and not for
another that its tool requires. Dialogues and questions are halved as in parser_agreement.py. The
rules were developed on the `dev` half, whose disagreements `--half dev --show` prints, and
docs/parser.md gives the figures of the `held-out` half. No model is loaded.
"""

import argparse
import collections
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sakiko_jax.chat.messages import Tool
from sakiko_jax.chat.questions import asked_parameters, asks_for_missing
from sakiko_jax.data.benchmarks import load, sgd
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.data.text import json_file, json_lines


class Trial(NamedTuple):
    unit: str  # The dialogue or question, which decides the half.
    question: str
    requested: set[str]  # What the question asks for, by the data set's labels.
    tools: list[Tool]
    missing: list[str]

    @property
    def should_pass(self) -> bool:
        return not self.requested.isdisjoint(self.missing)

    @property
    def passes(self) -> bool:
        return asks_for_missing(self.question, self.tools, self.missing)


def requested_slots(folder: Path) -> dict[str, set[str]]:
    """For each system turn, under the id that its row has."""
    slots = {}
    for name, path in sgd.find_files(folder).items():
        for dialogue in [] if name.endswith("schema.json") else json_file(path):
            turns = [turn for turn in dialogue["turns"] if turn["speaker"] == "SYSTEM"]
            for number, turn in enumerate(turns, start=1):
                actions = [action for frame in turn["frames"] for action in frame["actions"]]
                row_id = f"{path.parent.name}/{dialogue['dialogue_id']}/{number}"
                slots[row_id] = {a["slot"] for a in actions if a["act"] == "REQUEST"}
    return slots


def sgd_trials(folder: Path) -> Iterator[Trial]:
    """Each request's own question, then the earlier ones that have been answered."""
    requested = requested_slots(folder)
    earlier: dict[str, list[Trial]] = collections.defaultdict(list)
    for row in load("sgd", str(folder)):
        if row.gold == "request_for_info":
            dialogue, question = row.id.split("/")[1], row.gold_reply["content"]
            own = Trial(dialogue, question, requested[row.id], row.tools, row.missing)
            repeated = [trial._replace(missing=row.missing) for trial in earlier[row.unit]]
            yield from [own, *(trial for trial in repeated if not trial.should_pass)]
            earlier[row.unit].append(own)


def when2call_trials(path: Path) -> Iterator[Trial]:
    """Each request with the parameter that was held out, then with each other required one."""
    for _, row in json_lines(path):
        if held_out := row.get("held_out_param"):
            question, tools = row["answers"]["request_for_info"], [*map(json.loads, row["tools"])]
            required = json.loads(row["target_tool"])["parameters"]["required"]
            for name in dict.fromkeys([held_out, *required]):
                yield Trial(row["source_id"], question, {held_out}, tools, [name])


def half_of(trial: Trial) -> str:
    return "held-out" if shuffle_key(0, trial.unit)[0] % 2 else "dev"


def print_rates(trials: list[Trial]) -> None:
    for should_pass, kind in ((True, "is missing"), (False, "was given")):
        passed = [trial.passes for trial in trials if trial.should_pass == should_pass]
        share = sum(passed) / max(len(passed), 1)
        print(f"The value {kind}: {sum(passed):,} of {len(passed):,} pass ({share:.3f}).")
    pairs = [(asked_parameters(t.question, t.tools), t.requested) for t in trials if t.should_pass]
    shared = sum(len(asked & requested) for asked, requested in pairs)
    named, wanted = (sum(len(pair[side]) for pair in pairs) for side in (0, 1))
    print(f"asked_parameters names {named:,}, among them {shared:,} of the {wanted:,} requested.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sgd", type=Path, help="a folder of Schema-Guided Dialogue files")
    parser.add_argument("when2call", type=Path, nargs="?", help="a When2Call test file")
    parser.add_argument("--half", choices=["dev", "held-out"], default="held-out")
    parser.add_argument("--show", action="store_true", help="print the disagreements too")
    options = parser.parse_args()
    sets = {"Schema-Guided Dialogue": sgd_trials(options.sgd)}
    if options.when2call:
        sets["When2Call"] = when2call_trials(options.when2call)
    for title, every in sets.items():
        trials = [trial for trial in every if half_of(trial) == options.half]
        print(f"\n{title}, {options.half} half, {len({trial.unit for trial in trials})} ids")
        print_rates(trials)
        for trial in trials if options.show else ():
            if trial.passes != trial.should_pass:
                asked = sorted(asked_parameters(trial.question, trial.tools))
                print(trial.should_pass, repr(trial.question), asked, trial.missing, sep="\t")


if __name__ == "__main__":
    main()
