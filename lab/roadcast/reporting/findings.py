"""Who wins, where and how surely: what a report opens with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

LEAST_SAMPLES = 8
"""With fewer pictures, clips or trials, an interval is much too narrow to decide anything."""
_MOST_NAMED = 2  # subjects in one clause of the headline; more are counted, to keep it short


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
    rival: str
    evidence: str

    def __str__(self) -> str:
        return f"roadcast {self.outcome.value} {self.subject}, against {self.rival}. {self.evidence}"


def headline(findings: Sequence[Finding]) -> str:
    """One sentence for each rival."""
    rivals = dict.fromkeys(one.rival for one in findings)
    sentences = (_verdict(rival, [one for one in findings if one.rival == rival]) for rival in rivals)
    return " ".join(sentences) or "Nothing was run to compare roadcast with."


def _verdict(rival: str, findings: Sequence[Finding]) -> str:
    """Only what is sure."""
    clauses = []
    for outcome in (Outcome.WINS, Outcome.LOSES):
        subjects = [one.subject for one in findings if one.outcome is outcome]
        if len(subjects) > _MOST_NAMED:
            clauses.append(f"{outcome.value} {len(subjects)} of {len(findings)} comparisons")
        elif subjects:
            clauses.append(f"{outcome.value} {listed(subjects)}")
    return f"Against {rival}, roadcast {', but '.join(clauses) or 'has no sure win or loss'}."


def listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last
