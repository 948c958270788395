"""The datagrams' formats, their erasure code and their seals."""

import itertools
import random
from contextlib import suppress
from functools import partial

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from roadcast.protocol.channel import Channel, ChannelSettings
from roadcast.protocol.datagram import downlink, redundancy, sealing, uplink
from roadcast.protocol.datagram.erasure import ShardDecoder, ShardEncoder, ShardLayout
from roadcast.protocol.datagram.frame_header import FrameHeader, read_header, write_header
from roadcast.protocol.datagram.journal import JournalReader, JournalWriter
from roadcast.protocol.datagram.planning import Load
from roadcast.protocol.datagram.redundancy import PacketSizes, Prices
from roadcast.protocol.datagram.wire import PacketError
from roadcast.protocol.path.loss import LossModel
from roadcast.v1.link_pb2 import Ack, Announcement, Camera, Report, Uplink
from roadcast.v1.pictures_pb2 import Calibration, Pose

SHARD = downlink.Shard(0x1234, 2, 5, ShardLayout(3, 6, 2, 2), b"abcdef")
DOWNLINK = [
    SHARD,
    downlink.Shard(7, 300, 310, ShardLayout(290, 4, 290, 0), b"wxyz"),
    downlink.Padding(9),
    downlink.Challenge(b"secret"),
    downlink.Pong(0xABCDEF, 1e9 + 0.125, 0.5),
    downlink.GroupKeys(2**40, ((513, bytes(32)), (514, bytes(range(32))))),
    downlink.Resend(65535),
]
ENTRIES = [
    Ack(frame=65535, depth=16, latency_ms=140, decode_ms=11.5),
    Ack(frame=0, loss=Ack.LOSS_NO_REFERENCE),
    Uplink(report=Report(sinr_db=-3)),
    Ack(frame=9, depth=1, latency_ms=90, decode_ms=300),
]
UPLINK = [
    uplink.Feedback(
        0xFFFFFF, True, 3, uplink.Timings(5, [0]), uplink.Timings(9, [40, None, 900, 880]), 7, ENTRIES
    ),
    uplink.Feedback(1, False, 0, None, None, 0, []),
    uplink.RepairRequest([uplink.Want(3, 0, 0), uplink.Want(4, 200, 210)]),
    uplink.Response(b"secret"),
    uplink.Goodbye(),
]
ANNOUNCEMENT = Announcement(
    frame=70_000, stream="rear é", received_ms=5e9 + 0.25, deadline_ms=33.3, width=1280, height=720,
    sent_depth=9, keep=True, reference_frame=69_998, reference_depth=8, age_ms=2.5, captured_at_ns=-1,
    metadata=bytes(range(256)), pose=Pose(x=5e5 + 0.001, qw=1, frame_id="map"), boxes_planned=True,
    camera_id=2, camera=Camera(id=2, calibration=Calibration(fx=1000.5)),
)  # fmt: skip
SIZES, PRICES = PacketSizes(44, 1200), Prices.for_target(0.99, 0.02)


def test_messages_read_as_they_were_written():
    for message in DOWNLINK:
        read, interval_ms = downlink.read(downlink.write(message, 100))
        assert (read, type(read)) == (message, type(message))
        assert 100 <= interval_ms < 127
    for message in UPLINK:
        read = uplink.read(uplink.write(message))
        assert (read, type(read)) == (message, type(message))


def test_the_example_in_the_docs():
    to_receiver, _ = sealing.pair_seals(bytes(32), encrypted=False)
    packet = sealing.seal(to_receiver, 0x0102, 3, downlink.write(SHARD, 40))
    assert packet.hex(" ") == "01 02 00 03 03 12 34 02 05 03 01 01 61 62 63 64 65 66 89 6f 02 7e"


def test_an_announcement_comes_back_whole_and_a_usual_one_is_short():
    header = FrameHeader(ANNOUNCEMENT, 1234, True)
    written = write_header(header)
    assert read_header(written + b"stream", 70_000 & 0xFFFF, 5e9 - 600_000) == (header, len(written))
    usual = Announcement(
        frame=9, received_ms=1e9, deadline_ms=150, width=1280, height=720, captured_at_ns=2**60
    )
    assert len(write_header(FrameHeader(usual, 2000, True))) <= 30


def test_a_late_picture_is_never_rounded_into_time():
    feedback = UPLINK[1]._replace(entries=[Ack(frame=1, depth=1, latency_ms=150.01)])
    assert uplink.read(uplink.write(feedback)).entries[0].latency_ms > 150


def mutations(rng, samples, count):
    for _ in range(count):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data[at : at + rng.choice((0, 1, 1, 1, 50))] = rng.choice(
                (rng.randbytes(rng.randint(0, 3)), b"\xff" * 9)
            )
        yield bytes(data)


@pytest.mark.parametrize(
    ("read", "samples"),
    [
        (downlink.read, [downlink.write(each, 50) for each in DOWNLINK]),
        (uplink.read, list(map(uplink.write, UPLINK))),
        (lambda data: read_header(data, 1, 0), [write_header(FrameHeader(ANNOUNCEMENT, 9, False))]),
    ],
    ids=["downlink", "uplink", "frame header"],
)
def test_fuzzed_bodies_are_read_or_refused(read, samples):
    accepted = 0
    for data in mutations(random.Random(0), samples, 10_000):
        with suppress(PacketError):
            read(data)
            accepted += 1
    assert 100 < accepted < 9900


def test_any_enough_shards_give_each_tier_and_never_a_wrong_byte():
    layout, data = ShardLayout(4, 10, 2, 4), bytes(range(1, 33))
    shards = list(map(ShardEncoder(data, layout).shard, range(layout.most_shards)))
    for order in itertools.permutations([0, 1, 2, 3, 4, 5, len(shards) - 1], 4):
        decoder = ShardDecoder(layout)
        for held, position in enumerate(order, 1):
            decoder.add(position, shards[position])
            decoder.add(position, shards[position])
            assert data.startswith(decoder.prefix)
            assert len(decoder.prefix) >= {1: 0, 2: 8, 3: 8, 4: 32}[held]


def test_parity_is_what_the_docs_define():
    def times(left, right):
        product = 0
        for bit in reversed(range(16)):
            product = product << 1 ^ 0x1100B * (product >> 15) ^ left * (right >> bit & 1)
        return product

    originals, position, expected = (0x8001, 0, 0xBEEF), 37, 0
    for index, original in enumerate(originals):
        expected ^= next(each for each in range(2**16) if times(each, position ^ index) == original)
    data = b"".join(each.to_bytes(2, "big") for each in originals)
    assert ShardEncoder(data, ShardLayout(3, 2, 3, 0)).shard(position) == expected.to_bytes(2, "big")


@pytest.mark.parametrize("needed", [1, 2, 17, 300])
@pytest.mark.parametrize("seed", range(3))
def test_a_frame_comes_back_from_any_shards_that_are_enough(needed, seed):
    rng, layout = random.Random(seed), ShardLayout(needed, 40, needed, 0)
    data = rng.randbytes(layout.size_bytes) if seed else bytes(layout.size_bytes)
    encoder, decoder = ShardEncoder(data, layout), ShardDecoder(layout)
    for position in rng.sample(range(layout.most_shards), needed):
        decoder.add(position, encoder.shard(position))
    assert decoder.prefix == data


@pytest.mark.parametrize("seed", range(40))
def test_a_frame_fits_its_layout_and_survives_any_one_loss(seed):
    rng = random.Random(seed)
    ends = list(
        itertools.accumulate(
            round(10 ** rng.uniform(1.3, 1.5 + seed / 12)) for _ in range(rng.randint(1, 16))
        )
    )
    wire_bytes, loss = ends[-1] * rng.uniform(0.3, 3), rng.choice((0, 0.05, 0.3))
    chosen = redundancy.protect(ends, 1, wire_bytes, SIZES, LossModel(loss, rng.choice((loss, 0.7))), PRICES)
    layout, data = chosen.layout, rng.randbytes(ends[chosen.layers - 1])
    assert layout.width <= SIZES.most_width
    assert chosen.layers == 1 or chosen.packets * (layout.width + SIZES.overhead_bytes) <= 1.09 * wire_bytes
    decoder, lost = ShardDecoder(layout), rng.randrange(layout.base_needed)
    for position, shard in enumerate(map(ShardEncoder(data, layout).shard, range(chosen.packets))):
        if position != lost:
            decoder.add(position, shard)
    assert decoder.prefix[: ends[0]] == data[: ends[0]]


@pytest.mark.parametrize(("loss", "burst"), [(0.05, 1), (0.2, 1), (0.1, 2.5)])
def test_the_stated_risk_is_the_channels(loss, burst):
    channel, model = (
        Channel(ChannelSettings(loss=loss, burst=burst)),
        LossModel(loss, max(1 - 1 / burst, loss)),
    )
    failures = sum(sum(channel.loses(0) for _ in range(8)) > 2 for _ in range(20_000))
    assert redundancy.risk(model, 8, 6) == pytest.approx(failures / 20_000, rel=0.3)


def test_the_first_layer_gets_most_parity_and_all_get_more_with_loss():
    sizes = [
        redundancy.capacity(5000, 400, SIZES, LossModel(loss, loss), lambda _: PRICES)
        for loss in (0, 0.05, 0.2)
    ]
    assert sizes == sorted(sizes, reverse=True)
    chosen = redundancy.protect([400, sizes[1]], 1, 5000, SIZES, LossModel(0.05, 0.05), PRICES)
    assert chosen.layers == 2
    assert chosen.base_risk < 0.002 < chosen.rest_risk


SIGNER = Ed25519PrivateKey.from_private_bytes(bytes(32))
SEALS = {
    "plain": sealing.pair_seals(bytes(32), encrypted=False)[0],
    "pair": sealing.pair_seals(bytes(32), encrypted=True)[0],
    "group": sealing.group_seal(bytes(32), SIGNER),
}


def cause_of(window, seal, packet):
    with pytest.raises(PacketError) as refusal:
        window.open(seal, packet)
    return refusal.value.cause


@pytest.mark.parametrize("kind", SEALS)
def test_a_seal_shows_any_change_and_any_repeat(kind):
    seal, window = SEALS[kind], sealing.ReplayWindow()
    packet = sealing.seal(seal, 7, 5, b"a private picture")
    assert (b"picture" in packet) == (kind == "plain")
    for at in range(len(packet)):
        changed = packet[:at] + bytes([packet[at] ^ 1]) + packet[at + 1 :]
        assert (
            cause_of(window, seal, changed) == cause_of(window, seal, packet[: max(at, 5)]) == "unauthentic"
        )
    assert window.open(seal, packet) == (5, b"a private picture")
    assert cause_of(window, seal, packet) == "replayed"


def test_packets_may_be_reordered_and_their_numbers_wrap():
    seal, window = SEALS["pair"], sealing.ReplayWindow()
    first = sealing.seal(seal, 7, 3, b"x")
    for number in (3, 1, 30_000, 60_000, 65_540, 65_534):
        assert window.open(seal, sealing.seal(seal, 7, number, b"x"))[0] == number
    assert cause_of(window, seal, sealing.seal(seal, 7, 61_000, b"x")) == "replayed"
    assert cause_of(window, seal, first) == "unauthentic"


def test_a_packet_cannot_be_reflected():
    to_receiver, from_receiver = sealing.pair_seals(bytes(32), encrypted=True)
    assert (
        cause_of(sealing.ReplayWindow(), from_receiver, sealing.seal(to_receiver, 7, 0, b"x"))
        == "unauthentic"
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_journal_delivers_each_entry_once_through_loss_and_reordering(seed):
    rng, writer, reader = random.Random(seed), JournalWriter(), JournalReader()
    frames, sinrs_db, in_flight = [], [], []
    for number in range(1, 500):
        if number <= 400:
            writer.add(Ack(frame=number, depth=1))
            writer.add(Uplink(report=Report(sinr_db=number)))
        in_flight += [writer.take()] * (rng.random() > 0.3)
        while len(in_flight) > rng.randint(0, 2):
            news = reader.read(*in_flight.pop(rng.randrange(len(in_flight))), newest_frame=400)
            frames += [ack.frame for ack in news.acks]
            sinrs_db += [news.report.sinr_db] * news.HasField("report")
        if reader.first_missing is not None and rng.random() > 0.3:
            writer.rewind(reader.first_missing)
    assert sorted(frames) == list(range(1, 401))
    assert sinrs_db == sorted(sinrs_db)


@pytest.mark.parametrize("seed", range(12))
def test_more_room_never_carries_a_smaller_frame(seed):
    rng = random.Random(seed)
    loss, spare_bytes, base_bytes = rng.uniform(0, 0.3), rng.uniform(1000, 9000), rng.randint(50, 1200)
    load = Load([], 4, LossModel(loss, rng.uniform(loss, 0.6)), 0, spare_bytes, False)
    prices = partial(load.prices, target=0.99, kept=True)
    carried = [redundancy.capacity(each, base_bytes, SIZES, load.loss, prices) for each in range(0, 9000, 17)]
    assert carried == sorted(carried) and carried[0] == 0 < carried[-1]
