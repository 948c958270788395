"""Frames over a real network: planned in bytes from the measured paths, by datagram or on the gRPC stream."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from roadcast.protocol.processing import TIMER_SLOP_MS
from roadcast.protocol.route import ByteBudget, CodedFrame, DatagramRoute, Forecast, Route, SendWindow
from roadcast.protocol.sender import planner
from roadcast.protocol.sender.deliveries import OpenFrame
from roadcast.protocol.sender.planning import Dispatch, FrameDemand, Room, Slot, StreamWrite
from roadcast.protocol.sender.stream_route import StreamRoute
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio import Group, Link, Menu
from roadcast.radio.limits import MAX_FRAME_BYTES
from roadcast.radio.mcs import normal_tail
from roadcast.v1 import link_pb2, pictures_pb2

_WEAK_SHARE = 0.5
"""A route with less than this share of the other's budget sends fewer layers, and limits nobody."""
_LAYER_RISK = 0.01
"""A layer counts as promised while its chance is within this of the first layer's, or of the target."""
_HANDSHAKE_MS, _HANDSHAKE_KBPS = 900.0, 110.0
"""Frames leave this rate free for this long. A TLS handshake and a subscription take five round trips, and
on a full link each would wait behind two frames."""
_HANDSHAKE_GAP_MS = 2000.0
"""Anyone can announce a call, so room is made only this often."""


class NetworkCarrier:
    def __init__(self, link: Link) -> None:
        self.datagrams: DatagramRoute | None = None
        self.broadcast: Route | None = None
        self._link, self._stream = link, StreamRoute()
        self._called_ms = -math.inf

    def expect_call(self, now_ms: float) -> None:
        if now_ms >= self._called_ms + _HANDSHAKE_GAP_MS:
            self._called_ms = now_ms

    @property
    def blocks(self) -> Mapping[str, int]:
        return self._stream.blocks

    def uncovered(self, audience: Sequence[Subscriber], group: Group) -> Collection[str]:
        coverage = self._link.coverage
        return {name for route, names in self._routes(audience) for name in route.uncovered(names, coverage)}

    def room(self, demand: FrameDemand, menu: Menu, now_ms: float) -> Room:
        return partial(self._room, demand, now_ms)

    def send(self, demand: FrameDemand, menu: Menu, frame: CodedFrame, now_ms: float) -> Dispatch:
        last = len(menu.depths) - 1
        slot = planner.slot(demand, menu, last, now_ms)
        forecasts: list[tuple[Forecast, int]] = []
        unsent: list[str] = []
        for route, window in self._windows(demand, slot, now_ms):
            forecast = route.send(frame, window, now_ms)
            if forecast.chances:
                forecasts.append((forecast, len(window.receivers)))
            else:
                unsent += window.receivers
        sinr_db = self._group_sinr_db(demand.group)
        if unsent and not forecasts:
            return Dispatch(0, 0, 0, 0.0, 0.0, "not sent, as the path is too far behind", sinr_db, {}, unsent)
        forecasts = forecasts or [(Forecast([1.0] * (last + 1), now_ms, {}), 1)]

        sent = max(len(forecast.chances) for forecast, _ in forecasts) - 1
        promised = min(_promised(forecast.chances, demand.policy.target) for forecast, _ in forecasts)
        if frame.fixed_depth:
            promised = sent
        weighted = sum(count * _chance(demand, menu, forecast, slot.due_ms) for forecast, count in forecasts)
        arrival_ms = max(forecast.arrival_ms for forecast, _ in forecasts)
        paths = self._paths(demand, now_ms)
        return Dispatch(
            menu.depths[promised],
            menu.depths[sent],
            frame.layer_ends[sent],
            weighted / (sum(count for _, count in forecasts) + len(unsent)),
            arrival_ms - demand.received_ms + float(menu.decode_ms[sent]) * demand.decode.factor,
            f"depth {menu.depths[promised]} in {frame.layer_ends[sent]:,} bytes ({paths})",
            sinr_db,
            {name: depth for forecast, _ in forecasts for name, depth in forecast.presumed.items()},
            unsent,
        )

    def answered(self, subscriber: Subscriber, ack: link_pb2.Ack, frame: OpenFrame, now_ms: float) -> None:
        self._stream.acknowledged(subscriber.name, ack)

    def nack(self, subscriber: Subscriber, nack: link_pb2.Nack, now_ms: float) -> None:
        """TCP has no losses to report, and datagrams have their own repair."""

    def remove(self, subscriber: Subscriber) -> None:
        self._stream.remove(subscriber.name)

    def statistics(self, subscriber: Subscriber, now_ms: float) -> pictures_pb2.LinkStatistics:
        ((route, _),) = self._routes([subscriber])
        return route.statistics(subscriber.name, now_ms)

    def poll(self, now_ms: float) -> list[StreamWrite]:
        writes, self._stream.writes = self._stream.writes, []
        return writes

    def wake_ms(self) -> float | None:
        return None

    def _routes(self, audience: Sequence[Subscriber]) -> list[tuple[Route, list[str]]]:
        routes: list[tuple[Route, list[str]]] = []
        if self.broadcast and (names := [each.name for each in audience if each.listens]):
            routes.append((self.broadcast, names))
            audience = [each for each in audience if not each.listens]
        if self.datagrams and (names := [each.name for each in audience if each.on_datagrams]):
            routes.append((self.datagrams, names))
        if names := [each.name for each in audience if not each.on_datagrams]:
            routes.append((self._stream, names))
        return routes

    def _windows(self, demand: FrameDemand, slot: Slot, now_ms: float) -> list[tuple[Route, SendWindow]]:
        """The routes divide `max_kbps` by their numbers of receivers, and a broadcast takes half."""
        times_ms = slot.start_ms, slot.due_ms, min(demand.interval_ms, max(demand.deadline_ms, 1000.0))
        free_kbps = _HANDSHAKE_KBPS * (now_ms < self._called_ms + _HANDSHAKE_MS)
        terms = demand.policy.target, self._link.coverage, slot.grace_ms, free_kbps
        routes = self._routes(demand.audience)
        subscribers = max(sum(not each.listens for each in demand.audience), 1)
        shares = [subscribers if route is self.broadcast else len(names) for route, names in routes]
        return [
            (route, SendWindow(names, *times_ms, demand.max_kbps * share / sum(shares), *terms))
            for (route, names), share in zip(routes, shares, strict=True)
        ]

    def _room(self, demand: FrameDemand, now_ms: float, slot: Slot) -> ByteBudget:
        """The bytes that can arrive in time, over all routes."""
        windows, span_ms = self._windows(demand, slot, now_ms), slot.due_ms - slot.start_ms
        budgets = [route.budget(demand.announcement, window, now_ms) for route, window in windows]
        size_bytes, capped = MAX_FRAME_BYTES * (span_ms > 0), False
        if budgets:
            weakest, strongest = min(budgets), max(budgets)
            size_bytes, capped = weakest if weakest[0] >= _WEAK_SHARE * strongest[0] else strongest
        if (sinr_db := self._group_sinr_db(demand.group)) is not None:
            air_ms = max(min(span_ms, demand.interval_ms), 0)
            if (modem_bytes := self._link.rate_kbps(sinr_db, demand.flows) / 8 * air_ms) < size_bytes:
                size_bytes, capped = int(modem_bytes), False
        return ByteBudget(min(size_bytes, MAX_FRAME_BYTES), capped)

    def _group_sinr_db(self, group: Group) -> float | None:
        return float(group.sinr_db[self._link.covered(len(group.names)) - 1]) if group.names else None

    def _paths(self, demand: FrameDemand, now_ms: float) -> str:
        """In words, from a sample of the receivers: a large group's statistics take long to gather."""
        count = len(subscribers := [each for each in demand.audience if not each.listens])
        sample = [self.statistics(each, now_ms) for each in subscribers[:: count // 8 + 1]]
        parts = ["a broadcast"] * bool(self.broadcast) + [f"{count} receiver{'s' * (count != 1)}"]
        if measured := [each for each in sample if each.HasField("rate_kbps")]:
            weakest = min(measured, key=lambda each: each.rate_kbps)
            parts.append(f"{weakest.rate_kbps:,.0f} kbit/s, a delay of {weakest.delay_ms:.0f} ms")
            parts += [f"{weakest.loss:.0%} lost"] * weakest.HasField("loss")
        elif count:
            parts.append("no path measured yet")
        if (sinr_db := self._group_sinr_db(demand.group)) is not None:
            parts.append(f"{sinr_db:.1f} dB reported")
        return ", ".join(parts)


def _promised(chances: Sequence[float], target: float) -> int:
    least = min(target, chances[0]) - _LAYER_RISK
    return max(sum(chance >= least for chance in chances) - 1, 0) if chances[0] > _LAYER_RISK else 0


def _chance(demand: FrameDemand, menu: Menu, forecast: Forecast, due_ms: float) -> float:
    """A frame that arrives after it is due eats into the decoder's reserve, and may still be in time."""
    if forecast.arrival_ms <= due_ms:
        return forecast.chances[0]
    decode_ms = float(menu.decode_ms[0])
    over_ms = forecast.arrival_ms + decode_ms * demand.decode.factor - demand.deadline_at_ms
    return max(forecast.chances[0], normal_tail(over_ms / (decode_ms * demand.decode.spread + TIMER_SLOP_MS)))
