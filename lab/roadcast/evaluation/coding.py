"""Codes segments with one setting, or takes the streams from the cache."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.material import SEGMENT_FRAMES, Segment, SourceFrame, digest
from roadcast.evaluation.settings import Decode, Encode, Setting, timed
from roadcast.media.pictures import Rgb


@dataclass(frozen=True)
class Cost:
    size_bytes: int
    fixed_length_bytes: int | None
    encode_ms: float
    decode_ms: float


@dataclass(frozen=True)
class Coded:
    cost: Cost
    digest: str
    """Of the decoded picture, so that its measures can be found in the cache without decoding it."""
    picture: Callable[[], Rgb]


class SegmentCoder:
    """Takes the material's segments in order, since a setting may predict from one to the next."""

    def __init__(self, setting: Setting, cache: Cache) -> None:
        self._setting, self._cache = setting, cache
        self._ends: tuple[Encode, Decode] | None = None

    def code(self, segment: Segment) -> list[Coded]:
        if key := self._setting.cache_key(segment):
            return self._cached(" ".join([key, *(frame.digest for frame in segment)]), segment)
        return [coded for _, coded in self._afresh(segment)]

    def _afresh(self, segment: Segment) -> list[tuple[bytes, Coded]]:
        setting = self._setting
        if self._ends is None or segment[0].position % setting.key_interval == 0:
            self._ends = setting.encoder(segment[0]), setting.decoder()
        (encode, decode), results = self._ends, []
        for frame in segment:
            data, encode_ms = timed(encode, frame)
            rgb, decode_ms = timed(decode, data, frame)
            results.append(
                (data, Coded(self._cost(data, frame, encode_ms, decode_ms), digest(rgb), rgb.view))
            )
        if setting.key_interval == SEGMENT_FRAMES:
            self._ends = None  # dozens of idle encoders would each hold their reference pictures
        return results

    def _cached(self, key: str, segment: Segment) -> list[Coded]:
        def record() -> bytes:
            fresh = self._afresh(segment)
            rows = [(data.hex(), one.cost.encode_ms, one.cost.decode_ms, one.digest) for data, one in fresh]
            return json.dumps(rows).encode()

        rows = json.loads(self._cache.get(key, record))
        streams = [bytes.fromhex(row[0]) for row in rows]

        @functools.cache
        def pictures() -> list[Rgb]:
            return list(map(self._setting.decoder(), streams, segment))

        def coded(index: int) -> Coded:
            _, encode_ms, decode_ms, picture_digest = rows[index]
            cost = self._cost(streams[index], segment[index], encode_ms, decode_ms)
            return Coded(cost, picture_digest, lambda: pictures()[index])

        return [coded(index) for index in range(len(segment))]

    def _cost(self, data: bytes, frame: SourceFrame, encode_ms: float, decode_ms: float) -> Cost:
        setting = self._setting
        return Cost(setting.size_bytes(data, frame), setting.fixed_length_bytes(data), encode_ms, decode_ms)


def code_segment(setting: Setting, segment: Segment, cache: Cache) -> list[Coded]:
    """One segment on its own."""
    return SegmentCoder(setting, cache).code(segment)
