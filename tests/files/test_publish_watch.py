"""`roadcast publish` and `roadcast watch`, against a real sender and receiver."""

import base64
import json
import subprocess
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import count, islice
from types import SimpleNamespace

import cv2
import grpc
import numpy as np
import pytest

from roadcast.client import Calibration, Client, OverLimit, Pose
from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.codec import recording
from roadcast.files.playback import Playback
from roadcast.files.publishing import Publisher
from roadcast.media.live_output import LiveOutput
from roadcast.media.pictures import write_picture
from roadcast.media.reading import SourceOptions
from roadcast.media.sources import frames
from tests.files.programs import ffmpeg, free_port, mediamtx, needs, running
from tests.media.bags import START_NS, STEP_NS, write_bag
from tests.media.clips import read, write
from tests.perception.tiny_detector import write_tiny_detector
from tests.services.rig import COMMAND, ROOMY_MS, Child, picture, run

FREE = ("--listen", "127.0.0.1:0", "--http", "none")
LENS = Calibration(160, 96, 200, 200, 80, 48, frame_id="front")


class Busy:
    """A sender that refuses its second frame."""

    def __init__(self):
        self.calls = []

    def publish(self, _, **arguments):
        self.calls.append(arguments)
        if len(self.calls) == 2:
            raise OverLimit("too many frames at once", grpc.StatusCode.RESOURCE_EXHAUSTED)


def publisher(source, loop=False):
    return Publisher(str(source), SourceOptions(), 100, loop, None, print)


@pytest.mark.parametrize("name", ["a.mp4", "a.png"])
def test_a_loop_skips_the_frame_that_a_busy_sender_refuses(tmp_path, name):
    write(tmp_path / "a.mp4", 3)
    write_picture(tmp_path / "a.png", picture())
    looping, sender = publisher(tmp_path / name, loop=True), Busy()
    assert len(list(islice(looping.publish(sender, {}), 5))) == 5
    assert (len(sender.calls), looping.skipped, looping.failed) == (6, ["too many frames at once"], False)


def test_a_frame_that_can_never_be_sent_ends_even_a_loop(tmp_path):
    write_picture(tmp_path / "a.bmp", np.zeros((MAX_FRAME_PIXELS // 8192 + 1, 8192, 3), np.uint8))
    with Client(f"127.0.0.1:{free_port()}") as client, pytest.raises(OverLimit, match="pixels"):
        next(publisher(tmp_path / "a.bmp", loop=True).publish(client, {}))


def test_frames_of_a_file_are_stamped_as_they_play(tmp_path):
    sender, before_ns = Busy(), time.time_ns()
    list(islice(publisher(write(tmp_path / "a.mp4", 3), loop=True).publish(sender, {}), 3))
    stamps = [before_ns, *(call["captured_at_ns"] for call in sender.calls), time.time_ns()]
    assert stamps == sorted(stamps) and all(call["age_ms"] >= 0 for call in sender.calls)


@pytest.fixture(scope="module")
def link(tmp_path_factory):
    detector = write_tiny_detector(tmp_path_factory.mktemp("detector") / "tiny.onnx")
    with Child("sender", *FREE, "--deadline-ms", ROOMY_MS) as sender:
        address = sender.wait_for("ready")["listen"]
        with Child("receiver", *FREE, "--sender", address, "--detector", detector) as receiver:
            watched = receiver.wait_for("ready")["listen"]
            sender.wait_for("receiver joined")
            yield SimpleNamespace(sender=address, receiver=watched)


@contextmanager
def camera(link, stream):
    """Publishes a slowly moving scene until the scope ends. Each frame's metadata is its number."""
    done = threading.Event()

    def publish():
        with Client(link.sender, timeout_s=120) as client:
            for index in count():
                said = {"metadata": b"%d" % index, "pose": Pose(x=index, frame_id="map"), "calibration": LENS}
                client.publish(np.roll(picture(), index, 1), stream=stream, depth=4, **said)
                if done.wait(0.05):
                    return

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def watch(link, stream, *words):
    return [*COMMAND, "watch", "--receiver", link.receiver, "--stream", stream, *map(str, words)]


@contextmanager
def replayed(link, stream, source, *words, **options):
    """The pictures at the receiver while `roadcast publish` plays the source."""
    command = [*COMMAND, "publish", source, "--sender", link.sender, "--stream", stream, "--quiet", *words]
    with (
        Client(link.receiver) as client,
        closing(client.watch(stream)) as pictures,
        running(command, **options),
    ):
        yield pictures


@pytest.mark.slow
def test_a_watch_waits_for_its_receiver_only_when_told(link):
    address = f"127.0.0.1:{free_port()}"
    words = "watch", "--receiver", address, "--stream", "early", "--frames", "1"
    assert "nothing is listening" in run(*words).stderr
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with camera(link, "early"), running([*COMMAND, *words, "--wait"], **pipes) as watcher:
        assert watcher.stderr.readline().startswith(f"waiting: cannot reach {address}")
        with Child("receiver", *FREE, "--listen", address, "--sender", link.sender, "--detector", "none"):
            assert watcher.stdout.readline().startswith("early frame")


@pytest.mark.slow
def test_lines_name_the_sender_only_where_there_are_several(link):
    def first_word(*words):
        return subprocess.check_output(watch(link, "named", "--frames", 1, *words), text=True).split()[0]

    other = f"127.0.0.1:{free_port()}"
    with camera(link, "named"), Client(link.receiver) as client:
        assert first_word() == first_word("--receiver", link.sender) == "named"
        client.add_sender(other)
        try:
            assert first_word() == f"{link.sender}/named"
        finally:
            client.drop_sender(other)


@pytest.mark.slow
def test_a_recording_survives_a_kill_and_is_played_again(link, codec, tmp_path):
    path = tmp_path / "drives/a.rcs"
    with (
        camera(link, "killed"),
        running(watch(link, "killed", "-o", path, "--json"), stdout=subprocess.PIPE) as watcher,
    ):
        lines = [json.loads(line) for line in islice(watcher.stdout, 12)]
    with Playback(path, codec) as playback:
        stored = list(playback.frames(playback.cameras[0]))[:12]
        assert playback.damage is None and "not closed" in playback.note
    assert path.stat().st_size < 2000 * len(list(recording.Reader(path.read_bytes())))
    assert any(frame.info.predicted for frame in stored) and any(line["detections"] for line in lines)
    for line, frame in zip(lines, stored, strict=True):
        index = int(base64.b64decode(line["metadata"]))
        assert (frame.info.captured_at_ns, int(frame.info.metadata)) == (line["captured_at_ns"], index)
        assert (frame.info.pose.x, Calibration.of(frame.info.calibration)) == (index, LENS)
        assert [each.label for each in frame.info.detections.found] == [
            each["label"] for each in line["detections"]
        ]
        assert cv2.PSNR(frame.rgb, np.roll(picture(), index, 1)) > 24

    before = path.read_bytes()
    again = subprocess.run(watch(link, "killed", "-o", path), capture_output=True, text=True)
    assert again.returncode == 1 and "--overwrite" in again.stderr and path.read_bytes() == before
    assert run("decode", path, "-o", tmp_path).returncode == 0 and len(read(tmp_path / "a.mp4")[0]) >= 12

    originals = {frame.info.metadata: frame.info for frame in stored}
    with replayed(link, "replay", path, "--loop") as pictures:
        shown = next(each for each in pictures if each.metadata in originals)
    assert shown.on_time and shown.captured_at_ns == originals[shown.metadata].captured_at_ns
    assert (shown.pose.x, shown.calibration) == (int(shown.metadata), LENS)


@pytest.mark.slow
def test_a_bag_is_published_with_its_stamps_and_a_second_publisher_is_refused(link, tmp_path):
    bag = write_bag(tmp_path / "bag")
    with replayed(link, "main", bag, "--loop") as pictures:
        shown = next(pictures)
        second = run("publish", bag, "--loop", "--sender", link.sender)
    assert shown.on_time and shown.captured_at_ns in range(START_NS, START_NS + 4 * STEP_NS, STEP_NS)
    assert (shown.calibration.fy, shown.calibration.frame_id) == (510, "front_optical")
    assert second.returncode == 1 and "main" in second.stderr and second.stderr.count("\n") == 1


@pytest.mark.slow
@needs("ffmpeg")
def test_from_ffmpeg_through_the_link_to_ffmpeg(link, tmp_path):
    source = ffmpeg("-re", "-f", "lavfi", "-i", "color=0xC83C14:160x96:25", "-f", "mpegts", "-")
    publish = [*COMMAND, "publish", "-", "--sender", link.sender, "--stream", "piped", "--quiet"]
    with (
        running(source, stdout=subprocess.PIPE) as producer,
        running(publish, stdin=producer.stdout),
        running(watch(link, "piped", "-o", "-"), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watcher,
    ):
        subprocess.run(
            ffmpeg("-i", "-", "-frames:v", 3, tmp_path / "%d.png"), stdin=watcher.stdout, check=True
        )
        watcher.stdout.close()
        assert b"rror" not in watcher.stderr.read() and watcher.wait() == 0
    np.testing.assert_allclose(
        [frame.rgb[40, 80] for frame in read(tmp_path)[0]], [(200, 60, 20)] * 3, atol=12
    )


@pytest.mark.slow
def test_sigterm_closes_a_recording(link, tmp_path):
    with (
        camera(link, "ended"),
        running(watch(link, "ended", "-o", tmp_path / "a.rcs"), stdout=subprocess.PIPE) as watcher,
    ):
        watcher.stdout.readline()
        watcher.terminate()
        assert watcher.wait() == 0
    reader = recording.Reader((tmp_path / "a.rcs").read_bytes())
    assert list(reader) and not (reader.unfinished or reader.faults)


@pytest.mark.slow
def test_watch_writes_a_video_file(link, tmp_path):
    with camera(link, "filed"):
        subprocess.run(watch(link, "filed", "-o", tmp_path / "a.mp4", "--frames", 5), check=True)
    played, faults = read(tmp_path / "a.mp4")
    assert ([frame.rgb.shape for frame in played], faults) == ([(96, 160, 3)] * 5, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"), [("a.mp4", []), ("a.mkv", ["--overwrite"]), ("a.rcs", ["--overwrite"])]
)
def test_of_two_watchers_with_one_file_one_records_and_the_other_fails(link, tmp_path, name, words):
    command = watch(link, name, "-o", tmp_path / name, *words)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(command, **pipes) as first, running(command, **pipes) as second, camera(link, name):
        lines = {each: each.stdout.readline() for each in (first, second)}
        loser, winner = sorted(lines, key=lines.get)
        assert loser.wait() == 1 and "is being written by another process" in loser.stderr.read()
        winner.terminate()
        printed = 1 + len(winner.stdout.readlines())
        assert winner.wait() == 0
    stored = recording.Reader((tmp_path / name).read_bytes()) if name == "a.rcs" else read(tmp_path / name)[0]
    assert len(list(stored)) >= printed


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".ts"])
def test_a_video_file_plays_while_it_is_being_written(tmp_path, suffix):
    with closing(LiveOutput(str(tmp_path / f"a{suffix}"))) as output:
        for index in range(20):
            output.write(picture(width=159), 7 + index / 8)
        played, _ = read(tmp_path / f"a{suffix}")
    assert len(played) >= 17 and played[16].time_s == pytest.approx(2, abs=1e-3)
    assert cv2.PSNR(played[-1].rgb[:, :159], picture(width=159)) > 28


@pytest.mark.slow
@needs("ffmpeg", "mediamtx")
def test_watch_serves_rtsp_through_a_restart_of_the_server(link, tmp_path):
    port = free_port()
    address = f"rtsp://127.0.0.1:{port}/road"
    refused = subprocess.run(watch(link, "", "-o", "rtp://127.0.0.1"), capture_output=True, text=True)
    assert refused.returncode == 1 and "rtp is none of rtsp" in refused.stderr
    with ExitStack() as stack:
        stack.enter_context(camera(link, "served"))
        watcher = None
        for attempt in range(2):
            with mediamtx(tmp_path, port):
                watcher = watcher or stack.enter_context(running(watch(link, "served", "-o", address)))
                shot = tmp_path / f"{attempt}.png"
                while subprocess.run(
                    ffmpeg(
                        "-rtsp_transport", "tcp", "-analyzeduration", 1, "-i", address, "-frames:v", 1, shot
                    )
                ).returncode:
                    assert watcher.poll() is None
                    time.sleep(0.3)
                for rgb in (read(shot)[0][0].rgb, next(frames(address)).rgb):
                    np.testing.assert_allclose(rgb.mean((0, 1)), picture().mean((0, 1)), atol=8)


def test_a_server_that_refuses_is_an_error_without_the_password():
    output = LiveOutput(f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/road")
    with pytest.raises(ValueError, match=r"cannot write rtsp://127.*refused") as caught:
        output.write(picture(), 0)
    assert "hunter2" not in str(caught.value)
