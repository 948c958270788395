"""Codes a segment with one setting, or takes the streams from the cache."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.material import Segment, digest
from roadcast.evaluation.settings import Setting, timed
from roadcast.media.pictures import Rgb


@dataclass(frozen=True)
class Cost:
    size_bytes: int
    fixed_length_bytes: int | None
    encode_ms: float
    decode_ms: float


@dataclass(frozen=True)
class Picture:
    digest: str
    """So that its measures can be found in the cache without decoding it."""
    rgb: Callable[[], Rgb]


@dataclass(frozen=True)
class Coded:
    costs: list[Cost]
    """Of each frame of the segment, and none of the warm-up."""
    pictures: list[Picture]
    """Of its scored frames."""


@dataclass(frozen=True)
class _Run:
    """What is cached. Streams and times begin with those of the warm-up."""

    streams: list[str]
    encode_ms: list[float]
    decode_ms: list[float]
    digests: list[str]


def code_segment(setting: Setting, segment: Segment, cache: Cache) -> Coded:
    played = setting.playback.frames(segment)
    pictures: list[Rgb] = []

    def decode(streams: Iterable[str]) -> list[float]:
        """Keeps the scored pictures, and gives the times."""
        times = []
        for index, (frame, data) in enumerate(zip(played, streams, strict=True)):
            if index % setting.playback.key_interval == 0:
                decoder = setting.decoder()
            rgb, decode_ms = timed(decoder, bytes.fromhex(data), frame)
            times.append(decode_ms)
            if frame.is_scored and index >= len(played) - len(segment):
                pictures.append(rgb)
        return times

    def record() -> bytes:
        streams, encode_ms = map(list, zip(*_encode(setting, played), strict=True))
        decode_ms = decode(streams)
        return json.dumps([streams, encode_ms, decode_ms, list(map(digest, pictures))]).encode()

    def picture(index: int) -> Rgb:
        if not pictures:
            decode(run.streams)
        return pictures[index]

    if key := setting.cache_key(segment):
        key += "".join(f" {frame.digest} {frame.is_scored}" for frame in segment)
    run = _Run(*json.loads(cache.get(key, record) if key else record()))
    rows = list(zip(played, map(bytes.fromhex, run.streams), run.encode_ms, run.decode_ms, strict=True))
    return Coded(
        [
            Cost(setting.size_bytes(data, frame), setting.fixed_length_bytes(data), encode_ms, decode_ms)
            for frame, data, encode_ms, decode_ms in rows[-len(segment) :]
        ],
        [Picture(name, functools.partial(picture, index)) for index, name in enumerate(run.digests)],
    )


def _encode(setting: Setting, played: Segment) -> Iterator[tuple[str, float]]:
    for index, frame in enumerate(played):
        if index % setting.playback.key_interval == 0:
            encoder = setting.encoder(frame)
        data, encode_ms = timed(encoder, frame)
        yield data.hex(), encode_ms
