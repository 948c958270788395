import pytest

from roadcast.client.frame_ids import SHARED_FRAMES, camera_frame, pose_frame
from roadcast.v1.pictures_pb2 import Calibration, Picture, Pose


def test_no_two_cameras_share_a_frame():
    def frame(sender, stream, frame_id):
        return camera_frame(Picture(sender=sender, stream=stream, calibration=Calibration(frame_id=frame_id)))

    assert frame("lead", "front", "/optical") == "lead/front/optical"
    assert frame("lead", "rear", "optical") == "lead/rear/optical"
    assert frame("bus", "front", "") == "bus/front/camera"


@pytest.mark.parametrize(
    ("given", "shared", "published"),
    [
        ("map", SHARED_FRAMES, "map"),
        ("/earth", SHARED_FRAMES, "earth"),
        ("odom", SHARED_FRAMES, "lead/odom"),
        ("base_link", SHARED_FRAMES, "lead/base_link"),
        ("", SHARED_FRAMES, "lead/world"),
        ("map", ["utm"], "lead/map"),
        ("utm", ["utm"], "utm"),
    ],
)
def test_only_a_shared_frame_keeps_its_name(given, shared, published):
    assert pose_frame(Picture(sender="lead", pose=Pose(frame_id=given)), shared) == published
