"""`roadcast ros publish` and `roadcast ros watch`."""

import math
import signal
import time
from functools import partial
from importlib.util import find_spec
from typing import Annotated

import typer

from roadcast.cli import options
from roadcast.cli.options import option

app = typer.Typer(help="Bridge ROS 2 topics to a sender, and a receiver to topics.", no_args_is_help=True)

Frames = Annotated[int | None, option("frames", "Stop after this many.", min=1)]
_RETRY_S = 0.5


@app.command()
def publish(
    topic: Annotated[
        str, typer.Argument(help="Of sensor_msgs/Image or CompressedImage.", envvar="ROADCAST_TOPIC")
    ],
    camera_info: Annotated[
        str | None, option("camera-info", "By default camera_info, beside the image.", metavar="TOPIC")
    ] = None,
    pose: Annotated[
        str | None, option("pose", "Of PoseStamped, PoseWithCovarianceStamped or Odometry.", metavar="TOPIC")
    ] = None,
    mount: Annotated[
        str | None,
        option(
            "mount",
            "The camera on the body that --pose is of, in metres and radians, with z its height above the "
            "road. Without it, --pose is the camera's own.",
            metavar="X,Y,Z,ROLL,PITCH,YAW",
        ),
    ] = None,
    rectified: Annotated[
        bool | None,
        typer.Option(
            "--rectified/--no-rectified",
            help="Whether the images are rectified. By default, if the topic is named as image_rect is.",
            envvar="ROADCAST_RECTIFIED",
        ),
    ] = None,
    yuv: options.Yuv = None,
    sender: options.SenderAddress = "127.0.0.1:50051",
    stream: Annotated[str, option("stream", "The camera's name.")] = "main",
    fps: Annotated[float, option("fps", "The most frames a second.", min=0.01)] = 10.0,
    frames: Frames = None,
    deadline_ms: Annotated[float | None, option("deadline-ms", "In place of the sender's.")] = None,
    depth: options.Depth = None,
    max_bytes: Annotated[int | None, option("max-bytes", "The most for one coded frame.", min=1)] = None,
    use_sim_time: Annotated[bool, option("use-sim-time", "Take the time from /clock.")] = False,
    config: options.Config = None,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
) -> None:
    """Give a sender a camera topic's frames, with their stamps, calibration and poses."""
    _prepare()
    from roadcast.client import Client, Pose
    from roadcast.ros.camera import CameraBridge
    from roadcast.ros.node import running_node

    if mount is not None and not pose:
        raise ValueError("--mount needs --pose")
    mounted = None if mount is None else Pose.mounted(*_six_numbers(mount))
    credentials = options.credentials(ca, tls, cert, key, token_file, insecure)
    with (
        Client(sender, credentials) as client,
        running_node("roadcast_publish", use_sim_time=use_sim_time) as node,
    ):
        send = partial(
            client.publish, stream=stream, deadline_ms=deadline_ms, depth=depth, max_bytes=max_bytes
        )
        bridge = CameraBridge(
            node,
            send,
            topic,
            info_topic=camera_info,
            pose_topic=pose,
            mount=mounted,
            rectified=rectified,
            yuv=yuv.value if yuv else None,
            fps=fps,
        )
        bridge.run(frames)


@app.command()
def watch(
    receiver: Annotated[
        str, option("receiver", "The receiver's address.", metavar="HOST:PORT")
    ] = "127.0.0.1:50052",
    topics: Annotated[
        str, option("topics", "Where each camera's topics go.", metavar="PREFIX")
    ] = "/roadcast/{sender}/{stream}",
    shared_frames: Annotated[
        str | None,
        option(
            "shared-frames",
            "Coordinate frames that mean the same on every vehicle; by default earth,map. Others get the "
            "sender's name.",
            metavar="FRAME,...",
        ),
    ] = None,
    sender_name: Annotated[str, option("sender-name", "Only this sender's cameras.")] = "",
    stream: Annotated[str, option("stream", "Only this camera.")] = "",
    detections: Annotated[
        bool, typer.Option(help="Without, give every picture as soon as it is decoded.")
    ] = True,
    frames: Frames = None,
    config: options.Config = None,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
) -> None:
    """Publish a receiver's pictures, calibrations, poses and boxes as topics, and the poses to tf2."""
    _prepare()
    from roadcast.client import Client, Unavailable
    from roadcast.client.frame_ids import SHARED_FRAMES
    from roadcast.ros.node import REPEAT_WARNING_S, allow_large_images, running_node
    from roadcast.ros.pictures import PictureTopics

    allow_large_images()
    credentials = options.credentials(ca, tls, cert, key, token_file, insecure)
    with Client(receiver, credentials) as client, running_node("roadcast_watch") as node:
        if detections and not find_spec("vision_msgs"):
            detections = False
            node.get_logger().warning("no boxes are published: install ROS's package vision_msgs")
        shared = SHARED_FRAMES if shared_frames is None else shared_frames.replace(",", " ").split()
        out, given = PictureTopics(node, topics, shared), 0
        while True:
            try:
                for picture in client.watch(stream, sender=sender_name, detections=detections):
                    out.publish(picture)
                    if (given := given + 1) == frames:
                        return
            except Unavailable as error:
                node.get_logger().warning(str(error), throttle_duration_sec=REPEAT_WARNING_S)
            time.sleep(_RETRY_S)


def _prepare() -> None:
    options.no_thread_pools()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not find_spec("rclpy"):
        raise RuntimeError(
            "this Python cannot import rclpy: source your ROS 2 install's setup file, and use a virtual "
            "environment made with --system-site-packages"
        )


def _six_numbers(text: str) -> list[float]:
    try:
        numbers = [float(each) for each in text.replace(",", " ").split()]
    except ValueError:
        numbers = []
    if len(numbers) != 6 or not all(map(math.isfinite, numbers)):
        raise ValueError(f"--mount is six numbers, X,Y,Z,ROLL,PITCH,YAW, not {text!r}")
    return numbers
