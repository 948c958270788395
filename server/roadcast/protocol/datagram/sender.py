"""The sending end of the datagram transport: its receivers, their feedback, and what is due."""

import math
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

from roadcast.protocol.datagram import downlink, uplink
from roadcast.protocol.datagram.dispatch import FrameDispatcher
from roadcast.protocol.datagram.flow import Flow, SenderCounts
from roadcast.protocol.datagram.group import MulticastGroup
from roadcast.protocol.datagram.peer import DatagramPeer
from roadcast.protocol.datagram.planning import feedback_interval_ms
from roadcast.protocol.datagram.sealing import KEY_BYTES, flow_of
from roadcast.protocol.datagram.wire import IP_UDP_BYTES, PacketError
from roadcast.protocol.route import Address, ByteBudget, CodedFrame, Forecast, SendWindow
from roadcast.v1 import datagram_pb2, link_pb2, pictures_pb2

_REVIEW_MS = 43.0
"""Between looks at every flow, for paddings, packet trains and feedback intervals. It keeps step with no
usual period of grants, so some paddings come just in time for one."""
_MOST_FEEDBACK_PER_MS = 0.5
"""Packets from all receivers together, which takes about a tenth of a core."""
_TRAIN_PACKETS, _TRAIN_BYTES, _TRAIN_GAP_MS = 3, 250, 500.0
"""A packet train measures a new path, so that its first frame is planned on a known rate."""
_GROUP_GRACE_MS = 150.0
"""A newcomer has this long to hear the group before a train is sent to it alone."""
_KEYS_RETRY_MS, _KEYS_REFRESH_MS = 100.0, 5000.0
"""The refresh tells one who does not hear the group how far its packets' numbers have come."""
_SMALL_GROUP = 32
"""Up to this size, each feedback changes the plan at once, and not at the next review."""
_CHALLENGE_MS = 50.0
_JOINING_MS = 1000.0
"""The longest that a newcomer to a full link waits for its datagrams, and for the group, before it is sent
frames by another way."""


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
        self._peers: dict[str, DatagramPeer] = {}
        self._by_flow: dict[int, DatagramPeer] = {}
        self._frames = FrameDispatcher(self._peers)
        self._replies: list[tuple[Flow, downlink.Message, Address]] = []
        self._now_ms = self._review_ms = -math.inf

    def admit(self, receiver: str) -> datagram_pb2.DatagramOffer:
        self.remove(receiver)
        while (number := int.from_bytes(self._random_bytes(2), "big")) in self._by_flow:
            pass
        secret = self._random_bytes(KEY_BYTES)
        peer = DatagramPeer(receiver, number, secret, self._encrypted, self.counts)
        if self._now_ms < self._frames.full_ms + _JOINING_MS and self._peers:
            peer.joining_until_ms = self._now_ms + _JOINING_MS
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
            self._frames.regroup()
            self._frames.busy.pop(peer.unicast, None)
            if self._group and math.isfinite(peer.keys_ms):
                self._group.member_left()

    def reaches(self, receiver: str, now_ms: float) -> bool:
        return (peer := self._peers.get(receiver)) is not None and peer.reached(now_ms)

    def is_joining(self, receiver: str, now_ms: float) -> bool:
        peer = self._peers[receiver]
        if peer.reached(now_ms) and (peer.flow is not peer.unicast or not self._group):
            peer.joining_until_ms = -math.inf
        return now_ms < peer.joining_until_ms

    def patience_ms(self, receiver: str) -> float:
        return peer.patience_ms if (peer := self._peers.get(receiver)) else 0.0

    def uncovered(self, receivers: Sequence[str], coverage: float) -> Collection[str]:
        return self._frames.grouping(receivers, coverage, self._now_ms).uncovered

    def budget(self, announcement: link_pb2.Announcement, window: SendWindow, now_ms: float) -> ByteBudget:
        return self._frames.budget(announcement, window, now_ms)

    def send(self, frame: CodedFrame, window: SendWindow, now_ms: float) -> Forecast:
        self._now_ms = now_ms
        return self._frames.send(frame, window, now_ms)

    def charge(self, datagram: bytes, now_ms: float) -> None:
        self._frames.cap.charge(len(datagram) + IP_UDP_BYTES, now_ms)

    def withdrawn(self) -> list[tuple[str, int]]:
        return self._frames.withdrawn()

    def statistics(self, receiver: str, now_ms: float) -> pictures_pb2.LinkStatistics:
        peer = self._peers[receiver]
        path = peer.path
        return pictures_pb2.LinkStatistics(
            transport="unicast" if peer.flow is peer.unicast else "multicast",
            rate_kbps=path.sustained_kbps if path.measured else None,
            delay_ms=path.delay_ms + path.queue_ms if path.measured else None,
            loss=path.losses.measured_loss,
            frames_mended=peer.frames_mended,
            packets_repaired=peer.packets_repaired,
        )

    def receive(self, datagram: bytes, source: Address, now_ms: float) -> tuple[str, link_pb2.Uplink] | None:
        try:
            if (peer := self._by_flow.get(flow_of(datagram))) is None:
                raise PacketError("the packet is from no subscriber", "unknown")
            message = uplink.read(peer.window.open(peer.up_seal, datagram)[1])
        except PacketError as error:
            self.counts.rejected[error.cause] += 1
            return None
        self.counts.add("feedback", datagram)
        self._frames.feedback_bytes += (len(datagram) + IP_UDP_BYTES - self._frames.feedback_bytes) / 32
        self._now_ms = max(self._now_ms, now_ms)
        self._check_address(peer, message, source, now_ms)
        if isinstance(message, uplink.Feedback):
            return peer.name, self._take_feedback(peer, message, source, now_ms)
        if isinstance(message, uplink.RepairRequest) and source == peer.unicast.address:
            for want in message.wants:
                self._frames.repair(peer, want, now_ms)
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
            self.charge(sent[-1][0], now_ms)
        self._replies.clear()
        # The flows take turns, so that each receiver measures the share of a common link that is its own.
        bursting = (
            list(self._frames.busy) if any(flow.release_ms() <= now_ms for flow in self._frames.busy) else []
        )
        while bursting and self._frames.cap.release_ms() <= now_ms:
            released = [(flow, datagram) for flow in bursting if (datagram := flow.release(now_ms))]
            sent += [(datagram, flow.address) for flow, datagram in released]
            self._frames.cap.charge(sum(len(datagram) + IP_UDP_BYTES for _, datagram in released), now_ms)
            bursting = [flow for flow, _ in released]
        self._frames.busy = {flow: None for flow in self._frames.busy if flow.busy}
        return sent

    def wake_ms(self) -> float | None:
        if self._replies:
            return self._now_ms
        release_ms = max(
            min((flow.release_ms() for flow in self._frames.busy), default=math.inf),
            self._frames.cap.release_ms(),
        )
        return max(min(release_ms, self._review_ms), self._now_ms) if self._peers else None

    def _check_address(
        self, peer: DatagramPeer, message: uplink.Message, source: Address, now_ms: float
    ) -> None:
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
            if now_ms >= sent_ms + _CHALLENGE_MS and not peer.unicast.awaits_report(now_ms):
                token = token if address == source else self._random_bytes(downlink.TOKEN_BYTES)
                peer.challenge = source, token, now_ms
                self._replies.append((peer.unicast, downlink.Challenge(token), source))

    def _take_feedback(
        self, peer: DatagramPeer, feedback: uplink.Feedback, source: Address, now_ms: float
    ) -> link_pb2.Uplink:
        flow = peer.flow
        peer.observe(feedback, self._group.flow if self._group else None, now_ms)
        if peer.flow is not flow or len(self._peers) <= _SMALL_GROUP:
            self._frames.regroup()
        news = peer.journal.read(feedback.first_entry, feedback.entries, self._frames.newest_frame)
        if source != peer.unicast.address:
            return news
        peer.unicast.feedback_interval_ms = peer.flow.feedback_interval_ms
        if peer.unicast.awaits_report(now_ms):
            return news
        if feedback.ping:
            self._reply(peer, downlink.Pong(feedback.clock_ticks, now_ms, 0.0, *peer.transit_ms()))
        if (missing := peer.journal.first_missing) is not None and now_ms >= peer.resend_ms:
            self._reply(peer, downlink.Resend(missing))
            peer.resend_ms = now_ms + 2 * peer.path.delay_ms + _REVIEW_MS
        self._send_keys(peer, now_ms)
        return news

    def _send_keys(self, peer: DatagramPeer, now_ms: float) -> None:
        if not self._group:
            return
        lacking, alone = not self._group.is_newest(peer.group_flow), peer.flow is peer.unicast
        retry_ms = _KEYS_RETRY_MS + 2 * peer.path.present_delay_ms
        if now_ms - peer.keys_ms >= (retry_ms if lacking else _KEYS_REFRESH_MS if alone else math.inf):
            peer.keys_ms = now_ms
            peer.offer_group(self._group.flow)
            self._reply(peer, self._group.keys())
            if alone and all(flow is not self._group.flow for flow, _, _ in self._replies):
                self._replies.append((self._group.flow, downlink.Padding(), self._group.flow.address))

    def _reply(self, peer: DatagramPeer, message: downlink.Message) -> None:
        self._replies.append((peer.unicast, message, peer.unicast.address))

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
        self._frames.drop_hopeless(now_ms)
        self._frames.regroup()
        for flow in self._unmeasured(heard, now_ms):
            flow.send_train(_TRAIN_PACKETS, _TRAIN_BYTES, now_ms)
            self._frames.busy[flow] = None
        narrow = {peer.flow for peer in heard if peer.path.black_hole.found}
        doubted = {peer.flow for peer in heard if peer.path.doubted}
        for flow, receivers in sizes.items() if heard else ():
            flow.short_packets = flow in narrow
            within_share_ms = feedback_interval_ms(flow, receivers, self._frames.feedback_bytes)
            flow.feedback_interval_ms = max(within_share_ms, len(heard) / _MOST_FEEDBACK_PER_MS)
            if now_ms >= flow.padding_ms(now_ms) or flow in doubted:
                self._replies.append((flow, downlink.Padding(), flow.address))

    def _unmeasured(self, heard: Iterable[DatagramPeer], now_ms: float) -> Collection[Flow]:
        flows: dict[Flow, None] = {}
        for peer in heard:
            if peer.path.measured or peer.path.doubted:
                if not peer.flow.path.measured:
                    peer.flow.path = peer.path
                continue
            waited = (
                peer.flow is not peer.unicast
                or not self._group
                or now_ms
                > max(peer.validated_ms + _GROUP_GRACE_MS + 4 * peer.path.delay_ms, peer.joining_until_ms)
            )
            waited &= now_ms > peer.flow.frame_ms + _TRAIN_GAP_MS and not peer.path.unreported_ms(now_ms, 2)
            if waited and peer.reached(now_ms):
                flows[peer.flow] = None
        return flows
