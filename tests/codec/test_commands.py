import json
import os
import signal
import subprocess
import sys
import time

import cv2
import pytest

from roadcast.codec import read_stream, recording
from roadcast.demo.scene import draw_road
from roadcast.media.pictures import picture_bytes, read_picture, write_picture
from roadcast.media.sources import frames
from roadcast.media.video import VideoWriter


def roadcast(*words):
    command = [sys.executable, "-m", "roadcast.cli", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def folder(tmp_path, road):
    (tmp_path / "in").mkdir()
    write_picture(tmp_path / "in/Café 1.PNG", road[300:500, 400:800])
    return tmp_path / "in"


def test_a_folder_goes_there_and_back_past_its_bad_file(folder, tmp_path, codec):
    (folder / "notes.txt").write_text("not a picture")
    encoded = roadcast("encode", folder, "-o", folder / "coded", "--depth", 3, "--box", "0,0,99,99")
    assert encoded.returncode == 1 and encoded.stderr.count("\n") == 1 and "notes.txt" in encoded.stderr
    data = (folder / "coded/Café 1.rcs").read_bytes()
    assert data == codec.encode(read_picture(folder / "Café 1.PNG"), 3, focus=[[0, 0, 99, 99]])

    (folder / "coded/cut.rcs").write_bytes(data[: read_stream(data).layer_ends[0] + 5])
    (folder / "coded/flipped.rcs").write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
    decoded = roadcast("decode", folder / "coded", "-o", tmp_path / "out", "--json")
    assert [file["depth"] for file in json.loads(decoded.stdout)["files"]] == [3, 1, 0]
    assert decoded.returncode == 1 and "flipped.rcs: layer 3 is damaged" in decoded.stderr
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["Café 1.png", "cut.png"]
    assert (read_picture(tmp_path / "out/Café 1.png") == codec.decode(data)).all()


@pytest.mark.slow
def test_two_inputs_with_one_stem_are_refused(folder, tmp_path, road):
    write_picture(folder / "café 1.jpg", road)
    result = roadcast("encode", folder, "-o", tmp_path / "out")
    assert result.returncode == 1 and "same stem" in result.stderr and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_decoding_beside_the_original_leaves_it_alone(folder, codec, road):
    write_picture(folder / "road.png", road)
    (folder / "road.rcs").write_bytes(codec.encode(road, 1))
    result = roadcast("decode", folder / "road.rcs", "-o", folder)
    assert result.returncode == 1 and "--overwrite" in result.stderr
    assert (read_picture(folder / "road.png") == road).all()


def test_a_video_becomes_one_file_and_a_video_again(tmp_path):
    pictures = [
        cv2.resize(draw_road(index / 20), (320, 180), interpolation=cv2.INTER_AREA) for index in range(6)
    ]
    with VideoWriter(tmp_path / "drive.mp4", 20) as writer:
        for rgb in pictures:
            writer.write(rgb)
    assert roadcast("encode", tmp_path / "drive.mp4", "-o", tmp_path, "--depth", 8).returncode == 0
    assert roadcast("decode", tmp_path / "drive.rcs", "-o", tmp_path / "out").returncode == 0
    decoded = list(frames(str(tmp_path / "out/drive.mp4")))
    assert [round(frame.time_s * 20, 2) for frame in decoded] == list(range(6))
    assert min(cv2.PSNR(frame.rgb, rgb) for frame, rgb in zip(decoded, pictures, strict=True)) > 27

    (tmp_path / "cut.rcs").write_bytes((tmp_path / "drive.rcs").read_bytes()[:-3])
    result = roadcast("decode", tmp_path / "cut.rcs", "-o", tmp_path, "--pictures")
    assert result.returncode == 1 and "cut short at frame 6 of 6; frame 6 lost" in result.stderr
    assert len(list((tmp_path / "cut").iterdir())) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals, and names that are not UTF-8")
@pytest.mark.slow
def test_a_name_that_is_not_utf8_stops_nothing(folder, tmp_path):
    (folder / os.fsdecode(b"\xc0vant.png")).write_bytes((folder / "Café 1.PNG").read_bytes())
    result = roadcast("encode", folder, "-o", tmp_path / "out", "--depth", 1)
    assert (result.returncode, result.stdout.count("\n"), len([*tmp_path.glob("out/*")])) == (0, 2, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs signals")
@pytest.mark.parametrize(("command", "number"), [("encode", signal.SIGINT), ("decode", signal.SIGTERM)])
def test_a_signal_ends_the_work_and_leaves_the_folder_as_it_was(tmp_path, codec, road, command, number):
    """The inputs would take minutes."""
    source, out = tmp_path / ("drive.mjpeg" if command == "encode" else "drive.rcs"), tmp_path / "out"
    if command == "encode":
        source.write_bytes(picture_bytes(road[:64, :64], "jpeg") * 50_000)
    else:
        with source.open("wb") as file:
            writer, stills = recording.Writer(file), [codec.encode(road[shift:], 1) for shift in (0, 2)]
            for index in range(20_000):
                writer.write(index / 10, stills[index % 2])
    out.mkdir()
    kept = {out / "drive.rcs": b"a recording", out / "drive.mp4": b"a video"}
    for path, data in kept.items():
        path.write_bytes(data)
    with subprocess.Popen(
        [sys.executable, "-m", "roadcast.cli", command, source, "-o", out, "--overwrite"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as child:
        while child.poll() is None and not any(path.is_file() for path in out.glob(".draft-*/*/*")):
            time.sleep(0.02)
        child.send_signal(number)
        assert (child.wait(), child.stderr.read()) == (-number, b"")
    assert {path: path.read_bytes() for path in out.iterdir()} == kept
