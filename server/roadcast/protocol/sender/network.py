"""Frames over a real network: planned in bytes from the measured paths, by datagram or on the gRPC stream."""

import math
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from roadcast.protocol.route import CodedFrame, DatagramRoute, Forecast, Route, SendWindow
from roadcast.protocol.sender.deliveries import OpenFrame
from roadcast.protocol.sender.planning import Dispatch, EncodeOrder, FrameDemand, StreamWrite
from roadcast.protocol.sender.stream_route import StreamRoute
from roadcast.protocol.sender.subscribers import Subscriber
from roadcast.radio import Group, Link, Menu
from roadcast.radio.limits import MAX_FRAME_BYTES
from roadcast.radio.mcs import normal_tail
from roadcast.radio.policy import highest_utility
from roadcast.radio.processing import PARITY_SPREADS, RESERVE_SPREADS, TIMER_SLOP_MS
from roadcast.v1 import link_pb2, pictures_pb2

_LEAST_BYTES, _LEAST_SHARE = 120, 0.35
"""A frame is given this much however full the path is, or this share of a usual first layer. With less it
cannot even hold its motion, and would show the frame before under a new time."""
_LEAST_WINDOW_MS = 45.0
"""A frame is given the link for this long even when the processors leave less. Without it, an overloaded
machine would send frames too poor to predict from, and their stills would keep it overloaded."""
_SPARE_DEPTH_SHARE = 0.03
"""The share of the deadline always allowed for more layers, which a quiet scene needs to fill the link."""
_LAYERED_SPREAD = 0.6
"""Of the encoder's deviation. With less, the last layer of many frames no longer fits when they are sent."""
_SHALLOW_STILLS = 3
"""A frame with no more bytes than a still of this depth takes about the least time, whatever its layers."""
_WEAK_SHARE = 0.5
"""A route with less than this share of the other's budget sends fewer layers, and limits nobody."""
_LAYER_RISK = 0.01
"""A layer counts as promised while its chance is within this of the first layer's, or of the target."""


class NetworkCarrier:
    def __init__(self, link: Link) -> None:
        self.datagrams: DatagramRoute | None = None
        self._link, self._stream = link, StreamRoute()

    @property
    def blocks(self) -> Mapping[str, int]:
        return self._stream.blocks

    def uncovered(self, audience: Sequence[Subscriber], group: Group) -> Collection[str]:
        coverage = self._link.coverage
        return {name for route, names in self._routes(audience) for name in route.uncovered(names, coverage)}

    def has_time(self, demand: FrameDemand, menu: Menu, spare_ms: float, now_ms: float) -> bool:
        start_ms = now_ms + menu.encode_ms[0] * demand.encode.factor
        due_ms = demand.deadline_at_ms - spare_ms - menu.decode_ms[0] * demand.decode.factor
        return bool(self._budget(demand, start_ms, due_ms, now_ms)[0] >= menu.size_bytes[0])

    def order(self, demand: FrameDemand, menu: Menu, now_ms: float) -> EncodeOrder:
        """As deep as the processors allow, stopped at the byte where the paths' room ends."""
        if demand.policy.depth is not None:
            return _limited(EncodeOrder(demand.policy.depth), demand)
        every_depth, menu = (
            menu.depths,
            demand.affordable(
                menu,
                now_ms,
                _SPARE_DEPTH_SHARE * demand.deadline_ms / demand.streams * (not demand.detect_ms),
            ),
        )
        # If encoding takes long, `send` leaves layers out, so a layered frame needs little reserve for it.
        encode_spread = demand.encode.spread * (
            _LAYERED_SPREAD if menu.layered and not demand.detect_ms else 1
        )
        budgets: dict[int, tuple[int, str]] = {}

        def budget_bytes(option: int) -> int:
            if option not in budgets:
                start_ms = now_ms + menu.encode_ms[option] * demand.encode.factor
                due_ms = _due_ms(demand, menu, option, menu.encode_ms[option] * encode_spread)
                budgets[option] = self._budget(
                    demand, start_ms, due_ms, now_ms, _grace_ms(demand, menu, option)
                )
            return budgets[option][0]

        if demand.detect_ms and budget_bytes(0) < menu.size_bytes[0]:
            # Depth 1 gives the boxes their best chance, and is not cut short for their sake.
            return self.order(replace(demand, detect_ms=None), menu.up_to(0), now_ms)
        if demand.policy.name == "paper":
            return _limited(EncodeOrder(_by_utility(demand, menu, budget_bytes(0), now_ms)), demand)

        def is_out_of_reach(option: int) -> bool:
            """A layered stream can end within a layer."""
            return bool(budget_bytes(option) < menu.size_bytes[option - menu.layered])

        deepest = min(int(menu.size_bytes.searchsorted(budget_bytes(0))), len(menu.depths) - 1)
        if deepest and is_out_of_reach(deepest):
            deepest = bisect_left(range(1, deepest), True, key=is_out_of_reach)
        if not menu.layered:
            return _limited(EncodeOrder(menu.depths[deepest], None, "link"), demand)
        least_bytes = max(_LEAST_BYTES, int(_LEAST_SHARE * menu.cut_unit_bytes))
        max_bytes, bound = max(budget_bytes(deepest), least_bytes), budgets[deepest][1]
        if max_bytes < menu.size_bytes[0]:
            start_ms = now_ms + menu.encode_ms[0] * demand.encode.factor
            room_bytes = self._budget(demand, start_ms, start_ms + _LEAST_WINDOW_MS, now_ms)[0]
            max_bytes = max(max_bytes, min(room_bytes, int(2 * menu.size_bytes[0])))
        if max_bytes <= _SHALLOW_STILLS * menu.cut_unit_bytes and not demand.detect_ms:
            # Coding time goes by bytes, and a predicted frame may need many layers to reach so few.
            return _limited(EncodeOrder(every_depth[-1], max_bytes, bound), demand)
        afforded_bytes = int(_SHALLOW_STILLS * menu.cut_unit_bytes)
        predicted = demand.announcement.reference_depth > 0 and not (demand.detect_ms or demand.backlogged)
        if predicted and 1 < menu.depths[-1] < every_depth[-1] and menu.size_bytes[-1] < afforded_bytes:
            # Or a faster link would get smaller frames than a slow one.
            return _limited(EncodeOrder(every_depth[-1], afforded_bytes), demand)
        if max_bytes <= menu.size_bytes[deepest]:
            work_ms = menu.encode_ms * demand.encode.factor + menu.decode_ms * demand.decode.factor
            spare = work_ms[deepest:] <= work_ms[deepest] + _SPARE_DEPTH_SHARE * demand.deadline_ms
            deepest += int(spare.cumprod().sum()) - 1
        return _limited(EncodeOrder(menu.depths[deepest], max_bytes, bound), demand)

    def send(self, demand: FrameDemand, menu: Menu, frame: CodedFrame, now_ms: float) -> Dispatch:
        last = len(menu.depths) - 1
        due_ms = _due_ms(demand if last else replace(demand, detect_ms=None), menu, last, 0.0)
        forecasts: list[tuple[Forecast, int]] = []
        unsent: list[str] = []
        for route, window in self._windows(demand, now_ms, due_ms, _grace_ms(demand, menu, last)):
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
        weighted = sum(count * _chance(demand, menu, forecast, due_ms) for forecast, count in forecasts)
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
        if self.datagrams and (names := [each.name for each in audience if each.on_datagrams]):
            routes.append((self.datagrams, names))
        if names := [each.name for each in audience if not each.on_datagrams]:
            routes.append((self._stream, names))
        return routes

    def _windows(
        self, demand: FrameDemand, start_ms: float, due_ms: float, grace_ms: float
    ) -> list[tuple[Route, SendWindow]]:
        """The routes divide `max_kbps` by their numbers of receivers."""
        times_ms = float(start_ms), float(due_ms), min(demand.interval_ms, max(demand.deadline_ms, 1000.0))
        kbps_each, aims = (
            demand.max_kbps / max(len(demand.audience), 1),
            (demand.policy.target, self._link.coverage),
        )
        return [
            (route, SendWindow(names, *times_ms, kbps_each * len(names), *aims, grace_ms))
            for route, names in self._routes(demand.audience)
        ]

    def _budget(
        self, demand: FrameDemand, start_ms: float, due_ms: float, now_ms: float, grace_ms: float = 0.0
    ) -> tuple[int, str]:
        """The bytes that can arrive in time, and the reason code of what limits them."""
        windows = self._windows(demand, start_ms, due_ms, grace_ms)
        budgets = [route.budget(demand.announcement, window, now_ms) for route, window in windows]
        size_bytes, capped = MAX_FRAME_BYTES * (due_ms > start_ms), False
        if budgets:
            weakest, strongest = min(budgets), max(budgets)
            size_bytes, capped = weakest if weakest[0] >= _WEAK_SHARE * strongest[0] else strongest
        if (sinr_db := self._group_sinr_db(demand.group)) is not None:
            air_ms = max(min(due_ms - start_ms, demand.interval_ms), 0)
            if (modem_bytes := self._link.rate_kbps(sinr_db, demand.flows) / 8 * air_ms) < size_bytes:
                size_bytes, capped = int(modem_bytes), False
        return min(size_bytes, MAX_FRAME_BYTES), "max_kbps" if capped else "link"

    def _group_sinr_db(self, group: Group) -> float | None:
        return float(group.sinr_db[self._link.covered(len(group.names)) - 1]) if group.names else None

    def _paths(self, demand: FrameDemand, now_ms: float) -> str:
        """In words, from a sample of the receivers: a large group's statistics take long to gather."""
        count = len(demand.audience)
        sample = [self.statistics(each, now_ms) for each in demand.audience[:: count // 8 + 1]]
        parts = [f"{count} receiver{'s' * (count != 1)}"]
        if measured := [each for each in sample if each.HasField("rate_kbps")]:
            weakest = min(measured, key=lambda each: each.rate_kbps)
            parts.append(f"{weakest.rate_kbps:,.0f} kbit/s, a delay of {weakest.delay_ms:.0f} ms")
            parts += [f"{weakest.loss:.0%} lost"] * weakest.HasField("loss")
        elif count:
            parts.append("no path measured yet")
        if (sinr_db := self._group_sinr_db(demand.group)) is not None:
            parts.append(f"{sinr_db:.1f} dB reported")
        return ", ".join(parts)


def _due_ms(demand: FrameDemand, menu: Menu, option: int, encode_spread_ms: float) -> float:
    """When this option must have arrived. Until it is encoded, the encoder's own spread counts too."""
    decode_ms = float(menu.decode_ms[option])
    spread_ms = math.hypot(encode_spread_ms, decode_ms * demand.decode.spread)
    spread_ms *= demand.policy.name != "paper"  # the paper's rule goes by expected times
    reserve_ms = decode_ms * demand.decode.factor + RESERVE_SPREADS * spread_ms + TIMER_SLOP_MS
    return demand.deadline_at_ms - reserve_ms - demand.boxes_reserve_ms(spread_ms)


def _grace_ms(demand: FrameDemand, menu: Menu, option: int) -> float:
    spread_ms = float(menu.decode_ms[option]) * demand.decode.spread * (demand.policy.name != "paper")
    return (RESERVE_SPREADS - PARITY_SPREADS) * spread_ms


def _by_utility(demand: FrameDemand, menu: Menu, budget_bytes: int, now_ms: float) -> int:
    coding_ms = menu.encode_ms * demand.encode.factor + menu.decode_ms * demand.decode.factor
    air_ms = max(demand.deadline_at_ms - now_ms - coding_ms[0], 1) * menu.size_bytes / max(budget_bytes, 1)
    latency_ms = now_ms - demand.received_ms + coding_ms + air_ms
    return menu.depths[highest_utility(menu, latency_ms / demand.deadline_ms)[0]]


def _limited(order: EncodeOrder, demand: FrameDemand) -> EncodeOrder:
    if demand.max_bytes is not None and (order.max_bytes is None or demand.max_bytes <= order.max_bytes):
        return EncodeOrder(order.depth, demand.max_bytes, "max_bytes")
    return order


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
