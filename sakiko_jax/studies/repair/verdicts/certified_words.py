"""A certificate of the certified licence, in plain words and as a table."""

from sakiko_jax.report.formats import Table, bounds, counted
from sakiko_jax.stats.certified import CertificateFields, CertifiedConditionFields

_SHARES = {
    "direction": "moved errors that went to another wrong action",
    "worth": "breaks among fixes and breaks",
    "harm": "correct rows that broke",
}
_REMEDIES = {
    "direction": "Look at the rows that went sideways, then try another dose or a trained edit.",
    "worth": "Look at the rows that broke, then try a stricter gate or a smaller dose.",
}
_REMEDIES["harm"] = _REMEDIES["worth"]
_FAULTS = {
    "zero_arm": "A zero dose did not reproduce the baseline, so changes cannot be put down to the "
    "edit. Check that both were run with the same model, prompts and decoding.",
    "integrity": "The records are incomplete or inconsistent. Repair them, or run the test again.",
}


def reasons(certificate: CertificateFields, unit: str = "row") -> list[str]:
    """Why the verdict is what it is, and what to do next.

    Args:
      certificate: From `Certificate.to_json`.
      unit: What one independent group is called: "row", "dialogue" or "group".

    Returns:
      Sentences: on every condition if all passed, and otherwise on those that did not.
    """
    if certificate["verdict"] == "VOID":
        return [_FAULTS[name] for name in certificate["failed"] if name in _FAULTS]
    conditions, level = certificate["conditions"], certificate["level"]
    failed = [condition for condition in conditions if not condition["passed"]]
    if not failed:
        lines = [_passed(condition, unit) for condition in conditions]
        if certificate["exploratory"]:
            lines.append(
                "Every condition passed, but an exploratory test is never admitted. Confirm it on "
                f"{unit}s that have not been looked at."
            )
        return lines
    if not any(condition["trials"] for condition in conditions[:2]):
        return [
            "No error moved and no row broke, so there is no repair to certify. Check that the "
            "gate fires, then try a larger dose."
        ]
    lines = [_failed(condition, unit, level) for condition in failed]
    if certificate["verdict"] == "DECLINE":
        remedies = (_REMEDIES[condition["name"]] for condition in failed if condition["refuted"])
        return [*lines, *dict.fromkeys(remedies)]
    return [*lines, _more_evidence(certificate, unit)]


def table(certificate: CertificateFields) -> Table:
    """One row for each condition.

    Args:
      certificate: From `Certificate.to_json`.

    Returns:
      Each share with its one-sided bounds, its limit, the larger of its p-value and its guard's,
      and its outcome. With groups, the share is the mean over groups.
    """
    rows = [_row(condition) for condition in certificate["conditions"]]
    return Table(["Certified condition", "Rows", "Share [bounds]", "Limit", "p", "Outcome"], rows)


def _row(condition: CertifiedConditionFields) -> list[str]:
    share = "undefined"
    if condition["trials"]:
        share = f"{condition['estimate']:.3f} {bounds(condition['low'], condition['high'])}"
    return [
        f"{condition['name']}: {_SHARES[condition['name']]}",
        f"{condition['events']:,} / {condition['trials']:,}",
        share,
        f"{condition['threshold']:.3f}",
        _p(condition).removeprefix("= "),
        "pass" if condition["passed"] else "FAIL" if condition["refuted"] else "unsure",
    ]


def _p(condition: CertifiedConditionFields) -> str:
    largest = max(condition["p_value"], condition["guard_p"] or 0.0)
    return "< 0.0001" if largest < 1e-4 else f"= {largest:.3g}"


def _observed(condition: CertifiedConditionFields, unit: str) -> str:
    events, trials = condition["events"], condition["trials"]
    text = {
        "direction": f"{events:,} of {counted(trials, 'error')} that moved went to another wrong "
        "action",
        "worth": f"{counted(events, 'row')} broke for {trials - events:,} fixed",
        "harm": f"{events:,} of {counted(trials, 'correct row')} broke",
    }[condition["name"]]
    share = f"{events / trials:.1%}"
    if condition["name"] == "worth":
        share += " of those changes"
    if condition["groups"] != trials:
        share += f"; {condition['estimate']:.1%} on average over "
        share += counted(condition["groups"], unit)
    return f"{text} ({share})"


def _limit(condition: CertifiedConditionFields) -> str:
    limit = f"the limit of {100 * condition['threshold']:.3g}%"
    if condition["name"] == "worth":
        return f"{limit}, one break for every {1 / condition['threshold'] - 1:.3g} fixed"
    return limit


def _passed(condition: CertifiedConditionFields, unit: str) -> str:
    return (
        f"{condition['name'].capitalize()} passed: {_observed(condition, unit)}, "
        f"significantly under {_limit(condition)} (p {_p(condition)})."
    )


def _failed(condition: CertifiedConditionFields, unit: str, level: float) -> str:
    name = condition["name"].capitalize()
    if not condition["trials"]:
        return {
            "Direction": "Direction failed: none of the errors being judged moved.",
            "Worth": "Worth failed: no row was fixed.",
            "Harm": "Harm is unknown: there are no correct rows that could have broken.",
        }[name]
    if condition["refuted"]:
        return f"{name} failed: {_observed(condition, unit)}, not under {_limit(condition)}."
    by_row = " with rows weighted equally" if condition["p_value"] <= level else ""
    return (
        f"{name} is not settled: {_observed(condition, unit)}. That is under {_limit(condition)}, "
        f"but could be luck (p {_p(condition)}{by_row}, needs at most {level:g})."
    )


def _more_evidence(certificate: CertificateFields, unit: str) -> str:
    if needed := certificate["groups_needed"]:
        return (
            f"At these rates a test of about {counted(needed, unit)} would just pass; this one has "
            f"{certificate['groups']:,}. Test on fresh {unit}s, and more than that for a margin."
        )
    if not certificate["conditions"][-1]["trials"]:
        return "Add rows that the baseline gets right, and test again."
    return "The rates are so near their limits that no practical test would settle it."
