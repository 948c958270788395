"""What the sending end knows of one receiver: its address, its paths, and whether packets pass."""

import math

from roadcast.protocol.datagram.flow import Flow, SenderCounts
from roadcast.protocol.datagram.journal import JournalReader
from roadcast.protocol.datagram.receiver import SILENCE_MS, SILENT_INTERVALS
from roadcast.protocol.datagram.sealing import ReplayWindow, pair_seals
from roadcast.protocol.datagram.uplink import TICKS_PER_MS, Feedback, Timings
from roadcast.protocol.datagram.wire import widened
from roadcast.protocol.path.estimator import Arrival, PathEstimator
from roadcast.protocol.route import Address

_GROUP_SILENCE_MS = 700.0
"""A receiver that has heard nothing of the group for this long is served alone."""
_DEAF_REPORTS = 3
"""In a row. One says little, as the report before it, which told of the group, may have been lost."""
_GROUP_RETRY_MS = 3000.0
"""Before it may return to the group, so that a poor multicast path does not flap."""
_HELD_MS, _HELD_RETRY_MS = 110.0, 10_000.0
"""Wi-Fi holds multicast for a DTIM beacon, while unicast overtakes it. A wait of over one beacon interval has
the receiver served alone, until none has been seen for this long."""
_MOST_LOSS = 0.5
"""Patience at most doubles, and so stays within the silence after which any receiver is dropped."""
_MISSED_PACKETS = 4
"""Fewer, in a row, are ordinary loss however long they took."""
_OVERDUE_MS = 330.0
"""Beyond two feedback intervals and a round trip: one report has been lost, and the next is late."""


class DatagramPeer:
    def __init__(self, name: str, number: int, secret: bytes, encrypted: bool, counts: SenderCounts) -> None:
        down_seal, self.up_seal = pair_seals(secret, encrypted=encrypted)
        self.name, self.window, self.journal = name, ReplayWindow(), JournalReader()
        self.unicast = Flow(number, down_seal, (), counts)
        """Its address is empty until the receiver has answered a challenge from there."""
        self.flow = self.unicast
        """The one that its frames go by."""
        self.path = self._unicast_path = self.unicast.path
        self.challenge: tuple[Address, bytes, float] | None = None
        self.validated_ms = self.heard_ms = self.resend_ms = self.keys_ms = -math.inf
        self.requested_ms = -math.inf
        """When it last asked for the rest of a frame. On a poor path, requests crowd out its reports."""
        self.group_flow = self._deaf_reports = 0
        self.weak_since_ms = math.inf
        self.joining_until_ms = -math.inf
        self.frames_mended = self.packets_repaired = 0
        self._group_path: PathEstimator | None = None
        self._progress_ms = self._group_barred_ms = -math.inf
        self._offset_ticks: int | None = None

    @property
    def patience_ms(self) -> float:
        """Longer where many reports are lost, since a copy on the gRPC stream would cost the others much."""
        silence_ms = SILENCE_MS / (1 - min(self.path.loss, _MOST_LOSS))
        return max(silence_ms, SILENT_INTERVALS * self.flow.feedback_interval_ms)

    def heard(self, now_ms: float) -> bool:
        return bool(self.unicast.address) and now_ms - self.heard_ms < self.patience_ms

    def reached(self, now_ms: float) -> bool:
        """It hears us, and we hear it."""
        known = math.isfinite(self._progress_ms)
        hears = now_ms - self.requested_ms < self.patience_ms or not self._deaf(now_ms, self.patience_ms)
        return known and self.heard(now_ms) and hears

    def overdue(self, now_ms: float) -> bool:
        limit_ms = _OVERDUE_MS + 2 * (self.flow.feedback_interval_ms + self.path.delay_ms)
        return self._deaf(now_ms, limit_ms)

    def quiet_ms(self, now_ms: float) -> float:
        """For how long it has had packets to tell of, and has not."""
        return min(now_ms - self._progress_ms, self.path.unreported_ms(now_ms, 2) - 2 * self.path.delay_ms)

    def transit_ms(self) -> tuple[float, float]:
        """How long the feedback that has just come took, and how far that can be off.

        A pong may always wait for a grant. This goes by the quickest packet each way, whichever they were.
        """
        there_ms = min(self.path.least_ms[0], self._unicast_path.least_ms[0])
        back_ms = self.path.least_ms[1]
        error_ms = max(there_ms + back_ms, 0) / 2
        return -(self._offset_ticks or 0) / TICKS_PER_MS - back_ms + error_ms, error_ms

    def offer_group(self, group: Flow) -> None:
        self._group_path = self._group_path or PathEstimator(group.log)

    def observe(self, feedback: Feedback, group: Flow | None, now_ms: float) -> None:
        now_ticks = round(now_ms * TICKS_PER_MS)
        if self._offset_ticks is None:
            self._offset_ticks = feedback.clock_ticks - now_ticks
        ticks = widened(feedback.clock_ticks, 3, now_ticks + self._offset_ticks)
        self._offset_ticks, self.group_flow = ticks - now_ticks, feedback.group_flow
        self.frames_mended = max(widened(feedback.frames_mended, 1, self.frames_mended), self.frames_mended)
        for path, timings in ((self._unicast_path, feedback.unicast), (self._group_path, feedback.group)):
            if path:
                path.observe_return(ticks / TICKS_PER_MS, now_ms)
            if path and timings:
                path.observe(_arrivals(timings, path.log.count, ticks))
                if path is self.path and self.unicast.address:
                    self._progress_ms = now_ms
        if group and self._group_path and feedback.group:
            if self._group_path.overtaken_ms(self._unicast_path) > _HELD_MS:
                self._leave_group(now_ms, _HELD_RETRY_MS)
            elif self.flow is self.unicast and now_ms > self._group_barred_ms:
                self.flow, self.path, self._progress_ms = group, self._group_path, now_ms
        # Judged only when it reports, since only then is it known not to have heard.
        self._deaf_reports = 0 if feedback.group else self._deaf_reports + 1
        deaf = self._deaf_reports >= _DEAF_REPORTS
        if self.flow is group and deaf and self._deaf(now_ms, _GROUP_SILENCE_MS + 2 * self.path.delay_ms):
            self._leave_group(now_ms, _GROUP_RETRY_MS)

    def _leave_group(self, now_ms: float, barred_ms: float) -> None:
        if self.flow is not self.unicast:
            self.flow, self.path, self._progress_ms = self.unicast, self._unicast_path, now_ms
        self._group_barred_ms = now_ms + barred_ms

    def _deaf(self, now_ms: float, limit_ms: float) -> bool:
        """A path with a long queue is slow to report too, but it does make progress."""
        return (
            now_ms - self._progress_ms > limit_ms
            and self.path.unreported_ms(now_ms, _MISSED_PACKETS) > limit_ms
        )


def _arrivals(timings: Timings, sent: int, now_ticks: int) -> list[Arrival]:
    last = widened(timings.last_number, 2, sent)
    return [
        Arrival(last - back, None if age is None else (now_ticks - age) / TICKS_PER_MS)
        for back, age in reversed(list(enumerate(timings.ages_ticks)))
    ]
