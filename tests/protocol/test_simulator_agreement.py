"""The simulator's array receivers against the state machines themselves, picture for picture."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from roadcast.bench.simulated.nodes import MODEL, PROFILE, ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World
from roadcast.protocol.costs import CodingCosts
from roadcast.protocol.processing import ProcessingTime, ProcessingTimeEstimator
from roadcast.protocol.sender.settings import Settings
from roadcast.radio import Link, Policy, Scenario
from roadcast.simulation.codecs import profiled_codec
from roadcast.simulation.engine import simulate
from roadcast.simulation.settings import SimulationSettings

STEADY = ProcessingTime(1.0, 0.0)


class NoHandOver(CodingCosts):
    def hand_over_ms(self, height, width):
        return 0.0


def is_certain(link, sinr_db):
    return all(
        link.block_error_rate(sinr_db, mcs, attempt) in (0, 1) for mcs in range(28) for attempt in range(1, 5)
    )


@pytest.mark.parametrize(
    "policy", [Policy(), Policy("paper"), Policy("fixed", 6)], ids=lambda each: each.name
)
def test_both_give_the_same_depth_and_latency_to_every_receiver(policy):
    """With next to no fading, whether a block is lost depends on the SINR and the attempt alone."""
    link, seen = Link(fading_db=0.01, coverage=0.7), set()
    codec = replace(profiled_codec(PROFILE), size_spread=0, encode=STEADY, decode=STEADY)
    for seed in range(25):
        draws = np.random.default_rng(seed).normal(seed - 4, 5, 40)
        sinr_db = np.array(list(islice((each for each in draws if is_certain(link, each)), 6)))

        class Fixed(Scenario):
            def draw_sinr_db(self, rng, receivers=1, drawn=sinr_db):
                return drawn

        flows = 3 + seed % 9
        expected = simulate(
            SimulationSettings(Fixed("", (6, 6), 0, (flows, flows), 101.3), codec, policy, link, 1)
        )

        world, costs = World(), NoHandOver(PROFILE, models=[MODEL])
        sender = SenderNode(world, link, Settings(policy, 101.3, flows), costs=costs)
        sender.protocol.pipeline.encode_times[False] = ProcessingTimeEstimator(STEADY)
        receivers = [
            ReceiverNode(world, str(db), db, costs=costs) for db in sorted(sinr_db.tolist(), reverse=True)
        ]
        for receiver in receivers:
            receiver.protocol.decoder.decode_times = ProcessingTimeEstimator(STEADY)
            receiver.join(sender)
        world.run(100)
        receipt = sender.publish(predict=False)
        world.run(2000)

        assert (receipt.depth - 1, receipt.size_bytes) == (expected.option[0], expected.size_bytes[0])
        assert [
            each.pictures[0].depth if each.pictures else 0 for each in receivers
        ] == expected.layers.tolist()
        latencies_ms = [each.pictures[0].latency_ms if each.pictures else np.inf for each in receivers]
        assert latencies_ms == pytest.approx(expected.latency_ms, abs=0.01)
        seen |= {
            "none" if not depth else "part" if depth < receipt.sent_depth else "whole"
            for depth in expected.layers
        }
    assert seen == {"none", "part", "whole"}
