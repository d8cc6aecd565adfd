import pandas as pd
import pytest

import sakiko_jax as sj
from tests.studies.repair.verdicts.logs import CHANNEL, log_of


def test_drift_is_flagged_where_it_happens():
    releases = {"v1": log_of(), "v2": log_of(36, 15), "v10": log_of(exposed=50, broken=30)}
    log = pd.concat(x.assign(release=name, id=name + x["id"]) for name, x in releases.items())
    periods = sj.adjudicate(log, CHANNEL, by="release")["periods"]
    assert [(p["period"], p["drift"]) for p in periods] == [
        ("v1", []),
        ("v2", []),
        ("v10", ["broken"]),
    ]
    assert periods[2]["broken"] == pytest.approx(
        {"value": 30 / 211, "low": 0.097, "high": 0.19}, abs=0.006
    )


@pytest.mark.parametrize("day", ["01/02/2026", "1.2.2026", "Feb 1, 2026"])
def test_dates_that_cannot_be_ordered_are_refused(day):
    with pytest.raises(sj.InputError, match="year first"):
        sj.adjudicate(log_of().assign(day=day), by="day")
