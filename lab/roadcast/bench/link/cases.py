"""The channels and the groups that are measured."""

from dataclasses import dataclass, fields, replace

from roadcast.protocol.channel import ChannelSettings

FPS, DEADLINE_MS = 10, 150.0
WARM_UP_FRAMES, CLIP_FRAMES = 30, 40
_MOST_HOSTS = 16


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
    step_kbps: float = 0
    """If set, the rate is this for the middle third of the run."""
    phase_ms: float = 0
    """From one sender's frames to the next sender's."""

    def __post_init__(self) -> None:
        self.channel(stepped=False), self.channel(stepped=True)
        if min(self.senders, self.receivers) < 1 or self.senders * (1 + self.receivers) > _MOST_HOSTS:
            raise ValueError(f"a case has a sender, a receiver, and at most {_MOST_HOSTS} hosts")

    def channel(self, *, stepped: bool = False) -> ChannelSettings:
        return ChannelSettings(
            (stepped and self.step_kbps) or self.kbps, self.loss, self.delay_ms, burst=self.burst
        )


CASES = {
    "300": Case(),
    "150": Case(kbps=150),
    "600": Case(kbps=600),
    "tls": Case(tls=True),
    "bursts": Case(burst=3),
    "lossy": Case(loss=0.2),
    "one": Case(receivers=1, multicast=False),
    "step": Case(kbps=1000, step_kbps=150),
    "two": Case(kbps=600, senders=2, receivers=2),
    "clean": Case(kbps=100_000, loss=0),
}


def parse_case(text: str) -> Case:
    """A name, settings such as `kbps=450,tls=1`, or a name and then settings."""
    case, kinds = Case(), {each.name: each.type for each in fields(Case)}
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
