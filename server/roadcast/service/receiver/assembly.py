"""Turns one subscription's blocks into frames that are ready to decode, each at the right moment."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roadcast.radio import (
    BlockError,
    Link,
    Menu,
    ProcessingTime,
    Reassembler,
    TransportBlock,
    WholeLayers,
    decode_step,
)
from roadcast.radio.budget import ASSUMED_SINR_DB
from roadcast.radio.limits import check_deadline, check_range
from roadcast.radio.mcs import MCS_TABLE
from roadcast.radio.transmitter import LATE_MS, MAX_FRAMES
from roadcast.service.clocks import Clock
from roadcast.service.limits import checked_name
from roadcast.service.menus import menu_for
from roadcast.service.receiver.uplink import Uplink
from roadcast.v1 import link_pb2

_GIVE_UP_MS = LATE_MS + 200
"""Past the deadline. By then the sender has stopped trying, and a picture would mislead."""


@dataclass(eq=False)
class Arrival:
    """An announced frame, on its way to being a picture. Its times are on the sender's clock."""

    facts: link_pb2.Announcement
    session: int
    sinr_db: float | None
    menu: Menu
    clock: Clock
    uplink: Uplink
    data: bytes = b""
    depth: int = 0
    due_ms: float = 0.0
    """When decoding should have started."""
    expected: bool = False
    timer: asyncio.TimerHandle | None = None

    @property
    def left_ms(self) -> float:
        return self.facts.received_ms + self.facts.deadline_ms - self.clock()


@dataclass(frozen=True)
class Sink:
    """Where frames go from here; it outlives subscriptions."""

    menu: Menu
    pace: Callable[[], ProcessingTime]
    expect: Callable[[link_pb2.Announcement], None]
    """Told once of a frame that has begun to arrive, and for which there is time to get ready."""
    decode: Callable[[Arrival], None]
    lose: Callable[[Arrival, "link_pb2.Ack.Loss.ValueType"], None]
    heard: Callable[[bool], None]
    """Told of each block that was needed, and whether the emulated link lost it."""


class Assembly:
    def __init__(
        self, welcome: link_pb2.Welcome, uplink: Uplink, clock: Clock, sink: Sink, rng: np.random.Generator
    ) -> None:
        emulation = welcome.emulation
        self._link = Link(direct=True)
        if welcome.HasField("emulation"):
            self._link = Link(
                fading_db=emulation.fading_db,
                max_retransmissions=emulation.max_retransmissions,
                chase_combining=emulation.chase_combining,
            )
        self._session, self._uplink, self._clock, self._sink, self._rng = (
            welcome.session,
            uplink,
            clock,
            sink,
            rng,
        )
        self._blocks = Reassembler()
        self._open: dict[int, Arrival] = {}

    def announce(self, facts: link_pb2.Announcement, sinr_db: float | None) -> None:
        checked_name("stream", facts.stream)
        check_deadline(facts.deadline_ms)
        check_range("received_ms", facts.received_ms, -1e15, 1e15)
        if len(self._open) >= MAX_FRAMES:
            self._lose(next(iter(self._open.values())), link_pb2.Ack.LOSS_INCOMPLETE)
        menu = menu_for(self._sink.menu, facts.height, facts.width, predicted=facts.reference_depth > 0)
        self._open[facts.frame] = arrival = Arrival(
            facts, self._session, sinr_db, menu, self._clock, self._uplink
        )
        self._review(arrival)

    def hear(self, transmissions: "list[link_pb2.Transmission]") -> None:
        touched: dict[int, None] = {}
        for sent in transmissions:
            block = TransportBlock.from_bytes(sent.block)
            if (arrival := self._open.get(block.frame_id)) is None or not self._blocks.wants(block):
                continue
            check_range("mcs", sent.mcs, 0, len(MCS_TABLE) - 1)
            sinr_db = ASSUMED_SINR_DB if arrival.sinr_db is None else arrival.sinr_db
            lost = self._link.loses(sinr_db, sent.mcs, sent.attempt, self._rng)
            self._sink.heard(lost)
            if lost:
                self._uplink.next().nacks.add(frame=block.frame_id, block=block.number, attempt=sent.attempt)
                continue
            try:
                self._blocks.add(block)
                touched[block.frame_id] = None
            except BlockError:
                self._lose(arrival, link_pb2.Ack.LOSS_UNDECODABLE)
        for frame in touched:
            if frame in self._open:
                self._review(self._open[frame])
            if (arrival := self._open.get(frame)) and not arrival.expected:
                arrival.expected = True
                self._sink.expect(arrival.facts)

    def close(self) -> None:
        for arrival in list(self._open.values()):
            self._lose(arrival, link_pb2.Ack.LOSS_INCOMPLETE)

    def _review(self, arrival: Arrival, due_ms: float | None = None) -> None:
        """Decode the frame now, give it up, or look again later."""
        held, left_ms = self._blocks.held(arrival.facts.frame), arrival.left_ms
        depth, wait_ms = self._step(arrival, held, left_ms)
        if left_ms < -_GIVE_UP_MS:
            self._lose(arrival, link_pb2.Ack.LOSS_INCOMPLETE)
        elif wait_ms > 0 or not depth:
            if arrival.timer:
                arrival.timer.cancel()
            loop = asyncio.get_running_loop()
            arrival.timer = loop.call_later(wait_ms / 1000, self._review, arrival, self._clock() + wait_ms)
        else:
            arrival.data, arrival.depth = self._close(arrival), depth
            arrival.due_ms = self._clock() if due_ms is None else min(due_ms, self._clock())
            self._hand_over(arrival)

    def _step(self, arrival: Arrival, held: WholeLayers, left_ms: float) -> tuple[int, float]:
        if not held.depth:
            return 0, left_ms + _GIVE_UP_MS
        if not arrival.menu.layered:
            return held.depth, 0.0
        return decode_step(
            held.depth, held.complete, left_ms, self._sink.pace().reserve_ms(arrival.menu.decode_ms)
        )

    def _hand_over(self, arrival: Arrival) -> None:
        """Pictures never go back in time, so the stream's older frames have had their chance."""
        for older in list(self._open.values()):
            if (
                older.facts.stream == arrival.facts.stream
                and older.facts.received_ms < arrival.facts.received_ms
            ):
                whole = self._blocks.held(older.facts.frame).depth
                self._lose(older, link_pb2.Ack.LOSS_OVERTAKEN if whole else link_pb2.Ack.LOSS_INCOMPLETE)
        self._sink.decode(arrival)

    def _lose(self, arrival: Arrival, loss: "link_pb2.Ack.Loss.ValueType") -> None:
        self._close(arrival)
        self._sink.lose(arrival, loss)

    def _close(self, arrival: Arrival) -> bytes:
        if arrival.timer:
            arrival.timer.cancel()
        self._open.pop(arrival.facts.frame, None)
        return self._blocks.close(arrival.facts.frame)
