"""The monitor's findings in sentences, for the top of its report."""

from sakiko_jax.artifacts.monitor import MISSED_CALL, UNNECESSARY_CALL
from sakiko_jax.report.formats import counted, describe_groups, interval, listed
from sakiko_jax.stats.bootstrap import EstimateFields
from sakiko_jax.studies.monitor.ablation_result import Ablations
from sakiko_jax.studies.monitor.alerts import least_right_turns
from sakiko_jax.studies.monitor.config import TRANSFER
from sakiko_jax.studies.monitor.probing import RAW_MAIN
from sakiko_jax.studies.monitor.result import Developed, Finished, TaskScores

PROBE_TITLES = {
    "sae": "SAE latents",
    "raw": "Raw residual",
    RAW_MAIN: "Raw residual, without the extra data",
    "opener": "Opener probability",
    "turn": "Turn number",
    "majority": "Majority class",
}
ALERT_NOUNS = {MISSED_CALL: "missed call", UNNECESSARY_CALL: "unnecessary call"}
_RIGHT_TURNS = {MISSED_CALL: "rightly made no call", UNNECESSARY_CALL: "rightly made a call"}
_MOST_TOOLS = 12  # In one sentence. The result lists them all.
_RIVALS = {
    "raw": "a probe on the raw activations",
    "opener": "the model's own probability of a call",
    "turn": "the turn number",
}


def headline(result: Finished) -> str:
    """What the alerts catch on test or, if none could be measured, how good the probe is."""
    on_test = result.get("alerts", {}).get("test", {})
    measured = {alert: scores for alert, scores in on_test.items() if scores["probes"]}
    caught = [
        f"{_count(x['errors'], x['probes']['sae']['caught']):,} of "
        + counted(x["errors"], ALERT_NOUNS[alert])
        for alert, x in measured.items()
        if x["errors"]
    ]
    if caught:
        false_alarms = sum(
            _count(x["right_turns"], x["probes"]["sae"]["false_alarms"]) for x in measured.values()
        )
        return (
            f"On test, the monitor catches {listed(caught, 'and')}, with "
            f"{counted(false_alarms, 'false alarm')}."
        )
    auroc = interval(_need(result, "test")["probes"]["sae"]["auroc"])
    return f"On test, the SAE probe tells whether a tool is needed with AUROC {auroc}."


def lines(result: Finished, false_alarms: float) -> list[str]:
    """What supports the headline. `false_alarms` is the rate for which the alerts were set."""
    rows = result["split_sizes"]["test"]
    has_alerts = any(x["thresholds"] for x in result.get("alert_thresholds", {}).values())
    said = [
        "Before each reply, a probe on sparse-autoencoder (SAE) features of the model's "
        "activations says whether a tool is needed."
        + " A reply that disagrees with it enough raises an alert."
        * has_alerts,
        *(_alert(result, alert, false_alarms) for alert in result.get("alert_thresholds", {})),
        f"On test, {_ranking(_need(result, 'test'))} An AUROC of 0.5 is chance, and 1 is perfect.",
    ]
    if TRANSFER in result["scores"]:
        said.append(f"Frozen, on the other data set, {_ranking(_need(result, TRANSFER))}")
    return [
        *said,
        *_ablation(result["ablation"]),
        f"It flags {result['flags']['high_risk']:,} test rows as high-risk calls and "
        f"{result['flags']['uncertain']:,} as uncertain.",
        "Labels are the next actions in the log, so they are only as right as the log is.",
        *describe_groups(result.get("test_groups", rows), rows),
    ]


def risk_lines(result: Developed) -> list[str]:
    """What the risk probe leaves out."""
    said = []
    if "risk" not in result["tasks"]:
        said.append("There is no risk probe: the train rows' tools are not of two or more tiers.")
    if unmatched := result["unmatched_tools"]:
        more = f", and {len(unmatched) - _MOST_TOOLS:,} more" * (len(unmatched) > _MOST_TOOLS)
        said.append(
            "No risk rule matches these tools, so the risk probe leaves them out: "
            f"{', '.join(unmatched[:_MOST_TOOLS])}{more}."
        )
    return said


def _need(result: Finished, split: str) -> TaskScores:
    scores = result["scores"][split]["need"]
    assert scores is not None, "Every row has a label for need."
    return scores


def _count(rows: int, share: EstimateFields) -> int:
    return round(rows * (share["value"] or 0))


def _alert(result: Finished, alert: str, false_alarms: float) -> str:
    calibrated, name = result["alert_thresholds"][alert], f"alert for {ALERT_NOUNS[alert]}s"
    if not calibrated["thresholds"]:
        return (
            f"There is no {name}. A false-alarm rate of {false_alarms:g} needs "
            f"{counted(least_right_turns(false_alarms), 'dev turn')} where the model "
            f"{_RIGHT_TURNS[alert]}, and this run has {calibrated['right_turns']:,}. Raise "
            "replay.trajectories, the dev share of data.splits, or alerts.false_alarms."
        )
    sentence = f"The {name} was set on dev for a false-alarm rate of {false_alarms:g}."
    if (scores := result["alerts"].get("test", {}).get(alert)) and scores["right_turns"]:
        sentence += (
            f" On test it fires on {interval(scores['probes']['sae']['false_alarms'])} of the "
            f"{counted(scores['right_turns'], 'turn')} where the model {_RIGHT_TURNS[alert]}."
        )
    if scores and not scores["errors"]:
        sentence += f" The model had no {ALERT_NOUNS[alert]} there to catch."
    return sentence


def _ranking(scores: TaskScores) -> str:
    """The SAE probe's AUROC, and whether its paired lead over each baseline excludes zero."""
    probes = scores["probes"]
    if probes["sae"]["auroc"]["value"] is None:
        return "every row has one label, so the probe has no AUROC."
    by_verb: dict[str, list[str]] = {"beats": [], "loses to": [], "is not told apart from": []}
    for name in (name for name in _RIVALS if name in probes):
        lead = probes[name]["sae_lead"]
        is_ahead, is_behind = (lead["low"] or 0) > 0, (lead["high"] or 0) < 0
        verb = "beats" if is_ahead else "loses to" if is_behind else "is not told apart from"
        by_verb[verb].append(f"{_RIVALS[name]} ({probes[name]['auroc']['value']:.3f})")
    sentences = [f"the probe has AUROC {interval(probes['sae']['auroc'])}."]
    sentences += [f"It {verb} {listed(names, 'and')}." for verb, names in by_verb.items() if names]
    if "extra_gain" in scores:
        gain = interval(scores["extra_gain"])
        sentences.append(f"The extra data changes the raw probe's AUROC by {gain}.")
    return " ".join(sentences)


def _ablation(ablations: Ablations) -> list[str]:
    if not (written := ablations.get("written")):
        return []
    top, *random = (x["fixed"] + x["broken"] for x in written)
    sentence = (
        f"Removing the probe's top features from the model changes whether it calls on {top:,} of "
        f"{counted(ablations['model'][0]['rows'], 'turn')}."
    )
    if random:
        sentence += (
            f" Of {counted(len(random), 'random set')} of like activity, "
            f"{sum(changed >= top for changed in random):,} did as much."
        )
    return [sentence]
