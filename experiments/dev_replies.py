"""Compares the edit's replies with forcing's on dev, while the test is still sealed.

    python experiments/dev_replies.py sgd out/dev --config.training.tokens=32

It develops the config in that folder, writes each dev reply to its end under both fixes at the last
setting of their chains, and prints the checks of a contest. `--show N` prints N rows on which only
one of the two wrote a good reply.
"""

import argparse

import pandas as pd

import sakiko_jax as sj
from sakiko_jax.cli import overrides
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.repair.agent import edit, quality, rivals, tuning
from sakiko_jax.studies.repair.agent.answers import answer
from sakiko_jax.studies.repair.agent.inputs import AgentInputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config")
    parser.add_argument("workdir")
    parser.add_argument("--show", type=int, default=0)
    args, rest = parser.parse_known_args()
    config = configs.resolve(args.config, overrides.parse(rest))
    sj.run(config, args.workdir, development_only=True)

    folder, inputs = RunFolder(args.workdir), AgentInputs.read(config, None)
    choices, arrays = folder.sealed_choices(), folder.sealed_arrays()
    checkpointed, rows = inputs.checkpointed(folder), inputs.splits["dev"]
    fitted = edit.Fitted.unsealed(arrays, choices["remedies"], config)
    fixes = rivals.unseal({"force": choices["rivals"]["force"]}, arrays, inputs, checkpointed)
    fixes["edit"] = fitted.at(tuning.chain_of(edit.tuned(choices))[-1:])
    variants = [variant for fix in fixes.values() for variant in fix.variants()]
    longest = config.readout.max_tokens
    dev = answer(
        "Whole replies", rows, inputs, checkpointed, variants, tokens=longest, margins=True
    )

    replies = {quality.UNEDITED: dev.baseline}
    replies |= {name: fix.outcome(dev, fix.settings[-1]).replies for name, fix in fixes.items()}
    table = quality.table(rows, replies)
    table["right"] = [
        r.action == gold for rs in replies.values() for r, gold in zip(rs, dev.gold, strict=True)
    ]
    print({name: fix.settings[-1] for name, fix in fixes.items()}, f"{len(rows)} dev rows")
    checks = table.groupby("entrant")[["right", "good", *quality.CHECKS, *quality.FAULTS]]
    print((checks.sum().astype(str) + " of " + checks.count().astype(str)).to_string())

    good = pd.DataFrame({name: table["good"][table["entrant"] == name].array for name in fixes})
    print(pd.crosstab(good["force"], good["edit"]))
    for i in good.index[good["force"] != good["edit"]][: args.show]:
        decision = rows[i].decision
        print(f"\n{decision.messages[-1]['content']!r} needs {decision.gold} {decision.missing}")
        for name in fixes:
            print(f"  {name} ({'good' if good[name][i] else 'bad'}): {replies[name][i].text!r}")


if __name__ == "__main__":
    main()
