"""Cameras, network streams and pipes."""

import os
import re
import socket
import struct
import threading
import time
from contextlib import closing, contextmanager, suppress
from itertools import count, cycle

import av
import numpy as np
import pytest

from roadcast.media import live
from roadcast.media.live_output import LiveOutput
from roadcast.media.reading import SourceOptions
from roadcast.media.sources import frames
from tests.media.clips import FPS, packets, read, red_box, scene, write

needs_fifo = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")


def with_sound(path, video_frames, seconds):
    """The chunks of an MPEG-TS stream whose video ends before its sound does."""
    with av.open(
        str(path), "w", container_options={"max_interleave_delta": "1", "pes_payload_size": "0"}
    ) as container:
        video = container.add_stream("libx264", 10, {"tune": "zerolatency"}, width=96, height=64)
        sound = container.add_stream("mp2", 32_000, layout="mono")
        for index in range(10 * seconds):
            if index < video_frames:
                container.mux(video.encode(av.VideoFrame.from_ndarray(scene(index), format="rgb24")))
            samples = av.AudioFrame.from_ndarray(np.zeros((1, 3200), np.int16), format="s16", layout="mono")
            samples.sample_rate = 32_000
            container.mux(sound.encode(samples))
    data = path.read_bytes()
    return [data[start : start + 188 * 40] for start in range(0, len(data), 188 * 40)]


class Camera:
    """Serves `chunks` to each caller after a wait, a hundredth of a second apart."""

    def __init__(self, chunks, wait_s=0.0):
        self.server, self.finished = socket.create_server(("127.0.0.1", 0)), []
        self.address = f"tcp://127.0.0.1:{self.server.getsockname()[1]}"
        threading.Thread(target=self._serve, args=[chunks, wait_s], daemon=True).start()

    def _serve(self, chunks, wait_s):
        with suppress(OSError):
            while connection := self.server.accept()[0]:
                self.finished.append(False)
                with connection, suppress(OSError):
                    time.sleep(wait_s)
                    for chunk in chunks:
                        connection.sendall(chunk)
                        time.sleep(0.01)
                    self.finished[-1] = True

    def close(self):
        self.server.close()


def test_a_slow_first_answer_is_waited_for(tmp_path):
    with closing(Camera(with_sound(tmp_path / "a.ts", 30, 3), wait_s=0.6)) as camera:
        assert next(frames(camera.address, timeout_s=0.2)).rgb.shape == (64, 96, 3)


def test_video_that_stops_while_sound_goes_on_is_opened_afresh(tmp_path, caplog):
    chunks = with_sound(tmp_path / "a.ts", 20, 30)
    with closing(Camera(chunks + chunks[-20:] * 500)) as camera:
        next(frame for frame in frames(camera.address, timeout_s=0.5) if len(camera.finished) > 1)
    assert not camera.finished[0] and "reconnecting" in caplog.text


@pytest.mark.parametrize(
    ("source", "device"),
    [("2", "/dev/video2"), ("camera:104", "/dev/video104"), ("/dev/v4l/by-id/usb-Cam_A1-video-index0",) * 2],
)
def test_a_camera_is_asked_for_its_size_and_stamps_its_frames(tmp_path, monkeypatch, caplog, source, device):
    """A file stands in for the device, which no test machine has."""
    clip, asked = write(tmp_path / "a.avi", 3, "mjpeg", "yuvj420p"), []
    monkeypatch.setattr(live.sys, "platform", "linux")
    monkeypatch.setattr(live, "open_input", lambda *request: asked.append(request) or av.open(str(clip)))
    before_s = time.perf_counter()
    frame = next(frames(source, options=SourceOptions((1280, 720), "mjpeg", 30)))
    assert asked[0] == (
        device,
        "v4l2",
        {"video_size": "1280x720", "input_format": "mjpeg", "framerate": "30"},
    )
    assert before_s <= frame.captured_s <= time.perf_counter()
    assert "no size of 1280x720, and gives 96x64" in caplog.text


def test_a_size_is_refused_where_it_would_do_nothing(tmp_path):
    with pytest.raises(ValueError, match="for a camera or a pipe"):
        read(write(tmp_path / "a.mp4", 1), options=SourceOptions((64, 48)))


@contextmanager
def rtp_camera(video):
    """Sends each NAL unit in a packet of its own, as RFC 6184 allows. Gives the port that they go to."""
    with socket.socket(type=socket.SOCK_DGRAM) as free:
        free.bind(("127.0.0.1", 0))
        address = free.getsockname()
    done, numbers = threading.Event(), count()

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            for index, picture in enumerate(cycle(video)):
                for unit in (units := re.split(b"\0\0\0?\1", picture)[1:]):
                    kind = 96 | 128 * (unit is units[-1])
                    link.sendto(
                        struct.pack(">BBHII", 128, kind, next(numbers), index * 3000, 1) + unit, address
                    )
                if done.wait(1 / FPS):
                    return

    threading.Thread(target=send, daemon=True).start()
    try:
        yield address[1]
    finally:
        done.set()


@pytest.mark.parametrize("as_url", [False, True])
def test_plain_rtp_is_read_by_its_sdp_file(tmp_path, as_url):
    sdp = tmp_path / "drone link.sdp"
    with rtp_camera(packets(write(tmp_path / "a.h264", 5, options={"tune": "zerolatency"}))) as port:
        sdp.write_text(f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n")
        with closing(frames(sdp.as_uri() if as_url else str(sdp))) as played:
            assert red_box(next(played).rgb) == pytest.approx((24, 24), abs=1)


def test_an_sdp_file_that_is_missing_or_describes_nothing_is_named(tmp_path):
    (tmp_path / "notes.sdp").write_text("notes")
    for name in ("notes.sdp", "absent.sdp"):
        with pytest.raises(ValueError, match=f"cannot read .*{name}"):
            read(tmp_path / name)


@pytest.mark.parametrize(("query", "most"), [("", 1316), ("?ttl=1", 1316), ("?pkt_size=376", 376)])
def test_each_datagram_of_mpeg_ts_holds_whole_packets(query, most):
    with socket.socket(type=socket.SOCK_DGRAM) as player:
        player.bind(("127.0.0.1", 0))
        with closing(LiveOutput(f"udp://127.0.0.1:{player.getsockname()[1]}{query}")) as output:
            output.write(scene(0, (160, 96)), 0)
        player.settimeout(30)
        datagrams = [player.recv(2000) for _ in range(3)]
    assert max(map(len, datagrams)) == most and {byte for each in datagrams for byte in each[::188]} == {0x47}


def feed(path, chunks, step_s=0.0):
    def run():
        with suppress(BrokenPipeError), path.open("wb", buffering=0) as pipe:
            for chunk in chunks:
                pipe.write(chunk)
                time.sleep(step_s)

    os.mkfifo(path)
    threading.Thread(target=run, daemon=True).start()
    return path


@needs_fifo
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.ts", "libx264"), ("a.y4m", "wrapped_avframe"), ("a.nut", "rawvideo"), ("a.h264", "libx264")],
)
def test_a_file_that_is_poured_into_a_pipe_plays_by_its_timestamps(tmp_path, name, codec):
    data = write(tmp_path / name, 7, codec).read_bytes()
    start_s = time.monotonic()
    played, faults = read(feed(tmp_path / "pipe", [data]))
    assert time.monotonic() - start_s > 6 / FPS
    assert (played[-1].time_s, faults) == (pytest.approx(6 / FPS, abs=1e-3), [])


@needs_fifo
def test_motion_jpeg_in_a_pipe_starts_long_before_a_megabyte(tmp_path):
    stills, sent = packets(write(tmp_path / "a.avi", 10, "mjpeg", "yuvj420p")), []
    chunks = (sent.append(len(still)) or still for still in stills * 1000)
    with closing(frames(str(feed(tmp_path / "pipe", chunks, 0.02)))) as played:
        assert next(played).rgb.shape == (64, 96, 3) and sum(sent) < 2**19


@needs_fifo
def test_bare_pixels_in_a_pipe(tmp_path):
    data = scene(0)[..., ::-1].tobytes()
    played, _ = read(feed(tmp_path / "pipe", [data] * 2), options=SourceOptions((96, 64), "bgr24"))
    assert (played[-1].rgb == scene(0)).all()
    with pytest.raises(ValueError, match="Bare pixels need --size"):
        read(feed(tmp_path / "unsized", [bytes(len(data))] * 2))


@needs_fifo
def test_what_a_live_writer_piled_up_at_the_start_is_not_played(tmp_path):
    """Three seconds are waiting, and then frames come no faster than they play."""
    frame = b"FRAME\n" + bytes(16 * 16 * 3 // 2)
    chunks = [b"YUV4MPEG2 W16 H16 F10:1\n" + frame * 30, *[frame] * 100]
    with closing(frames(str(feed(tmp_path / "pipe", chunks, 0.1)))) as played:
        assert next(played).time_s > 3
