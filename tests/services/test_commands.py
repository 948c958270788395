"""The commands, each run as a user would run it."""

import json
import shlex
import signal
import socket
import subprocess
import time

import psutil
import pytest

from roadcast.client import Client
from roadcast.media.pictures import read_picture, write_picture
from tests.services.rig import COMMAND, PATIENCE_S, Child, picture, run

FREE = ("--listen", "127.0.0.1:0")


def one_line_error(result):
    assert result.returncode == 1 and not result.stdout
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


@pytest.mark.slow
def test_publish_to_watch_over_tls_and_then_sigterm(tmp_path, detector_file):
    certs, frames, saved = tmp_path / "certs", tmp_path / "frames", tmp_path / "saved"
    assert run("certs", certs).returncode == 0
    frames.mkdir()
    write_picture(frames / "première image.png", picture())
    (frames / "broken.jpg").write_bytes(b"no picture")
    env = {
        "ROADCAST_CA": str(certs / "ca.pem"),
        "ROADCAST_TLS_CERT": str(certs / "server.pem"),
        "ROADCAST_TLS_KEY": str(certs / "server.key"),
        "ROADCAST_TOKENS": str(certs / "tokens.toml"),
        "ROADCAST_DETECTOR": str(detector_file),
        "ROADCAST_LOG_LEVEL": "debug",
    }
    with Child("sender", *FREE, "--deadline-ms", 30_000, **env) as sender:
        ready = sender.wait_for("ready")
        assert (ready["provider"], ready["tls"]) == ("cpu", True) and ready["http"].startswith("127.0.0.1:")
        env["ROADCAST_SENDER"] = ready["listen"]
        with Child(
            "receiver", *FREE, "--name", "car", "--token-file", certs / "receiver.token", **env
        ) as receiver:
            address = receiver.wait_for("ready")["listen"]
            sender.wait_for("receiver joined")
            assert "role publisher" in one_line_error(
                run("publish", frames / "première image.png", "--token-file", certs / "receiver.token", **env)
            )
            env["ROADCAST_TOKEN"] = (certs / "publisher.token").read_text()
            once = run("publish", frames, "--json", "--depth", 2, **env)
            assert once.returncode == 1 and "broken.jpg" in once.stderr
            assert json.loads(once.stdout)["frames_published"] == 1

            camera = [
                *COMMAND,
                "publish",
                frames,
                "--loop",
                "--fps",
                "4",
                "--stream",
                "../up",
                "--sender",
                ready["listen"],
            ]
            camera += ["--ca", certs / "ca.pem", "--token-file", certs / "publisher.token"]
            with subprocess.Popen(camera, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as looping:
                try:
                    viewer = ("--receiver", address, "--token-file", certs / "viewer.token")
                    watched = run("watch", *viewer, "--frames", 2, "--json", "-o", saved, **env)
                finally:
                    looping.terminate()
            lines = [json.loads(line) for line in watched.stdout.splitlines()]
            assert [(line["stream"], line["on_time"]) for line in lines] == [("../up", True)] * 2
            assert [read_picture(file).shape for file in saved.glob("*.png")] == [picture().shape] * 2

            for child in (sender, receiver):
                loaded = " ".join(each.path for each in psutil.Process(child.process.pid).memory_maps())
                assert "onnxruntime" in loaded and "torch" not in loaded and "libGL" not in loaded
            assert (receiver.stop(), sender.stop()) == (0, 0)
    for child in (sender, receiver):
        events = [json.loads(line) for line in child.log]
        assert events[-1]["event"] == "stopped" and not any(each["level"] == "error" for each in events)
        assert not any(file.read_text() in "".join(child.log) for file in certs.glob("*.token"))


@pytest.mark.slow
def test_a_stopped_receiver_is_dropped_and_comes_back():
    with Child("sender", *FREE) as sender:
        address = sender.wait_for("ready")["listen"]
        assert "in use" in one_line_error(run("sender", "--listen", address, "--http", "none"))
        with Child(
            "receiver", *FREE, "--sender", address, "--sinr", "-1", ROADCAST_DETECTOR="none"
        ) as receiver:
            sender.wait_for("receiver joined")
            with Client(address, timeout_s=PATIENCE_S) as client:
                receiver.process.send_signal(signal.SIGSTOP)
                assert "silent" in sender.wait_for("receiver left")["cause"]
                assert client.publish(picture()).receivers == 0
                receiver.process.send_signal(signal.SIGCONT)
                sender.wait_for("receiver joined")
                assert client.publish(picture()).group_sinr_db == -1
                receiver.process.kill()
                sender.wait_for("receiver left")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["receiver", *FREE], "--detector"),
        (["receiver", *FREE, "--sinr", "nan", "--detector", "none"], "sinr_db"),
        (["sender", *FREE, "--policy", "best"], "reliable"),
        (["sender", "--listen", "50051"], "HOST:PORT"),
        (["demo", "--source", "absent.mp4"], "absent.mp4"),
    ],
)
def test_bad_input_gets_one_line(arguments, words, tmp_path):
    assert words in one_line_error(run(*arguments, ROADCAST_CACHE=str(tmp_path), ROADCAST_DETECTOR=""))


def test_publishing_to_nobody_says_so(tmp_path):
    write_picture(tmp_path / "one.png", picture())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot reach {address}" in one_line_error(run("publish", tmp_path, "--sender", address))


@pytest.mark.slow
def test_the_demo_goes_on_without_a_network_and_says_what_is_missing(tmp_path):
    arguments = ("--receivers", 2, "--frames", 3, "--fps", 1, "--deadline-ms", 30_000, "--json")
    result = run("demo", *arguments, ROADCAST_CACHE=str(tmp_path), ROADCAST_DETECTOR="")
    summary = json.loads(result.stdout)
    assert result.returncode == 0 and summary["errors"] == []
    assert summary["frames_published"] == 3 and summary["detections"] == 0
    assert summary["on_time"] + summary["late"] + summary["dropped"] == 6
    assert summary["frames_decoded"] >= 2 and summary["mean_depth"] > 1
    assert [line.split(",")[0] for line in summary["missing"]] == ["No highway clip", "No detector"]
    simulated = run(*shlex.split(summary["simulate_command"])[1:], "--trials", 20)
    assert json.loads(simulated.stdout)["deadline_meet_ratio"] > 0.9


@pytest.mark.slow
def test_the_demo_finds_the_cars_of_a_real_clip(shared):
    source, detector = shared / "data/clips/highway-720p.mp4", shared / "models/yolov8n-384x640.onnx"
    arguments = ("--receivers", 1, "--frames", 3, "--deadline-ms", 30_000, "--json")
    summary = json.loads(run("demo", *arguments, "--source", source, "--detector", detector).stdout)
    assert summary["receivers"]["car-1"]["detections"]["car"] >= 2


@pytest.mark.slow
def test_a_killed_demo_leaves_no_services():
    command = [*COMMAND, "demo", "--receivers", "1", "--frames", "9999", "--fps", "1", "--detector", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            assert any("Sender at" in line for line in demo.stdout)
            children = psutil.Process(demo.pid).children()
        finally:
            demo.kill()
    assert len(children) == 2
    give_up_s = time.monotonic() + PATIENCE_S
    while any(map(_runs, children)):
        assert time.monotonic() < give_up_s
        time.sleep(0.1)


def _runs(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
