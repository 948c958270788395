"""What the demo is asked for, and the clip, detector and model that it finds to do it with."""

import threading
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

from roadcast.client.connection import is_loopback, split_address
from roadcast.codec.profile import SHIPPED_MODEL, Profile, read_profile
from roadcast.demo.scene import road_frames
from roadcast.media.live import shown
from roadcast.media.sources import Frame, frames
from roadcast.perception.downloads import HIGHWAY_CLIP, YOLOV8N, DownloadError, fetch
from roadcast.protocol.channel import ChannelSettings
from roadcast.radio import Scenario
from roadcast.scenarios.scenario_file import find_scenario
from roadcast.service.tuning import usable_cores

_MOST_FPS = 10.0
_SOURCE_MS = 10.0
"""To read or draw one frame."""
_LOSSY_DEADLINE_MS = 150.0
"""That of `roadcast bench link`, whose channel this is."""
_CODEC_SHARE = 0.5
"""Of the machine. The rest absorbs bursts, and feeds the detectors."""


@dataclass(frozen=True)
class Setup:
    receivers: int = 3
    scenario: str = "cruise"
    frames: int | None = 100
    """None plays until it is stopped."""
    source: str | None = None
    fps: float | None = None
    link: str = "emulated"
    channel: ChannelSettings | None = None
    """For the lossy link alone, which has no scenario."""
    policy: str = "reliable"
    depth: int | None = None
    deadline_ms: float | None = None
    flows: int | None = None
    detector: str | None = None
    seed: int = 0
    model: Path | None = None
    provider: str = "cpu"
    http: str = "127.0.0.1:0"
    open_page: bool = False
    predict: bool = True

    def __post_init__(self) -> None:
        if not is_loopback(split_address(self.http)[0]):
            raise ValueError(f"{self.http} is open to other machines: the demo's page stays on loopback")


@dataclass(frozen=True)
class Inputs:
    scenario: Scenario
    profile: Profile
    source: str | None
    """None for the drawn road."""
    detector: str
    fps: float
    deadline_ms: float
    missing: list[str]
    """What the demo goes on without, and how to supply it. It grows if a file is passed over."""

    @property
    def source_name(self) -> str:
        return shown(self.source) if self.source else "a drawn road"

    def play(self, stop: threading.Event) -> Generator[Frame, None, None]:
        if self.source is None:
            return road_frames(self.fps, stop)
        return frames(
            self.source, fps=self.fps, paced=True, loop=True, on_skip=self.missing.append, stop=stop
        )


def find_inputs(setup: Setup) -> Inputs:
    scenario, profile = find_scenario(setup.scenario), read_profile(setup.model or SHIPPED_MODEL)
    source, detector, missing = setup.source, setup.detector, []
    if source:
        next(frames(source, on_skip=lambda _: None), None)  # a bad source fails before anything starts
    else:
        try:
            source = str(fetch(HIGHWAY_CLIP))
        except DownloadError as error:
            missing.append(f"No highway clip, so the demo draws its own road. {error}, or give --source.")
    if not detector:
        try:
            detector = str(fetch(YOLOV8N))
        except DownloadError as error:
            detector = "none"
            missing.append(f"No detector, so nothing is detected. {error}, or give --detector.")
    fps = setup.fps or _sustainable_fps(profile, setup.receivers)
    deadline_ms = _LOSSY_DEADLINE_MS if setup.channel else scenario.deadline_ms
    if setup.deadline_ms is not None:
        deadline_ms = setup.deadline_ms
    return Inputs(scenario, profile, source, detector, fps, deadline_ms, missing)


def _sustainable_fps(profile: Profile, receivers: int) -> float:
    """In the field each vehicle has its own computer. Here they share one."""
    frame_ms = _SOURCE_MS + profile[-1].encode_ms + receivers * profile[-1].decode_ms
    return min(_MOST_FPS, max(1.0, round(_CODEC_SHARE * usable_cores() * 1000 / frame_ms)))
