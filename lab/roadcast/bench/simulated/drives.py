"""One camera and its receivers on a kind of link, and what they get."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import NamedTuple

from roadcast.bench.link.cases import DEADLINE_MS, FPS
from roadcast.bench.simulated.nodes import GROUP, HEIGHT, MODEL, WIDTH, Peer, ReceiverNode, SenderNode
from roadcast.bench.simulated.radios import Beaconed, Rationed, Recorded, Scheduled
from roadcast.bench.simulated.world import Path, World
from roadcast.codec.profile import read_profile
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.sender.settings import Settings
from roadcast.v1 import sender_pb2

_SLOWNESS = 1.0, 1.3
"""Each coding takes between these multiples of the shipped profile's time."""
_VISIT_FRAMES = _ODD_FRAME = 2 * FPS


@dataclass(frozen=True)
class Kind:
    """A radio, and what its receivers do."""

    radio: Callable[[], Path]
    loss: float = 0.05
    receivers: int = 4
    multicast: bool = True
    tls: bool = False
    odd_loss: float = 0.0
    odd_delay_ms: float = 0.0
    """With either, the last receiver has this loss or this delay after 2 s. The figures leave it out."""
    visits: str = ""
    """Every 2 s one more receiver joins. The one before says goodbye with "join", and not with "vanish"."""


class Figures(NamedTuple):
    """Means over frames and receivers."""

    on_time: float
    promised: float
    """The chance on the receipts."""
    size_bytes: float
    """Of picture that was shown in time. A missed frame counts as 0."""


class Drive:
    def __init__(self, kind: Kind, seed: int = 0) -> None:
        self.kind, self.world, self.radio = kind, World(seed), kind.radio()
        self._costs, self._speeds = CodingCosts(read_profile(), models=[MODEL]), random.Random(seed)
        self.sender = SenderNode(
            self.world,
            settings=Settings(deadline_ms=DEADLINE_MS),
            datagrams=True,
            group=GROUP if kind.multicast else None,
            encrypted=kind.tls,
            costs=self._costs,
        )
        self.sender.udp, self.sender.slowness = self.radio, partial(self._speeds.uniform, *_SLOWNESS)
        self.receipts: list[sender_pb2.Receipt] = []
        self.peers = [self._join() for _ in range(kind.receivers)]
        self._odd = self.peers.pop() if kind.odd_loss or kind.odd_delay_ms else None
        self._due_ms: dict[int, float] = {}
        self._visitor: Peer | None = None
        self.world.run(1000 + self.world.rng.uniform(0, 1000 / FPS))

    def play(self, seconds: float) -> "Drive":
        for _ in range(round(seconds * FPS)):
            if self.kind.visits and len(self.receipts) % _VISIT_FRAMES == _VISIT_FRAMES // 2:
                self._change_visitor()
            if self._odd and len(self.receipts) == _ODD_FRAME:
                self._odd.udp_loss = self.kind.odd_loss or self.kind.loss
                self._odd.udp_delay_ms = self.kind.odd_delay_ms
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
        return Figures(len(sizes) / pairs, fmean(each.chance for each in receipts), sum(sizes) / pairs)

    def _join(self) -> Peer:
        receiver = ReceiverNode(self.world, f"car-{len(self.sender.peers)}", costs=self._costs)
        receiver.slowness = self.sender.slowness
        peer = receiver.join(self.sender, self.radio, self.radio)
        peer.udp_loss = self.kind.loss
        return peer

    def _change_visitor(self) -> None:
        if self._visitor and self.kind.visits == "join":
            self._visitor.receiver.leave(self._visitor)
        elif self._visitor:
            self._visitor.udp_faded = frozenset({"down", "up"})
            self._visitor.down_path = self._visitor.up_path = Path(drop=1)
        self._visitor = self._join()


def smooth(kbps: float = 300) -> Callable[[], Path]:
    return partial(Path, 10, kbps, queue_ms=250)


def grants(period_ms: float, kbps: float = 300, jitter_ms: float = 0.5) -> Callable[[], Path]:
    return partial(Scheduled, 10, kbps, jitter_ms, queue_ms=250, period_ms=period_ms)


def beacons(period_ms: float, kbps: float = 3000) -> Callable[[], Path]:
    return partial(Beaconed, 10, kbps, queue_ms=250, period_ms=period_ms)


def rationed(gap_ms: float, kbps: float = 180) -> Callable[[], Path]:
    return partial(Rationed, 10, kbps, queue_ms=1000, gap_ms=gap_ms)


def recorded(chances_ms: Sequence[float]) -> Kind:
    """A cellular link repairs its own losses, and has no multicast."""
    return Kind(partial(Recorded, 25, queue_ms=2000, chances_ms=chances_ms), 0, 1, multicast=False)


KINDS = {
    "smooth": Kind(smooth()),
    "smooth, TLS": Kind(smooth(), tls=True),
    **{f"grants every {period_ms} ms": Kind(grants(period_ms)) for period_ms in (10, 20, 50, 100)},
    "rationed packets": Kind(rationed(25)),
    "beacons every 102 ms": Kind(beacons(102.4)),
    "beacons every 205 ms": Kind(beacons(204.8)),
    "one loses 60%": Kind(smooth(), odd_loss=0.6),
    "one is 150 ms away": Kind(smooth(), odd_delay_ms=140),
    "joins": Kind(smooth(), visits="join"),
    "vanishings": Kind(smooth(), visits="vanish"),
    "unicast": Kind(smooth(1200), multicast=False),
    "unicast, vanishings": Kind(smooth(1200), multicast=False, visits="vanish"),
}
