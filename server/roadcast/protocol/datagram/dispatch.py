"""Plans each frame for its flows, codes it, queues it on them, and repairs it."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from roadcast.protocol.datagram import redundancy, uplink
from roadcast.protocol.datagram.erasure import ShardEncoder
from roadcast.protocol.datagram.flow import HOPELESS_MS, Flow, SentFrame
from roadcast.protocol.datagram.frame_header import FrameHeader, write_header
from roadcast.protocol.datagram.grouping import Grouping
from roadcast.protocol.datagram.peer import DatagramPeer
from roadcast.protocol.datagram.planning import Load, RateCap, feedback_share, load_of
from roadcast.protocol.route import ByteBudget, CodedFrame, Forecast, SendWindow
from roadcast.v1 import link_pb2

_QUIET_MS, _LOST_REPORT_MS, _RARE_LOSS = 110.0, 130.0, 0.02
"""No feedback for this long past its time means a stalled link. Unless it is rare for every receiver's report
to be lost, the next report is awaited too."""
_QUIET_CHANCE = 0.3
"""That a frame sent then is in time all the same, because only the feedback was lost."""
_UNMEASURED_CHANCE = 0.8
"""That a path carries a frame in time before its rate is known."""
_ALONE_SHARE = 0.97
"""With more of the path than this, a padding looks for other traffic only now and then."""
_LONGEST_PAUSE_MS = 1000.0
"""After this a frame is sent however far behind the path seems, since only frames measure its rate."""


class FrameDispatcher:
    def __init__(self, peers: Mapping[str, DatagramPeer]) -> None:
        self.cap = RateCap()
        self.busy: dict[Flow, None] = {}
        """The flows that have packets queued."""
        self.newest_frame = 0
        self.full_ms = -math.inf
        """When a frame last took so much of the link that a second copy would not have fitted."""
        self.feedback_bytes = 60.0
        """The mean size of a receiver's packet."""
        self._peers = peers
        self._grouped: tuple[tuple[float, list[str]], Grouping] | None = None
        self._uncovered: Collection[str] = ()
        self._withdrawn: list[tuple[str, int]] = []
        self._first_layer_bytes = {False: 1000, True: 400}
        """Of the last still and the last predicted frame."""

    def grouping(self, receivers: Sequence[str], coverage: float, now_ms: float) -> Grouping:
        """Kept until `regroup`: it is needed several times a frame, and takes 5 ms for a thousand."""
        asked = coverage, list(receivers)
        if self._grouped is None or self._grouped[0] != asked:
            self._grouped = asked, Grouping([self._peers[name] for name in receivers], coverage, now_ms)
            self._uncovered = self._grouped[1].uncovered
        return self._grouped[1]

    def regroup(self) -> None:
        self._grouped = None

    def withdrawn(self) -> list[tuple[str, int]]:
        told, self._withdrawn = self._withdrawn, []
        return told

    def budget(self, announcement: link_pb2.Announcement, window: SendWindow, now_ms: float) -> ByteBudget:
        load = self._loads(window, max(window.start_ms, now_ms), now_ms)[0]
        header_bytes = len(write_header(FrameHeader(announcement, 1000, False))) + 2
        base_bytes = header_bytes + self._first_layer_bytes[bool(announcement.reference_frame)]
        prices = partial(load.prices, target=window.target, kept=announcement.keep)
        size_bytes = redundancy.capacity(load.wire_bytes, base_bytes, load.sizes, load.loss, prices)
        return ByteBudget(max(size_bytes - header_bytes, 0), load.capped)

    def send(self, frame: CodedFrame, window: SendWindow, now_ms: float) -> Forecast:
        self.newest_frame, self.cap.kbps = frame.announcement.frame, window.max_kbps
        self._first_layer_bytes[bool(frame.announcement.reference_frame)] = frame.layer_ends[0]
        receivers = self.grouping(window.receivers, window.coverage, now_ms).receivers
        loads = self._loads(window, now_ms, now_ms)
        for flow, names in receivers.items():
            share = feedback_share(flow, len(names), self.feedback_bytes, window.interval_ms)
            flow.fair_share.update(
                flow.calmest_path, flow.path.air_ms(now_ms, window.due_ms), window.interval_ms, share
            )

        covered = self._send(loads[0], frame, window, receivers, len(frame.layer_ends), now_ms)
        presumed = dict(covered.presumed)
        for load in loads[1:] if covered.chances else ():
            presumed |= self._send(load, frame, window, receivers, len(covered.chances), now_ms).presumed
        return covered._replace(presumed=presumed)

    def repair(self, peer: DatagramPeer, want: uplink.Want, now_ms: float) -> None:
        frame = peer.flow.frames.get(want.frame)
        if frame is None or peer.name not in frame.receivers:
            return
        peer.requested_ms = now_ms if want.held else peer.requested_ms
        covered = peer.name not in self._uncovered
        # What a full queue dropped is given up, since repairs would only keep it full.
        overflowed = covered and _is_stalled([peer], now_ms, patient=True)
        count = None if overflowed else peer.flow.repair(want, peer.name, now_ms, covered=covered)
        if count:
            peer.packets_repaired += count
            self.busy[peer.flow] = None
        elif count is None:
            self._give_up(frame, [peer.name])

    def drop_hopeless(self, now_ms: float) -> None:
        for flow in self.busy:
            for frame in flow.drop_hopeless(now_ms):
                self._give_up(frame, frame.receivers)

    def _loads(self, window: SendWindow, start_ms: float, now_ms: float) -> list[Load]:
        grouping = self.grouping(window.receivers, window.coverage, now_ms)
        cap_bytes = self.cap.bytes_within(window, start_ms) / len(grouping.receivers)
        loads = [load_of(each, window, start_ms, self.feedback_bytes, cap_bytes) for each in grouping.members]
        for load, members in zip(loads, grouping.members, strict=True):
            peers = [peer for its in members.peers.values() for peer in its]
            if _is_stalled(peers, now_ms, patient=load.loss.loss ** len(peers) > _RARE_LOSS):
                # The path may have collapsed, so send the least until feedback returns.
                load.wire_bytes, load.spare_bytes, load.trust = 0.0, 0.0, _QUIET_CHANCE
            elif not all(flow.path.measured for flow in load.flows):
                load.trust = _UNMEASURED_CHANCE
        loads[0].followers = grouping.followers
        return loads

    def _send(
        self,
        load: Load,
        frame: CodedFrame,
        window: SendWindow,
        receivers: dict[Flow, set[str]],
        most: int,
        now_ms: float,
    ) -> Forecast:
        behind_ms = min(flow.behind_ms(now_ms) for flow in load.flows)
        paused_ms = now_ms - max(flow.frame_ms for flow in load.flows)
        held = any(flow.queued_bytes for flow in load.flows)
        if behind_ms > max(window.due_ms, now_ms) + HOPELESS_MS and (held or paused_ms < _LONGEST_PAUSE_MS):
            return Forecast([], behind_ms, {})
        announcement = link_pb2.Announcement()
        announcement.CopyFrom(frame.announcement)
        header_bytes = len(write_header(FrameHeader(announcement, len(frame.data), False)))
        ends = [header_bytes + end for end in frame.layer_ends[:most]]
        least = len(ends) if frame.fixed_depth else 1
        prices = load.prices(load.wire_bytes, target=window.target, kept=announcement.keep)
        protection = redundancy.protect(ends, least, load.wire_bytes, load.sizes, load.loss, prices)
        if protection is None:
            return Forecast([], behind_ms, {})
        layers, size_bytes = protection.layers, frame.layer_ends[protection.layers - 1]
        announcement.sent_depth -= len(frame.layer_ends) - layers
        flows = [*load.flows, *(flow for flow in load.followers if not flow.queued_bytes)]
        forecast = Forecast(
            load.chances(protection, ends, window.due_ms + window.grace_ms, now_ms),
            load.arrival_ms(load.bytes_of(protection), now_ms),
            {name: layers for flow in flows for name in receivers[flow]},
        )
        if 2 * load.bytes_of(protection) > load.wire_bytes and load.worth_probing(protection):
            self.full_ms = now_ms
        planned = protection.packets + (load.trailers(protection) if announcement.keep else 0)
        encoders: dict[bool, ShardEncoder] = {}
        droppable = not frame.fixed_depth and forecast.arrival_ms < window.due_ms + HOPELESS_MS / 2
        probe = load.worth_probing(protection) and not load.sizes.least_bytes
        for flow in flows:
            reference = (
                flow.frames.get(announcement.reference_frame & 0xFFFF)
                if announcement.reference_frame and not frame.welcome
                else None
            )
            if reference and reference.layers != announcement.reference_depth:
                reference = None
            if (awaits := reference is not None) not in encoders:
                header = write_header(FrameHeader(announcement, size_bytes, awaits))
                encoders[awaits] = ShardEncoder(header + frame.data[:size_bytes], protection.layout)
            sent = SentFrame(
                announcement.frame, layers, protection.layout, encoders[awaits], planned,
                receivers[flow], window.due_ms, announcement.keep, droppable, reference, now_ms,
            )  # fmt: skip
            flow.send_frame(sent, protection.packets, probe=probe and flow.fair_share.share < _ALONE_SHARE)
            self.busy[flow] = None
        return forecast

    def _give_up(self, frame: SentFrame, receivers: Collection[str]) -> None:
        if frame.kept:
            self._withdrawn += [(name, frame.number) for name in receivers if name not in frame.refused]
        frame.refused.update(receivers)


def _is_stalled(peers: Collection[DatagramPeer], now_ms: float, *, patient: bool) -> bool:
    limit_ms = _QUIET_MS + _LOST_REPORT_MS * patient
    turn = 1.3 / math.sqrt(len(peers))  # of an interval: the first of several reports comes sooner
    return all(
        peer.path.congested
        or peer.quiet_ms(now_ms)
        > limit_ms + turn * peer.flow.feedback_interval_ms + peer.path.grants.period_ms
        for peer in peers
    )
