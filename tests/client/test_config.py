"""One TOML file for a vehicle's commands."""

import re
from pathlib import Path

import pytest
import typer

from roadcast.cli.main import app
from tests.test_docs import blocks

VEHICLE = """
ca = "certs/ca.pem"
log_json = true

[sender]
listen = "0.0.0.0:6001"

[receiver]
listen = "127.0.0.1:6002"

[camera.front]
topic = "/front/image_raw"
mount = [1.5, 0, 1.25, 0, 0, 0]
fps = 20

[camera.rear]
topic = "/rear/image_raw"
use-sim-time = true
"""


@pytest.fixture
def parsed(tmp_path):
    """The values that a command would be run with."""

    def parse(text, *words):
        (tmp_path / "vehicle.toml").write_text(text, "utf-8-sig")
        command = typer.main.get_command(app)
        context, words = typer.Context(command), list(words)
        while hasattr(command := command.commands[name := words.pop(0)], "commands"):
            context = typer.Context(command, context, name)
        return command.make_context(name, [*words, f"--config={tmp_path}/vehicle.toml"], context).params

    return parse


def test_each_command_reads_its_own_table_and_the_shared_settings(parsed, tmp_path):
    front = parsed(VEHICLE, "ros", "publish", "--stream=front")
    assert (front["topic"], front["fps"], front["mount"]) == ("/front/image_raw", 20, "1.5,0,1.25,0,0,0")
    assert (front["sender"], Path(front["ca"])) == ("127.0.0.1:6001", tmp_path / "certs/ca.pem")
    rear = parsed(VEHICLE, "ros", "publish", "--stream", "rear")
    assert (rear["topic"], rear["fps"], rear["use_sim_time"]) == ("/rear/image_raw", 10, True)
    assert parsed(VEHICLE, "ros", "watch")["receiver"] == "127.0.0.1:6002"
    page = parsed(VEHICLE, "page")
    assert (list(page["receiver"]), page["log_json"]) == (["127.0.0.1:6002"], True)


def test_a_lone_camera_needs_no_stream(parsed):
    values = parsed('[camera.left]\ntopic = "/left"', "ros", "publish")
    assert (values["stream"], values["topic"]) == ("left", "/left")


def test_the_command_line_outranks_the_environment_and_that_the_file(parsed, monkeypatch):
    front = (VEHICLE, "ros", "publish", "--stream=front")
    monkeypatch.setenv("ROADCAST_FPS", "5")
    assert parsed(*front)["fps"] == 5
    monkeypatch.setenv("ROADCAST_ROS_PUBLISH_FPS", "6")
    assert parsed(*front)["fps"] == 6
    assert parsed(*front, "--fps=7")["fps"] == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VEHICLE, "one of its cameras: front, rear"),
        (
            "[camera.a]\ntopic = '/a'\ndeadline = 50",
            r"deadline is no setting .* \[camera.a\]; is it deadline-ms",
        ),
        ("[sendr]\n[camera.a]\ntopic = '/a'", "is it sender"),
        ("listen = '127.0.0.1:1'", "listen is no setting .* above the tables"),
        ("sender = '127.0.0.1:1'", r"headed \[sender\]"),
        ("[camera]\ntopic = '/a'", r"\[camera.NAME\]"),
        ("[camera.a\n", "line 1"),
    ],
)
def test_a_mistake_is_named(parsed, text, cause):
    with pytest.raises(ValueError, match=rf"vehicle\.toml.*{cause}"):
        parsed(text, "ros", "publish")


def test_a_value_is_checked_as_on_the_command_line(parsed):
    with pytest.raises(typer.BadParameter, match="integer"):
        parsed("[camera.a]\ntopic = '/a'\ndepth = 1.5", "ros", "publish")


def test_the_documented_files_serve_their_commands(parsed, tmp_path, monkeypatch):
    def documented(page):
        [text] = blocks(page, "toml")
        lines = re.findall(
            r"^roadcast (.*?) --config vehicle.toml([^&\n]*)", "".join(blocks(page, "sh")), re.M
        )
        return text, ["".join(line).split() for line in lines]

    cameras, commands = documented("docs/reference/configuration.md")
    front, rear = (parsed(cameras, *words) for words in commands)
    assert (front["pose"], rear["source"], rear["fps"]) == ("/localization/pose", "/dev/video0", 5)

    text, commands = documented("docs/guides/fleet.md")
    sender, receiver, camera, _ = (parsed(text, *words) for words in commands)
    assert (sender["listen"], receiver["listen"]) == ("0.0.0.0:50051", "127.0.0.1:50052")
    assert list(receiver["sender"]) == ["10.0.0.1:50051", "10.0.0.3:50051"]
    assert Path(sender["tls_key"]) == Path(camera["key"]) == tmp_path / "truck-2.key"

    ros_camera, commands = documented("docs/guides/ros.md")
    _, camera, _, _ = (parsed(text.partition("[camera")[0] + ros_camera, *words) for words in commands)
    assert (camera["topic"], camera["stream"]) == ("/front/image_raw", "front")

    monkeypatch.setenv("ROADCAST_RECEIVER_LISTEN", "127.0.0.1:7")
    assert [parsed(text, each)["listen"] for each in ("sender", "receiver")] == [
        "0.0.0.0:50051",
        "127.0.0.1:7",
    ]
