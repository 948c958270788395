"""What a power cut, a killed recorder or a bad disk leaves of a bag."""

import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType, Writer

from tests.media.bags import colour, noise, numbers, storage_file, write_bag
from tests.media.clips import read

FRAMES = 30
PER_CHUNK = 6
"""Frames of `noise` in a chunk of a megabyte."""
KINDS = {
    "ros1": ("a.bag", {}, None),
    "ros1 bz2": ("a.bag", {"compression": "BZ2"}, None),
    "ros1 lz4": ("a.bag", {"compression": "LZ4"}, None),
    "db3": ("a", {"storage": "SQLITE3"}, None),
    "db3 zstd messages": ("a", {"storage": "SQLITE3", "compression": "MESSAGE"}, None),
    "db3 zstd file": ("a", {"storage": "SQLITE3", "compression": "FILE"}, None),
    "mcap": ("a", {}, None),
    "mcap zstd file": ("a", {"compression": "FILE"}, None),
    "mcap zstd chunks": ("a", {}, {"compression": CompressionType.ZSTD}),
    "mcap lz4 chunks": ("a", {}, {"compression": CompressionType.LZ4}),
    "mcap without chunks": ("a", {}, {"use_chunking": False}),
}


def write(folder, kind, count, picture):
    name, options, mcap_options = KINDS[kind]
    file = storage_file(write_bag(folder / name, count, picture=picture, **options))
    if mcap_options:
        with file.open("rb") as old:
            stored = list(make_reader(old).iter_messages(log_time_order=False))
        with file.open("wb") as new:
            writer, channels = Writer(new, **mcap_options), {}
            writer.start()
            for schema, channel, message in stored:
                if channel.id not in channels:
                    number = writer.register_schema(schema.name, schema.encoding, schema.data)
                    channels[channel.id] = writer.register_channel(channel.topic, "cdr", number)
                writer.add_message(channels[channel.id], message.log_time, message.data, message.log_time)
            writer.finish()
    return file


@pytest.fixture(scope="module", params=KINDS)
def whole(request, tmp_path_factory):
    return write(tmp_path_factory.mktemp("bag"), request.param, FRAMES, noise)


def read_as(path, data):
    path.write_bytes(data)
    played, faults = read(path)
    true = [
        index
        for index, frame in zip(numbers(played), played, strict=True)
        if (frame.rgb == noise(index)).all()
    ]
    return true, faults


@pytest.mark.parametrize("share", [0.5, 0.9])
@pytest.mark.parametrize("zeros_follow", [False, True])
def test_a_bag_that_is_cut_short_gives_the_frames_before_the_cut(whole, tmp_path, share, zeros_follow):
    """After a power cut a file may have its full size, with zeros for what never reached the disk."""
    data = whole.read_bytes()
    kept = data[: int(len(data) * share)].ljust(len(data) * zeros_follow, b"\0")
    true, faults = read_as(tmp_path / whole.name, kept)
    assert true == list(range(len(true))) and FRAMES * share - PER_CHUNK <= len(true) < FRAMES
    assert "cut short" in faults[-1] or "damaged" in faults[-1]


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_a_hole_costs_only_the_chunks_that_it_touches(whole, tmp_path, share):
    if whole.suffix == ".zstd":
        pytest.skip("nothing can be decompressed past a hole")
    data = bytearray(whole.read_bytes())
    start = int(len(data) * share) // 4096 * 4096
    data[start : start + 2**18] = bytes(2**18)
    true, faults = read_as(tmp_path / whole.name, data)
    assert true == sorted(true) and true[-1] == FRAMES - 1 and FRAMES - 2 * PER_CHUNK <= len(true) < FRAMES
    assert "damaged" in faults[-1]


@pytest.mark.parametrize("kind", KINDS)
def test_any_damage_gives_frames_or_an_error_that_names_the_bag(tmp_path, kind):
    file, rng = write(tmp_path, kind, 3, lambda index: colour(index)[:4, :4]), np.random.default_rng(0)
    sound, survived = file.read_bytes(), 0
    for _ in range(40):
        data = np.frombuffer(sound, np.uint8).copy()
        data[rng.choice(np.flatnonzero(data), 2)] = rng.integers(0, 256, 2)
        file.write_bytes(data)
        try:
            survived += bool(read(file)[0])
        except ValueError as error:
            assert file.name in str(error)
    assert survived


def test_what_a_killed_recorder_left_in_sqlites_log_is_read_and_the_bag_is_not_touched(tmp_path):
    file, left = write(tmp_path, "db3", 4, colour), tmp_path / "left"
    left.mkdir()
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute("SELECT * FROM messages").fetchall()
        database.executescript("DELETE FROM messages; PRAGMA journal_mode = WAL")
        with database:
            database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
        for suffix in ("", "-wal", "-shm"):
            shutil.copy(f"{file}{suffix}", left / f"left_0.db3{suffix}")
    before = {each: each.read_bytes() for each in left.iterdir()}
    played, faults = read(left)
    assert (numbers(played), faults) == ([0, 1, 2, 3], [])
    assert {each: each.read_bytes() for each in left.iterdir()} == before


@pytest.mark.parametrize("kind", ["ros1", "ros1 bz2", "ros1 lz4"])
def test_the_active_file_of_a_killed_ros_1_recorder(tmp_path, kind):
    """It has no index, and the sizes of its last chunk are still 0."""
    data = bytearray(write(tmp_path, kind, 4, colour).read_bytes())
    index_at, size_at = data.index(b"index_pos=") + 10, data.index(b"size=") + 5
    header_at = data.index(b"op=\x05") - 8
    length_at = header_at + 4 + struct.unpack_from("<I", data, header_at)[0]
    del data[length_at + 4 + struct.unpack_from("<I", data, length_at)[0] :]
    for start, size in ((index_at, 8), (size_at, 4), (length_at, 4)):
        data[start : start + size] = bytes(size)
    (tmp_path / "a.bag.active").write_bytes(data)
    played, [fault] = read(tmp_path / "a.bag.active")
    assert numbers(played) == [0, 1, 2, 3] and "cut short" in fault
