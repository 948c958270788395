"""The Monte Carlo: the live sender's policy and transmitter, driven by a clock that jumps."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadcast.radio import Conditions, Group, Menu, Plan, Transmitter
from roadcast.radio.limits import MAX_FRAME_BYTES
from roadcast.radio.mcs import MCS_TABLE
from roadcast.radio.odds import Floats, Integers
from roadcast.simulation.codecs import FrameCosts, draw_positive
from roadcast.simulation.receivers import hear, show
from roadcast.simulation.settings import Settings

_NO_PICTURE = bytes(MAX_FRAME_BYTES)


class Outcomes(NamedTuple):
    """What happened, before any averaging. Frames are in order, trial by trial."""

    receivers: Integers
    """For each frame, as are the next five."""
    option: Integers
    """The menu entry that was chosen, or -1 if the encoder was too busy to take the frame."""
    sent_depth: Integers
    size_bytes: Integers
    air_ms: Floats
    attempts_per_block: Floats
    latency_ms: Floats
    """For each receiver of each frame, strongest first; infinite without a picture."""
    layers: Integers
    """How many the picture had; a stream that is not layered has one."""


@dataclass(slots=True)
class _Flight:
    """A frame on the air."""

    group: Group
    offsets_s: Floats | None
    """Where each receiver is in the trace."""
    menu: Menu
    plan: Plan
    whole_layers: Integers
    arrived_ms: Floats
    transmissions: int = 0
    blocks: int = 0


def simulate(settings: Settings) -> Outcomes:
    return _Simulation(settings).run()


class _Simulation:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # With a stream for each purpose, trial n has the same group whatever the codec, the policy and
        # the number of trials, which sharpens comparisons.
        sizes, loads, channels, self._places, costs, self._luck = np.random.default_rng(settings.seed).spawn(
            6
        )
        scenario, frames = settings.scenario, settings.trials * settings.frames
        receivers = sizes.integers(*scenario.receivers, settings.trials, endpoint=True)
        self._flows = loads.integers(*scenario.flows, frames, endpoint=True).tolist()
        self._costs = settings.codec.frames(costs, frames)
        self._names = tuple(map(str, range(scenario.receivers[1])))
        self._gains_db = settings.link.gains_db.tolist()
        receivers = receivers.repeat(settings.frames)
        self._starts = [0, *receivers.cumsum().tolist()]
        pairs, decode = self._starts[-1], settings.codec.decode
        self._decode_factors = draw_positive(costs, decode.factor, decode.spread, pairs)
        self._sinr_db = scenario.draw_sinr_db(channels, pairs)
        self._outcomes = Outcomes(
            receivers=receivers,
            option=np.full(frames, -1),
            sent_depth=np.zeros(frames, np.int64),
            size_bytes=np.zeros(frames, np.int64),
            air_ms=np.zeros(frames),
            attempts_per_block=np.zeros(frames),
            latency_ms=np.full(pairs, np.inf),
            layers=np.zeros(pairs, np.int64),
        )

    def run(self) -> Outcomes:
        for first in range(0, len(self._flows), self._settings.frames):
            self._trial(first)
        return self._outcomes

    def _trial(self, first: int) -> None:
        settings = self._settings
        receivers = self._starts[first + 1] - self._starts[first]
        offsets_s = self._places.uniform(0, settings.trace.duration_s, receivers) if settings.trace else None
        self._transmitter = Transmitter(settings.link)
        self._flights: dict[int, _Flight] = {}
        interval_ms = 1000 / settings.frames_per_second
        free_ms = 0.0
        for step in range(settings.frames):
            costs = next(self._costs)
            # The newest frame wins the encoder.
            if free_ms < (step + 1) * interval_ms or step == settings.frames - 1:
                received_ms = step * interval_ms
                free_ms = self._send(first + step, costs, offsets_s, received_ms, max(received_ms, free_ms))
        self._transmit(math.inf)
        busy_ms = np.zeros(receivers)
        for frame, flight in self._flights.items():
            self._receive(frame, flight, (frame - first) * interval_ms, busy_ms)

    def _send(
        self, frame: int, costs: FrameCosts, offsets_s: Floats | None, received_ms: float, now_ms: float
    ) -> float:
        """Plan, encode, plan again on the real sizes, and queue. Returns when the encoder is free."""
        settings = self._settings
        if settings.trace and offsets_s is not None:
            reported_db = settings.trace.at(offsets_s + (now_ms - settings.report_age_ms) / 1000)
            order = np.argsort(-reported_db, kind="stable")
            reported_db, offsets_s = reported_db[order], offsets_s[order]
        else:
            reported_db = self._sinr_db[self._starts[frame] : self._starts[frame + 1]]
            reported_db[::-1].sort()
        group = Group(self._names[: len(reported_db)], reported_db)

        depth = self._plan(frame, costs.forecast, group, received_ms, now_ms).sent_depth
        option = costs.actual.option(depth)
        now_ms += float(costs.actual.encode_ms[option]) * costs.encode_factor
        menu = costs.actual.encoded(depth, costs.actual.size_bytes[: option + 1])
        plan = self._plan(frame, menu, group, received_ms, now_ms)
        deadline_at_ms = received_ms + settings.scenario.deadline_ms
        blocks = self._transmitter.submit(frame, _NO_PICTURE, plan, now_ms, deadline_at_ms)
        arrived_ms = np.empty((blocks, len(reported_db)))
        arrived_ms.fill(np.inf)
        self._flights[frame] = _Flight(group, offsets_s, menu, plan, np.zeros(blocks, np.int64), arrived_ms)
        return now_ms

    def _plan(self, frame: int, menu: Menu, group: Group, received_ms: float, now_ms: float) -> Plan:
        self._transmit(now_ms)
        settings = self._settings
        conditions = Conditions(
            group,
            self._flows[frame],
            settings.scenario.deadline_ms,
            now_ms - received_ms,
            self._transmitter.backlog(now_ms),
            settings.codec.encode,
            settings.codec.decode,
        )
        return settings.policy.plan(settings.link, menu, conditions)

    def _transmit(self, until_ms: float) -> None:
        transmitter, link, trace = self._transmitter, self._settings.link, self._settings.trace
        while transmission := transmitter.next_due(until_ms):
            block, mcs, attempt, now_ms = transmission
            flight = self._flights[block.frame_id]
            flight.transmissions += 1
            if attempt == 1:
                flight.blocks += 1
                flight.whole_layers[block.number] = block.depth if flight.menu.layered else block.depth > 0
            sinr_db = flight.group.sinr_db
            if trace and flight.offsets_s is not None:
                sinr_db = trace.at(flight.offsets_s + now_ms / 1000)
            needed_db = (
                -math.inf if link.direct else MCS_TABLE[mcs].threshold_db - self._gains_db[attempt - 1]
            )
            luck = self._luck.random(len(sinr_db))
            # An audience is the strongest so many, so the strongest NACK speaks for all of them.
            rank = hear(flight.arrived_ms[block.number], sinr_db, luck, needed_db, link.fading_db, now_ms)
            if 0 <= rank < flight.plan.covered:
                transmitter.nack(self._names[rank], block.frame_id, block.number, attempt, now_ms)

    def _receive(self, frame: int, flight: _Flight, received_ms: float, busy_ms: Floats) -> None:
        outcomes, codec, plan = self._outcomes, self._settings.codec, flight.plan
        pairs = slice(self._starts[frame], self._starts[frame + 1])
        decode_ms = (codec.menu if codec.menu.layered else flight.menu).decode_ms
        show(
            flight.arrived_ms,
            flight.whole_layers,
            received_ms + self._settings.scenario.deadline_ms,
            codec.decode.reserve_ms(decode_ms),
            decode_ms,
            self._decode_factors[pairs],
            busy_ms,
            outcomes.latency_ms[pairs],
            outcomes.layers[pairs],
        )
        if received_ms:
            outcomes.latency_ms[pairs] -= received_ms
        outcomes.option[frame] = codec.menu.option(plan.depth)
        outcomes.sent_depth[frame] = plan.sent_depth
        outcomes.size_bytes[frame] = plan.size_bytes
        outcomes.air_ms[frame] = flight.transmissions * plan.slot_period_ms
        outcomes.attempts_per_block[frame] = flight.transmissions / max(flight.blocks, 1)
