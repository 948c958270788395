"""The hand-packed messages are, on the wire, the plain ones."""

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from roadcast.client.wire import ZeroCopyMessage, pack, unpack
from roadcast.v1 import sender_pb2

Frame = sender_pb2.Frame


@pytest.mark.parametrize("size", [0, 1, 127, 128, 16383, 16384, 3_000_000])
def test_protobuf_reads_what_we_pack_and_we_read_what_it_writes(size):
    data = (b"roadcast" * (size // 8 + 1))[:size]
    plain = Frame(data=data, width=3, stream="rear")
    assert Frame.FromString(pack(ZeroCopyMessage(Frame(width=3, stream="rear"), memoryview(data)))) == plain
    read = unpack(Frame, plain.SerializeToString())
    assert (read.message.width, read.message.stream, bytes(read.data)) == (3, "rear", data)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(
    st.lists(
        st.sampled_from([b"\x0a", b"\x0a\x00", b"\x0a\x01x", b"\x0a\x02yz", b"\x18\x07", b"\x80", b"\x01"]),
        max_size=6,
    )
)
def test_any_bytes_mean_to_us_what_they_mean_to_protobuf(parts):
    wire = b"".join(parts)
    try:
        expected = Frame.FromString(wire)
    except DecodeError:
        with pytest.raises(DecodeError):
            unpack(Frame, wire)
    else:
        read = unpack(Frame, wire)
        assert (bytes(read.data), read.message.width) == (expected.data, expected.width)
