"""What a recording holds beside its pictures, from a bag through to Foxglove."""

import cv2
import pytest
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory

from roadcast.codec import read_stream, recording
from roadcast.files.playback import Playback, read_coded
from roadcast.files.recorder import Recorder
from roadcast.media.pictures import read_picture
from roadcast.media.reading import SourceOptions
from roadcast.v1.pictures_pb2 import Box, Calibration, Detection, Detections, Picture, Pose
from tests.media.bags import START_NS, STEP_NS, write_bag
from tests.media.clips import read, scene

LENSES = (
    [Calibration(fx=500, fy=500, distortion_model="equidistant", frame_id="front")] * 3
    + [Calibration(fx=800, fy=800, frame_id="front")] * 2
    + [None]
)


def info(index, stream):
    return Picture(
        sender="lead car",
        stream=stream,
        frame=index + 1,
        depth=1 + index % 2,
        captured_at_ns=START_NS + index * STEP_NS,
        metadata=bytes([index, 255]),
        pose=Pose(x=index, qw=1, frame_id="map"),
        calibration=LENSES[index] if stream == "front" else None,
        detections=Detections(found=[Detection(label="car", score=0.5, box=Box(x1=4, y1=16, x2=28, y2=40))]),
    )


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, codec):
    """Two cameras in turn, and the pictures that a receiver would have shown of the first."""
    path, shown = tmp_path_factory.mktemp("recorded") / "drive.rcs", []
    encoders, decoder = {name: codec.video_encoder() for name in ("front", "../rear")}, codec.video_decoder()
    with Recorder(path) as recorder:
        for index in range(6):
            for name, encoder in encoders.items():
                data = encoder.encode(cv2.blur(scene(index + 20 * (name != "front")), (5, 5)), 2)
                recorder.write(index / 20, data, info(index, name))
                if name == "front":
                    shown.append(decoder.decode(data, info(index, name).depth))
    return path, shown


def test_a_recording_gives_back_what_was_shown_and_known(recorded, codec):
    path, shown = recorded
    with Playback(path, codec) as playback:
        assert [camera.name for camera in playback.cameras] == ["lead car/front", "lead car/../rear"]
        for index, frame in enumerate(playback.frames(playback.cameras[0])):
            assert (frame.rgb == shown[index]).all() and frame.time_s == pytest.approx(index / 20)
            for name in ("width", "height", "size_bytes", "predicted"):
                frame.info.ClearField(name)
            assert frame.info == info(index, "front")
    assert (index, playback.damage, playback.note) == (5, None, None)


def test_a_calibration_is_not_stored_with_every_frame(recorded):
    stored = [Picture.FromString(each.info) for each in recording.Reader(recorded[0].read_bytes())]
    assert [each.frame for each in stored if each.calibration.fx] == [1, 4]


def test_layers_that_came_after_their_picture_still_serve_as_a_reference(codec, tmp_path):
    encoder, decoder = codec.video_encoder(), codec.video_decoder()
    still, predicted = (encoder.encode(cv2.blur(scene(index), (5, 5)), 3) for index in range(2))
    with Recorder(tmp_path / "a.rcs") as recorder:
        recorder.write(0, still[: read_stream(still).layer_ends[0]], None)
        recorder.write(0.1, predicted, Picture(references=[still]))
    first, second = read_coded(codec, tmp_path / "a.rcs", SourceOptions())
    assert (first.load() == decoder.decode(still, 1)).all() and second.info.predicted
    assert (second.load() == decoder.decode(predicted)).all()


def test_each_camera_is_decoded_apart_and_one_is_chosen_to_play(recorded, decode, codec, tmp_path):
    outcomes = decode(recorded[0], tmp_path)
    assert [each.output.name for each in outcomes] == ["drive-lead_car_front.mp4", "drive-lead_car_rear.mp4"]
    assert [len(read(each.output)[0]) for each in outcomes] == [6, 6]
    with pytest.raises(ValueError, match="--topic: lead car/front, "):
        next(read_coded(codec, recorded[0], SourceOptions()))
    played = list(read_coded(codec, recorded[0], SourceOptions(topic="front")))
    assert [frame.info.pose.x for frame in played] == [*range(6)]


def test_the_export_has_foxgloves_types_on_one_stamp(recorded, decode, tmp_path):
    [outcome] = decode(recorded[0], tmp_path, "mcap")
    topics = {}
    with outcome.output.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        for schema, channel, stored, message in reader.iter_decoded_messages():
            if (stored.log_time, channel.topic[:16]) == (START_NS + STEP_NS, "/lead_car/front/"):
                topics[channel.topic[16:], schema.name] = message
    assert list(topics) == [
        ("calibration", "foxglove.CameraCalibration"),
        ("pose", "foxglove.FrameTransform"),
        ("image", "foxglove.CompressedImage"),
        ("boxes", "foxglove.ImageAnnotations"),
        ("info", "roadcast.v1.Picture"),
    ]
    calibration, pose, image, boxes, known = topics.values()
    stamped = (calibration, pose, image, boxes.points[0], boxes.texts[0])
    assert {each.timestamp.ToNanoseconds() for each in stamped} == {START_NS + STEP_NS}
    assert calibration.frame_id == pose.child_frame_id == image.frame_id == "lead car/front/front"
    assert calibration.distortion_model == "kannala_brandt"
    assert (len(calibration.K), len(calibration.R), len(calibration.P)) == (9, 9, 12)
    assert (pose.parent_frame_id, pose.translation.x, known.metadata) == ("map", 1, b"\1\xff")
    assert [(each.x, each.y) for each in boxes.points[0].points] == [(4, 16), (28, 16), (28, 40), (4, 40)]
    assert image.format == "jpeg" and cv2.PSNR(read_picture(image.data), recorded[1][1]) > 30


def test_a_bags_stamps_and_calibration_survive_encoding_and_export(encode, decode, tmp_path):
    write_bag(tmp_path / "bags/monday", topics=["/front/image", "/rear/image"])
    [coded] = encode(tmp_path / "bags", tmp_path, topic="/front/image")
    assert (coded.output.name, coded.frames, coded.error) == ("monday.rcs", 4, None)
    played, _ = read(decode(coded.output, tmp_path, "mcap")[0].output)
    assert [frame.info.captured_at_ns for frame in played] == [START_NS + STEP_NS * each for each in range(4)]
    assert {(frame.info.calibration.fy, frame.info.calibration.frame_id) for frame in played} == {
        (510, "front_optical")
    }
