import contextlib
import io
import itertools
import socket
import threading
import time

import av
import numpy as np
import pytest

from roadcast.media.live import shown
from roadcast.media.pictures import write_picture
from roadcast.media.sources import frames
from roadcast.media.video import VideoWriter


def flat(colour, width=64):
    return np.full((48, width, 3), colour, np.uint8)


def write_clip(path, count, fps=10, width=64):
    with VideoWriter(path, fps) as writer:
        for index in range(count):
            writer.write(flat(index * 4, width))
    return str(path)


def encoded(frame, *, rotation=0, **tags):
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        stream = container.add_stream("libx264", 10, {"qp": "0"}, width=frame.width, height=frame.height)
        stream.set_display_rotation(rotation)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux(stream.encode(frame) + stream.encode())
    return buffer.getvalue()


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_tagged_clip_comes_upright(tmp_path, degrees):
    upright = flat(0)
    upright[:16, :16] = 255
    stored = av.VideoFrame.from_ndarray(np.rot90(upright, -degrees // 90).copy(), format="rgb24")
    (tmp_path / "a.mp4").write_bytes(encoded(stored, rotation=degrees))
    [frame] = frames(str(tmp_path / "a.mp4"))
    np.testing.assert_allclose(frame.rgb, upright, atol=3)


@pytest.mark.parametrize(("colorspace", "kr", "kb"), [(6, 0.299, 0.114), (1, 0.2126, 0.0722)])
@pytest.mark.parametrize(("color_range", "black", "luma", "chroma"), [(1, 16, 219, 224), (2, 0, 255, 255)])
def test_colour_matrix_and_range(tmp_path, colorspace, kr, kb, color_range, black, luma, chroma):
    r, g, b = 0.9, 0.6, 0.1
    y = kr * r + (1 - kr - kb) * g + kb * b
    planes = np.empty((72, 64), np.uint8)
    planes[:48] = round(black + luma * y)
    planes[48:60] = round(128 + chroma * (b - y) / (2 - 2 * kb))
    planes[60:] = round(128 + chroma * (r - y) / (2 - 2 * kr))
    stored = av.VideoFrame.from_ndarray(planes, format="yuv420p")
    (tmp_path / "a.mp4").write_bytes(encoded(stored, colorspace=colorspace, color_range=color_range))
    [frame] = frames(str(tmp_path / "a.mp4"))
    np.testing.assert_allclose(frame.rgb[8, 8], np.array([r, g, b]) * 255, atol=3)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
def test_timestamps_colours_and_odd_sizes_survive_writing(tmp_path, name):
    times_s = [0, 0.04, 0.5, 0.6]
    with VideoWriter(tmp_path / name) as writer:
        for time_s in times_s:
            writer.write(flat((200, 60, 20), width=63), time_s)
    read = list(frames(str(tmp_path / name)))
    assert [frame.time_s for frame in read] == pytest.approx(times_s, abs=1e-3)
    np.testing.assert_allclose(read[-1].rgb, flat((200, 60, 20), width=63), atol=3)


def test_thinning_and_looping(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", 10, fps=25)
    read = list(itertools.islice(frames(clip, fps=10, loop=True), 6))
    assert [frame.name for frame in read] == [f"a-{index:06d}" for index in (0, 3, 5, 8, 0, 3)]
    assert read[4].time_s == pytest.approx(0.4)


def test_pacing_never_runs_early(tmp_path):
    clip = write_clip(tmp_path / "a.ts", 3)
    start_s = time.monotonic()
    for frame in frames(clip, paced=True):
        assert time.monotonic() - start_s >= frame.time_s
    assert frame.time_s == pytest.approx(0.2)


def test_a_slow_consumer_gets_the_newest_frame(tmp_path):
    source = frames(write_clip(tmp_path / "a.mp4", 30, fps=30), paced=True, loop=True)
    first = next(source)
    time.sleep(0.4)
    assert next(source).time_s - first.time_s > 0.35


def test_bad_files_in_a_folder_are_named_once_and_passed_over(tmp_path):
    write_clip(tmp_path / "b.mp4", 2)
    whole = (tmp_path / "b.mp4").read_bytes()
    (tmp_path / "a-half.mp4").write_bytes(whole[: len(whole) // 2])
    write_picture(tmp_path / "c.png", flat(9))
    (tmp_path / "d.txt").write_text("notes")
    (tmp_path / "e.jpg").write_text("no picture")
    skipped = []
    read = itertools.islice(frames(str(tmp_path), loop=True, on_skip=skipped.append), 7)
    assert [frame.name for frame in read] == ["b-000000", "b-000001", "c"] * 2 + ["b-000000"]
    for message, name in zip(skipped, ["a-half.mp4", "d.txt", "e.jpg"], strict=True):
        assert name in message
    with pytest.raises(ValueError, match="a-half"):
        next(frames(str(tmp_path)))


def test_looping_over_nothing_readable_ends(tmp_path):
    (tmp_path / "a.jpg").touch()
    with pytest.raises(ValueError, match="none of the files"):
        list(frames(str(tmp_path), loop=True, on_skip=print))


def test_a_stream_that_falls_silent_returns_at_another_size(tmp_path, caplog):
    for width in (64, 96):
        write_clip(tmp_path / f"{width}.ts", 60, width=width)
    second_size, done = threading.Event(), threading.Event()

    def serve(server):
        held = []
        while not done.is_set():
            with contextlib.suppress(OSError):
                held.append(server.accept()[0])
                held[-1].sendall((tmp_path / ("96.ts" if second_size.is_set() else "64.ts")).read_bytes() * 4)
        for connection in held:
            connection.close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(0.1)
        thread = threading.Thread(target=serve, args=[server])
        thread.start()
        try:
            source = frames(f"tcp://admin:hunter2@127.0.0.1:{server.getsockname()[1]}", timeout_s=2)
            assert next(source).rgb.shape == (48, 64, 3)
            second_size.set()
            assert any(frame.rgb.shape == (48, 96, 3) for frame in source)
        finally:
            done.set()
            thread.join()
        source.close()
    assert "reconnecting" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_refused_address_is_an_error_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ValueError, match=r"rtsp://127\.0\.0\.1.*refused") as caught:
            next(frames(f"rtsp://admin:hunter2@127.0.0.1:{closed.getsockname()[1]}/front"))
    assert "hunter2" not in str(caught.value)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hun/ter@2@camera/front",
        "http://camera/video?user=a&password=hunter",
        "http://camera/video?password=hun@ter",
        "rtsp://camera/user=admin&password=hunter&channel=1",
    ],
)
def test_no_form_of_password_is_shown(url):
    assert "hun" not in shown(url)
    assert "ter" not in shown(url)
