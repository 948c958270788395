"""A frame's way there and back, through each thing that is timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from roadcast.bench.material import to_and_fro
from roadcast.bench.timing import Job
from roadcast.codec import Codec, read_stream
from roadcast.evaluation.x265 import X265RoundTrip
from roadcast.media.pictures import Rgb

T = TypeVar("T")


@dataclass
class Trip:
    """Codes a clip's frames in turn, and keeps the streams."""

    clip: Sequence[Rgb]
    encoder: Callable[[Rgb], bytes]
    decoder: Callable[[bytes], Rgb]
    streams: list[bytes] = field(default_factory=list)

    def encode(self, number: int) -> None:
        self.streams.append(self.encoder(to_and_fro(self.clip, number)))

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


def stills(codec: Codec, pictures: Sequence[Rgb], depth: int) -> Trip:
    return Trip(pictures, lambda rgb: codec.encode(rgb, depth), codec.decode)


def video(codec: Codec, clip: Sequence[Rgb], depth: int) -> Trip:
    encoder = codec.video_encoder()
    return Trip(clip, lambda rgb: encoder.encode(rgb, depth), codec.video_decoder().decode)


def x265(clip: Sequence[Rgb], *, predicting: bool = False) -> Trip:
    peer = X265RoundTrip(clip[0].shape[1], clip[0].shape[0], video=predicting)
    return Trip(clip, peer.encode, peer.decode)


def over(pictures: Sequence[T], work: Callable[[T], object]) -> Job:
    return lambda number: work(to_and_fro(pictures, number))
