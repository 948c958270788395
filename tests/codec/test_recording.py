"""The video file's container, in both versions."""

import io
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roadcast.codec import StreamError, recording

V1 = (Path(__file__).parent / "stored/v1-video-f1881b.rcs").read_bytes()
FRAMES = [(index / 8, bytes([index]) * 40, b"info" * (index % 2), index % 3) for index in range(6)]


def written(finish=True):
    """The file, and where each record ends."""
    file = io.BytesIO()
    writer, ends = recording.Writer(file), []
    for frame in FRAMES:
        writer.write(*frame)
        ends.append(file.tell())
    if finish:
        writer.finish()
    return file.getvalue(), ends


def read(data):
    reader = recording.Reader(bytes(data))
    found = {each.number: (each.time_s, each.stream, each.info, each.camera) for each in reader}
    return found, [number for run in reader.lost for number in run], reader


def test_what_is_written_is_read():
    found, lost, reader = read(written()[0])
    assert (found, lost, reader.faults, reader.unfinished) == (dict(enumerate(FRAMES, 1)), [], [], False)


def test_the_bytes_of_version_2_stay_as_they_are():
    file = io.BytesIO()
    writer = recording.Writer(file)
    writer.write(1.5, b"stream", b"info", camera=3)
    writer.finish()
    assert file.getvalue().hex() == (
        "cb0200000001c72a2c22"
        "cb46000000010003000000000016e360000000080000000631293755"
        "696e666fcb89315773747265616d"
    )


def test_every_cut_is_noticed_and_keeps_the_frames_before_it():
    data, ends = written()
    for length in range(recording.HEADER_BYTES, len(data)):
        whole = sum(end <= length for end in ends)
        found, lost, reader = read(data[:length])
        assert (list(found), lost) == ([*range(1, whole + 1)], [*range(whole + 1, 7)])
        assert reader.faults == [f"it is cut short at frame {whole + 1} of 6"]


def test_a_killed_writer_leaves_every_frame_and_half_a_record_is_named():
    data, _ = written(finish=False)
    found, lost, reader = read(data)
    assert (len(found), lost, reader.faults, reader.unfinished) == (6, [], [], True)
    assert read(data[:-3])[2].faults == ["it is cut short at frame 6"]


def test_a_flipped_bit_costs_one_record_at_most_and_is_noticed():
    data, ends = written()
    in_streams = {position for end in ends for position in range(end - 40, end)}  # these check themselves
    for position in set(range(len(data))) - in_streams:
        damaged = bytearray(data)
        damaged[position] ^= 1 << position % 8
        found, lost, reader = read(damaged)
        without_info = [number for number, frame in found.items() if frame[2] is None]
        assert len(lost + without_info) <= 1 and (lost or without_info or reader.faults)
        assert all(found[number] == FRAMES[number - 1] for number in {*range(1, 7)} - {*lost, *without_info})


def test_bytes_that_were_taken_out_cost_only_their_records():
    data, ends = written()
    found, lost, _ = read(data[: ends[1] - 20] + data[ends[2] - 5 :])
    assert lost == [3] and all(found[number] == FRAMES[number - 1] for number in (1, 4, 5, 6))


def test_two_files_that_were_joined_give_all_their_frames():
    assert list(read(written()[0] * 2)[0].values()) == FRAMES * 2


def test_version_1_goes_on_after_a_damaged_record():
    whole, lost, reader = read(V1)
    assert len(whole) >= 3 and not (lost or reader.faults or reader.unfinished)
    damaged = bytearray(V1)
    damaged[2 + 16 + len(whole[1][1]) + 9] ^= 4
    found, lost, _ = read(damaged)
    assert (found, lost) == ({number: frame for number, frame in whole.items() if number != 2}, [2])
    assert read(V1[:-1])[2].faults == [f"it is cut short at frame {len(whole)}"]
    assert read(b"\xcb\x03" + V1[2:])[0] == whole


def test_a_later_version_is_refused_by_name():
    header = b"\xcb\x03\0\0\0\0"
    with pytest.raises(StreamError, match="version 3"):
        recording.Reader(header + zlib.crc32(header).to_bytes(4, "big"))


@settings(derandomize=True, max_examples=200)
@given(st.data())
def test_no_splice_of_either_version_hangs_the_reader(draw):
    data = draw.draw(st.sampled_from([V1, written()[0]]))
    cuts = draw.draw(st.lists(st.integers(1, len(data)), min_size=3, max_size=3))
    numbers = list(read(data[: cuts[0]] + data[cuts[1] : cuts[2]] + data[cuts[1] :])[0])
    assert numbers == sorted(numbers)
