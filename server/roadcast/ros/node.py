"""What both directions of the bridge share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions

NS_PER_S = 10**9
REPEAT_WARNING_S = 10.0
LARGE_IMAGES_PROFILE = Path(__file__).with_name("fastdds.xml")
_PROFILE_VARIABLES = "FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"
"""Fast DDS 2 reads the first. Version 3 reads the second, and warns of the first."""
_FAST_DDS_2_DISTROS = "humble", "iron", "jazzy"


def allow_large_images() -> None:
    """Call it before the node starts. A profile of the user's own is left in force."""
    if not any(map(os.environ.get, _PROFILE_VARIABLES)) and not any(
        Path().glob("DEFAULT_FAST*_PROFILES.xml")
    ):
        variable = _PROFILE_VARIABLES[os.environ.get("ROS_DISTRO") not in _FAST_DDS_2_DISTROS]
        os.environ[variable] = str(LARGE_IMAGES_PROFILE)


@contextmanager
def running_node(name: str, *, use_sim_time: bool = False) -> Iterator[Any]:
    """Ctrl-C ends the scope in good order."""
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node(
        f"{name}_{os.getpid()}",  # a vehicle runs one for each camera, and names must differ
        parameter_overrides=[Parameter("use_sim_time", value=use_sim_time)],
    )
    try:
        with suppress(KeyboardInterrupt, ExternalShutdownException):
            yield node
    finally:
        node.destroy_node()
        rclpy.try_shutdown()


def stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec * NS_PER_S + message.header.stamp.nanosec)
