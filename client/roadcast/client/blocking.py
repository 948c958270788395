"""The SDK for ordinary code."""

from collections.abc import Generator
from contextlib import closing
from queue import SimpleQueue
from typing import Any, Self

from roadcast.client import calls
from roadcast.client.connection import RECEIVER_ADDRESS, SENDER_ADDRESS, Credentials
from roadcast.client.errors import typed_errors
from roadcast.client.results import Picture, Receipt
from roadcast.v1 import receiver_pb2, sender_pb2


class Client:
    """Talks to the sender or the receiver at `address`; with none, to each at its default on this machine.

    `timeout_s` bounds each call that has one answer. Threads may share a client.
    """

    def __init__(
        self, address: str | None = None, credentials: Credentials | None = None, *, timeout_s: float = 10.0
    ) -> None:
        credentials = credentials or Credentials()
        self._metadata = credentials.metadata
        self._timeout_s = timeout_s
        self._to_sender = calls.Peer(address or SENDER_ADDRESS, credentials.channel)
        self._to_receiver = self._to_sender if address else calls.Peer(RECEIVER_ADDRESS, credentials.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for peer in {self._to_sender, self._to_receiver}:
            peer.channel.close()

    def publish(
        self,
        image: calls.Image,
        *,
        stream: str = "",
        deadline_ms: float | None = None,
        sinr_db: float | None = None,
        depth: int | None = None,
        focus: calls.Focus = True,
        predict: bool | None = None,
    ) -> Receipt:
        """Hand a frame to the sender, and return once it is encoded."""
        request = calls.frame_request(image, stream, deadline_ms, sinr_db, depth, focus, predict)
        return Receipt.of(self._call(self._to_sender, self._to_sender.publish, request))

    def watch(
        self, stream: str = "", *, encoding: calls.Encoding = "raw", detections: bool = True
    ) -> Generator[Picture, None, None]:
        """Pictures from now until the service stops. A slow reader skips to the newest.

        With `detections`, these are the pictures that the detector got to; without, all that are decoded.
        """
        requests: SimpleQueue[object] = SimpleQueue()
        requests.put(calls.watch_request(stream, encoding, detections))
        call = self._to_receiver.watch(iter(requests.get, None), metadata=self._metadata)
        call.add_done_callback(lambda _: requests.put(None))
        call.initial_metadata()  # from here on, no picture is missed

        def pictures() -> Generator[Picture, None, None]:
            with closing(_messages(self._to_receiver.address, call)) as messages:
                requests.put(calls.NEXT_PICTURE)
                for bulky in messages:
                    yield Picture.of(bulky)
                    requests.put(calls.NEXT_PICTURE)

        return pictures()

    def outcomes(self) -> Generator[sender_pb2.Outcome, None, None]:
        """What becomes of each frame at each receiver, from now until the sender stops."""
        call = self._to_sender.sender.WatchOutcomes(sender_pb2.OutcomesRequest(), metadata=self._metadata)
        call.initial_metadata()
        return _messages(self._to_sender.address, call)

    def configure(
        self,
        *,
        deadline_ms: float | None = None,
        flows: int | None = None,
        policy: str | None = None,
        depth: int | None = None,
    ) -> sender_pb2.SenderSettings:
        """Change the sender's settings that are given, and return all of them."""
        request = calls.settings_request(deadline_ms, flows, policy, depth)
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

    def set_sinr(self, source: float | str) -> None:
        """Hold a receiver's SINR at a constant in dB, or draw it from a built-in scenario."""
        self._call(self._to_receiver, self._to_receiver.receiver.Configure, calls.sinr_request(source))

    def _call(self, peer: calls.Peer[Any], method: Any, request: object) -> Any:
        with typed_errors(peer.address):
            return method(request, timeout=self._timeout_s, metadata=self._metadata)


def _messages(address: str, call: Any) -> Generator[Any, None, None]:
    try:
        with typed_errors(address):
            yield from call
    finally:
        call.cancel()
