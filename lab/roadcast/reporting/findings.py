"""Who wins, where and how surely: what a report opens with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

LEAST_SAMPLES = 8
"""With fewer pictures, seconds or trials, an interval is much too narrow to decide anything."""


class Outcome(Enum):
    """For roadcast. Each value completes "roadcast ..."."""

    WINS = "wins"
    AHEAD = "seems ahead"
    LEVEL = "shows no sure difference"
    UNDECIDED = "is undecided"
    BEHIND = "seems behind"
    LOSES = "loses"

    @classmethod
    def of(cls, lead: float, low: float | None, high: float | None) -> "Outcome":
        """From roadcast's lead and its 95% interval, which is None if there is none to be trusted."""
        if low is None or high is None:
            return cls.AHEAD if lead > 0 else cls.BEHIND if lead < 0 else cls.LEVEL
        return cls.WINS if low > 0 else cls.LOSES if high < 0 else cls.LEVEL


@dataclass(frozen=True)
class Finding:
    outcome: Outcome
    subject: str
    """Such as "on vehicles" or "in Collision"."""
    evidence: str

    def __str__(self) -> str:
        return f"roadcast {self.outcome.value} {self.subject}. {self.evidence}"


def headline(findings: Sequence[Finding]) -> str:
    """All the findings in one breath, best first."""
    groups = {outcome: [one.subject for one in findings if one.outcome is outcome] for outcome in Outcome}
    clauses = [f"{outcome.value} {_joined(subjects)}" for outcome, subjects in groups.items() if subjects]
    return f"roadcast {'. It '.join(clauses)}." if clauses else "Nothing was run to compare roadcast with."


def _joined(subjects: Sequence[str]) -> str:
    """A preposition is said once: "on vehicles, people and signs"."""
    prepositions = [subject.partition(" ")[0] + " " for subject in subjects]
    return listed(map(str.removeprefix, subjects, ["", *prepositions]))


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
