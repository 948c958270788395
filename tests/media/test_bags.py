import sys

import numpy as np
import pytest
from foxglove_schemas_protobuf.CameraCalibration_pb2 import CameraCalibration
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap_protobuf.writer import Writer

from roadcast.media.pictures import picture_bytes
from roadcast.media.reading import SourceOptions
from tests.media.bags import START_NS, STEP_NS, colour, write_bag
from tests.media.clips import packets, read, write

STAMPS = [START_NS + index * STEP_NS for index in range(4)]


def noise(index):
    """Thirty of these fill several chunks."""
    return np.random.default_rng(index).integers(0, 256, (200, 300, 3), np.uint8)


def assert_camera(played, faults):
    assert faults == [] and [frame.info.captured_at_ns for frame in played] == STAMPS
    assert [frame.time_s for frame in played] == pytest.approx([0, 0.05, 0.1, 0.15], abs=1e-5)
    np.testing.assert_allclose([frame.rgb for frame in played], list(map(colour, range(4))), atol=4)
    calibration = played[0].info.calibration
    assert (calibration.fx, calibration.fy, calibration.frame_id) == (500, 510, "front_optical")


@pytest.mark.parametrize("topic", ["/front/image_raw", "/front/image_raw/compressed"])
@pytest.mark.parametrize(
    ("name", "storage", "inside"),
    [
        ("a.bag", None, ""),
        ("a", "MCAP", ""),
        ("a", "MCAP", "*.mcap"),
        ("a", "SQLITE3", ""),
        ("a", "SQLITE3", "*.db3"),
    ],
)
def test_a_camera_topic_with_its_stamps_and_calibration(tmp_path, name, storage, inside, topic):
    path = write_bag(tmp_path / name, storage=storage, topics=[topic])
    assert_camera(*read(next(path.glob(inside)) if inside else path))


def write_foxglove(path, kind, form, payloads, **options):
    with Writer(str(path), **options) as writer:
        matrices = {"K": [500, 0, 24, 0, 510, 16, 0, 0, 1], "R": np.eye(3).ravel(), "P": np.eye(3, 4).ravel()}
        writer.write_message("/front/calibration", CameraCalibration(width=48, height=32, **matrices), 0)
        for index, data in enumerate(payloads):
            message = kind(frame_id="front_optical", format=form, data=data)
            message.timestamp.FromNanoseconds(START_NS + index * STEP_NS)
            writer.write_message("/front/image", message, index)
    return path


def test_foxglove_pictures_and_video(tmp_path):
    pictures = list(map(colour, range(4)))
    stills = [picture_bytes(rgb, "png") for rgb in pictures]
    assert_camera(*read(write_foxglove(tmp_path / "a.mcap", CompressedImage, "png", stills)))
    video = packets(write(tmp_path / "a.h264", pictures, options={"qp": "0"}))
    assert_camera(*read(write_foxglove(tmp_path / "b.mcap", CompressedVideo, "h264", video)))


def test_several_cameras_need_a_topic_and_one_camera_twice_does_not(tmp_path):
    assert_camera(*read(write_bag(tmp_path / "one", topics=["/front/image", "/front/image/compressed"])))
    path = write_bag(tmp_path / "two", topics=["/front/image", "/rear/image"])
    with pytest.raises(ValueError, match="--topic: /front/image, /rear/image"):
        read(path)
    with pytest.raises(ValueError, match="no pictures on /log, only on /front/image, /rear/image"):
        read(path, options=SourceOptions(topic="/log"))
    rear, _ = read(path, options=SourceOptions(topic="rear/image"))
    assert len(rear) == 4 and not rear[0].info.calibration.fx


def test_a_stamp_of_zero_gives_way_to_the_log_time_and_a_jump_is_no_pause(tmp_path):
    played, _ = read(write_bag(tmp_path / "a", stamps=[0, 0, 5 * 10**9, 5 * 10**9 + STEP_NS]))
    assert [frame.info.captured_at_ns for frame in played][::2] == [START_NS + 7_000_000, 5 * 10**9]
    assert 0.1 < played[-1].time_s < 0.3


@pytest.mark.parametrize("name", ["a.bag", "a"])
def test_a_bag_that_is_cut_short_gives_the_frames_before_the_cut(tmp_path, name):
    path = write_bag(tmp_path / name, 30, picture=noise)
    file = path if path.is_file() else next(path.glob("*.mcap"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 9 // 10])
    played, faults = read(path)
    assert 20 < len(played) < 30 and (played[-1].rgb == noise(len(played) - 1)).all()
    assert len(faults) == 1 and "cut short" in faults[0]


def test_a_damaged_chunk_or_picture_costs_only_itself(tmp_path):
    stills = [picture_bytes(noise(index), "png") for index in range(5)]
    stills[3] = b"no picture"
    path = write_foxglove(tmp_path / "a.mcap", CompressedImage, "png", stills, chunk_size=1)
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 8] ^= 1
    path.write_bytes(data)
    played, faults = read(path)
    assert [(frame.info.captured_at_ns - START_NS) // STEP_NS for frame in played] == [0, 2, 4]
    assert "cannot read the picture" in faults[0] and "a chunk of its messages is damaged" in faults[1]


@pytest.mark.parametrize("name", ["a.mcap", "a.bag", "a.db3"])
def test_a_file_that_is_no_bag_is_named(tmp_path, name):
    (tmp_path / name).write_text("notes")
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read(tmp_path / name)


def test_without_the_extra_a_bag_is_named_and_the_rest_of_its_folder_is_read(tmp_path, monkeypatch):
    write_bag(tmp_path / "a.bag")
    write(tmp_path / "b.mp4", 2)
    monkeypatch.setitem(sys.modules, "roadcast.media.bags.cameras", None)
    played, faults = read(tmp_path)
    assert len(played) == 2 and "roadcast[bags]" in faults[0]
