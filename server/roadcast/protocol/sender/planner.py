"""How deep a frame is encoded, on any link, and in how many bytes.

The link says how many bytes can arrive between two times, and the processors' speeds say what those times are
for each depth. A frame gets the least of what the link, the processors and the caller allow. So a faster
link, a faster processor or more time never gives it less.
"""

import math
from bisect import bisect_left
from functools import cache

from roadcast.codec.stream import BASE_DEPTH
from roadcast.protocol.costs import SHALLOW_STILLS
from roadcast.protocol.processing import PARITY_SPREADS, RESERVE_SPREADS, TIMER_SLOP_MS
from roadcast.protocol.sender.planning import EncodeOrder, FrameDemand, Room, Slot
from roadcast.radio import Menu
from roadcast.radio.policy import highest_utility

_LEAST_BYTES, _LEAST_SHARE = 120, 0.35
"""A frame is given this much however full the path is, or this share of a usual first layer. With less it
cannot even hold its motion, and would show the frame before under a new time."""
_LEAST_WINDOW_MS = 45.0
"""A first layer is given the link for this long even when the processors leave less. Without it, an
overloaded machine would send frames too poor to predict from, and their stills would keep it overloaded."""
_SPARE_DEPTH_SHARE = 0.03
"""The share of the deadline always allowed for more layers, which a quiet scene needs to fill the link."""
_LAYERED_SPREAD = 0.6
"""Of the encoder's deviation. With less, the last layer of many frames no longer fits when they are sent."""


def plan(demand: FrameDemand, menu: Menu, room: Room, now_ms: float) -> EncodeOrder:
    if demand.policy.name == "reliable":
        order = (_fullest if menu.layered else _best_whole)(demand, menu, room, now_ms)
    else:
        order = EncodeOrder(demand.policy.depth or _by_utility(demand, menu, room, now_ms))
        start_ms = slot(demand, menu, 0, now_ms).start_ms
        if (
            demand.max_kbps < math.inf
            and (allowed := room(Slot(start_ms, start_ms + demand.interval_ms))).capped
        ):
            order = EncodeOrder(order.depth, max(allowed.size_bytes, _LEAST_BYTES), "max_kbps")
    if demand.max_bytes is not None and demand.max_bytes <= (order.max_bytes or math.inf):
        return order._replace(max_bytes=demand.max_bytes, bound="max_bytes")
    return order


def has_time(demand: FrameDemand, menu: Menu, room: Room, spare_ms: float, now_ms: float) -> bool:
    """Whether the smallest option is expected to be decoded `spare_ms` before the deadline."""
    due_ms = demand.deadline_at_ms - spare_ms - menu.decode_ms.item(0) * demand.decode.factor
    return room(Slot(slot(demand, menu, 0, now_ms).start_ms, due_ms)).size_bytes >= menu.size_bytes.item(0)


def slot(demand: FrameDemand, menu: Menu, option: int, now_ms: float) -> Slot:
    """For a frame of this depth. Depth 1 gives the boxes their best chance, and is not cut for their sake."""
    encode_ms, decode_ms = menu.encode_ms.item(option), menu.decode_ms.item(option)
    # If encoding takes long, layers are left out, so a layered frame needs little reserve for it.
    encode_spread = demand.encode.spread * (_LAYERED_SPREAD if menu.layered and not demand.detect_ms else 1)
    cautious = demand.policy.name != "paper"  # the paper's rule goes by expected times
    decode_spread_ms = cautious * decode_ms * demand.decode.spread
    spread_ms = math.hypot(cautious * encode_ms * encode_spread, decode_spread_ms)
    reserve_ms = decode_ms * demand.decode.factor + RESERVE_SPREADS * spread_ms + TIMER_SLOP_MS
    return Slot(
        now_ms + encode_ms * demand.encode.factor,
        demand.deadline_at_ms - reserve_ms - (demand.boxes_reserve_ms(spread_ms) if option else 0.0),
        spread_ms,
        (RESERVE_SPREADS - PARITY_SPREADS) * decode_spread_ms,
    )


def _fullest(demand: FrameDemand, menu: Menu, room: Room, now_ms: float) -> EncodeOrder:
    """As deep as the processors allow, stopped at the byte where the link's room ends."""
    room_at = cache(lambda option: room(slot(demand, menu, option, now_ms)))
    sizes, last = menu.size_bytes, len(menu.depths) - 1
    spare_ms = 0.0 if demand.detect_ms else _SPARE_DEPTH_SHARE * demand.deadline_ms
    shallow_bytes = 0 if demand.detect_ms else int(SHALLOW_STILLS * menu.cut_unit_bytes)
    option = afforded = demand.afforded(menu, now_ms, spare_ms / demand.streams)
    if sizes[afforded] < shallow_bytes or room_at(afforded).size_bytes <= sizes[afforded]:
        # A deeper frame leaves the link less time, so the fullest lies where its size meets its room.
        option = bisect_left(range(last), True, key=lambda each: room_at(each).size_bytes < sizes[each])
    link_bytes = room_at(option).size_bytes
    if option and link_bytes < sizes[option - 1]:
        option, link_bytes = option - 1, int(sizes[option - 1])

    if option >= BASE_DEPTH and link_bytes < shallow_bytes:  # those layers are quick in so few bytes
        link_bytes = max(link_bytes, min(room_at(BASE_DEPTH - 1).size_bytes, shallow_bytes))
    bound = "max_kbps" if room_at(option).capped else "link"
    if link_bytes < max(sizes[0], menu.cut_unit_bytes, _LEAST_BYTES):
        least_bytes = _least_bytes(demand, menu, room, now_ms)
        # A link that carries a first layer so soon lacks only the time that the processors take.
        bound = "processing" if least_bytes == sizes[0] and not link_bytes else bound
        link_bytes = max(link_bytes, least_bytes)

    afforded_bytes = sizes[afforded] if afforded < last else math.inf
    if demand.announcement.reference_depth and not demand.backlogged:
        afforded_bytes = max(afforded_bytes, min((afforded + 1) * menu.cut_unit_bytes, shallow_bytes))
    if link_bytes < afforded_bytes and link_bytes <= shallow_bytes:
        return EncodeOrder(menu.depths[last], link_bytes, bound)
    if sizes[afforded] < afforded_bytes <= shallow_bytes:
        return EncodeOrder(menu.depths[last], int(afforded_bytes), "processing")

    work_ms = menu.encode_ms * demand.encode.factor + menu.decode_ms * demand.decode.factor
    deepest = option + int((work_ms[option + 1 :] <= work_ms[option] + spare_ms).cumprod().sum())
    deepest = min(max(deepest, int(sizes.searchsorted(link_bytes))), afforded)
    max_bytes = max(link_bytes, room_at(deepest).size_bytes)
    return EncodeOrder(menu.depths[deepest], max_bytes, bound, menu.depths[afforded])


def _best_whole(demand: FrameDemand, menu: Menu, room: Room, now_ms: float) -> EncodeOrder:
    """For a codec without layers: the best option that has room, or else the smallest, cut if it can be."""
    for option in (-menu.quality).argsort(kind="stable").tolist():
        if room(slot(demand, menu, option, now_ms)).size_bytes >= menu.size_bytes[option]:
            return EncodeOrder(menu.depths[option])
    link_bytes = room(slot(demand, menu, 0, now_ms)).size_bytes or _least_bytes(demand, menu, room, now_ms)
    return EncodeOrder(menu.depths[0], link_bytes if menu.cut_unit_bytes else None, "link")


def _least_bytes(demand: FrameDemand, menu: Menu, room: Room, now_ms: float) -> int:
    start_ms = slot(demand, menu, 0, now_ms).start_ms
    first_bytes = min(room(Slot(start_ms, start_ms + _LEAST_WINDOW_MS)).size_bytes, int(menu.size_bytes[0]))
    return max(_LEAST_BYTES, int(_LEAST_SHARE * menu.cut_unit_bytes), first_bytes)


def _by_utility(demand: FrameDemand, menu: Menu, room: Room, now_ms: float) -> int:
    """The paper's rule."""
    budget_bytes = room(slot(demand, menu, 0, now_ms)).size_bytes
    coding_ms = menu.encode_ms * demand.encode.factor + menu.decode_ms * demand.decode.factor
    air_ms = max(demand.deadline_at_ms - now_ms - coding_ms[0], 1) * menu.size_bytes / max(budget_bytes, 1)
    latency_ms = now_ms - demand.received_ms + coding_ms + air_ms
    return menu.depths[highest_utility(menu, latency_ms / demand.deadline_ms)[0]]
