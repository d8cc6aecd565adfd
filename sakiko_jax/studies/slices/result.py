"""The result of a Janus run, from its plan and records."""

from typing import Literal

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.headings import Heading, TestSetUses, heading, uses_of_test_set
from sakiko_jax.studies.slices.janus import SliceReport, screen_table


class Sealed(Heading):
    """The result of a run whose settings are frozen, and whose rows have not been opened."""

    stopped_at: Literal["seal"]


class Finished(Heading, SliceReport, TestSetUses):
    """The result of a whole run: what `slices` returns, and how often its rows have been used."""

    stopped_at: None


SlicesResult = Sealed | Finished


def result(folder: RunFolder) -> SlicesResult:
    """Screens the table that a run stored as its records, with the settings of its plan."""
    plan, table = folder.plan(), folder.records()
    if table is None:
        return Sealed(**heading(folder), stopped_at="seal")
    config, table.attrs["tool"] = plan["config"], plan.get("tool")
    screened = screen_table(
        table, folder.result_format(), **config["columns"], **config["janus"], seed=config["seed"]
    )
    return Finished(**heading(folder), **screened, stopped_at=None, **uses_of_test_set(folder))
