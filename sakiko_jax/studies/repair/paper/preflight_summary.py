"""What a run will need, in the terminal."""

from sakiko_jax.report.formats import Table, channel_name, clock, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.studies.repair.paper.preflight import Preflight
from sakiko_jax.studies.repair.verdicts import stop_words, tables, words


def show_preflight(findings: Preflight) -> None:
    """Prints what `preflight` returned."""
    actions, channel, needed = findings["actions"], findings["channel"], findings["rows_needed"]
    read, total = sum(map(sum, findings["confusion"])), sum(findings["split_sizes"].values())
    say(f"The model is right on {findings['accuracy']:.1%} of {read:,} train and dev rows.", "bold")
    for line in words.agreement(findings):
        say(line)
    matrix = [[a, *map(number, row)] for a, row in zip(actions, findings["confusion"], strict=True)]
    tabulate(Table(["Gold ↓ Decision →", *actions], matrix))
    if findings["discovered"]:
        tabulate(tables.discovery(findings))
    say(f"For the channel {channel_name(channel)}, with {total:,} rows now:")
    assumed = ", ".join(f"{name} {value:g}" for name, value in findings["assumed"].items())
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
    if seconds := findings["seconds"]:
        say(f"If it passes its gates, the rest of the audit takes about {clock(seconds)}.")
