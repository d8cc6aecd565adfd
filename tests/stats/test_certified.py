import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments import certified_calibration as simulation
from sakiko_jax import stats
from sakiko_jax.errors import InputError
from sakiko_jax.stats import Counts, Rules
from sakiko_jax.stats.certified import certify_chain, ruling, seal_chain
from sakiko_jax.studies.repair.verdicts import certified_words


def counts_of(arrived, other_wrong, fixed, broken, correct):
    errors = arrived + other_wrong
    return Counts(errors, 0, arrived, other_wrong, correct, broken, broken, fixed)


def groups_of(*kinds):
    """From pairs of (how many groups, the arguments of `counts_of` in each)."""
    return np.array([counts_of(*each) for repeats, each in kinds for _ in range(repeats)])


def words(certificate, unit="row"):
    return " ".join(certified_words.reasons(certificate.to_json(), unit))


GOOD, UNSURE = counts_of(41, 0, 41, 0, 121), counts_of(37, 27, 40, 1, 214)
HARMFUL = counts_of(30, 0, 30, 60, 2000)


@pytest.mark.parametrize(
    ("counts", "p_values", "verdict", "failed"),
    [
        (GOOD, (4.54747e-13, 6.02918e-8, 0.00201631), "ADMIT", []),
        (UNSURE, (0.130218, 1.29627e-6, 0.00020963), "UNADJUDICABLE", ["direction"]),
        (HARMFUL, (9.31323e-10, 1.0, 7.02051e-6), "DECLINE", ["worth"]),
    ],
)
def test_known_certificates(counts, p_values, verdict, failed):
    certificate = stats.certify(counts)
    assert [c.p_value for c in certificate.conditions] == pytest.approx(p_values, rel=1e-5, abs=0)
    assert (certificate.verdict, certificate.failed) == (verdict, failed)
    assert certificate.largest_p == pytest.approx(max(p_values), rel=1e-5)


def test_rows_given_one_by_one_are_the_same_as_their_totals():
    rows = groups_of(
        (37, (1, 0, 1, 0, 0)), (27, (0, 1, 0, 0, 0)), (1, (0, 0, 0, 1, 1)), (213, (0, 0, 0, 0, 1))
    )
    assert stats.certify(rows) == stats.certify(Counts(*rows.sum(axis=0).tolist()))


def test_errors_from_one_dialogue_are_one_piece_of_evidence():
    groups = groups_of((1, (30, 0, 30, 0, 0)), (100, (0, 0, 0, 0, 3)))
    assert stats.certify(Counts(*groups.sum(axis=0).tolist())).verdict == "ADMIT"
    certificate = stats.certify(groups)
    assert (certificate.verdict, certificate.failed) == ("UNADJUDICABLE", ["direction", "worth"])
    assert "over 1 dialogue)" in words(certificate, "dialogue")


@pytest.mark.parametrize(("broken", "verdict"), [(10, "UNADJUDICABLE"), (20, "DECLINE")])
def test_the_guard_sees_harm_in_long_dialogues(broken, verdict):
    certificate = stats.certify(groups_of((400, (1, 0, 1, 0, 1)), (2, (0, 0, 0, broken, 20))))
    harm = certificate.conditions[2]
    assert harm.p_value < 0.001 and harm.guard_p > 0.05
    assert (certificate.verdict, certificate.failed) == (verdict, ["harm"])


@pytest.mark.parametrize(
    ("counts", "options", "verdict", "said"),
    [
        (GOOD, {"zero_arm": True}, "ADMIT", "0 of 121 correct rows broke"),
        (GOOD, {"exploratory": True}, "UNADJUDICABLE", "never admitted"),
        (GOOD, {"zero_arm": False}, "VOID", "zero dose"),
        (HARMFUL, {"integrity": False}, "VOID", "incomplete"),
        (HARMFUL, {"exploratory": True}, "DECLINE", "60 rows broke for 30 fixed"),
        (counts_of(0, 0, 0, 0, 500), {}, "DECLINE", "No error moved"),
        (counts_of(0, 0, 40, 0, 500), {}, "DECLINE", "none of the errors being judged moved"),
        (counts_of(0, 9, 0, 0, 500), {}, "DECLINE", "no row was fixed"),
        (counts_of(40, 0, 40, 20, 4000), {}, "DECLINE", "one break for every 2 fixed"),
        (counts_of(40, 0, 40, 20, 4000), {"rules": Rules(worth=1)}, "ADMIT", "every 1 fixed"),
        (counts_of(40, 0, 40, 0, 0), {}, "UNADJUDICABLE", "Add rows that the baseline gets right"),
    ],
)
def test_verdicts_and_their_words(counts, options, verdict, said):
    certificate = stats.certify(counts, **options)
    assert (certificate.verdict, certificate.groups_needed) == (verdict, None)
    assert said in words(certificate)


def test_groups_needed_is_the_first_size_that_passes():
    certificate = stats.certify(groups_of((20, (1, 0, 1, 0, 3))))
    assert (certificate.failed, certificate.groups_needed) == (["harm"], 59)
    assert "about 59 dialogues" in words(certificate, "dialogue")
    assert stats.certify(groups_of((59, (1, 0, 1, 0, 3)))).verdict == "ADMIT"
    assert stats.certify(counts_of(20, 0, 20, 0, 20), rows=100).groups_needed == 293


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 40), *[st.integers(0, 4)] * 4), max_size=4))
def test_any_groups_give_a_consistent_certificate(kinds):
    groups = groups_of(*((n, (a, o, a, b // 4, c + b)) for n, a, o, b, c in kinds))
    groups = groups.reshape(-1, 8).astype(int)
    certificate = stats.certify(groups)
    plain = certificate.to_json()
    assert json.loads(json.dumps(plain, allow_nan=False)) == plain
    assert stats.certify(groups[::-1]) == certificate
    assert ruling(groups)[:2] == (certificate.verdict, certificate.failed)
    assert (certificate.verdict == "ADMIT") == (certificate.largest_p <= 0.05)
    assert groups[:, 6].sum() <= groups[:, 7].sum() or certificate.verdict == "DECLINE"
    for condition in certificate.conditions:
        assert condition.low < condition.high
        assert (condition.high <= condition.threshold) == (condition.p_value <= 0.05)
    assert words(certificate) and len(certified_words.table(plain).rows) == 3


@pytest.mark.parametrize(
    ("groups", "rules", "message"),
    [
        (np.zeros((3, 5), int), Rules(), "shape"),
        (np.zeros((3, 8)), Rules(), "whole numbers"),
        (GOOD._replace(broken=200), Rules(), "impossible"),
        (GOOD._replace(fixed=-1), Rules(), "impossible"),
    ],
)
def test_bad_input_is_refused(groups, rules, message):
    with pytest.raises(InputError, match=message):
        stats.certify(groups, rules=rules)


def test_the_chain_starts_with_the_surest_and_only_climbs():
    dev = [
        counts_of(90, 0, 90, 6, 200),  # The most useful, and the least sure.
        counts_of(40, 0, 40, 0, 200),  # As sure as the next, since harm binds, but less useful.
        counts_of(50, 0, 50, 0, 200),
        counts_of(52, 0, 52, 1, 200),  # Less sure, and no more useful.
        counts_of(70, 0, 70, 2, 200),
    ]
    assert seal_chain(dev, Rules()) == [2, 4, 0]


def test_the_chain_ships_the_last_setting_before_its_first_failure():
    def walk(*chain, **options):
        position, certificates = certify_chain(chain, **options)
        return position, [certificate.verdict for certificate in certificates]

    assert walk(GOOD, GOOD, UNSURE, GOOD) == (1, ["ADMIT", "ADMIT", "UNADJUDICABLE"])
    assert walk(GOOD, GOOD) == (1, ["ADMIT", "ADMIT"])
    assert walk(HARMFUL, GOOD) == (0, ["DECLINE"])
    assert walk(GOOD, GOOD, integrity=False) == (0, ["VOID"])
    assert walk(GOOD, GOOD, exploratory=True) == (1, ["UNADJUDICABLE"] * 2)
    with pytest.raises(InputError, match="no setting"):
        walk()


@pytest.mark.parametrize("layout", [simulation.ROWS, simulation.DIALOGUES], ids=["rows", "groups"])
def test_false_admits_are_rare_at_each_boundary(layout):
    stream = np.random.default_rng(0)
    for position, truth in enumerate(simulation.BOUNDARIES.values()):
        large = stats.certify(simulation.sample(truth.reaching(0.8), layout, 500_000, stream))
        condition = large.conditions[position]
        assert condition.estimate == pytest.approx(condition.threshold, rel=0.04)
        assert max(simulation.false_admits(truth, layout, 1000, tests=60).values()) <= 0.12


def test_the_simulation_ships_what_the_chain_does():
    stream, shipped = np.random.default_rng(0), set()
    truths = [simulation.CAUTIOUS, simulation.Truth(harm=0.03)]
    for _ in range(12):
        dev, test = (
            [simulation.sample(t, simulation.ROWS, 400, stream) for t in truths] for _ in "ab"
        )
        chain = seal_chain(dev)
        position, certificates = certify_chain([test[i] for i in chain])
        setting = chain[position] if certificates[position].verdict == "ADMIT" else None
        assert simulation.shipped(dev, test) == setting
        shipped.add(setting)
    assert shipped >= {0, 1}
