"""The SDK: publish frames to a sender, and watch a receiver's pictures and detections."""

from roadcast.client.aio import AsyncClient
from roadcast.client.blocking import Client
from roadcast.client.connection import Credentials
from roadcast.client.errors import (
    DetectorFailed,
    InvalidRequest,
    NotAllowed,
    OverLimit,
    RoadcastError,
    SenderGone,
    StreamInUse,
    Unavailable,
)
from roadcast.client.geometry import Calibration, Pose
from roadcast.client.results import Detection, Neighbour, Picture, Receipt

__all__ = [
    "AsyncClient",
    "Calibration",
    "Client",
    "Credentials",
    "Detection",
    "DetectorFailed",
    "InvalidRequest",
    "Neighbour",
    "NotAllowed",
    "OverLimit",
    "Picture",
    "Pose",
    "Receipt",
    "RoadcastError",
    "SenderGone",
    "StreamInUse",
    "Unavailable",
]
