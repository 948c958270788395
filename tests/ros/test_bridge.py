"""The bridge between real ROS nodes. They run in `ros-python`, which has no codec (tests/ros/install.sh)."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np
import pytest

from roadcast.perception import Detector
from tests.perception.tiny_detector import write_tiny_detector
from tests.services.rig import Dazzled, rig, run

ROOT = Path(__file__).parents[2]
ROS_PYTHON = shutil.which("ros-python")
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(str(ROOT / each) for each in ("client", "models", "protos", "server")),
    "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
    "ROS_STATIC_PEERS": "",
    "ROS_DOMAIN_ID": str(1 + os.getpid() % 100),
}


@asynccontextmanager
async def ros_program(*arguments, log_folder):
    program = await asyncio.create_subprocess_exec(
        ROS_PYTHON, *arguments, stdout=subprocess.PIPE, env=ENVIRONMENT | {"ROS_LOG_DIR": str(log_folder)}
    )
    try:
        yield program
    finally:
        if program.returncode is None:
            program.terminate()
        await program.wait()


@pytest.mark.slow
@pytest.mark.skipif(not ROS_PYTHON, reason="needs ros-python on PATH")
@pytest.mark.parametrize(
    ("kind", "pose_frame", "parent"),
    [("raw", "map", "map"), ("compressed", "odom", "lead/odom"), ("mosaic", "map", "map")],
)
async def test_a_camera_topic_becomes_boxes_with_poses(kind, pose_frame, parent, tmp_path):
    detector = Detector.load(write_tiny_detector(tmp_path / "tiny.onnx", names=("person", "car")))
    topic = "/front/image_raw" + "/compressed" * (kind != "raw")
    bridge = ("-m", "roadcast.cli", "ros")
    async with rig() as live:
        sender = await live.sender(name="lead")
        receiver = await live.receiver(sender, detector=detector)
        publish = (topic, f"--sender={sender.address}", "--stream=front-left", "--depth=8")
        poses = ("--pose=/pose", "--mount=2,0,1.5,0,0,0")
        watch = (f"--receiver={receiver.address}", "--topics=/ahead/{stream}")
        async with (
            ros_program(*bridge, "publish", *publish, *poses, log_folder=tmp_path) as publishing,
            ros_program(*bridge, "watch", *watch, log_folder=tmp_path) as watching,
            ros_program(ROOT / "tests/ros/vehicle.py", kind, pose_frame, log_folder=tmp_path) as vehicle,
        ):
            got = json.loads((await vehicle.communicate())[0])
    assert (publishing.returncode, watching.returncode) == (0, 0), "SIGTERM stops both in good order"
    assert got["stamp_is_original"] and got["error"] < 8
    assert got["frames"] == {
        **dict.fromkeys(("image_raw", "camera_info", "detections"), "lead/front-left/front_optical"),
        **dict.fromkeys(("pose", "tf"), parent),
    }
    assert got["tf_child"] == got["frames"]["detections"] and got["tf"] == pytest.approx(got["pose"])
    assert (got["k"], got["d"]) == ([300, 0, 160, 0, 310, 96, 0, 0, 1], [0.1, 0, 0, 0, 0])
    assert got["pose"] == pytest.approx([102, 50, 1.5, -0.5, 0.5, -0.5, 0.5])
    assert got["labels"] == ["car"]
    assert (np.array(got["centres"]) * [1, -1] > [620, -380]).all(), "the boxes are on the red quarter"


@pytest.mark.slow
@pytest.mark.skipif(not ROS_PYTHON, reason="needs ros-python on PATH")
async def test_a_failed_detector_is_an_error_and_never_an_empty_array(tmp_path):
    async with rig() as live:
        sender = await live.sender(name="lead")
        receiver = await live.receiver(sender, detector=Dazzled())
        watch = "-m", "roadcast.cli", "ros", "watch", f"--receiver={receiver.address}"
        async with (
            ros_program(*watch, log_folder=tmp_path),
            ros_program(ROOT / "tests/ros/planner.py", log_folder=tmp_path) as planner,
        ):
            while planner.returncode is None:
                for second, level in ((1, 250), (2, 30)):
                    frame = np.full((96, 160, 3), level, np.uint8)
                    await sender.client.publish(
                        frame, stream="front", captured_at_ns=second * 10**9, age_ms=0
                    )
                    await asyncio.sleep(0.2)
            seen = json.loads((await planner.communicate())[0])
    assert (set(seen["camera_info"]), set(seen["detections"])) == ({1, 2}, {2})
    logged = "".join(file.read_text() for file in tmp_path.glob("*.log"))
    assert re.search(r"\[ERROR\].*the detector failed: OverflowError", logged)


def test_without_ros_the_commands_say_what_is_missing():
    result = run("ros", "watch")
    assert result.returncode == 1 and "source your ROS 2 install" in result.stderr
