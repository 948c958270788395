"""One camera and its receivers on a kind of link, and what they get."""

import random
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

from roadcast.bench.link.cases import DEADLINE_MS, FPS, TROUBLE_S, Case
from roadcast.bench.link.radios import Packet, Path
from roadcast.bench.simulated.nodes import GROUP, HEIGHT, MODEL, WIDTH, Peer, ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World
from roadcast.codec.profile import read_profile
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.sender.settings import Settings
from roadcast.v1 import sender_pb2

_SLOWNESS = 1.0, 1.3
"""Each coding takes between these multiples of the shipped profile's time."""
_TROUBLE_FRAMES = round(TROUBLE_S * FPS)


class Figures(NamedTuple):
    """Means over frames and receivers."""

    on_time: float
    promised: float
    """The chance on the receipts."""
    size_bytes: float
    """Of picture that was shown in time. A missed frame counts as 0."""
    sent_bytes: float
    """Of picture that was sent. What comes too late to be shown still deepens the reference."""


class Drive:
    def __init__(self, case: Case, seed: int = 0) -> None:
        self.case, self.world, self.radio = case, World(seed), case.radio()
        self._costs, self._speeds = CodingCosts(read_profile(), models=[MODEL]), random.Random(seed)
        self.sender = SenderNode(
            self.world,
            settings=Settings(deadline_ms=DEADLINE_MS),
            datagrams=True,
            group=GROUP if case.multicast else None,
            encrypted=case.tls,
            costs=self._costs,
        )
        self.sender.udp, self.sender.slowness = self.radio, partial(self._speeds.uniform, *_SLOWNESS)
        self.receipts: list[sender_pb2.Receipt] = []
        self.peers = [self._join() for _ in range(case.receivers)]
        self._odd = self.peers.pop() if case.odd else None
        self._due_ms: dict[int, float] = {}
        self._visitor: Peer | None = None
        self.world.run(1000 + self.world.rng.uniform(0, 1000 / FPS))

    def play(self, seconds: float) -> "Drive":
        for _ in range(round(seconds * FPS)):
            if self.case.visited and len(self.receipts) % _TROUBLE_FRAMES == _TROUBLE_FRAMES // 2:
                self._change_visitor()
            if self._odd and len(self.receipts) == _TROUBLE_FRAMES:
                self._odd.udp_loss = self.case.odd_loss or self.case.loss
                self._odd.udp_delay_ms = self.case.odd_delay_ms
            due_ms = self.world.now_ms + DEADLINE_MS - self._costs.hand_over_ms(HEIGHT, WIDTH)
            self.receipts += self.sender.play(1, FPS)
            self._due_ms[self.receipts[-1].frame] = due_ms
        return self

    def figures(self, from_s: float, to_s: float | None = None) -> Figures:
        """Without `to_s` the last frame is left out, as it is not yet due."""
        receipts = self.receipts[round(from_s * FPS) : round(to_s * FPS) if to_s else -1]
        due_ms, pairs = (
            {each.frame: self._due_ms[each.frame] for each in receipts},
            len(receipts) * len(self.peers),
        )
        sizes = [
            each.size_bytes
            for peer in self.peers
            for each in peer.receiver.pictures
            if peer.receiver.shown_ms[each.frame] <= due_ms.get(each.frame, 0.0)
        ]
        promised, sent = fmean(each.chance for each in receipts), fmean(each.size_bytes for each in receipts)
        return Figures(len(sizes) / pairs, promised, sum(sizes) / pairs, sent)

    def possible(self, from_s: float) -> float:
        """The share of frames that could be on time: each as one short packet, alone on the link, and coded
        in the least time."""
        menu, radio = self._costs.menu(HEIGHT, WIDTH, True), self.case.radio()
        spare_ms = DEADLINE_MS - self._costs.hand_over_ms(HEIGHT, WIDTH) - menu.encode_ms[0]
        return fmean(
            replace(radio).leaves_ms(Packet(1), due_ms - spare_ms) + radio.delay_ms + menu.decode_ms[0]
            <= due_ms
            for due_ms in list(self._due_ms.values())[round(from_s * FPS) : -1]
        )

    def _join(self) -> Peer:
        receiver = ReceiverNode(self.world, f"car-{len(self.sender.peers)}", costs=self._costs)
        receiver.slowness = self.sender.slowness
        peer = receiver.join(self.sender, self.radio, self.radio)
        peer.udp_loss = self.case.loss
        return peer

    def _change_visitor(self) -> None:
        if self._visitor and self.case.joins:
            self._visitor.receiver.leave(self._visitor)
        elif self._visitor:
            self._visitor.udp_faded = frozenset({"down", "up"})
            self._visitor.down_path = self._visitor.up_path = Path(drop=1)
        self._visitor = self._join()
