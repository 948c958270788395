"""Sorts a frame's receivers into those that it is planned for, and those that take what their paths carry."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from roadcast.protocol.datagram.flow import Flow
from roadcast.protocol.datagram.peer import DatagramPeer
from roadcast.protocol.path.coverage import weak_paths
from roadcast.protocol.path.loss import LossModel, group_loss

_WEAK_MS = 400.0
"""A path must be weak for this long, and two feedback intervals, to leave the plan. Its receiver then loses
its references, and one wrong measurement, or a fall in rate that the others have yet to report, should not
cost that."""
_SETTLED_FRAMES = 3
"""A newcomer's first packets waited behind the others' frames, so its path seems slower than it is."""
_USUAL_WINDOW_MS = 80.0
"""A frame's usual time on the link, over which rate and delay are weighed to find the slowest path."""


class Members(NamedTuple):
    """Flows that get the same shards, and the receivers that those are planned for."""

    peers: dict[Flow, list[DatagramPeer]]
    loss: LossModel


class Grouping:
    def __init__(self, peers: Sequence[DatagramPeer], coverage: float, now_ms: float) -> None:
        heard = [peer for peer in peers if not peer.overdue(now_ms)] or peers
        weak_now = weak_paths({peer.name: peer.path for peer in heard}, coverage)
        self.receivers: dict[Flow, set[str]] = defaultdict(set)
        for peer in peers:
            self.receivers[peer.flow].add(peer.name)
        covered: dict[Flow, list[DatagramPeer]] = defaultdict(list)
        weak: dict[Flow, list[DatagramPeer]] = defaultdict(list)
        for peer in heard:
            peer.weak_since_ms = min(peer.weak_since_ms, now_ms) if peer.name in weak_now else math.inf
            leaves_ms = peer.weak_since_ms + _WEAK_MS + 2 * peer.flow.feedback_interval_ms
            (covered if now_ms < leaves_ms else weak)[peer.flow].append(peer)

        self.uncovered = {peer.name for peer in peers} - {
            peer.name for each in covered.values() for peer in each
        }
        alone = ({flow: its} for flow, its in weak.items() if flow not in covered)
        self.members = [_members(each) for each in (covered, *alone)]
        """The covered receivers' flows, and then each flow that has only weak ones."""
        self.followers = [flow for flow in self.receivers if flow not in covered and flow not in weak]
        """Flows whose feedback is overdue. They have no say, but get everything and keep their references."""


def _members(peers: dict[Flow, list[DatagramPeer]]) -> Members:
    """Also has each flow paced by its slowest path."""
    for flow, its in peers.items():
        measured = [peer.path for peer in its if peer.path.measured] or [its[0].path]
        settled = [path for path in measured if path.frames_measured >= _SETTLED_FRAMES]
        paths = settled if 2 * len(settled) > len(measured) else measured  # a fall in rate unsettles them all
        flow.calmest_path = min(paths, key=lambda path: path.contention_ms + path.squeeze_ms)
        delay_ms = min(path.delay_ms for path in paths)
        flow.path = min(
            paths,
            key=lambda path: (_USUAL_WINDOW_MS + delay_ms - path.delay_ms - path.wait_ms) * path.bytes_per_ms,
        )
    return Members(peers, group_loss([peer.path.losses for its in peers.values() for peer in its]))
