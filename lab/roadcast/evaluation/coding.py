"""Runs one setting over one run of frames, or recalls what it gave before."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as once
from functools import partial

from roadcast.evaluation.cache import Cache
from roadcast.evaluation.material import Run, digest
from roadcast.evaluation.settings import Setting, timed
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
    """Of the decoded picture, so that its measures can be recalled without decoding it."""
    picture: Callable[[], Rgb]


def code_run(setting: Setting, run: Run, cache: Cache) -> list[Coded]:
    @once
    def decoded(streams: tuple[bytes, ...]) -> list[tuple[Rgb, float]]:
        decode = setting.decoder()
        return [timed(decode, data, shot) for data, shot in zip(streams, run, strict=True)]

    def record() -> bytes:
        encode = setting.encoder(run[0])
        streams, encode_ms = zip(*(timed(encode, shot) for shot in run), strict=True)
        rows = zip(streams, encode_ms, decoded(streams), strict=True)
        return json.dumps(
            [(data.hex(), ms, back_ms, digest(rgb)) for data, ms, (rgb, back_ms) in rows]
        ).encode()

    key = setting.cache_key(run)
    rows = json.loads(cache.get(" ".join([key, *(shot.digest for shot in run)]), record) if key else record())
    streams = tuple(bytes.fromhex(row[0]) for row in rows)
    return [
        Coded(
            Cost(setting.size_bytes(data, shot), setting.fixed_length_bytes(data), encode_ms, decode_ms),
            picture_digest,
            partial(lambda index: decoded(streams)[index][0], index),
        )
        for index, (shot, data, (_, encode_ms, decode_ms, picture_digest)) in enumerate(
            zip(run, streams, rows, strict=True)
        )
    ]
