"""The container, and what the decoder makes of bytes that no encoder wrote."""

import os
from dataclasses import replace

import numpy as np
import pytest

from roadcast.codec import MAX_DEPTH, StreamError, read_stream
from roadcast.codec.stream import Header, write_stream

FUZZ_INPUTS = int(os.environ.get("ROADCAST_FUZZ_INPUTS", 20_000))


def random_stream(rng):
    """A payload always has its two-byte count; a decoder refuses one without."""
    reference = int(rng.integers(2**32)) if rng.random() < 0.5 else None
    width, height = rng.integers(1, 4000, 2).tolist()
    header = Header(rng.bytes(3).hex(), width, height, bool(rng.integers(2)), reference)
    payloads = tuple(rng.bytes(rng.integers(2, 30)) for _ in range(rng.integers(1, MAX_DEPTH + 1)))
    return header, payloads, write_stream(header, payloads)


def test_the_layout_is_the_documented_one():
    data = write_stream(Header("abcdef", 1280, 720, half_size=True), [b"\x00\x01\x80"])
    assert data[:16].hex(" ") == "ca 03 ab cd ef 01 05 00 02 d0 00 03 a6 00 01 80"
    assert len(data) == 20


@pytest.mark.parametrize(
    ("version", "flags", "cause"), [(4, 0, "version 4"), (1, 8, "flags"), (2, 32, "flags")]
)
def test_an_unknown_version_or_flag_is_refused(version, flags, cause):
    with pytest.raises(StreamError, match=cause):
        read_stream(bytes([0xCA, version, 0, 0, 0, flags, 0, 1, 0, 1, 0, 0, 0xA5, 0]))


def test_the_memory_limit_is_checked_before_anything_is_decoded(codec, road, monkeypatch):
    data = codec.encode(road, 1)
    monkeypatch.setattr("roadcast.codec.memory.MAX_DECODING_BYTES", 1 << 20)
    monkeypatch.delattr("roadcast.codec.intra.still.decode")
    for decoder in (codec, codec.video_decoder()):
        with pytest.raises(StreamError, match="1280x720 picture would take over the limit of 1 MiB"):
            decoder.decode(data)


@pytest.mark.parametrize("seed", range(10))
def test_every_cut_gives_the_whole_layers_before_it(seed):
    header, payloads, data = random_stream(np.random.default_rng(seed))
    ends = read_stream(data).layer_ends
    for length in range(len(data) + 1):
        whole = sum(end <= length for end in ends)
        if whole:
            stream = read_stream(data[:length])
            assert (stream.header, stream.payloads) == (header, payloads[:whole])
        else:
            with pytest.raises(StreamError, match=r"empty|cut short"):
                read_stream(data[:length])


@pytest.mark.parametrize("seed", range(5))
def test_no_changed_byte_goes_unnoticed(seed):
    rng = np.random.default_rng(seed)
    *_, data = random_stream(rng)
    for position in range(len(data)):
        for change in (1, 2, 0x80, 0xFF, rng.integers(1, 256)):
            damaged = bytearray(data)
            damaged[position] ^= change
            with pytest.raises(StreamError):
                read_stream(damaged)


def test_fuzzed_streams_are_refused_or_are_a_true_beginning():
    rng = np.random.default_rng(0)
    originals = [random_stream(rng) for _ in range(50)]
    refused = 0
    for which, start, cut, added in rng.integers((50, 300, 9, 9), size=(FUZZ_INPUTS, 4)).tolist():
        header, payloads, data = originals[which]
        try:
            stream = read_stream(data[:start] + rng.bytes(added) + data[start + cut :])
        except StreamError:
            refused += 1
        else:
            assert (stream.header, stream.payloads) == (header, payloads[: stream.depth])
    assert refused > FUZZ_INPUTS / 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"width": 65535, "height": 65535}, "65535x65535 picture is over the limit"),
        ({"width": 0}, "empty"),
        ({"model_id": "000000"}, "needs model 000000"),
        ({"reference": 1}, "predicted frame"),
        ({"alignment": 32}, "alignment"),
        ({"width": 8192, "height": 4320}, "no encoder writes"),
        ({"width": 1280, "height": 720}, "no encoder writes"),
    ],
)
def test_a_header_that_cannot_be_served_names_the_cause(codec, road, change, cause):
    stream = read_stream(codec.encode(road[:64, :64], 1))
    with pytest.raises(StreamError, match=cause):
        codec.decode(write_stream(replace(stream.header, **change), stream.payloads))


def test_forged_layers_with_right_checksums_do_no_harm(codec, road):
    rng = np.random.default_rng(0)
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    key, predicted = (encoder.encode(np.ascontiguousarray(road[400:440, 600:660]), 3) for _ in range(2))
    decoder.decode(key)
    headers = [read_stream(data).header for data in (key, predicted)]
    headers += [replace(header, has_spots=True, has_tints=True) for header in headers]
    headers += [replace(headers[1], has_refresh=True, welcome=True, reference=name) for name in (0, 1)]
    headers += [replace(headers[0], version=2, has_tints=False, has_spots=True)]
    assert headers[1].predicted
    outcomes = set()
    for index in range(FUZZ_INPUTS // 50):
        takes = int(rng.choice([0, 5, 300, 65535])).to_bytes(2, "big")
        payloads = [(takes + rng.bytes(60))[: rng.integers(62)] for _ in range(rng.integers(1, 4))]
        if (header := headers[index % len(headers)]).has_refresh:
            payloads[0] = b"\0\x28" + rng.bytes(4) + takes + rng.bytes(41) + payloads[0]
        try:
            outcomes.add(decoder.decode(write_stream(header, payloads)).shape)
        except StreamError:
            outcomes.add("refused")
    assert outcomes == {(40, 60, 3), "refused"}


def test_forged_detail_layers_do_no_harm(codec, road):
    rng = np.random.default_rng(0)
    stream = read_stream(codec.encode(np.ascontiguousarray(road[400:440, 600:660]), 17))
    outcomes, model_id = set(), stream.payloads[16][:3]
    for _ in range(100):
        count = int(rng.choice([0, 5, 300, 2**24 - 1])).to_bytes(3, "big")
        forged = [(name + count + rng.bytes(60))[: rng.integers(66)] for name in (model_id, b"")]
        try:
            outcomes.add(codec.decode(write_stream(stream.header, [*stream.payloads[:16], *forged])).shape)
        except StreamError:
            outcomes.add("refused")
    assert outcomes == {(40, 60, 3), "refused"}
