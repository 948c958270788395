"""Encoding and decoding a clip's frames, with roadcast or with x265, as jobs to be timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from roadcast.bench.inputs import ping_pong
from roadcast.bench.timing import Job
from roadcast.codec import Codec, read_stream
from roadcast.evaluation.x265 import X265RoundTrip
from roadcast.media.pictures import Rgb

T = TypeVar("T")


@dataclass
class RoundTrip:
    """Codes a clip's frames in turn, and keeps the streams."""

    clip: Sequence[Rgb]
    encoder: Callable[[Rgb], bytes]
    decoder: Callable[[bytes], Rgb]
    streams: list[bytes] = field(default_factory=list)

    def encode(self, number: int) -> None:
        self.streams.append(self.encoder(ping_pong(self.clip, number)))

    def decode(self, _: int) -> None:
        self.decoder(self.streams[-1])

    def __call__(self, number: int) -> None:
        self.encode(number)
        self.decode(number)

    @property
    def mean_bytes(self) -> float:
        return sum(map(len, self.streams)) / len(self.streams)

    @property
    def predicted(self) -> list[bool]:
        """For roadcast's streams."""
        return [read_stream(data).header.predicted for data in self.streams]


def stills(codec: Codec, pictures: Sequence[Rgb], depth: int) -> RoundTrip:
    return RoundTrip(pictures, lambda rgb: codec.encode(rgb, depth), codec.decode)


def video(codec: Codec, clip: Sequence[Rgb], depth: int) -> RoundTrip:
    encoder = codec.video_encoder()
    return RoundTrip(clip, lambda rgb: encoder.encode(rgb, depth), codec.video_decoder().decode)


def x265(clip: Sequence[Rgb], *, predicting: bool = False) -> RoundTrip:
    peer = X265RoundTrip(clip[0].shape[1], clip[0].shape[0], video=predicting)
    return RoundTrip(clip, peer.encode, peer.decode)


def each_of(pictures: Sequence[T], work: Callable[[T], object]) -> Job:
    """A job that works on the next picture in each round."""
    return lambda number: work(ping_pong(pictures, number))
