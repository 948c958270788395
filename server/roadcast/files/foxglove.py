"""A recording as an MCAP file, in the message types that Foxglove's panels show."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from foxglove_schemas_protobuf.CameraCalibration_pb2 import CameraCalibration
from foxglove_schemas_protobuf.Color_pb2 import Color
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.FrameTransform_pb2 import FrameTransform
from foxglove_schemas_protobuf.ImageAnnotations_pb2 import ImageAnnotations
from foxglove_schemas_protobuf.Point2_pb2 import Point2
from foxglove_schemas_protobuf.PointsAnnotation_pb2 import PointsAnnotation
from foxglove_schemas_protobuf.Quaternion_pb2 import Quaternion
from foxglove_schemas_protobuf.Vector3_pb2 import Vector3
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from mcap.writer import CompressionType
from mcap_protobuf.writer import Writer

from roadcast.client import Calibration
from roadcast.client.frame_ids import SHARED_FRAMES, camera_frame, pose_frame
from roadcast.client.lens import is_fisheye
from roadcast.files.playback import RecordedFrame
from roadcast.media.pictures import picture_bytes, safe_name
from roadcast.v1.pictures_pb2 import Picture

_GREEN, _RED, _BLACK = Color(g=0.9, b=0.3, a=1), Color(r=1, g=0.3, b=0.3, a=1), Color(a=0.7)
_LINE_PIXELS, _TEXT_PIXELS = 2, 14


def write_mcap(path: Path, frames: Iterable[RecordedFrame], mark: str) -> None:
    """Messages are stamped with the capture time, or where there is none with the time into the video."""
    with (
        path.open("wb") as file,
        Writer(file, compression=CompressionType.NONE) as writer,
    ):  # JPEG won't shrink
        writer.add_metadata("roadcast", {"comment": mark})
        for frame in frames:
            info = frame.info
            camera = "/".join(safe_name(name) for name in (info.sender, info.stream) if name) or "camera"
            time_ns = info.captured_at_ns if info.captured_at_ns > 0 else round(frame.time_s * 1e9)
            for topic, message in _messages(frame, time_ns):
                writer.write_message(f"/{camera}/{topic}", message, time_ns, time_ns, frame.number)


def _messages(frame: RecordedFrame, time_ns: int) -> Iterator[tuple[str, Message]]:
    info, stamp = frame.info, Timestamp()
    stamp.FromNanoseconds(time_ns)
    frame_id = camera_frame(info)
    if info.calibration.fx:
        yield "calibration", _calibration(info, stamp, frame_id)
    if info.HasField("pose"):
        pose = info.pose
        transform = FrameTransform(
            timestamp=stamp,
            parent_frame_id=pose_frame(info, SHARED_FRAMES),
            child_frame_id=frame_id,
            translation=Vector3(x=pose.x, y=pose.y, z=pose.z),
            rotation=Quaternion(x=pose.qx, y=pose.qy, z=pose.qz, w=pose.qw),
        )
        yield "pose", transform
    jpeg = picture_bytes(frame.rgb, "jpeg")
    yield "image", CompressedImage(timestamp=stamp, frame_id=frame_id, format="jpeg", data=jpeg)
    yield "boxes", _annotations(info, stamp)  # an empty one clears the boxes of the frame before
    yield "info", info


def _calibration(info: Picture, stamp: Timestamp, frame_id: str) -> CameraCalibration:
    camera = Calibration.of(info.calibration).as_published()
    return CameraCalibration(
        timestamp=stamp,
        frame_id=frame_id,
        width=camera.width or info.width,
        height=camera.height or info.height,
        distortion_model="kannala_brandt" if is_fisheye(camera.distortion_model) else camera.distortion_model,
        D=camera.distortion,
        K=camera.matrix.ravel().tolist(),
        R=camera.rectification,
        P=camera.projection,
    )


def _annotations(info: Picture, stamp: Timestamp) -> ImageAnnotations:
    annotations = ImageAnnotations()
    if info.detector_error:
        annotations.texts.add(
            timestamp=stamp,
            position=Point2(x=0, y=_TEXT_PIXELS),
            text=f"The detector failed: {info.detector_error}",
            font_size=_TEXT_PIXELS,
            text_color=_RED,
            background_color=_BLACK,
        )
    for detection in info.detections.found:
        box = detection.box
        corners = [(box.x1, box.y1), (box.x2, box.y1), (box.x2, box.y2), (box.x1, box.y2)]
        annotations.points.add(
            timestamp=stamp,
            type=PointsAnnotation.LINE_LOOP,
            points=[Point2(x=x, y=y) for x, y in corners],
            outline_color=_GREEN,
            thickness=_LINE_PIXELS,
        )
        annotations.texts.add(
            timestamp=stamp,
            position=Point2(x=box.x1, y=max(box.y1, _TEXT_PIXELS)),
            text=f"{detection.label} {detection.score:.2f}",
            font_size=_TEXT_PIXELS,
            text_color=_GREEN,
            background_color=_BLACK,
        )
    return annotations
