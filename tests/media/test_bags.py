import sqlite3
import sys
from contextlib import closing

import cv2
import numpy as np
import pytest
from foxglove_schemas_protobuf.CameraCalibration_pb2 import CameraCalibration
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.CompressedVideo_pb2 import CompressedVideo
from mcap.writer import Writer as McapWriter
from mcap_protobuf.writer import Writer

from roadcast.media.pictures import picture_bytes
from roadcast.media.reading import SourceOptions
from tests.media.bags import (
    START_NS,
    STEP_NS,
    Recorder,
    colour,
    image,
    noise,
    numbers,
    storage_file,
    write_bag,
)
from tests.media.clips import packets, read, write

STAMPS = [START_NS + index * STEP_NS for index in range(4)]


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


def test_a_damaged_chunk_or_picture_costs_only_itself(tmp_path):
    stills = [picture_bytes(noise(index), "png") for index in range(5)]
    stills[3] = b"no picture"
    path = write_foxglove(tmp_path / "a.mcap", CompressedImage, "png", stills, chunk_size=1)
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 8] ^= 1
    path.write_bytes(data)
    played, faults = read(path)
    assert numbers(played) == [0, 2, 4]
    assert "cannot read the picture" in faults[0] and "has a damaged chunk" in faults[1]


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


@pytest.mark.parametrize("keeps_metadata", [True, False])
@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_each_compression_of_ros_2_needs_no_metadata(tmp_path, storage, mode, keeps_metadata):
    path = write_bag(tmp_path / "a", storage=storage, compression=mode)
    if not keeps_metadata:
        (path / "metadata.yaml").unlink()
    assert_camera(*read(path))
    assert_camera(*read(storage_file(path)))


@pytest.mark.parametrize("text", [b"", b"\xff\0", b"[1, 2", b"- a", b"rosbag2_bagfile_information: 3"])
def test_metadata_may_be_nonsense(tmp_path, text):
    (write_bag(tmp_path / "a") / "metadata.yaml").write_bytes(text)
    assert_camera(*read(tmp_path / "a"))


@pytest.mark.parametrize(("storage", "suffix"), [("MCAP", "mcap"), ("SQLITE3", "db3")])
def test_a_split_bag_is_one_camera_and_a_lost_part_costs_only_itself(tmp_path, storage, suffix):
    path, names = tmp_path / "a", [f"a_{index}.{suffix}" for index in range(12)]
    path.mkdir()
    for index, name in enumerate(names):
        storage_file(write_bag(tmp_path / str(index), [index], storage=storage)).rename(path / name)
    played, faults = read(path)
    assert (numbers(played), faults) == (list(range(12)), [])

    (path / "metadata.yaml").write_text(f"rosbag2_bagfile_information: {{relative_file_paths: {names}}}")
    (path / names[0]).write_bytes(bytes(5000))
    (path / names[5]).unlink()
    (path / names[11]).write_bytes(b"")
    played, [fault] = read(path)
    assert numbers(played) == [1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert all(each in fault for each in (f"{names[0]} cannot", f"{names[5]} is missing", "it is empty"))


@pytest.mark.parametrize(("name", "storage"), [("a.bag", None), ("a", "MCAP"), ("a", "SQLITE3")])
def test_messages_play_by_log_time_unless_the_clock_was_set_back(tmp_path, name, storage):
    played, faults = read(write_bag(tmp_path / name, [1002, 1000, 1003, 1001, 1, 0, 2], storage=storage))
    assert (numbers(played), faults) == ([1000, 1001, 1002, 1003, 0, 1, 2], [])
    assert [frame.time_s for frame in played] == pytest.approx(np.arange(7) * 0.05, abs=0.03)


VIDEO_TYPES = {
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp, string frame_id, uint8[] data, string format",
        {"format": "h264"},
    ),
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": (
        "std_msgs/Header header, int32 width, int32 height, string encoding, uint64 pts, uint8 flags, "
        "bool is_bigendian, uint8[] data",
        {"width": 48, "height": 32, "encoding": "libx264", "pts": 0, "flags": 0, "is_bigendian": False},
    ),
    "sensor_msgs/msg/CompressedImage": (None, {"format": "h264"}),
}


@pytest.mark.parametrize("change", ["DROP TABLE {}", "UPDATE {} SET encoded_message_definition = '?? !'"])
@pytest.mark.parametrize("name", VIDEO_TYPES)
def test_video_needs_no_definitions_and_may_begin_between_key_frames(tmp_path, name, change):
    definition, fields = VIDEO_TYPES[name]
    options = {"qp": "0", "g": "3", "sc_threshold": "0"}
    video = packets(write(tmp_path / "a.h264", list(map(colour, range(-3, 4))), options=options))
    with Recorder(tmp_path / "a", "SQLITE3") as bag:
        if definition:
            bag.define(name, definition)
        bag.calibrate(0)
        for index, data in enumerate(video[1:], -2):
            bag.write(index, "/front/video", name, data=np.frombuffer(data, np.uint8), **fields)
    with closing(sqlite3.connect(storage_file(bag.path))) as database:
        database.executescript(change.format("message_definitions"))
    assert_camera(*read(bag.path))


def test_a_bag_of_the_realsense_sdk(tmp_path):
    with Recorder(tmp_path / "a.bag") as bag:
        bag.calibrate(0, "/sensor_1/Color_0/info/camera_info")
        for index in range(4):
            bag.write(
                index, "/sensor_1/Color_0/image/data", "Image", tail=bytes(4), **image(colour(index), "rgb8")
            )
    assert_camera(*read(bag.path))


def test_what_is_not_supported_is_named_with_its_topic_and_type(tmp_path):
    theora = "theora_image_transport/msg/Packet"
    for name, topics in (("alone", []), ("beside", ["/rear/image"])):
        with Recorder(tmp_path / name) as bag:
            bag.define(theora, "std_msgs/Header header, uint8[] data")
            bag.write(0, "/front/theora", theora, data=np.zeros(9, np.uint8))
            for topic in topics:
                bag.write(0, topic, "Image", **image(colour(0), "rgb8"))
        with pytest.raises(ValueError, match=rf"/front/theora \({theora} in cdr\)"):
            read(bag.path, options=SourceOptions(topic="/front/theora" if topics else None))

    with (tmp_path / "a.mcap").open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        schema = writer.register_schema("foxglove.CompressedImage", "jsonschema", b"{}")
        writer.add_message(writer.register_channel("/front", "json", schema), 1, b"{}", 1)
        writer.add_message(writer.register_channel("/bare", "json", 0), 1, b"{}", 1)
        writer.finish()
    with pytest.raises(ValueError, match=r"/front \(foxglove.CompressedImage in json\), /bare \(no named"):
        read(tmp_path / "a.mcap")


@pytest.mark.parametrize("nonsense", [{"fx": np.nan}, {"distortion": [0.1] * 20}])
def test_a_calibration_that_is_nonsense_leaves_the_last_in_force(tmp_path, nonsense):
    with Recorder(tmp_path / "a") as bag:
        for index, lens in enumerate([nonsense, {"fx": 500}, nonsense, {"fx": 700}]):
            bag.calibrate(index, **lens)
            bag.write(index, "/front/image_rect", "Image", **image(colour(index), "rgb8"))
    played, [fault] = read(bag.path)
    assert [frame.info.calibration.fx for frame in played] == [0, 500, 500, 700]
    assert "a calibration was passed over (/front/camera_info" in fault
    assert played[-1].info.calibration.rectified


@pytest.mark.parametrize(
    "changes",
    [
        {"width": 0},
        {"height": 2**31},
        {"encoding": "hsv8"},
        {"data": np.zeros(0, np.uint8)},
        {"tail": b"?" * 99},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_picture_that_is_nonsense_costs_only_itself(tmp_path, changes):
    with Recorder(tmp_path / "a") as bag:
        for index in range(3):
            bag.write(
                index,
                "/front/image",
                "Image",
                **image(colour(index), "rgb8") | (changes if index == 1 else {}),
            )
    played, [fault] = read(bag.path)
    assert numbers(played) == [0, 2] and "frame 2" in fault


def test_a_compressed_mosaic_has_its_colours(tmp_path):
    mosaic = np.tile(np.array([[200, 90], [90, 30]], np.uint8), (16, 24))
    with Recorder(tmp_path / "a") as bag:
        data = cv2.imencode(".png", mosaic)[1].ravel()
        bag.write(0, "/front/compressed", "CompressedImage", format="bayer_rggb8; png compressed ", data=data)
    assert (read(bag.path)[0][0].rgb == (200, 90, 30)).all()


@pytest.mark.parametrize("model", ["kannala_brandt", "equidistant"])
def test_foxgloves_name_for_a_fisheye_becomes_that_of_ros(tmp_path, model):
    with Writer(str(tmp_path / "a.mcap")) as writer:
        lens = CameraCalibration(
            K=[500, 0, 24, 0, 510, 16, 0, 0, 1], distortion_model=model, D=[0.1, 0, 0, 0]
        )
        writer.write_message("/front/calibration", lens, 1)
        writer.write_message(
            "/front/image", CompressedImage(format="png", data=picture_bytes(colour(0), "png")), 1
        )
    calibration = read(tmp_path / "a.mcap")[0][0].info.calibration
    assert (calibration.distortion_model, calibration.distortion) == ("equidistant", [0.1, 0, 0, 0])
