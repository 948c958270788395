"""Compares what was published with the receivers' pictures and with the sender's outcomes."""

import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from roadcast.bench.panorama import VIEWS, Match, Panorama
from roadcast.bench.results import Check
from roadcast.client import Picture, Receipt
from roadcast.v1 import sender_pb2

FrameName = tuple[int, int]
"""A sender's session, and a frame's number in it."""
_ACK_LOST = ("left", "unanswered")
"""Causes of a drop that a receiver's picture does not contradict: its acknowledgement was lost."""


@dataclass(frozen=True)
class AuditedPicture:
    receiver: str
    frame: FrameName
    depth: int
    match: Match
    checksum: int | None
    """None for a predicted frame, which a receiver that joined by a welcome shows a little differently."""
    at_s: float


@dataclass(frozen=True)
class Published:
    number: int
    at_s: float


class Audit:
    def __init__(self, panorama: Panorama) -> None:
        self.panorama = panorama
        self.published: dict[FrameName, Published] = {}
        self.shown: list[AuditedPicture] = []
        self._outcomes: dict[FrameName, list[sender_pb2.Outcome]] = defaultdict(list)
        self._died_with_sender: set[FrameName] = set()

    def publish(self, receipt: Receipt, number: int, at_s: float) -> None:
        self.published[receipt.session, receipt.frame] = Published(number, at_s)

    def see(self, receiver: str, picture: Picture, at_s: float) -> None:
        frame, match = (picture.session, picture.frame), self.panorama.match(picture.rgb)
        checksum = None if picture.predicted else zlib.crc32(picture.data)
        self.shown.append(AuditedPicture(receiver, frame, picture.depth, match, checksum, at_s))

    def settle(self, outcome: sender_pb2.Outcome) -> None:
        self._outcomes[outcome.receipt.session, outcome.receipt.frame].append(outcome)

    def sender_killed(self, open_since_s: float) -> None:
        """Its open frames are never settled. Those older than `open_since_s` should have been by then."""
        self._died_with_sender |= {
            frame
            for frame, each in self.published.items()
            if each.at_s >= open_since_s and frame not in self._outcomes
        }

    def picture_checks(self) -> list[Check]:
        wrong = [
            each
            for each in self.shown
            if each.frame not in self.published
            or each.match.view != self.published[each.frame].number % VIEWS
        ]
        checksums_by_frame: dict[tuple[FrameName, int], list[int]] = defaultdict(list)
        newest: dict[str, int] = {}
        backwards = 0
        for each in self.shown:
            if each.checksum is not None:
                checksums_by_frame[each.frame, each.depth].append(each.checksum)
            if published := self.published.get(each.frame):
                backwards += published.number <= newest.get(each.receiver, -1)
                newest[each.receiver] = published.number
        compared = [checksums for checksums in checksums_by_frame.values() if len(checksums) > 1]
        worst_db = min((each.match.psnr_db for each in self.shown), default=0.0)
        notes = [f"the worst thumbnail has {worst_db:.1f} dB", *map(self._describe, wrong[:3])]
        return [
            Check("Pictures checked on their pixels", len(self.shown), at_least=1),
            Check("Wrong pictures", len(wrong), at_most=0, detail="; ".join(notes)),
            Check(
                "Stills that two receivers decoded differently at one depth",
                sum(len(set(checksums)) > 1 for checksums in compared),
                at_most=0,
                detail=f"of {len(compared):,} that several showed",
            ),
            Check("Pictures shown twice or out of order", backwards, at_most=0),
        ]

    def account_checks(self) -> list[Check]:
        frames = (self.published.keys() | self._outcomes.keys()) - self._died_with_sender
        outcomes = [outcome for each in self._outcomes.values() for outcome in each]
        deliveries = [delivery for outcome in outcomes for delivery in outcome.deliveries]
        results = Counter(each.result for each in deliveries)
        causes = Counter(each.cause for each in deliveries if each.cause)
        dropped = ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
        predicted = sum(outcome.receipt.predicted for outcome in outcomes)
        return [
            Check("Frames accepted", len(self.published), at_least=1, detail=f"{predicted:,} were predicted"),
            Check(
                "Frames not accounted for exactly once at each receiver",
                sum(not self._accounted(frame) for frame in frames),
                at_most=0,
                detail=f"{results[sender_pb2.RESULT_ON_TIME]:,} on time, "
                f"{results[sender_pb2.RESULT_LATE]:,} late, "
                f"{results[sender_pb2.RESULT_DROPPED]:,} dropped ({dropped or 'none'})",
            ),
            Check(
                "Pictures that the sender's account contradicts",
                sum(not self._reported(each) for each in self.shown),
                at_most=0,
            ),
            Check("Frames still open when the sender was killed", len(self._died_with_sender)),
        ]

    def _describe(self, picture: AuditedPicture) -> str:
        published = self.published.get(picture.frame)
        claimed = published.number % VIEWS if published else None
        return f"{picture.receiver} showed view {picture.match.view} for {claimed} at depth {picture.depth}"

    def _accounted(self, frame: FrameName) -> bool:
        outcomes = self._outcomes.get(frame, [])
        if frame not in self.published or len(outcomes) != 1:
            return False
        deliveries = outcomes[0].deliveries
        answered = {each.receiver for each in deliveries if each.result}
        return len(answered) == len(deliveries) == outcomes[0].receipt.receivers

    def _reported(self, picture: AuditedPicture) -> bool:
        return picture.frame in self._died_with_sender or any(
            each.receiver == picture.receiver and (each.depth == picture.depth or each.cause in _ACK_LOST)
            for outcome in self._outcomes.get(picture.frame, [])
            for each in outcome.deliveries
        )
