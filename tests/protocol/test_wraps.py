"""Every number that packets carry cut to its low bytes comes round, also in the middle of an outage."""

import random
from collections import Counter

import pytest

from roadcast.bench.link.radios import Path
from roadcast.bench.simulated.nodes import GROUP, ReceiverNode, SenderNode
from roadcast.bench.simulated.world import World
from roadcast.protocol.datagram.flow import SenderCounts
from roadcast.protocol.datagram.group import MulticastGroup
from roadcast.protocol.datagram.journal import JournalReader, JournalWriter
from roadcast.protocol.datagram.peer import DatagramPeer
from roadcast.protocol.datagram.reassembly import ShardReassembler
from roadcast.protocol.datagram.receiver import DatagramReceiver
from roadcast.protocol.datagram.sealing import ReplayWindow
from roadcast.protocol.path.estimator import SendLog
from roadcast.protocol.sender.settings import Settings
from tests.protocol.test_recovery import BOTH, assert_well, joined

pytestmark = pytest.mark.usefixtures("unique_nonces")

FEEDBACK_CLOCK_MS, RECEIPT_CLOCK_MS = 2**24 / 32, 2**24 / 8
"""When a receiver's clock in its feedback comes round, and a sender's in its announcements."""
OUTAGE_AT_MS = 2000


def start_at(monkeypatch, kind, **fields):
    def init(self, *arguments, init=kind.__init__, **options):
        init(self, *arguments, **options)
        for name, value in fields.items():
            setattr(self, name, value() if callable(value) else value)

    monkeypatch.setattr(kind, "__init__", init)


@pytest.mark.parametrize("kind", ["unicast", "multicast"])
@pytest.mark.parametrize(
    ("faded", "frames"),
    [((), 10), ({"down"}, 10), ({"up"}, 10), (BOTH, 40), (BOTH, 120)],
    ids=lambda each: each if isinstance(each, int) else "-".join(sorted(each)),
)
def test_packet_numbers_entries_and_clocks(kind, faded, frames, monkeypatch):
    """Each starts so far before its wrap that it reaches it in the outage, or soon after."""
    packets, feedback, entries = 2**16 - 200, 2**16 - 50, 2**16 - 25
    start_at(monkeypatch, SendLog, count=packets)
    start_at(monkeypatch, DatagramReceiver, _sent=feedback)
    start_at(monkeypatch, ReplayWindow, _newest=packets - 1)
    start_at(monkeypatch, JournalWriter, _count=entries, _sent=entries)
    start_at(monkeypatch, JournalReader, _next=entries)
    world = World()
    group = GROUP if kind == "multicast" else None
    sender = SenderNode(world, None, Settings(deadline_ms=200), datagrams=True, group=group, encrypted=True)
    sender.udp, sender.skew_ms = Path(10, 1000), RECEIPT_CLOCK_MS - OUTAGE_AT_MS - 300
    sender.protocol.published = 2**16 - 25
    receiver = ReceiverNode(world, skew_ms=FEEDBACK_CLOCK_MS - OUTAGE_AT_MS - 300)
    peer = receiver.join(sender, Path(10), Path(10))
    sender.play(OUTAGE_AT_MS // 100)
    peer.udp_faded = faded
    sender.play(frames)
    peer.udp_faded = ()
    sender.play(60)
    assert_well(sender, peer, kind)
    assert all(30 < each.age_ms < 200 for each in receiver.pictures[-20:])
    assert [each.deliveries[0].depth > 0 for each in sender.outcomes[-20:]] == [True] * 20
    known, endpoint = sender.protocol._datagrams._peers["car"], peer.subscription._endpoint
    assert min(known.flow.log.count, endpoint._sent, known.journal._next) > 2**16


def test_the_count_of_mended_frames(monkeypatch):
    start_at(monkeypatch, ShardReassembler, mended=lambda: Counter(parity=250))
    start_at(monkeypatch, DatagramPeer, frames_mended=250)
    sender, peer = joined()
    for peer.udp_loss, peer.udp_faded, frames in (
        (0.2, (), 3),
        (0.2, {"up"}, 12),
        (0.2, (), 30),
        (0, (), 10),
    ):
        sender.play(frames)
    counted = peer.subscription.statistics(peer.receiver.now_ms).frames_mended
    assert sender.protocol._datagrams.statistics("car", sender.now_ms).frames_mended == counted > 256


def test_a_groups_new_key_never_passes_for_the_last():
    group = MulticastGroup(GROUP, True, SenderCounts(), random.Random(0).randbytes)
    for second in range(0, 3000, 2):
        earlier = group.flow.number & 0xFF
        group.member_left()
        group.rotate(1000 * second)
        assert not (group.is_newest(earlier) or group.is_newest(0))
        group.rotate(1000 * second + 1500)
