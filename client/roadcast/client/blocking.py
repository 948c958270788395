"""The SDK for ordinary code."""

from collections.abc import Generator
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import Any, Literal

from typing_extensions import Self

from roadcast.client import calls
from roadcast.client.clock import READINGS, monotonic_ms
from roadcast.client.connection import RECEIVER_ADDRESS, SENDER_ADDRESS, Credentials
from roadcast.client.errors import RoadcastError
from roadcast.client.geometry import Calibration, Pose
from roadcast.client.peer import ServiceChannel
from roadcast.client.pixels import PixelFormat, YuvCoding
from roadcast.client.results import Neighbour, Picture, Receipt
from roadcast.v1 import receiver_pb2, sender_pb2, session_pb2


class Client:
    """Talks to the sender or the receiver at `address`; with none, to each at its default on this machine.

    `timeout_s` bounds each call that has one answer. Threads may share a client.
    """

    def __init__(
        self, address: str | None = None, credentials: Credentials | None = None, *, timeout_s: float = 10.0
    ) -> None:
        credentials = credentials or Credentials()
        credentials.warn_of_expiry()
        self._timeout_s = timeout_s
        self._to_sender = ServiceChannel(address or SENDER_ADDRESS, credentials, credentials.channel)
        self._to_receiver = (
            self._to_sender if address else ServiceChannel(RECEIVER_ADDRESS, credentials, credentials.channel)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for peer in {self._to_sender, self._to_receiver}:
            peer.release()
            peer.channel.close()

    def publish(
        self,
        image: calls.Image,
        *,
        stream: str = "",
        format: PixelFormat = "rgb",
        yuv: YuvCoding | None = None,
        captured_at_ns: int | None = None,
        age_ms: float | None = None,
        metadata: bytes = b"",
        pose: Pose | None = None,
        calibration: Calibration | None = None,
        deadline_ms: float | None = None,
        sinr_db: float | None = None,
        depth: int | None = None,
        max_bytes: int | None = None,
        focus: calls.Focus = True,
        predict: bool | None = None,
    ) -> Receipt:
        """Hand a frame to the sender, and return once it is encoded.

        The deadline runs from `captured_at_ns`, a time on this machine's wall clock, or else from this call.
        For a stamp on any other clock, as in a replay, also give the frame's true `age_ms`.
        """
        frame = calls.outgoing_frame(
            image, format, yuv, focus, stream=stream, captured_at_ns=captured_at_ns, age_ms=age_ms,
            metadata=metadata, pose=pose, calibration=calibration, deadline_ms=deadline_ms, sinr_db=sinr_db,
            depth=depth, max_bytes=max_bytes, predict=predict,
        )  # fmt: skip
        peer = self._to_sender
        self._read_clock(peer)
        while True:
            with peer.upload(frame) as (request, headers), peer.typed_errors():
                return peer.receipt(peer.publish(request, timeout=self._timeout_s, metadata=headers))

    def watch(
        self,
        stream: str = "",
        *,
        sender: str = "",
        encoding: calls.Encoding = "raw",
        detections: bool = True,
    ) -> Generator[Picture, None, None]:
        """Pictures from now until the service stops. A slow reader skips to the newest.

        With `detections`, these are the pictures that the detector got to; without, all that are decoded.
        If `sender` names one that the receiver has found on its group, `SenderGone` is raised when it goes.
        """
        peer = self._to_receiver
        requests: SimpleQueue[object] = SimpleQueue()
        requests.put(calls.watch_request(stream, sender, encoding, detections))
        call, picture = peer.watch(iter(requests.get, None))
        call.add_done_callback(lambda _: requests.put(None))
        call.initial_metadata()  # from here on, no picture is missed

        def ask() -> None:
            requests.put(calls.NEXT_PICTURE)
            with suppress(RoadcastError):  # the watch itself tells of a service that is gone
                self._read_clock(peer)

        def pictures() -> Generator[Picture, None, None]:
            with closing(_answers(peer, call)) as answers:
                ask()
                for answer in answers:
                    yield picture(answer)
                    ask()

        return pictures()

    def outcomes(self) -> Generator[sender_pb2.Outcome, None, None]:
        """What becomes of each frame at each receiver, from now until the sender stops."""
        peer = self._to_sender
        call = peer.sender.WatchOutcomes(sender_pb2.OutcomesRequest(), metadata=peer.metadata)
        call.initial_metadata()
        return _answers(peer, call)

    def nearby(self) -> list[Neighbour]:
        """The senders that a receiver hears on its group and trusts, the nearest first."""
        with closing(self._nearby(self._timeout_s)) as changes:
            return next(changes, [])

    def watch_nearby(self) -> Generator[list[Neighbour], None, None]:
        """The same at once, and again whenever it changes, until the receiver stops."""
        return self._nearby(None)

    def report_pose(self, pose: Pose) -> None:
        """Tell a receiver where it is, for 3 s. It needs that only if its vehicle publishes no poses."""
        self._call(self._to_receiver, self._to_receiver.receiver.ReportPose, pose.message())

    def configure(
        self,
        *,
        deadline_ms: float | None = None,
        flows: int | Literal["restore"] | None = None,
        policy: str | None = None,
        depth: int | None = None,
        max_kbps: float | None = None,
    ) -> sender_pb2.SenderSettings:
        """Change the sender's settings that are given, and return all of them."""
        request = calls.settings_request(
            flows, deadline_ms=deadline_ms, policy=policy, depth=depth, max_kbps=max_kbps
        )
        settings: sender_pb2.SenderSettings = self._call(
            self._to_sender, self._to_sender.sender.Configure, request
        )
        return settings

    def sender_status(self) -> sender_pb2.SenderStatus:
        status: sender_pb2.SenderStatus = self._call(
            self._to_sender, self._to_sender.sender.GetStatus, sender_pb2.SenderStatusRequest()
        )
        return status

    def receiver_status(self) -> receiver_pb2.ReceiverStatus:
        status: receiver_pb2.ReceiverStatus = self._call(
            self._to_receiver, self._to_receiver.receiver.GetStatus, receiver_pb2.ReceiverStatusRequest()
        )
        return status

    def report_sinr(self, sinr_db: float) -> None:
        """Give a receiver its modem's measurement, which ages out unless another follows."""
        report = receiver_pb2.SinrReport(sinr_db=sinr_db)
        self._call(self._to_receiver, self._to_receiver.receiver.ReportSinr, report)

    def set_sinr(self, source: float | str | None) -> None:
        """Hold a receiver's SINR at a constant in dB, draw it from a scenario, or with None undo either."""
        self._call(self._to_receiver, self._to_receiver.receiver.Configure, calls.sinr_request(source))

    def add_sender(self, address: str) -> None:
        """Have a receiver subscribe to one more sender."""
        request = receiver_pb2.SenderAddress(address=address)
        self._call(self._to_receiver, self._to_receiver.receiver.AddSender, request)

    def drop_sender(self, address: str) -> None:
        """End a receiver's subscription, by the sender's address or its name."""
        request = receiver_pb2.SenderAddress(address=address)
        self._call(self._to_receiver, self._to_receiver.receiver.DropSender, request)

    def _nearby(self, timeout_s: float | None) -> Generator[list[Neighbour], None, None]:
        peer = self._to_receiver
        call = peer.receiver.WatchNearby(
            receiver_pb2.NearbyRequest(), timeout=timeout_s, metadata=peer.metadata
        )
        with closing(_answers(peer, call)) as answers:
            for answer in answers:
                yield list(map(Neighbour.of, answer.senders))

    def _call(self, peer: ServiceChannel[Any], method: Any, request: object) -> Any:
        with peer.typed_errors():
            return method(request, timeout=self._timeout_s, metadata=peer.metadata)

    def _read_clock(self, peer: ServiceChannel[Any]) -> None:
        if peer.clock.claim_refresh():
            with peer.reading_clock():
                for _ in range(READINGS):
                    asked_ms = monotonic_ms()
                    reading = self._call(peer, peer.session.ReadClock, session_pb2.ReadClockRequest())
                    peer.clock.add(asked_ms, reading)


def _answers(peer: ServiceChannel[Any], call: Any) -> Generator[Any, None, None]:
    try:
        with peer.typed_errors():
            yield from call
    finally:
        call.cancel()
