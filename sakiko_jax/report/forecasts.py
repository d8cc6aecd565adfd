"""What a run will need, in the terminal."""

from typing import Any

from sakiko_jax.report import repair_stops, repair_tables, repair_words
from sakiko_jax.report.formats import Table, channel_name, clock, counted, number
from sakiko_jax.report.terminal import say, tabulate


def show_survey(found: dict[str, Any]) -> None:
    say(
        f"{counted(found['rows'], 'labelled row')}, and {found['unlabelled']:,} unlabelled.", "bold"
    )
    tabulate(Table(["Gold action", "Rows"], [[a, number(n)] for a, n in found["gold"].items()]))


def show_dry_run(found: dict[str, Any]) -> None:
    rows = [
        [name.capitalize(), number(found[name])] for name in ("cells", "arms", "tokens", "records")
    ]
    rows.append(["Memory on each device", f"about {found['peak_bytes'] / 1e9:.1f} GB"])
    rows.append(["Time, compiling aside", f"about {clock(found['seconds'])}"])
    tabulate(Table(["Dry run", ""], rows))


def show_preflight(found: dict[str, Any]) -> None:
    actions, channel, needed = found["actions"], found["channel"], found["rows_needed"]
    seen, total = sum(map(sum, found["confusion"])), sum(found["split_sizes"].values())
    say(f"The model is right on {found['accuracy']:.1%} of {seen:,} train and dev rows.", "bold")
    for line in repair_words.agreement(found):
        say(line)
    matrix = [[a, *map(number, row)] for a, row in zip(actions, found["confusion"], strict=True)]
    tabulate(Table(["Gold ↓ Decision →", *actions], matrix))
    if found["discovered"]:
        tabulate(repair_tables.discovery(found))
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
            absent = "errors" if key != "support" else repair_stops.absent_rows(channel)
            say(f"  {goals[key]}, it needs {absent}, and there are none.")
    if not channel["supported"] and (advice := repair_stops.for_absent_rows(channel)):
        say(advice)
    elif not channel["supported"]:
        say("With too few rows, --config.data.folds=5 gives an exploratory estimate.")
    if found["seconds"]:
        say(f"If it passes its gates, the rest of the audit takes about {clock(found['seconds'])}.")


def show_pod(found: dict[str, Any]) -> None:
    mesh = " by ".join(f"{size} {axis}" for axis, size in found["mesh"].items())
    peak, chip, weights = (found[f"{name}_bytes"] / 2**30 for name in ("peak", "chip", "weight"))
    say(
        f"It {'fits' if found['fits'] else 'does not fit'}: {peak:.1f} of {chip:.0f} GiB a chip.",
        "bold",
    )
    say(f"The mesh is {mesh}, and weights take {weights:.1f} GiB. Compiled, not run.")
    say(
        f"It takes {counted(found['arms_at_once'], 'arm')} at once, on trees of "
        f"{found['tree_tokens']:,} tokens."
    )
    rows = [
        [
            name,
            ", ".join(f"{n} {kind}" for kind, n in program["collectives"].items()) or "none",
            f"{program['bytes'] / 2**30:.2f}",
        ]
        for name, program in found["programs"].items()
    ]
    tabulate(Table(["Program", "Collectives", "GiB"], rows, 2))
