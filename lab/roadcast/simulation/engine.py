"""The Monte Carlo: the live sender's `SidelinkScheduler` on a clock that jumps, and receivers as arrays."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roadcast.codec.stream import LAYER_OVERHEAD_BYTES
from roadcast.protocol.references import Reference
from roadcast.protocol.sender import planner
from roadcast.protocol.sender.planning import EncodeOrder, FrameDemand
from roadcast.protocol.sender.sidelink import SidelinkScheduler
from roadcast.radio import Group, TransmissionPlan
from roadcast.radio.arrival import Floats, Integers
from roadcast.radio.limits import MAX_FRAME_BYTES
from roadcast.radio.mcs import MCS_TABLE
from roadcast.radio.menu import cut_quality
from roadcast.simulation.cameras import newcomer_share
from roadcast.simulation.codecs import Camera, FrameCosts, draw_positive
from roadcast.simulation.receivers import decode_frame, receive_block
from roadcast.simulation.settings import SimulationSettings

_NO_PICTURE = bytes(MAX_FRAME_BYTES)
"""Only sizes matter, so every frame is cut from these bytes."""
_LEAST_LAYER_BYTES = LAYER_OVERHEAD_BYTES + 8
_LATE_ANSWER_MS = 100.0
"""How long past its deadline a frame is still acknowledged. By then a newer frame has overtaken it."""


class Outcomes(NamedTuple):
    """What happened, before any averaging. Frames are in order, trial by trial."""

    receivers: Integers
    """For each frame, as are the next six."""
    option: Integers
    """The menu entry that was chosen, or -1 if the encoder was too busy to take the frame."""
    predicted: Integers
    sent_depth: Integers
    size_bytes: Integers
    air_ms: Floats
    attempts_per_block: Floats
    latency_ms: Floats
    """For each receiver of each frame, strongest first; infinite without a picture."""
    layers: Integers
    """How many the picture had; a stream that is not layered has one."""
    quality: Floats


@dataclass(slots=True)
class _FrameInFlight:
    """A frame on the air."""

    frame: int
    received_ms: float
    numbers: Integers
    """The receivers' numbers, strongest first: the order of every array here but `held`."""
    offsets_s: Floats | None
    """Where each receiver is in the trace."""
    layered: bool
    decode_ms: Floats
    quality: Floats
    reference: Reference | None
    welcome: bool
    plan: TransmissionPlan
    whole_layers: Integers
    arrived_ms: Floats
    held: Integers
    since_welcome: Floats
    """For each receiver, by number: how many frames ago it started from a welcome, if it did."""
    transmissions: int = 0
    blocks: int = 0


def simulate(settings: SimulationSettings) -> Outcomes:
    return _Simulation(settings).run()


def _encoded(costs: FrameCosts, order: EncodeOrder) -> tuple[int, Floats, Floats]:
    """Stands in for the encoder: the last option that it reaches, and each layer's end and quality."""
    menu, option = costs.actual, costs.actual.option(order.depth)
    first = 0 if menu.layered else option
    ends, quality = menu.size_bytes[first : option + 1], costs.quality[first : option + 1]
    if order.max_bytes is None or order.max_bytes >= ends[-1]:
        return option, ends, quality
    whole = int(ends.searchsorted(order.max_bytes))
    if whole and order.max_bytes < ends[whole - 1] + _LEAST_LAYER_BYTES:
        return whole - 1, ends[:whole], quality[:whole]
    last = np.interp(order.max_bytes, ends, quality) * cut_quality(min(order.max_bytes / ends[0], 1))
    return first + whole, np.append(ends[:whole], order.max_bytes), np.append(quality[:whole], last)


class _Simulation:
    def __init__(self, settings: SimulationSettings) -> None:
        self._settings = settings
        # With a stream for each purpose, trial n has the same group whatever the codec, the policy and
        # the number of trials, which sharpens comparisons.
        streams = np.random.default_rng(settings.seed).spawn(7)
        sizes, loads, channels, self._trace_offsets, costs, self._block_errors, self._clip_starts = streams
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
            predicted=np.zeros(frames, np.int64),
            sent_depth=np.zeros(frames, np.int64),
            size_bytes=np.zeros(frames, np.int64),
            air_ms=np.zeros(frames),
            attempts_per_block=np.zeros(frames),
            latency_ms=np.full(pairs, np.inf),
            layers=np.zeros(pairs, np.int64),
            quality=np.zeros(pairs),
        )

    def run(self) -> Outcomes:
        for first in range(0, len(self._flows), self._settings.frames):
            self._trial(first)
        return self._outcomes

    def _trial(self, first: int) -> None:
        settings, footage = self._settings, self._settings.codec.footage
        receivers = self._starts[first + 1] - self._starts[first]
        offsets_s = (
            self._trace_offsets.uniform(0, settings.trace.duration_s, receivers) if settings.trace else None
        )
        self._camera = (
            footage.camera(self._costs, self._clip_starts.random()) if footage else Camera(self._costs)
        )
        self._scheduler = SidelinkScheduler(settings.link)
        self._transmitter = self._scheduler.transmitter
        self._first = first
        self._flights: dict[int, _FrameInFlight] = {}
        self._unanswered: deque[_FrameInFlight] = deque()
        self._answered_busy_ms = np.zeros(receivers)
        interval_ms = 1000 / settings.frames_per_second
        free_ms = 0.0
        for step in range(settings.frames):
            # The newest frame wins the encoder.
            if free_ms < (step + 1) * interval_ms or step == settings.frames - 1:
                received_ms = step * interval_ms
                free_ms = self._send(first + step, offsets_s, received_ms, max(received_ms, free_ms))
        self._transmit(math.inf)
        busy_ms = np.zeros(receivers)
        for flight in self._flights.values():
            self._record(flight, *self._receive(flight, busy_ms))

    def _send(self, frame: int, offsets_s: Floats | None, received_ms: float, now_ms: float) -> float:
        """Returns when the encoder is free."""
        settings = self._settings
        if settings.trace and offsets_s is not None:
            reported_db = settings.trace.at(offsets_s + (now_ms - settings.report_age_ms) / 1000)
        else:
            reported_db = self._sinr_db[self._starts[frame] : self._starts[frame + 1]]
        numbers = (-reported_db).argsort(kind="stable")
        group = Group(self._names[: len(numbers)], reported_db[numbers])
        if self._camera.listens:
            self._answer(now_ms)
        covered = settings.link.covered(len(numbers))
        costs = self._camera.offer(frame - self._first, numbers[:covered], numbers[covered:], now_ms)

        deadline_ms, codec = settings.scenario.deadline_ms, settings.codec
        demand = FrameDemand(
            frame,
            settings.policy,
            received_ms,
            deadline_ms,
            group,
            self._flows[frame],
            codec.encode,
            codec.decode,
            encode_again_ms=costs.forecast.encode_ms.item(0) * codec.encode.factor,
        )
        self._transmit(now_ms)
        room = self._scheduler.room(demand, costs.forecast, now_ms)
        step: EncodeOrder | TransmissionPlan = planner.plan(demand, costs.forecast, room, now_ms)
        while isinstance(step, EncodeOrder):
            option, ends, quality = _encoded(costs, step)
            now_ms += costs.actual.encode_ms.item(option) * costs.encode_factor
            menu = costs.actual.encoded(depth := costs.actual.depths[option], ends)
            self._camera.encoded(depth, ends, step.max_bytes)
            self._transmit(now_ms)
            step = self._scheduler.submit(demand, menu, _NO_PICTURE, now_ms)
        self._camera.sent(frame - self._first, quality)

        plan, blocks = step, self._transmitter.blocks_of(frame)
        arrived_ms = np.empty((blocks, len(numbers)))
        arrived_ms.fill(np.inf)
        self._flights[frame] = flight = _FrameInFlight(
            frame,
            received_ms,
            numbers,
            None if offsets_s is None else offsets_s[numbers],
            menu.layered,
            (costs.actual if menu.layered else menu).decode_ms,
            quality,
            costs.reference,
            costs.welcome,
            plan,
            np.zeros(blocks, np.int64),
            arrived_ms,
            np.zeros(len(numbers), np.int64),
            np.full(len(numbers), np.inf),
        )
        self._unanswered.append(flight)
        return now_ms

    def _answer(self, now_ms: float) -> None:
        """Tell the camera of the acknowledgements that have reached the sender by now."""
        self._transmit(now_ms)
        settings, busy_ms = self._settings, self._answered_busy_ms.copy()
        for flight in list(self._unanswered):
            shown_ms, layers = self._receive(flight, busy_ms)
            answers = np.zeros_like(layers)
            answers[flight.numbers] = layers * (shown_ms + settings.link.round_trip_ms / 2 <= now_ms)
            past_ms = now_ms - flight.received_ms - settings.scenario.deadline_ms
            self._camera.answered(flight.frame - self._first, answers, past_ms >= 0)
            if past_ms >= _LATE_ANSWER_MS:
                self._unanswered.popleft()
                self._answered_busy_ms[:] = busy_ms

    def _transmit(self, until_ms: float) -> None:
        transmitter, link, trace = self._transmitter, self._settings.link, self._settings.trace
        while transmission := transmitter.next_due(until_ms):
            block, mcs, attempt, now_ms = transmission
            flight = self._flights[block.frame_id]
            flight.transmissions += 1
            if attempt == 1:
                flight.blocks += 1
                flight.whole_layers[block.number] = block.depth if flight.layered else block.depth > 0
            sinr_db = flight.plan.group.sinr_db
            if trace and flight.offsets_s is not None:
                sinr_db = trace.at(flight.offsets_s + now_ms / 1000)
            needed_db = (
                -math.inf if link.direct else MCS_TABLE[mcs].threshold_db - self._gains_db[attempt - 1]
            )
            draws = self._block_errors.random(len(sinr_db))
            # NACKs count from the strongest receivers down, so only the strongest one that is sent matters.
            rank = receive_block(
                flight.arrived_ms[block.number], sinr_db, draws, needed_db, link.fading_db, now_ms
            )
            if 0 <= rank < flight.plan.covered:
                transmitter.nack(self._names[rank], block.frame_id, block.number, attempt, now_ms)

    def _receive(self, flight: _FrameInFlight, busy_ms: Floats) -> tuple[Floats, Integers]:
        """On the blocks sent so far: when each receiver has its picture, and of how many layers."""
        numbers, arrived_ms, reference = flight.numbers, flight.arrived_ms, flight.reference
        if reference:
            earlier = self._flights[self._first + reference.frame]
            able = earlier.held >= reference.depth
            flight.since_welcome = np.where(able, earlier.since_welcome + 1, 0)
            arrived_ms = np.where(able[numbers] | flight.welcome, arrived_ms, np.inf)
        shown_ms, layers = decode_frame(
            arrived_ms,
            flight.whole_layers,
            flight.received_ms + self._settings.scenario.deadline_ms,
            self._settings.codec.decode.reserve_ms(flight.decode_ms),
            flight.decode_ms,
            self._decode_factors[self._starts[flight.frame] : self._starts[flight.frame + 1]],
            numbers,
            busy_ms,
        )
        flight.held[numbers] = layers
        return shown_ms, layers

    def _record(self, flight: _FrameInFlight, shown_ms: Floats, layers: Integers) -> None:
        outcomes, frame, plan = self._outcomes, flight.frame, flight.plan
        pairs = slice(self._starts[frame], self._starts[frame + 1])
        outcomes.latency_ms[pairs] = shown_ms - flight.received_ms
        outcomes.layers[pairs] = layers
        shares = newcomer_share(flight.since_welcome[flight.numbers])
        outcomes.quality[pairs] = flight.quality[layers - 1] * shares
        outcomes.option[frame] = self._settings.codec.menu.option(plan.depth)
        outcomes.predicted[frame] = flight.reference is not None
        outcomes.sent_depth[frame] = plan.sent_depth
        outcomes.size_bytes[frame] = plan.size_bytes
        outcomes.air_ms[frame] = flight.transmissions * plan.slot_period_ms
        outcomes.attempts_per_block[frame] = flight.transmissions / max(flight.blocks, 1)
