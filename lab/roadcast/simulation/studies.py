"""The paper's adaptation studies, run on this link."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from roadcast.radio import SCENARIOS, Policy, Trace
from roadcast.simulation.clips import VideoCodecs
from roadcast.simulation.codecs import CodecModel
from roadcast.simulation.measures import Measures, measure
from roadcast.simulation.settings import SimulationSettings

RELIABLE, PAPER_RULE, PAPER_CODEC = "roadcast, reliable", "roadcast, paper rule", "paper's codec, paper rule"
JPEG_AT_PAPER_DEADLINE = "JPEG, paper rule and deadline"
AT_PAPER_DEADLINE = (PAPER_CODEC, JPEG_AT_PAPER_DEADLINE)
"""These run with deadlines several times longer, so no chart or table may rank them with the others."""
SWEPT = (RELIABLE, PAPER_RULE, PAPER_CODEC)
PREDICTED = "roadcast, predicted"
VIDEO_FRAMES, VIDEO_TRIAL_SHARE = 40, 20
"""A trial of video is this many frames, so a study runs one in so many of its usual trials."""
STRONGEST_RIVAL = "strongest rival"
_SINGLE = "best single setting"
COVERAGES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)


def peer_label(name: str, policy: str = "reliable") -> str:
    return f"{name.upper()}, {'reliable' if policy == 'reliable' else 'paper rule'}"


@dataclass(frozen=True)
class Sweep:
    axis: str
    values: tuple[float, ...]
    curves: dict[str, list[Measures]]


@dataclass(frozen=True)
class Studies:
    base: SimulationSettings
    scenarios: dict[str, dict[str, Measures]]
    """By scenario, then by contender."""
    traces: dict[str, dict[str, Measures]]
    """By trace, then by scenario."""
    sweeps: dict[str, Sweep]
    """In Junction, the middle scenario, which leaves the depth room to move either way."""
    coverage: Sweep
    """In Collision."""
    video: dict[str, dict[str, Measures]]
    """By scenario, then by contender; empty if it was left out."""
    same_frames: bool
    """Whether roadcast's AP and the peers' were measured on the same frames."""


def beside_peers(
    settings: SimulationSettings, peers: Sequence[CodecModel], peer_trials: int
) -> dict[str, Measures]:
    """Peers choose by the same rule; they have no depth to fix, so then they choose reliably."""
    policy = settings.policy if settings.policy.depth is None else Policy(target=settings.policy.target)
    trials = min(peer_trials, settings.trials)
    theirs = replace(settings, policy=policy, trials=trials)
    return {settings.codec.name: measure(settings)} | {
        name: best_of(theirs, [peer for peer in peers if peer.name == name])
        for name in dict.fromkeys(peer.name for peer in peers)
    }


def best_of(settings: SimulationSettings, codecs: Sequence[CodecModel]) -> Measures:
    return measure(_best([replace(settings, codec=codec) for codec in codecs]))


def _held_to_each_setting(settings: SimulationSettings, peer: CodecModel) -> list[SimulationSettings]:
    """A rule puts the deadline first. These show what a peer gains by putting timely AP first."""
    menus = map(peer.menu.only, range(len(peer.menu.depths)))
    return [replace(settings, codec=replace(peer, menu=menu)) for menu in menus]


def _best(entries: list[SimulationSettings]) -> SimulationSettings:
    """The one with the most timely quality. Short runs pick it, keeping a quarter of the field each time."""
    while len(entries) > 1:
        trials = -(-entries[0].trials // max(len(entries), 4))
        entries.sort(key=lambda entry: -measure(replace(entry, trials=trials)).timely_quality)
        del entries[-(-len(entries) // 4) :]
    return entries[0]


def video_study(
    base: SimulationSettings, codecs: VideoCodecs, progress: Callable[[str], None]
) -> dict[str, dict[str, Measures]]:
    trials = -(-base.trials // VIDEO_TRIAL_SHARE)
    entries = {
        PREDICTED: [codecs.predicted],
        "roadcast, stills": [codecs.stills],
        "x265 video": codecs.x265,
        f"x265 video, {_SINGLE}": codecs.x265_fixed,
    }
    study: dict[str, dict[str, Measures]] = {name: {} for name in SCENARIOS}
    for name, scenario in SCENARIOS.items():
        settings = replace(base, scenario=scenario, trials=trials, frames=VIDEO_FRAMES, trace=None)
        for label, variants in entries.items():
            if variants is not codecs.x265_fixed or name == "collision":
                progress(f"{name}, {label}")
                study[name][label] = best_of(settings, variants)
    return study


def at_paper_deadline(settings: SimulationSettings) -> SimulationSettings:
    """The paper's codec alone takes longer than our deadlines, so it has its own."""
    scenario = settings.scenario
    return _with_scenario(settings, deadline_ms=scenario.paper_deadline_ms or scenario.deadline_ms)


def _shortened(settings: SimulationSettings) -> SimulationSettings:
    return replace(settings, trials=-(-settings.trials // 4))


def _with_scenario(settings: SimulationSettings, **changes: Any) -> SimulationSettings:
    return replace(settings, scenario=replace(settings.scenario, **changes))


_Change = Callable[[SimulationSettings, float], SimulationSettings]
_SWEEPS: dict[str, tuple[str, tuple[float, ...], _Change]] = {
    "deadline": (
        "Deadline, as a multiple of the scenario's",
        (0.5, 0.75, 1, 1.25, 1.5, 2),
        lambda settings, x: _with_scenario(settings, deadline_ms=settings.scenario.deadline_ms * x),
    ),
    "sinr": (
        "Mean SINR (dB)",
        (5, 10, 15, 20, 25),
        lambda settings, x: _with_scenario(settings, mean_sinr_db=x),
    ),
    "flows": (
        "Concurrent flows",
        (2, 4, 8, 12, 16, 24),
        lambda settings, x: _with_scenario(settings, flows=(x, x)),
    ),
    "receivers": (
        "Receivers",
        (5, 10, 20, 40, 80),
        lambda settings, x: _with_scenario(settings, receivers=(x, x)),
    ),
}


def run_studies(
    base: SimulationSettings,
    peers: Sequence[CodecModel],
    paper: CodecModel,
    video: VideoCodecs | None,
    traces: Mapping[str, Trace],
    progress: Callable[[str], None] = lambda _: None,
    *,
    same_frames: bool,
) -> Studies:
    """`base` gives roadcast's codec, the link, the trials and the seed. Sweeps run a quarter as long."""

    def contenders(scenario: str) -> dict[str, SimulationSettings]:
        ours = replace(
            base, scenario=SCENARIOS[scenario], policy=Policy(target=base.policy.target), trace=None
        )
        by_rule = replace(ours, policy=Policy("paper"))
        entries = {RELIABLE: ours, PAPER_RULE: by_rule}
        for peer in peers:
            entries |= {
                peer_label(peer.name, each.policy.name): replace(each, codec=peer) for each in (ours, by_rule)
            }
            progress(f"{scenario}, {peer.name}")
            entries[f"{peer.name.upper()}, {_SINGLE}"] = _best(_held_to_each_setting(ours, peer))
        entries[PAPER_CODEC] = at_paper_deadline(replace(by_rule, codec=paper))
        if jpeg := entries.get(peer_label("jpeg", "paper")):
            entries[JPEG_AT_PAPER_DEADLINE] = at_paper_deadline(jpeg)
        return entries

    def run(what: str, settings: SimulationSettings) -> Measures:
        progress(what)
        return measure(settings)

    def sweep(
        field: Mapping[str, Sequence[SimulationSettings]],
        axis: str,
        values: tuple[float, ...],
        change: _Change,
    ) -> Sweep:
        """Each curve takes the best of its entries at each point."""
        curves = {
            label: [run(axis, _best([change(_shortened(one), value) for one in choices])) for value in values]
            for label, choices in field.items()
            if choices
        }
        return Sweep(axis, values, curves)

    entries = {name: contenders(name) for name in SCENARIOS}
    scenarios = {
        name: {label: run(name, each) for label, each in field.items()} for name, field in entries.items()
    }
    junction = {label: [entries["junction"][label]] for label in SWEPT}
    junction[STRONGEST_RIVAL] = [
        *(
            entries["junction"][peer_label(peer.name, rule)]
            for peer in peers
            for rule in ("reliable", "paper")
        ),
        *(one for peer in peers for one in _held_to_each_setting(entries["junction"][RELIABLE], peer)),
    ]
    collision = {
        label: [one] for label, one in entries["collision"].items() if label != JPEG_AT_PAPER_DEADLINE
    }
    return Studies(
        base,
        scenarios,
        {
            name: {load: run(name, replace(entries[load][RELIABLE], trace=trace)) for load in SCENARIOS}
            for name, trace in traces.items()
        },
        {name: sweep(junction, *definition) for name, definition in _SWEEPS.items()},
        sweep(
            collision,
            "Coverage",
            COVERAGES,
            lambda each, x: replace(each, link=replace(each.link, coverage=x)),
        ),
        video_study(base, video, progress) if video else {},
        same_frames or not peers,
    )
