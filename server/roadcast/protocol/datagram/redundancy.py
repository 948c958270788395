"""Chooses how many packets a frame is cut into, and how much parity each tier gets.

A choice costs the logarithm of the bytes that it fails to carry, since a picture's error goes roughly as one
over its bytes, plus a price for the chance of losing each tier.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadcast.protocol.datagram.erasure import MAX_NEEDED, ShardLayout
from roadcast.protocol.path.loss import LossModel

_REST_PRICE = 0.9
"""A picture of the base tier alone has about twice the error, and the frame must then be decoded again."""
_BASE_PRICE = 0.35
"""Over the share of misses that the target allows. Loss then takes about a fifth of that share."""
_WIRE_PRICE, _PACKET_PRICE_BYTES = 0.05, 200
"""Where there is room to spare, these keep parity and the number of packets from growing for nothing."""
_WAIT_PRICE = 0.1
"""For the share of the packets that must come before there is any picture. A link may stall within a frame,
and a single tier then still gives its first layers."""
_OVERRUN_PRICE, _MOST_OVERRUN = 5.0, 0.08
"""To send 4% over the budget is as bad as to drop a layer of a fifth of the frame."""
_RATION_PRICE = 1e3
"""Even the least frame keeps to a ration of packets, as a few more would fill the queue."""
_LEAST_LOSS = 0.005
"""No measurement shows that a path is better than this."""
_RISKS = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 1e-3, 3e-4, 1e-4, 1e-5)
"""For each number of packets, the least parity that keeps a tier's loss under each of these is tried."""
_EXACT = 64
"""Past this many packets, the count of losses is taken to be normal."""
_STEP, _STEPS = 1.04, 18
"""Parity is chosen anew at each such step of room. No dip in the bytes is wider than so many steps."""
_COUNTS = sorted({*range(2, 17), *(round(16 * 1.09**step) for step in range(73))})

Floats = NDArray[np.float64]


class PacketSizes(NamedTuple):
    overhead_bytes: int
    """What each packet costs on the link beside its shard."""
    most_width: int
    least_bytes: int = 0
    """What even the shortest packet costs, where packets are rationed."""

    def cost_bytes(self, width: int) -> int:
        return max(width + self.overhead_bytes, self.least_bytes)


class Protection(NamedTuple):
    layers: int
    layout: ShardLayout
    packets: int
    base_risk: float
    """The chance that a receiver cannot restore the base tier from those packets."""
    rest_risk: float


class _Choices(NamedTuple):
    """Parallel arrays."""

    packets: Floats
    needed: Floats
    base_needed: Floats
    rest_risk: Floats
    base_risk: Floats


class Prices(NamedTuple):
    """Of losing each tier."""

    base: float
    rest: float

    @classmethod
    def for_target(cls, target: float, exposure: float) -> "Prices":
        """`exposure` is the chance that to lose the rest makes the next frame late, as it awaits repair."""
        miss = _BASE_PRICE / max(1 - target, 1e-4)
        return cls(miss, _REST_PRICE + exposure * miss)

    def of(self, choices: _Choices) -> Floats:
        return self.rest * choices.rest_risk + self.base * choices.base_risk


def _rounded(model: LossModel) -> LossModel:
    """In steps of a fifth, so that tables can be kept."""
    loss = min(1.2 ** round(math.log(max(model.loss, _LEAST_LOSS), 1.2)), 0.6)
    # Rounded down a little, since a few runs of two come about by chance.
    return LossModel(loss, min(loss + max(round(model.persistence - model.loss - 0.02, 1), 0), 0.9))


@lru_cache(64)
def _tails(model: LossModel) -> Floats:
    """At [n, m], the chance of losing over m of n packets."""
    onset = min(model.loss * (1 - model.persistence) / (1 - model.loss), 1.0)
    # By the number lost so far: the chance of that with the last packet heard, and with it lost.
    heard, lost, tails = np.zeros(_EXACT + 1), np.zeros(_EXACT + 1), np.zeros((_EXACT + 1, _EXACT + 1))
    heard[0], lost[0] = 1 - model.loss, model.loss
    for count in range(1, _EXACT + 1):
        losing = heard * onset + lost * model.persistence
        heard, lost = heard + lost - losing, np.concatenate(([0.0], losing[:-1]))
        tails[count] = 1 - np.cumsum(heard + lost)
    return tails.clip(0)


def _losses(model: LossModel, packets: int) -> NormalDist:
    """Shifted by a run's length, for the long tail that a normal distribution lacks."""
    correlation = (model.persistence - model.loss) / (1 - model.loss)
    variance = packets * model.loss * (1 - model.loss) * (1 + correlation) / (1 - correlation)
    return NormalDist(packets * model.loss + 1 / (1 - model.persistence), math.sqrt(variance))


def risk(model: LossModel, packets: int, needed: int) -> float:
    """The chance that fewer than `needed` of these packets arrive."""
    if packets <= _EXACT:
        return float(_tails(_rounded(model))[packets, packets - needed])
    return 1 - _losses(_rounded(model), packets).cdf(packets - needed)


@lru_cache(64)
def _choices(model: LossModel) -> _Choices:
    counts, risks = np.array(_COUNTS), np.array(_RISKS)
    tails, losses = (
        _tails(model)[counts[counts <= _EXACT]],
        [_losses(model, n) for n in counts[counts > _EXACT]],
    )
    scores = np.array([NormalDist().inv_cdf(1 - min(each, 0.5)) for each in _RISKS])
    exact = (tails[:, None, :] > risks[:, None]).sum(2).clip(max=counts[: len(tails), None] - 1)
    parity = np.vstack([exact, [np.ceil(each.mean + scores * each.stdev) for each in losses]])
    chances = np.vstack([np.take_along_axis(tails, exact, 1), np.tile(risks.clip(max=0.5), (len(losses), 1))])

    rest, base = np.triu_indices(len(_RISKS))
    packets = counts[:, None] + 0.0 * rest
    table = np.stack(
        [packets, packets - parity[:, rest], packets - parity[:, base], chances[:, rest], chances[:, base]]
    )
    packets, needed, base_needed = table[:3]
    repeated = np.diff(parity, axis=1, prepend=-1) == 0
    # Both tiers always have parity: no single lost packet may cost a frame, or make the next one wait.
    usable = (base_needed >= 1) & (needed < packets) & (needed <= MAX_NEEDED) & (packets <= 2 * needed + 24)
    return _Choices(*table[:, usable & ~repeated[:, rest] & ~repeated[:, base]])


def _even_up(values: Floats) -> Floats:
    return 2 * np.ceil(values / 2)


def _base_widths(choices: _Choices, base_bytes: int) -> Floats:
    return _even_up(base_bytes / choices.base_needed) * (choices.base_needed < choices.needed)


def _carried(choices: _Choices, wire_bytes: Floats | float, base_bytes: int, sizes: PacketSizes) -> Floats:
    widths = np.minimum(2 * ((wire_bytes / choices.packets - sizes.overhead_bytes) // 2), sizes.most_width)
    base_widths = _base_widths(choices, base_bytes)
    fits = (widths > base_widths) & (choices.packets * sizes.least_bytes <= wire_bytes)
    return fits * (choices.base_needed * base_widths + choices.needed * (widths - base_widths))


@lru_cache(4096)
def _cheapest(
    wire_bytes: float, base_bytes: int, sizes: PacketSizes, model: LossModel, prices: Prices
) -> int:
    choices = _choices(model)
    carried = _carried(choices, wire_bytes, base_bytes, sizes)
    return int(np.argmin(prices.of(choices) - np.log(carried.clip(1e-300))))


def capacity(
    wire_bytes: float,
    base_bytes: int,
    sizes: PacketSizes,
    model: LossModel,
    prices: Callable[[float], Prices],
) -> int:
    """The longest frame that is worth sending in `wire_bytes`, if its base is about `base_bytes`.

    More room can make it worth one more packet of parity, which takes more than the room added. So a frame
    may also leave room unused, and more room never gives less. `prices` are those for the room that it uses.
    """
    wire_bytes, model = min(max(wire_bytes, 1), 1e9), _rounded(model)
    steps = _STEP ** (math.ceil(math.log(wire_bytes, _STEP)) - np.arange(_STEPS))
    rough_bytes = round(1.1 ** round(math.log(max(base_bytes, 1), 1.1)))  # so that choices can be kept
    best = [_cheapest(each, rough_bytes, sizes, model, prices(each)) for each in steps.tolist()]
    choices = _Choices(*(column[best] for column in _choices(model)))
    return int(_carried(choices, np.minimum(_STEP * steps, wire_bytes), base_bytes, sizes).max())


def protect(
    ends: Sequence[int], least: int, wire_bytes: float, sizes: PacketSizes, model: LossModel, prices: Prices
) -> Protection | None:
    """For a frame whose layers end at `ends`. At least `least` are sent, even over `wire_bytes`.

    None if those need more packets than a frame can have.
    """
    choices = _choices(_rounded(model))
    risk_costs, base_widths = prices.of(choices), _base_widths(choices, ends[0])
    best: tuple[float, Protection] | None = None
    for layers in range(len(ends), least - 1, -1):
        size = ends[layers - 1]
        if best and best[0] < -math.log(size):
            break
        if layers > least and size > wire_bytes:
            continue
        left = size - choices.base_needed * base_widths
        widths = base_widths + _even_up(left / choices.needed)
        wire = choices.packets * np.maximum(widths + sizes.overhead_bytes, sizes.least_bytes)
        overrun = np.log(wire / max(wire_bytes, 1.0)).clip(0)
        costs = risk_costs - math.log(size) + _OVERRUN_PRICE * overrun
        costs += _RATION_PRICE * (
            choices.packets * sizes.least_bytes > max(wire_bytes, 2 * sizes.least_bytes)
        )
        costs += _WAIT_PRICE * np.where(base_widths, choices.base_needed, ends[0] / widths) / choices.packets
        costs += _WIRE_PRICE * np.log((wire + _PACKET_PRICE_BYTES * choices.packets) / size)
        costs[(left <= 0) | (widths > sizes.most_width) | (overrun > _MOST_OVERRUN) & (layers > least)] = (
            np.inf
        )
        at = int(np.argmin(costs))
        if math.isfinite(costs[at]) and (best is None or costs[at] < best[0]):
            packets, needed, base_needed, rest_risk, base_risk = (float(column[at]) for column in choices)
            layout = ShardLayout(int(needed), int(widths[at]), int(base_needed), int(base_widths[at]))
            best = costs[at], Protection(layers, layout, int(packets), base_risk, rest_risk)
    return best[1] if best else None
