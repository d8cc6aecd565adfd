"""What a run will need, in the terminal."""

from typing import Any

from sakiko_jax.report.formats import Table, channel_name, clock, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.studies.repair.verdicts import stop_words, tables, words


def show_preflight(found: dict[str, Any]) -> None:
    actions, channel, needed = found["actions"], found["channel"], found["rows_needed"]
    seen, total = sum(map(sum, found["confusion"])), sum(found["split_sizes"].values())
    say(f"The model is right on {found['accuracy']:.1%} of {seen:,} train and dev rows.", "bold")
    for line in words.agreement(found):
        say(line)
    matrix = [[a, *map(number, row)] for a, row in zip(actions, found["confusion"], strict=True)]
    tabulate(Table(["Gold ↓ Decision →", *actions], matrix))
    if found["discovered"]:
        tabulate(tables.discovery(found))
    say(f"For the channel {channel_name(channel)}, with {total:,} rows now:")
    assumed = ", ".join(f"{name} {value:g}" for name, value in found["assumed"].items())
    goals = {
        "support": "to pass the support gate",
        "verdict": "to have enough test errors for a verdict",
        "admit": f"to admit a good edit ({assumed}) 80% of the time",
    }
    for key, count in needed.items():
        if count:
            say(f"  {goals[key]}, it needs about {count:,} rows.")
        elif key == "admit" and channel["train_errors"] + channel["dev_errors"]:
            say(f"  {goals[key]}, a million test rows would not be enough.")
        else:
            absent = "errors" if key != "support" else stop_words.absent_rows(channel)
            say(f"  {goals[key]}, it needs {absent}, and there are none.")
    if not channel["supported"] and (advice := stop_words.for_absent_rows(channel)):
        say(advice)
    elif not channel["supported"]:
        say("With too few rows, --config.data.folds=5 gives an exploratory estimate.")
    if found["seconds"]:
        say(f"If it passes its gates, the rest of the audit takes about {clock(found['seconds'])}.")
