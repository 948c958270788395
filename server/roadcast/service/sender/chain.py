"""One live stream's recent frames, who holds them, and the encoder that predicts from them."""

from collections.abc import Sequence
from typing import NamedTuple

from roadcast.codec import Codec
from roadcast.codec.inter.video import FRAMES_HELD
from roadcast.codec.stream import read_stream
from roadcast.protocol.references import Reference, ReferenceSelector
from roadcast.service.sender.subscriber import Subscriber
from roadcast.v1 import link_pb2


class Audience(NamedTuple):
    covered: Sequence[Subscriber]
    uncovered: Sequence[Subscriber]


class Chain:
    """Receivers go by their subscription, so one that subscribes again counts as holding nothing."""

    def __init__(self, codec: Codec) -> None:
        self.encoder = codec.video_encoder()
        self._references = ReferenceSelector(FRAMES_HELD)
        self._streams: dict[int, bytes] = {}
        self._newest = 0
        self._awaited: set[Subscriber] = set()

    def choose(self, audience: Audience, now_ms: float) -> Reference | None:
        return self._references.choose(*audience, now_ms)

    def stream_of(self, reference: Reference | None) -> bytes | None:
        if reference is None:
            return None
        data = self._streams[reference.frame]
        return data[: read_stream(data, reference.depth).layer_ends[-1]]

    def sent(
        self, frame: int, data: bytes, reference: Reference | None, audience: Audience, now_ms: float
    ) -> None:
        self._references.sent(frame, reference, audience.covered, now_ms)
        self._streams = {each: self._streams.get(each, data) for each in self._references.frames}
        self._newest, self._awaited = frame, set(audience.covered)

    def answered(self, subscriber: Subscriber, ack: link_pb2.Ack) -> bool:
        """True for the last covered receiver's answer to the newest frame, which settles the next choice."""
        if ack.depth:
            self._references.acknowledge(subscriber, ack.frame, ack.depth)
        elif ack.loss == link_pb2.Ack.LOSS_NO_REFERENCE:
            self._references.lacked_reference(subscriber, ack.frame)
        if ack.frame != self._newest or subscriber not in self._awaited:
            return False
        self._awaited.remove(subscriber)
        return not self._awaited
