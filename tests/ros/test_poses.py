"""The geometry of the bridge, which needs no ROS."""

import math
from types import SimpleNamespace as Fields

import numpy as np
import pytest

from roadcast.client import Calibration, Pose
from roadcast.ros.poses import PoseTrack

MS = 10**6
FORWARD, RIGHT = (0, 0, 1), (1, 0, 0)


def stamped(x, yaw=0.0, sign=1, frame_id="map"):
    turn = Fields(x=0.0, y=0.0, z=sign * math.sin(yaw / 2), w=sign * math.cos(yaw / 2))
    pose = Fields(position=Fields(x=x, y=0.0, z=0.0), orientation=turn)
    return Fields(header=Fields(frame_id=frame_id), pose=pose)


def test_a_mount_follows_the_conventions_of_a_urdf_joint():
    assert Pose.mounted(0, 0, 0, 0, 0, 0).rotation @ FORWARD == pytest.approx([1, 0, 0])
    assert Pose.mounted(0, 0, 0, 0, 0, 0).rotation @ RIGHT == pytest.approx([0, -1, 0])
    left_and_down = Pose.mounted(0, 0, 0, 0, math.pi / 6, math.pi / 2)
    assert left_and_down.rotation @ FORWARD == pytest.approx([0, math.sqrt(0.75), -0.5])


def test_a_frame_gets_the_pose_of_its_own_moment():
    track = PoseTrack()
    assert track.at(0) is None
    track.add(0, stamped(0.0))
    track.add(100 * MS, stamped(3.0, yaw=0.2, sign=-1))  # a quaternion and its negative are one turn
    between = track.at(50 * MS)
    assert (between.x, between.frame_id) == (1.5, "map")
    assert between.rotation @ [1, 0, 0] == pytest.approx([math.cos(0.1), math.sin(0.1), 0])
    assert track.at(130 * MS).x == pytest.approx(3.9)
    assert track.at(400 * MS) is None


def test_the_camera_turns_with_its_vehicle():
    track = PoseTrack(Pose.mounted(2, 0, 1.5, 0, 0, 0))
    odometry = stamped(10.0, yaw=math.pi / 2)
    odometry.pose = Fields(pose=odometry.pose)
    track.add(0, odometry)
    assert track.at(0).position == pytest.approx([10, 2, 1.5])
    assert track.at(0).rotation @ FORWARD == pytest.approx([0, 1, 0])


def test_poses_are_not_mixed_across_a_restart_or_a_lost_fix():
    track = PoseTrack()
    track.add(100 * MS, stamped(500.0))
    track.add(0, stamped(1.0))
    track.add(20 * MS, stamped(math.nan))
    assert track.at(50 * MS).x == 1


def test_a_calibration_is_for_the_binned_and_cropped_picture():
    k = [1000.0, 0, 960, 0, 1000, 540, 0, 0, 1]
    p = np.pad(np.reshape(k, (3, 3)), ((0, 0), (0, 1))).ravel()
    info = Fields(
        width=1920, height=1080, K=k, D=[], R=np.eye(3).ravel(), P=p, distortion_model="plumb_bob",
        binning_x=2, binning_y=2, roi=Fields(x_offset=160, y_offset=40, width=1600, height=1000),
        header=Fields(frame_id="front"),
    )  # fmt: skip
    read = Calibration.from_camera_info(info)
    assert (read.width, read.height, read.fx, read.cx, read.cy) == (800, 500, 500, 400, 250)
    assert read.projection[:4] == (500, 0, 400, 0)
    assert Calibration.of(read.message()) == read
