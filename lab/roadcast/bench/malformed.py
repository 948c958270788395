"""Requests that the soak's own services must refuse, and go on."""

from typing import NamedTuple

import grpc
import numpy as np
from google.protobuf.message import Message

from roadcast.bench.processes import PATIENCE_S
from roadcast.client import Credentials
from roadcast.media.pictures import picture_bytes
from roadcast.v1.link_pb2 import Hello, Report, Uplink
from roadcast.v1.pictures_pb2 import WatchRequest
from roadcast.v1.receiver_pb2 import ReceiverSettings, SinrReport
from roadcast.v1.sender_pb2 import Frame, Mask, SenderSettings

_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)
_NO_MESSAGE = b"\xff" * 64
_PIXELS = bytes(8 * 8 * 3)
_PNG = picture_bytes(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), "png")


class Malformed(NamedTuple):
    method: str
    request: Message | bytes

    @property
    def for_receiver(self) -> bool:
        return self.method.startswith(("Receiver/", "Pictures/"))

    async def fault(self, address: str) -> str | None:
        """None if it is refused as it should be. Each comes on a new connection, which is churn too."""
        wire = self.request if isinstance(self.request, bytes) else self.request.SerializeToString()
        async with Credentials().aio_channel(address) as channel:
            method: grpc.aio.UnaryStreamMultiCallable[bytes, bytes]
            method = channel.unary_stream(f"/roadcast.v1.{self.method}")
            code = await method(wire, timeout=PATIENCE_S).code()
        return None if code in _REFUSALS else f"{self.method} answered {code.name}"


REQUESTS = (
    Malformed("Sender/Publish", _NO_MESSAGE),
    Malformed("Sender/Publish", Frame()),
    Malformed("Sender/Publish", Frame(data=_PIXELS[:-1], width=8, height=8)),
    Malformed("Sender/Publish", Frame(data=_PIXELS, width=65535, height=65535)),
    Malformed("Sender/Publish", Frame(data=_PIXELS, width=8, height=8, depth=99)),
    Malformed("Sender/Publish", Frame(data=_PIXELS, width=8, height=8, deadline_ms=0)),
    Malformed("Sender/Publish", Frame(data=_PIXELS, width=8, height=8, sinr_db=np.nan)),
    Malformed("Sender/Publish", Frame(data=_PIXELS, width=8, height=8, mask=Mask(weights=b"1"))),
    Malformed("Sender/Publish", Frame(data=_PIXELS, width=8, height=8, stream="two\nlines")),
    Malformed("Sender/Publish", Frame(data=_PNG[: len(_PNG) // 2])),
    Malformed("Sender/PublishStream", Frame(data=b"no picture")),
    Malformed("Sender/Configure", SenderSettings(policy="no such policy")),
    Malformed("Sender/Configure", SenderSettings(flows=0)),
    Malformed("Link/Subscribe", _NO_MESSAGE),
    Malformed("Link/Subscribe", Uplink(frames_read=1)),
    Malformed("Link/Subscribe", Uplink(hello=Hello(name="x" * 1000))),
    Malformed("Link/Subscribe", Uplink(hello=Hello(name="stranger"), report=Report(sinr_db=np.inf))),
    Malformed("Receiver/ReportSinr", SinrReport(sinr_db=np.nan)),
    Malformed("Receiver/Configure", ReceiverSettings(scenario="no such scenario")),
    Malformed("Pictures/Watch", _NO_MESSAGE),
    Malformed("Pictures/Watch", WatchRequest(stream="x" * 1000)),
)
