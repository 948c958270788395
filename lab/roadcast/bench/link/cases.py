"""The channels and the groups that are measured, in real time and on the simulated clock."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from roadcast.bench.link import radios
from roadcast.protocol.channel import ChannelSettings

FPS, DEADLINE_MS = 10, 150.0
WARM_UP_FRAMES, CLIP_FRAMES = 30, 40
TROUBLE_S = 2.0
"""When one receiver turns bad, and the time between visitors."""
_MOST_HOSTS = 16
_QUEUE_MS, _RATIONED_QUEUE_MS, _CELLULAR_QUEUE_MS = 250.0, 1000.0, 2000.0
_GRANT_JITTER_MS = 0.5


@dataclass(frozen=True)
class Case:
    kbps: float = 300
    loss: float = 0.05
    burst: float = 1
    delay_ms: float = 10
    senders: int = 1
    receivers: int = 4
    """Of each sender."""
    multicast: bool = True
    datagrams: bool = True
    """Without them, every receiver is served on its gRPC stream."""
    tls: bool = False
    broadcast: bool = False
    """The sender is told the channel's rate and loss, and the receivers only listen."""
    step_kbps: float = 0
    """If set, the rate is this for the middle third of the run."""
    phase_ms: float = 0
    """From one sender's frames to the next sender's."""
    grant_ms: float = 0
    beacon_ms: float = 0
    ration_ms: float = 0
    trace: tuple[int, ...] = field(default=(), repr=False)
    """Each of these four makes the channel that kind of radio."""
    odd_loss: float = 0
    odd_delay_ms: float = 0
    """With either, the last receiver turns bad, and the figures leave it out. The delay is added."""
    joins: bool = False
    vanishings: bool = False
    """With either, one more receiver joins again and again. With the first it says goodbye when it goes."""

    def __post_init__(self) -> None:
        self.channel(), replace(self.channel(), kbps=self.step_kbps or self.kbps, loss=self.odd_loss)
        if min(self.senders, self.receivers - self.odd) < 1 or self.hosts > _MOST_HOSTS:
            raise ValueError(f"a case has a sender, a sound receiver, and at most {_MOST_HOSTS} hosts")
        if sum(map(bool, (self.grant_ms, self.beacon_ms, self.ration_ms, self.trace))) > 1:
            raise ValueError("a case has one kind of radio: grants, beacons, a ration or a trace")

    @property
    def name(self) -> str:
        """How it differs from the usual case."""
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return ",".join(f"{name}={getattr(self, name)}".removesuffix(".0") for name in changed)

    @property
    def odd(self) -> bool:
        return bool(self.odd_loss or self.odd_delay_ms)

    @property
    def visited(self) -> bool:
        return self.joins or self.vanishings

    @property
    def hosts(self) -> int:
        return self.senders * (1 + self.receivers) + self.visited

    def channel(self) -> ChannelSettings:
        return ChannelSettings(self.kbps, self.loss, self.delay_ms, burst=self.burst)

    def radio(self) -> radios.Path:
        usual = self.delay_ms, self.kbps
        if self.grant_ms:
            return radios.Scheduled(*usual, _GRANT_JITTER_MS, queue_ms=_QUEUE_MS, period_ms=self.grant_ms)
        if self.beacon_ms:
            return radios.Beaconed(*usual, queue_ms=_QUEUE_MS, period_ms=self.beacon_ms)
        if self.ration_ms:
            return radios.Rationed(*usual, queue_ms=_RATIONED_QUEUE_MS, gap_ms=self.ration_ms)
        if self.trace:
            return radios.Recorded(self.delay_ms, queue_ms=_CELLULAR_QUEUE_MS, chances_ms=self.trace)
        return radios.Path(*usual, queue_ms=_QUEUE_MS)


RADIOS = {
    "300": Case(),
    "tls": Case(tls=True),
    **{f"grants-{period_ms}": Case(grant_ms=period_ms) for period_ms in (10, 20, 50, 100)},
    "rationed": Case(kbps=180, ration_ms=25),
    "beacons-102": Case(kbps=3000, beacon_ms=102.4),
    "beacons-205": Case(kbps=3000, beacon_ms=204.8),
    "one-lossy": Case(odd_loss=0.6),
    "one-far": Case(odd_delay_ms=140),
    "joins": Case(joins=True),
    "vanishings": Case(vanishings=True),
    "unicast": Case(kbps=1200, multicast=False),
    "unicast-vanishings": Case(kbps=1200, multicast=False, vanishings=True),
}
CASES = {
    "200": Case(kbps=200),
    "150": Case(kbps=150),
    "600": Case(kbps=600),
    "bursts": Case(burst=3),
    "lossy": Case(loss=0.2),
    "one": Case(receivers=1, multicast=False),
    "step": Case(kbps=1000, step_kbps=150),
    "two": Case(kbps=600, senders=2, receivers=2),
    "broadcast": Case(broadcast=True),
    "clean": Case(kbps=100_000, loss=0),
} | RADIOS


def parse_case(text: str) -> Case:
    """A name, settings such as `kbps=450,tls=1`, or a name and then settings."""
    case, kinds = Case(), {each.name: each.type for each in fields(Case) if each.repr}
    for item in text.lower().replace(" ", "").split(","):
        name, _, value = item.partition("=")
        if item in CASES:
            case = CASES[item]
        elif name in kinds and value.replace(".", "", 1).isdecimal():
            case = replace(case, **{name: kinds[name](float(value))})  # type: ignore[operator]
        else:
            raise ValueError(
                f"a case is one of {', '.join(CASES)}, or NAME=NUMBER for {', '.join(kinds)}; not {item!r}"
            )
    return case


def recorded(path: Path) -> Case:
    """A cellular uplink, which repairs its own losses and has no multicast."""
    words = path.read_text(errors="replace").split()
    chances_ms = [int(word) for word in words if word.isdecimal()]
    if len(chances_ms) < len(words) or not any(chances_ms) or chances_ms != sorted(chances_ms):
        raise ValueError(f"{path} is no trace: each line must be a time in whole milliseconds, in order")
    return Case(loss=0, delay_ms=25, receivers=1, multicast=False, trace=tuple(chances_ms))
