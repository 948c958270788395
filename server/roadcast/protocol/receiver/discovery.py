"""Chooses whose video a receiver takes, among the senders that it hears on its group."""

import math
from collections.abc import Collection, Mapping

from roadcast.protocol.datagram.open_packets import OpenPacket
from roadcast.protocol.limits import MAX_SENDERS
from roadcast.protocol.receiver.events import Found, Lost, NearbyChanged
from roadcast.protocol.receiver.listening import Listener
from roadcast.protocol.receiver.neighbours import Neighbour, NeighbourTable
from roadcast.protocol.receiver.subscription import Subscription
from roadcast.v1 import pictures_pb2, receiver_pb2

_REVIEW_MS = 100.0
_REST_MS = 0.4
"""After a review, for each sender that is known. In a crowd, reviews then take about a tenth of a core."""
_POSE_MS = 3000.0
"""How long this vehicle's own position holds."""
_NEARER = 0.8
"""A sender takes another's place only at this share of its distance, or two would keep changing places."""


class Discovery:
    def __init__(self, table: NeighbourTable, own_name: str, most_senders: int) -> None:
        """A sender called `own_name` is this vehicle's. Its video is not taken, and its pose is ours."""
        self.nearby: list[receiver_pb2.Neighbour] = []
        self.taken: dict[str, Neighbour] = {}
        """By address. Each has a listener, or else a subscription that was asked for with `Found`."""
        self._table, self._own_name, self._most_senders = table, own_name, most_senders
        self._emit = table.parts.emit
        self._called: set[str] = set()
        self._pose, self._posed_ms = pictures_pb2.Pose(), -math.inf
        self._review_ms, self._rested_ms = math.inf, -math.inf

    @property
    def listeners(self) -> list[Listener]:
        return [each.listener for each in self.taken.values() if each.listener]

    def name_of(self, address: str) -> str:
        return next((each.name for each in self.nearby if each.address == address), address)

    def set_pose(self, pose: pictures_pb2.Pose, now_ms: float) -> None:
        if now_ms > self._posed_ms:
            self._pose, self._posed_ms = pose, now_ms

    def receive(self, datagram: bytes, host: str, now_ms: float) -> None:
        """One that came to the group, and `is_open`."""
        packet = OpenPacket.read(datagram)
        known = self._table.by_tag.get(packet.tag)
        was_present = bool(known and known.present)
        self._table.receive(packet, host, now_ms)
        known = self._table.by_tag.get(packet.tag)
        changed = was_present != bool(known and known.present)
        self._review_ms = min(self._review_ms, max(now_ms, self._rested_ms) + _REVIEW_MS * (not changed))

    def poll(self, subscriptions: Mapping[str, Subscription], now_ms: float) -> None:
        if now_ms >= self._review_ms:
            self._review(subscriptions, now_ms)
        for listener in self.listeners:
            listener.assembler.review(now_ms)

    def wake_ms(self) -> float:
        return min([self._review_ms, *(each.assembler.wake_ms() for each in self.listeners)])

    def _review(self, subscriptions: Mapping[str, Subscription], now_ms: float) -> None:
        live = {each.session for each in subscriptions.values() if each.on_datagrams}
        self._table.review(live, now_ms)
        self._rested_ms = now_ms + _REST_MS * len(self._table.by_tag)
        self._review_ms = self._rested_ms + _REVIEW_MS if self._table.by_tag else math.inf
        others = self._others()
        distances_m = {each: self._distance_m(each, now_ms) for each in others}
        given = [each for address, each in subscriptions.items() if address not in self._called]
        problems = {each: self._unfit(each) for each in others if not _is_among(each, given)}

        def rank(each: Neighbour) -> tuple[bool, float, bool]:
            is_taken = each.address in self.taken
            return bool(each.clock_off_ms), distances_m[each] * (_NEARER if is_taken else 1), not is_taken

        fit = sorted((each for each, problem in problems.items() if not problem), key=rank)
        room = max(min(self._most_senders, MAX_SENDERS - len(given)), 0)
        problems |= dict.fromkeys(fit[room:], f"this receiver takes the nearest {room} senders only")
        self._take({each.address: each for each in fit[:room]}, now_ms)

        # One whose beacons may be replays is listed only once it has answered a call.
        answering = {each.session for each in subscriptions.values() if each.subscribed}
        proven = [each for each in others if not each.clock_off_ms or each.beacon.session in answering]
        owners = {each.name: each for each in reversed(proven) if each.name}
        names = {each: each.name if owners.get(each.name) is each else each.address for each in proven}
        self._tell(
            [
                _described(each, names[each], distances_m[each], problems.get(each, ""))
                for each in sorted(proven, key=distances_m.__getitem__)
            ]
        )

    def _others(self) -> list[Neighbour]:
        """One for each address, the longest-known first. One that restarts has two sessions for a while."""
        by_address: dict[str, Neighbour] = {}
        for each in (each for each in self._table.by_tag.values() if each.present):
            if self._own_name and each.name == self._own_name:
                if each.beacon.HasField("pose") and not each.clock_off_ms:
                    self.set_pose(each.beacon.pose, each.announced_ms)
            elif not (each.clock_off_ms and each.address in by_address):
                by_address[each.address] = each
        return list(by_address.values())

    def _distance_m(self, each: Neighbour, now_ms: float) -> float:
        own, other = self._pose, each.beacon.pose
        if now_ms - self._posed_ms > _POSE_MS or not each.beacon.HasField("pose"):
            return math.inf
        if own.frame_id != other.frame_id:
            return math.inf
        return math.dist((own.x, own.y, own.z), (other.x, other.y, other.z))

    def _unfit(self, each: Neighbour) -> str:
        hello, beacon = self._table.parts.hello, each.beacon
        if missing := sorted(set(beacon.models) - set(hello.models or beacon.models)):
            return f"this receiver lacks its model ({', '.join(missing)})"
        if hello.streams and beacon.streams and not set(hello.streams) & set(beacon.streams):
            return "it has none of the streams that this receiver takes"
        return ""

    def _take(self, chosen: dict[str, Neighbour], now_ms: float) -> None:
        """A broadcast is only listened to, unless its frames could not be told from replays."""
        heard = [each for each in chosen.values() if each.beacon.broadcast and not each.clock_off_ms]
        for each in self.taken.values():
            if each.listener and each not in heard:
                each.listener.assembler.lose_all(now_ms)
                each.newest_frame_unix_ms, each.listener = each.listener.newest_unix_ms, None
        for each in (each for each in heard if not each.listener):
            self._table.listen_to(each, now_ms)
        called = {address for address, each in chosen.items() if each not in heard}
        for address in sorted(self._called - called):
            self._emit(Lost(address))
        for address in sorted(called - self._called):
            self._emit(Found(address, chosen[address].clock_off_ms))
        self.taken, self._called = chosen, called

    def _tell(self, nearby: list[receiver_pb2.Neighbour]) -> None:
        if nearby != self.nearby:
            self.nearby = nearby
            self._emit(NearbyChanged(nearby))


def _is_among(each: Neighbour, subscriptions: Collection[Subscription]) -> bool:
    return any(each.address == one.address or each.beacon.session == one.session for one in subscriptions)


def _described(each: Neighbour, name: str, distance_m: float, problem: str) -> receiver_pb2.Neighbour:
    beacon = each.beacon
    return receiver_pb2.Neighbour(
        name=name,
        address=each.address,
        streams=beacon.streams,
        models=beacon.models,
        pose=beacon.pose if beacon.HasField("pose") else None,
        distance_m=distance_m if math.isfinite(distance_m) else None,
        broadcast=beacon.broadcast,
        certified=each.key is not None,
        taken=not problem,
        problem=problem,
    )
