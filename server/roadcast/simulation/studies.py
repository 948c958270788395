"""The paper's adaptation studies, run on this link."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from roadcast.radio import SCENARIOS, Policy, Trace
from roadcast.simulation.codecs import CodecModel
from roadcast.simulation.measures import Measures, measure
from roadcast.simulation.settings import Settings

RELIABLE, PAPER_RULE, PAPER_CODEC = "roadcast, reliable", "roadcast, paper rule", "paper's codec, paper rule"
JPEG_AT_PAPER_DEADLINE = "JPEG, paper rule and deadline"
SWEPT = (RELIABLE, PAPER_RULE, PAPER_CODEC)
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
    base: Settings
    scenarios: dict[str, dict[str, Measures]]
    """By scenario, then by contender."""
    traces: dict[str, dict[str, Measures]]
    """By trace, then by scenario."""
    sweeps: dict[str, Sweep]
    """In Junction, the middle scenario, which leaves the depth room to move either way."""
    coverage: Sweep
    """In Collision."""


def beside_peers(settings: Settings, peers: Sequence[CodecModel], peer_trials: int) -> dict[str, Measures]:
    """Peers choose by the same rule; they have no depth to fix, so then they choose reliably."""
    policy = settings.policy if settings.policy.depth is None else Policy(target=settings.policy.target)
    trials = min(peer_trials, settings.trials)
    runs = [settings, *(replace(settings, codec=peer, policy=policy, trials=trials) for peer in peers)]
    return {run.codec.name: measure(run) for run in runs}


def at_paper_deadline(settings: Settings) -> Settings:
    """The paper's codec alone takes longer than our deadlines, so it has its own."""
    scenario = settings.scenario
    return _with_scenario(settings, deadline_ms=scenario.paper_deadline_ms or scenario.deadline_ms)


def _shortened(settings: Settings) -> Settings:
    return replace(settings, trials=-(-settings.trials // 4))


def _with_scenario(settings: Settings, **changes: Any) -> Settings:
    return replace(settings, scenario=replace(settings.scenario, **changes))


_Change = Callable[[Settings, float], Settings]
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
    base: Settings,
    peers: Sequence[CodecModel],
    paper: CodecModel,
    traces: Mapping[str, Trace],
    progress: Callable[[str], None] = lambda _: None,
) -> Studies:
    """`base` gives roadcast's codec, the link, the trials and the seed. Sweeps run a quarter as long."""

    def contenders(scenario: str) -> dict[str, Settings]:
        ours = replace(
            base, scenario=SCENARIOS[scenario], policy=Policy(target=base.policy.target), trace=None
        )
        by_rule = replace(ours, policy=Policy("paper"))
        entries = {RELIABLE: ours, PAPER_RULE: by_rule}
        for peer in peers:
            entries |= {
                peer_label(peer.name, each.policy.name): replace(each, codec=peer) for each in (ours, by_rule)
            }
        entries[PAPER_CODEC] = at_paper_deadline(replace(by_rule, codec=paper))
        if jpeg := entries.get(peer_label("jpeg", "paper")):
            entries[JPEG_AT_PAPER_DEADLINE] = at_paper_deadline(jpeg)
        return entries

    def run(what: str, settings: Settings) -> Measures:
        progress(what)
        return measure(settings)

    def sweep(entries: dict[str, Settings], axis: str, values: tuple[float, ...], change: _Change) -> Sweep:
        curves = {
            label: [run(axis, change(_shortened(settings), value)) for value in values]
            for label, settings in entries.items()
        }
        return Sweep(axis, values, curves)

    def best_single_setting(peer: CodecModel) -> Measures:
        """The rule puts the deadline first. This shows what a peer gains by putting timely AP first."""
        settings = contenders("collision")[peer_label(peer.name)]
        singles = [
            replace(settings, codec=replace(peer, menu=peer.menu.only(option)))
            for option in range(len(peer.menu.depths))
        ]

        def timely_ap(single: Settings) -> float:
            estimate = run(peer.name, _shortened(single)).timely_ap
            return estimate.value if estimate else 0.0

        return run(peer.name, max(singles, key=timely_ap))

    scenarios = {
        name: {label: run(name, each) for label, each in contenders(name).items()} for name in SCENARIOS
    }
    scenarios["collision"] |= {
        f"{peer.name.upper()}, best single setting": best_single_setting(peer) for peer in peers
    }
    junction = {label: contenders("junction")[label] for label in SWEPT}
    rivals = {*SWEPT, peer_label("jpeg"), peer_label("jpeg", "paper"), peer_label("hevc")}
    collision = {label: each for label, each in contenders("collision").items() if label in rivals}
    return Studies(
        base,
        scenarios,
        {
            name: {load: run(name, replace(contenders(load)[RELIABLE], trace=trace)) for load in SCENARIOS}
            for name, trace in traces.items()
        },
        {name: sweep(junction, *definition) for name, definition in _SWEEPS.items()},
        sweep(
            collision,
            "Coverage",
            COVERAGES,
            lambda each, x: replace(each, link=replace(each.link, coverage=x)),
        ),
    )
