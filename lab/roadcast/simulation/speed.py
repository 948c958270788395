"""`python -m roadcast.simulation.speed`: how long a depth choice and a simulation take here."""

import time

import numpy as np

from roadcast.radio import SCENARIOS, Conditions, Group, Link, Menu, Policy, Scenario
from roadcast.simulation.codecs import load_codec
from roadcast.simulation.measures import measure
from roadcast.simulation.settings import SimulationSettings


def depth_choice_ms(
    policy: Policy, menu: Menu, scenario: Scenario, receivers: int, repeats: int
) -> list[float]:
    """The median and the 99th percentile, each choice for a fresh group and counting its sorting."""
    link, rng = Link(), np.random.default_rng(0)
    policy.warm_up(link, menu)
    times_ms = []
    for _ in range(repeats):
        reports = {str(name): db for name, db in enumerate(scenario.draw_sinr_db(rng, receivers).tolist())}
        flows = scenario.draw_flows(rng)
        start = time.perf_counter()
        policy.plan(link, menu, Conditions(Group.of(reports), flows, scenario.deadline_ms))
        times_ms.append((time.perf_counter() - start) * 1000)
    return [float(each) for each in np.percentile(times_ms, [50, 99])]


def main() -> None:
    codec = load_codec()
    for scenario in SCENARIOS.values():
        median_ms, p99_ms = depth_choice_ms(Policy(), codec.menu, scenario, receivers=100, repeats=2000)
        print(
            f"depth choice, 100 receivers, {scenario.name}: median {median_ms:.3f} ms, 99th {p99_ms:.3f} ms"
        )
    measure(SimulationSettings(SCENARIOS["collision"], codec, trials=1))
    start = time.perf_counter()
    measure(SimulationSettings(SCENARIOS["collision"], codec, trials=10_000))
    print(f"10,000 collision trials: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    main()
