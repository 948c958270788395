"""Encoding and decoding replace nothing that cannot be made again, and save what they can of damage."""

import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest

from roadcast.codec import recording
from roadcast.codec.stream import Header, write_stream
from roadcast.media.pictures import read_picture, write_picture
from tests.media.clips import FPS, packets, read, scene, write

RELEASED = Path(__file__).parents[1] / "codec/stored/v1-video-f1881b.rcs"


def smooth(index):
    return cv2.blur(scene(index), (9, 9))


@pytest.fixture(scope="module")
def drives(tmp_path_factory, encode):
    """Two folders, each with a drive.mp4, a drive.rcs of it with a still every 5 frames, and a shot.png."""
    folders = [tmp_path_factory.mktemp(day) for day in ("mon", "tue")]
    for folder, numbers in zip(folders, (range(15), range(30, 37)), strict=True):
        encode(write(folder / "drive.mp4", list(map(smooth, numbers))), folder)
        write_picture(folder / "shot.png", smooth(numbers[0]))
    return folders


def contents(folder):
    return {path.relative_to(folder): path.is_dir() or path.read_bytes() for path in folder.rglob("*")}


def names(folder):
    return [int(path.stem) for path in sorted(folder.glob("*.png"))]


@pytest.mark.parametrize("name", ["drive.mp4", "shot.png"])
def test_encode_replaces_another_recording_only_when_told(drives, encode, tmp_path, name):
    mon, tue = (folder / name for folder in drives)
    assert [each.error for each in encode(mon, tmp_path) + encode(mon, tmp_path)] == [None, None]
    before = contents(tmp_path)
    for outcome in encode(tue, tmp_path) + encode(mon, tmp_path, depth=1):
        assert "--overwrite" in outcome.error and contents(tmp_path) == before
    assert encode(tue, tmp_path, overwrite=True)[0].error is None
    assert contents(tmp_path).keys() == before.keys() and contents(tmp_path) != before


def test_a_folder_can_be_its_own_output_again_and_again(encode, decode, tmp_path):
    write_picture(tmp_path / "a.jpg", smooth(0))
    outcomes = [*encode(tmp_path, tmp_path), *encode(tmp_path, tmp_path)]
    outcomes += [*decode(tmp_path, tmp_path), *decode(tmp_path, tmp_path)]
    assert [each.output.name for each in outcomes] == ["a.rcs", "a.rcs", "a.png", "a.png"]


def test_a_source_that_has_grown_replaces_its_recording_and_one_that_has_shrunk_does_not(encode, tmp_path):
    stills = packets(write(tmp_path / "a.avi", 4, "mjpeg", "yuvj420p"))
    errors = []
    for count in (3, 4, 2):
        (tmp_path / "a.mjpeg").write_bytes(b"".join(stills[:count]))
        errors.append(bool(encode(tmp_path / "a.mjpeg", tmp_path)[0].error))
    assert errors == [False, False, True]
    assert len(list(recording.Reader((tmp_path / "a.rcs").read_bytes()))) == 4


def test_a_damaged_source_gives_its_good_frames_and_an_error(encode, tmp_path):
    source = write(tmp_path / "a.avi", 6, "mjpeg", "yuvj420p")
    lost = packets(source)[2]
    source.write_bytes(source.read_bytes().replace(lost, bytes(len(lost))))
    [outcome] = encode(source, tmp_path)
    assert outcome.frames == 5 and "damaged at frame 3" in outcome.error
    stored = recording.Reader(outcome.output.read_bytes())
    assert [round(each.time_s * FPS) for each in stored] == [0, 1, 3, 4, 5]


@pytest.mark.parametrize("video_as", ["mp4", "pictures", "mcap"])
def test_decode_replaces_only_what_it_made_from_the_same_file(drives, decode, tmp_path, video_as):
    mon, tue = (folder / "drive.rcs" for folder in drives)
    out, cut = tmp_path / "out", tmp_path / "drive.rcs"
    cut.write_bytes(mon.read_bytes()[: mon.stat().st_size // 2])
    assert [each.error for each in decode(mon, out, video_as, 1) + decode(mon, out, video_as)] == [None] * 2
    before = contents(out)
    for outcome in decode(tue, out, video_as) + decode(cut, out, video_as):
        assert "--overwrite" in outcome.error and contents(out) == before
    cut.write_bytes(mon.read_bytes()[:20])
    assert "no frames" in decode(cut, out, video_as, overwrite=True)[0].error and contents(out) == before


def test_a_still_does_not_replace_the_decoding_of_another(drives, encode, decode, tmp_path):
    errors = []
    for folder in drives:
        [coded] = encode(folder / "shot.png", tmp_path / folder.name)
        errors.append(decode(coded.output, tmp_path)[0].error)
    assert errors[0] is None and "--overwrite" in errors[1]


def test_overwritten_pictures_are_of_one_drive_and_other_files_stay(drives, decode, tmp_path):
    decode(drives[0] / "drive.rcs", tmp_path, "pictures")
    (tmp_path / "drive/notes.txt").write_text("mine")
    assert decode(drives[1] / "drive.rcs", tmp_path, "pictures", overwrite=True)[0].error is None
    assert names(tmp_path / "drive") == [*range(1, 8)] and (tmp_path / "drive/notes.txt").exists()


def as_version_1(data, times_us=None):
    """The layout that release 0.1.0 wrote."""
    parts = [b"\xcb\x01"]
    for record in recording.Reader(data):
        time_us = (times_us or {}).get(record.number, round(record.time_s * 1e6))
        head = struct.pack(">QI", time_us, len(record.stream))
        parts += [head, struct.pack(">I", zlib.crc32(head)), record.stream]
    return b"".join(parts)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("offset", [-6, 3, 20], ids=["record", "header", "layer"])
def test_a_flipped_bit_costs_the_frames_up_to_the_next_still(drives, decode, tmp_path, version, offset):
    data = (drives[0] / "drive.rcs").read_bytes()
    data = bytearray(as_version_1(data) if version == 1 else data)
    data[data.index(list(recording.Reader(bytes(data)))[7].stream) + offset] ^= 1
    (tmp_path / "a.rcs").write_bytes(data)
    [outcome] = decode(tmp_path / "a.rcs", tmp_path, "pictures")
    assert "frames 8-10 lost" in outcome.error
    assert names(tmp_path / "a") == [*range(1, 8), *range(11, 16)]
    decode(drives[0] / "drive.rcs", tmp_path, "pictures")
    assert (read_picture(tmp_path / "a/000015.png") == read_picture(tmp_path / "drive/000015.png")).all()


def test_a_cut_between_two_records_is_no_whole_file(drives, decode, tmp_path):
    data = (drives[0] / "drive.rcs").read_bytes()
    last = list(recording.Reader(data))[8].stream
    (tmp_path / "a.rcs").write_bytes(data[: data.index(last) + len(last)])
    [outcome] = decode(tmp_path / "a.rcs", tmp_path)
    assert "frames 10-15 lost" in outcome.error and len(read(outcome.output)[0]) == 9


@pytest.mark.parametrize(("number", "time_us"), [(1, 2**64 - 1), (4, 2**63), (15, 10**13), (9, 0)])
def test_an_absurd_time_is_named_and_replaced(drives, decode, tmp_path, number, time_us):
    (tmp_path / "a.rcs").write_bytes(as_version_1((drives[0] / "drive.rcs").read_bytes(), {number: time_us}))
    [outcome] = decode(tmp_path / "a.rcs", tmp_path)
    assert f"the time of frame {number} is absurd" in outcome.error
    assert [frame.time_s * FPS for frame in read(outcome.output)[0]] == pytest.approx(range(15), abs=0.1)


@pytest.mark.parametrize("video_as", ["mp4", "pictures", "mcap"])
def test_a_video_of_another_model_is_named_and_writes_nothing(decode, tmp_path, video_as):
    with (tmp_path / "a.rcs").open("wb") as file:
        recording.Writer(file).write(0, write_stream(Header("abcdef", 64, 64), [b"\0\0"]))
    [outcome] = decode(tmp_path / "a.rcs", tmp_path / "out", video_as)
    assert "abcdef" in outcome.error and outcome.output is None and not contents(tmp_path / "out")


def test_a_video_file_of_the_release_opens_whole(decode, tmp_path):
    [outcome] = decode(RELEASED, tmp_path, "pictures")
    decoded = np.vstack([read_picture(path) for path in sorted(outcome.output.iterdir())])
    assert outcome.error is None and cv2.PSNR(decoded, read_picture(RELEASED.with_suffix(".png"))) > 40


def test_a_video_has_the_size_of_its_largest_frame(encode, decode, tmp_path):
    parts = [write(tmp_path / "part.ts", [scene(0, size)] * 2).read_bytes() for size in ((64, 64), (160, 96))]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    [outcome] = decode(encode(tmp_path / "a.ts", tmp_path)[0].output, tmp_path)
    first, _, _, last = (frame.rgb for frame in read(outcome.output)[0])
    assert first.shape == last.shape == (96, 160, 3)
    assert first[:, :24].max() < 16 < first[:, 40:120].max(2).min()
