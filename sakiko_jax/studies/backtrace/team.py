"""A team of agents: who does what, who reads whose work, and who holds the skill."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.report.formats import listed

CHAIN, PARALLEL = TEAM_FORMS = ("chain", "parallel")
ROLES = ("solver", "checker", "decider")


@dataclasses.dataclass(frozen=True)
class Team:
    """Members who speak in order. The last gives the team's answer.

    In a chain, each reads the work of all before it. In parallel, all but the last solve the task
    apart, and the last reads them all.

    >>> team = Team(roles=("algebraist", "geometer", "judge"), form=PARALLEL, holder="algebraist")
    >>> team.job("judge")
    "Read the algebraist and the geometer, and give the team's answer."
    >>> team.route, Team().route
    (('algebraist', 'judge'), ('solver', 'checker', 'decider'))

    Attributes:
      roles: The members' names.
      form: One of `TEAM_FORMS`.
      holder: The one member who is shown the skill.
      jobs: What some members are told to do, by role, in place of the form's own words.
    """

    roles: tuple[str, ...] = ROLES
    form: str = CHAIN
    holder: str = ROLES[0]
    jobs: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Team | None":
        """The team of a config's `team` section; None if that has no holder.

        Raises:
          InputError: If there are not two or more distinct roles, or a setting names another role.
        """
        if not settings["holder"]:
            return None
        roles, jobs = tuple(settings["roles"]), dict(settings["jobs"].items())
        if len(roles) < 2 or len({role.casefold() for role in roles}) < len(roles):
            raise InputError(f"team.roles needs two or more different names, not {list(roles)}.")
        for key, role in [("holder", settings["holder"]), *(("jobs", role) for role in jobs)]:
            if role not in roles:
                raise InputError(
                    f"team.{key} names {role!r}, which is not in team.roles ({', '.join(roles)})."
                )
        return cls(roles, settings["form"], settings["holder"], jobs)

    @property
    def route(self) -> tuple[str, ...]:
        """The members through whom word of the skill must pass, from its holder to the last."""
        onward = self.roles[self.roles.index(self.holder) :]
        return onward if self.form == CHAIN else tuple(dict.fromkeys((onward[0], onward[-1])))

    def reads(self, role: str) -> tuple[str, ...]:
        """The members whose work this one is shown."""
        earlier = self.roles[: self.roles.index(role)]
        return earlier if self.form == CHAIN or role == self.roles[-1] else ()

    def hears(self, role: str) -> tuple[str, ...]:
        """The members who tell this one which skill was used: in a chain, only the one before."""
        return self.reads(role)[-1:] if self.form == CHAIN else self.reads(role)

    def job(self, role: str) -> str:
        """What a member is told to do."""
        read = self.reads(role)
        if role in self.jobs:
            return self.jobs[role]
        if role == self.roles[-1]:
            names = listed([f"the {name}" for name in read], "and")
            return f"Read {names}, and give the team's answer."
        if read:
            return f"Check the {read[-1]}'s work, and correct it if it is wrong."
        return "Solve the task."
