"""The sending end of the datagram transport."""

import math
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

from roadcast.protocol.datagram import downlink, redundancy, uplink
from roadcast.protocol.datagram.erasure import make_shards
from roadcast.protocol.datagram.flow import HOPELESS_MS, Flow, SenderCounts, SentFrame
from roadcast.protocol.datagram.frame_header import FrameHeader, write_header
from roadcast.protocol.datagram.group import MulticastGroup
from roadcast.protocol.datagram.peer import Peer
from roadcast.protocol.datagram.planning import FEEDBACK_SHARE, Load, RateCap, feedback_share, load_of
from roadcast.protocol.datagram.sealing import KEY_BYTES, flow_of
from roadcast.protocol.datagram.wire import IP_UDP_BYTES, PacketError
from roadcast.protocol.path.coverage import weak_paths
from roadcast.protocol.route import Address, ByteBudget, CodedFrame, Forecast, SendWindow
from roadcast.v1 import datagram_pb2, link_pb2, pictures_pb2

_REVIEW_MS = 50.0
"""Between looks at every flow, for paddings, packet trains and feedback intervals."""
_MOST_FEEDBACK_PER_MS = 0.5
"""Packets from all receivers together, which takes about a tenth of a core."""
_TRAIN_PACKETS, _TRAIN_BYTES, _TRAIN_GAP_MS = 3, 250, 500.0
"""A packet train measures a new path, so that its first frame is planned on facts."""
_GROUP_GRACE_MS = 150.0
"""A newcomer has this long to hear the group before a train is sent to it alone."""
_KEYS_RETRY_MS, _KEYS_REFRESH_MS = 100.0, 5000.0
"""The refresh tells one who does not hear the group how far its packets' numbers have come."""
_QUIET_MS, _QUIET_ALONE_MS = 150.0, 90.0
"""No feedback for this long means a full queue. A lone receiver, which may lose a report, gets both."""
_LONGEST_PAUSE_MS = 1000.0
"""After this a frame is sent however far behind the path seems, since only frames measure its rate."""
_QUIET_CHANCE = 0.3
"""That a frame sent then is in time all the same, because only the feedback was lost."""
_WEAK_MS = 1000.0
"""A path must be weak for this long to leave the plan. Its receiver then loses its references, and one wrong
measurement, or a fall in rate that the others have yet to report, should not cost that."""
_CHALLENGE_MS = 50.0


class DatagramSender:
    def __init__(
        self,
        port: int = 0,
        *,
        encrypted: bool,
        group: Address | None = None,
        random_bytes: Callable[[int], bytes] = secrets.token_bytes,
    ) -> None:
        """`port` is 0 if it has the number of the gRPC port."""
        self.counts = SenderCounts()
        self._port, self._encrypted, self._random_bytes = port, encrypted, random_bytes
        self._group = MulticastGroup(group, encrypted, self.counts, random_bytes) if group else None
        self._peers: dict[str, Peer] = {}
        self._by_flow: dict[int, Peer] = {}
        self._busy: dict[Flow, None] = {}
        self._replies: list[tuple[Flow, downlink.Message, Address]] = []
        self._withdrawn: list[tuple[str, int]] = []
        self._weak: Collection[str] = ()
        self._judged: object = None
        self._cap = RateCap()
        self._now_ms = self._review_ms = -math.inf
        self._newest_frame, self._feedback_bytes = 0, 60.0
        self._first_layer_bytes = {False: 1000, True: 400}
        """Of the last still and the last predicted frame."""

    def admit(
        self, receiver: str, request: datagram_pb2.DatagramRequest, now_ms: float
    ) -> datagram_pb2.DatagramOffer:
        self.remove(receiver)
        while (number := int.from_bytes(self._random_bytes(2), "big")) in self._by_flow:
            pass
        secret = self._random_bytes(KEY_BYTES)
        peer = Peer(receiver, number, secret, self._encrypted, self.counts)
        self._peers[receiver] = self._by_flow[number] = peer
        offer = datagram_pb2.DatagramOffer(
            port=self._port, flow=number, secret=secret, encrypted=self._encrypted
        )
        if self._group:
            offer.group_host, offer.group_port = self._group.flow.address[:2]
            offer.verifying_key = self._group.verifying_key
        return offer

    def remove(self, receiver: str) -> None:
        if peer := self._peers.pop(receiver, None):
            del self._by_flow[peer.unicast.number]
            self._busy.pop(peer.unicast, None)
            if self._group and math.isfinite(peer.keys_ms):
                self._group.member_left()

    def reaches(self, receiver: str, now_ms: float) -> bool:
        return (peer := self._peers.get(receiver)) is not None and peer.reached(now_ms)

    def patience_ms(self, receiver: str) -> float:
        return peer.patience_ms if (peer := self._peers.get(receiver)) else 0.0

    def uncovered(self, receivers: Sequence[str], coverage: float) -> Collection[str]:
        """The planner asks several times for each frame, which in a large group would cost milliseconds."""
        asked = self._review_ms, coverage, list(receivers)
        if asked != self._judged:
            self._judged, self._weak = asked, self._judge(receivers, coverage)
        return self._weak

    def statistics(self, receiver: str, now_ms: float) -> pictures_pb2.LinkStatistics:
        peer = self._peers[receiver]
        path = peer.path
        return pictures_pb2.LinkStatistics(
            transport="unicast" if peer.flow is peer.unicast else "multicast",
            rate_kbps=path.rate_kbps if path.measured else None,
            delay_ms=path.delay_ms + path.queue_ms if path.measured else None,
            loss=path.losses.measured_loss,
            frames_mended=peer.frames_mended,
            packets_repaired=peer.packets_repaired,
        )

    def withdrawn(self) -> list[tuple[str, int]]:
        told, self._withdrawn = self._withdrawn, []
        return told

    def budget(self, announcement: link_pb2.Announcement, window: SendWindow, now_ms: float) -> ByteBudget:
        self._now_ms = now_ms
        load = self._loads(window, max(window.start_ms, now_ms))[0]
        header_bytes = len(write_header(FrameHeader(announcement, 1000, False))) + 2
        base_bytes = header_bytes + self._first_layer_bytes[bool(announcement.reference_frame)]
        prices = load.prices(window.target, kept=announcement.keep)
        size_bytes = redundancy.capacity(load.wire_bytes, base_bytes, load.sizes, load.loss, prices)
        return ByteBudget(max(size_bytes - header_bytes, 0), load.capped)

    def send(self, frame: CodedFrame, window: SendWindow, now_ms: float) -> Forecast:
        self._now_ms, self._newest_frame, self._cap.kbps = now_ms, frame.announcement.frame, window.max_kbps
        self._first_layer_bytes[bool(frame.announcement.reference_frame)] = frame.layer_ends[0]
        receivers: dict[Flow, set[str]] = defaultdict(set)
        for name in window.receivers:
            receivers[self._peers[name].flow].add(name)
        loads = self._loads(window, now_ms)
        for flow, names in receivers.items():
            share = feedback_share(flow, len(names), self._feedback_bytes, window.interval_ms)
            flow.fair_share.update(
                flow.path, window.due_ms - now_ms - flow.path.delay_ms, window.interval_ms, share
            )

        covered = self._send(loads[0], frame, window, receivers, len(frame.layer_ends), now_ms)
        presumed = dict(covered.presumed)
        for load in loads[1:] if covered.chances else ():
            presumed |= self._send(load, frame, window, receivers, len(covered.chances), now_ms).presumed
        return covered._replace(presumed=presumed)

    def receive(self, datagram: bytes, source: Address, now_ms: float) -> tuple[str, link_pb2.Uplink] | None:
        try:
            if (peer := self._by_flow.get(flow_of(datagram))) is None:
                raise PacketError("the packet is from no subscriber", "unknown")
            message = uplink.read(peer.window.open(peer.up_seal, datagram)[1])
        except PacketError as error:
            self.counts.rejected[error.cause] += 1
            return None
        self.counts.add("feedback", datagram)
        self._feedback_bytes += (len(datagram) + IP_UDP_BYTES - self._feedback_bytes) / 32
        self._now_ms = max(self._now_ms, now_ms)
        self._check_address(peer, message, source, now_ms)
        if isinstance(message, uplink.Feedback):
            return peer.name, self._take_feedback(peer, message, source, now_ms)
        if isinstance(message, uplink.RepairRequest) and source == peer.unicast.address:
            for want in message.wants:
                self._repair(peer, want, now_ms)
        return peer.name, link_pb2.Uplink(goodbye=isinstance(message, uplink.Goodbye))

    def poll(self, now_ms: float) -> list[tuple[bytes, Address]]:
        self._now_ms = now_ms
        if now_ms >= self._review_ms:
            self._review(now_ms)
        sent = []
        for flow, message, address in self._replies:
            if isinstance(message, downlink.Pong):
                message = message._replace(sender_ms=now_ms, held_ms=max(now_ms - message.sender_ms, 0.0))
            sent.append((flow.write(message, now_ms), address))
            self._cap.charge(len(sent[-1][0]) + IP_UDP_BYTES, now_ms)
        self._replies.clear()
        # The flows take turns, so that each receiver measures the share of a common link that is its own.
        bursting = list(self._busy) if any(flow.release_ms() <= now_ms for flow in self._busy) else []
        while bursting and self._cap.release_ms() <= now_ms:
            released = [(flow, datagram) for flow in bursting if (datagram := flow.release(now_ms))]
            sent += [(datagram, flow.address) for flow, datagram in released]
            self._cap.charge(sum(len(datagram) + IP_UDP_BYTES for _, datagram in released), now_ms)
            bursting = [flow for flow, _ in released]
        self._busy = {flow: None for flow in self._busy if flow.busy}
        return sent

    def wake_ms(self) -> float | None:
        if self._replies:
            return self._now_ms
        release_ms = max(
            min((flow.release_ms() for flow in self._busy), default=math.inf), self._cap.release_ms()
        )
        return max(min(release_ms, self._review_ms), self._now_ms) if self._peers else None

    def _judge(self, receivers: Sequence[str], coverage: float) -> set[str]:
        now_ms, peers = self._now_ms, [self._peers[name] for name in receivers]
        heard = [peer for peer in peers if not peer.overdue(now_ms)] or peers
        weak = weak_paths({peer.name: peer.path for peer in heard}, coverage)
        for peer in peers:
            peer.weak_since_ms = min(peer.weak_since_ms, now_ms) if peer.name in weak else math.inf
        return set(receivers) - {peer.name for peer in heard if now_ms < peer.weak_since_ms + _WEAK_MS}

    def _loads(self, window: SendWindow, start_ms: float) -> list[Load]:
        """That of the covered receivers' flows, and then one for each flow that has none of those."""
        uncovered, unheard = self.uncovered(window.receivers, window.coverage), dict[Flow, None]()
        covered: dict[Flow, list[Peer]] = defaultdict(list)
        weak: dict[Flow, list[Peer]] = defaultdict(list)
        for peer in map(self._peers.__getitem__, window.receivers):
            if peer.name not in uncovered:
                covered[peer.flow].append(peer)
            elif math.isfinite(peer.weak_since_ms):
                weak[peer.flow].append(peer)
            else:
                unheard[peer.flow] = None
        groups = [covered, *({flow: peers} for flow, peers in weak.items() if flow not in covered)]
        cap_bytes = self._cap.bytes_within(window, start_ms) / (
            sum(map(len, groups)) + len(unheard.keys() - covered.keys() - weak.keys())
        )
        loads = []
        for members in groups:
            for flow, peers in members.items():
                _follow_slowest(flow, peers, window)
            everyone = [peer for peers in members.values() for peer in peers]
            limit_ms = _QUIET_MS + _QUIET_ALONE_MS / len(everyone) ** 2
            silent = all(peer.quiet_ms(self._now_ms) > limit_ms for peer in everyone)
            loads.append(load_of(members, window, start_ms, self._feedback_bytes, cap_bytes))
            if silent:  # the path may have collapsed, so send the least until feedback returns
                loads[-1].wire_bytes, loads[-1].spare_bytes, loads[-1].trust = 0.0, 0.0, _QUIET_CHANCE
        # One whose feedback is overdue has no say, but is sent everything, and so keeps its references.
        loads[0].followers = [flow for flow in unheard if flow not in covered and flow not in weak]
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
        behind_ms = min(
            flow.path.free_ms() + flow.queued_bytes / flow.path.bytes_per_ms for flow in load.flows
        )
        paused_ms = now_ms - max(flow.frame_ms for flow in load.flows)
        held = any(flow.queued_bytes for flow in load.flows)
        if behind_ms > max(window.due_ms, now_ms) + HOPELESS_MS and (held or paused_ms < _LONGEST_PAUSE_MS):
            return Forecast([], behind_ms, {})
        announcement = link_pb2.Announcement()
        announcement.CopyFrom(frame.announcement)
        header_bytes = len(write_header(FrameHeader(announcement, len(frame.data), False)))
        ends = [header_bytes + end for end in frame.layer_ends[:most]]
        least = len(ends) if frame.fixed_depth else 1
        prices = load.prices(window.target, kept=announcement.keep)
        protection = redundancy.protect(ends, least, load.wire_bytes, load.sizes, load.loss, prices)
        layers, size_bytes = protection.layers, frame.layer_ends[protection.layers - 1]
        announcement.sent_depth -= len(frame.layer_ends) - layers
        flows = [*load.flows, *(flow for flow in load.followers if not flow.queued_bytes)]
        forecast = Forecast(
            load.chances(protection, ends, window.due_ms + window.grace_ms, now_ms),
            load.arrival_ms(load.bytes_of(protection), now_ms),
            {name: layers for flow in flows for name in receivers[flow]},
        )
        planned = protection.packets + (load.trailers(protection) if announcement.keep else 0)
        shards: dict[bool, list[bytes]] = {}
        droppable = not frame.fixed_depth and forecast.arrival_ms < window.due_ms + HOPELESS_MS / 2
        probe = load.worth_probing(protection)
        for flow in flows:
            reference = (
                flow.frames.get(announcement.reference_frame & 0xFFFF)
                if announcement.reference_frame
                else None
            )
            if reference and reference.layers != announcement.reference_depth:
                reference = None
            if (awaits := reference is not None) not in shards:
                header = write_header(FrameHeader(announcement, size_bytes, awaits))
                shards[awaits] = make_shards(header + frame.data[:size_bytes], protection.layout)
            sent = SentFrame(
                announcement.frame, layers, protection.layout, shards[awaits], planned,
                receivers[flow], window.due_ms, announcement.keep, droppable, reference, now_ms,
            )  # fmt: skip
            flow.send_frame(sent, protection.packets, probe=probe)
            self._busy[flow] = None
        return forecast

    def _check_address(self, peer: Peer, message: uplink.Message, source: Address, now_ms: float) -> None:
        """An address gets nothing but a challenge, no longer than what came from it, until it answers one."""
        if (
            isinstance(message, uplink.Response)
            and peer.challenge
            and peer.challenge[:2] == (source, message.token)
        ):
            peer.unicast.address, peer.challenge, peer.validated_ms = source, None, now_ms
            self._send_keys(peer, now_ms)
        if source == peer.unicast.address:
            peer.heard_ms = now_ms
        elif isinstance(message, uplink.Feedback):
            address, token, sent_ms = peer.challenge or ((), b"", -math.inf)
            if now_ms >= sent_ms + _CHALLENGE_MS:
                token = token if address == source else self._random_bytes(downlink.TOKEN_BYTES)
                peer.challenge = source, token, now_ms
                self._replies.append((peer.unicast, downlink.Challenge(token), source))

    def _take_feedback(
        self, peer: Peer, feedback: uplink.Feedback, source: Address, now_ms: float
    ) -> link_pb2.Uplink:
        peer.observe(feedback, self._group.flow if self._group else None, now_ms)
        news = peer.journal.read(feedback.first_entry, feedback.entries, self._newest_frame)
        if source != peer.unicast.address:
            return news
        peer.unicast.feedback_interval_ms = peer.flow.feedback_interval_ms
        if feedback.ping:
            self._reply(peer, downlink.Pong(feedback.clock_ticks, now_ms, 0.0))
        if (missing := peer.journal.first_missing) is not None and now_ms >= peer.resend_ms:
            self._reply(peer, downlink.Resend(missing))
            peer.resend_ms = now_ms + 2 * peer.path.delay_ms + _REVIEW_MS
        self._send_keys(peer, now_ms)
        return news

    def _send_keys(self, peer: Peer, now_ms: float) -> None:
        if not self._group:
            return
        lacking, alone = not self._group.is_newest(peer.group_flow), peer.flow is peer.unicast
        if now_ms - peer.keys_ms >= (_KEYS_RETRY_MS if lacking else _KEYS_REFRESH_MS if alone else math.inf):
            peer.keys_ms = now_ms
            peer.offer_group(self._group.flow)
            self._reply(peer, self._group.keys())
            if alone and all(flow is not self._group.flow for flow, _, _ in self._replies):
                self._replies.append((self._group.flow, downlink.Padding(), self._group.flow.address))

    def _reply(self, peer: Peer, message: downlink.Message) -> None:
        self._replies.append((peer.unicast, message, peer.unicast.address))

    def _repair(self, peer: Peer, want: uplink.Want, now_ms: float) -> None:
        frame = peer.flow.frames.get(want.frame)
        if frame is None or peer.name not in frame.receivers:
            return
        count = peer.flow.repair(want, peer.name, now_ms, covered=peer.name not in self._weak)
        if count:
            peer.packets_repaired += count
            self._busy[peer.flow] = None
        elif count is None:
            self._give_up(frame, [peer.name])

    def _give_up(self, frame: SentFrame, receivers: Collection[str]) -> None:
        if frame.kept:
            self._withdrawn += [(name, frame.number) for name in receivers if name not in frame.refused]
        frame.refused.update(receivers)

    def _review(self, now_ms: float) -> None:
        self._review_ms = now_ms + _REVIEW_MS * (1 + len(self._peers) / 200)
        heard = [peer for peer in self._peers.values() if peer.heard(now_ms)]
        sizes = Counter(peer.flow for peer in heard)
        for peer in self._peers.values():
            if peer.unicast.frames and not peer.heard(now_ms):
                peer.unicast.clear()
            peer.unicast.forget_old(now_ms)
        if self._group:
            self._group.rotate(now_ms)
            self._group.flow.forget_old(now_ms)
            sizes[self._group.flow] += 0
        for flow in self._busy:
            for frame in flow.drop_hopeless(now_ms):
                self._give_up(frame, frame.receivers)
        for flow in self._unmeasured(heard, now_ms):
            flow.send_train(_TRAIN_PACKETS, _TRAIN_BYTES, now_ms)
            self._busy[flow] = None
        for flow, receivers in sizes.items() if heard else ():
            within_share_ms = receivers * self._feedback_bytes / (FEEDBACK_SHARE * flow.path.bytes_per_ms)
            flow.feedback_interval_ms = max(within_share_ms, len(heard) / _MOST_FEEDBACK_PER_MS)
            if now_ms >= flow.padding_ms(now_ms):
                self._replies.append((flow, downlink.Padding(), flow.address))

    def _unmeasured(self, heard: Iterable[Peer], now_ms: float) -> Collection[Flow]:
        flows: dict[Flow, None] = {}
        for peer in heard:
            if peer.path.measured:
                if not peer.flow.path.measured:
                    peer.flow.path = peer.path
                continue
            waited = (
                peer.flow is not peer.unicast
                or not self._group
                or now_ms > peer.validated_ms + _GROUP_GRACE_MS
            )
            if waited and now_ms > peer.flow.frame_ms + _TRAIN_GAP_MS and peer.reached(now_ms):
                flows[peer.flow] = None
        return flows


def _follow_slowest(flow: Flow, peers: Sequence[Peer], window: SendWindow) -> None:
    """Paces the flow by the path that delivers least in this window."""
    if len(peers) == 1:
        flow.path = peers[0].path
        return
    span_ms = min(window.due_ms - window.start_ms, window.interval_ms)
    paths = [peer.path for peer in peers if peer.path.measured] or [peers[0].path]
    flow.path = min(paths, key=lambda path: (span_ms - path.delay_ms - path.wait_ms) * path.bytes_per_ms)
