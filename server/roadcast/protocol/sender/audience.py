"""One stream's receivers at one moment, sorted by how a frame is planned for them."""

from collections.abc import Sequence

from roadcast.protocol.processing import ProcessingTime
from roadcast.protocol.sender.planning import Carrier
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio import Group
from roadcast.radio.link import ASSUMED_SINR_DB


class Audience:
    def __init__(
        self,
        everyone: Sequence[Subscriber],
        carrier: Carrier,
        sinr_db: float | None,
        now_ms: float,
        *,
        emulated: bool,
    ) -> None:
        """`sinr_db` stands in for the receivers' reports."""
        self.everyone = [each for each in everyone if not (each.joining or each.listens)]
        self.served = [each for each in everyone if not (each.joining or each.lacks_model)]
        self.group = _reported(self.served, now_ms, emulated) if sinr_db is None else Group.of({"": sinr_db})
        self.uncovered_names = carrier.uncovered(self.served, self.group)
        self.covered = [each for each in self.served if each.name not in self.uncovered_names]
        self.uncovered = [each for each in self.served if each.name in self.uncovered_names]

    def decode_time(self, hopeless_factor: float) -> ProcessingTime:
        """The slowest that can be in time at all: to wait for one that cannot would only cost the others."""
        times = [each.decode for each in self.covered if each.decode]
        if hopeful := [each for each in times if each.cautious_factor < hopeless_factor]:
            return max(hopeful, key=lambda each: each.cautious_factor)
        return min(times, key=lambda each: each.cautious_factor, default=ProcessingTime())

    def detect_times(self) -> list[ProcessingTime]:
        """The slowest covered detector's, the median one's and the quickest one's."""
        times = sorted(
            (each.detect_ms for each in self.covered if each.detect_ms), key=lambda each: each.factor
        )
        return list(dict.fromkeys((times[-1], times[len(times) // 2], times[0]))) if times else []


def _reported(served: Sequence[Subscriber], now_ms: float, emulated: bool) -> Group:
    """On the emulated link, a receiver without an SINR loses blocks as it would at the assumed one."""
    reports = {each.name: report for each in served if (report := each.sinr_db(now_ms)) is not None}
    if emulated and reports:
        reports = dict.fromkeys((each.name for each in served), ASSUMED_SINR_DB) | reports
    return Group.of(reports)
