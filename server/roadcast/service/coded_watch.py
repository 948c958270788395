"""One watcher's queue of coded frames. None is skipped, and each can be decoded from those before it."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from roadcast.codec.stream import read_stream
from roadcast.protocol.receiver.decoding import DecodedFrame
from roadcast.protocol.receiver.received_frames import ReceivedFrames, reference_of
from roadcast.service.limits import over_limit
from roadcast.v1 import pictures_pb2

_MOST_UNREAD = 256
_STILL_GAP_MS = 9000.0
"""A still is asked for this long after the last, so that damage to a recording costs 10 s at most."""
_FRAMES_REMEMBERED = 64


@dataclass
class CodedPicture:
    picture: pictures_pb2.Picture
    data: bytes
    captured_ms: float
    awaited: pictures_pb2.Picture | None
    """The header by which the detector will release it."""


@dataclass
class _Given:
    """What the watcher has had of one predicted stream."""

    still_ms: float
    depths: dict[int, int] = field(default_factory=dict)


class CodedWatch:
    def __init__(self, ask_for_still: Callable[[str], None]) -> None:
        self._ask_for_still = ask_for_still
        self._given: WeakKeyDictionary[ReceivedFrames, _Given] = WeakKeyDictionary()
        self._queue: deque[CodedPicture] = deque()
        self._changed = asyncio.Event()
        self._closed = self._overflowed = False
        ask_for_still("")

    def put(self, decoded: DecodedFrame, now_ms: float, *, held: bool) -> None:
        """A `held` picture, and all after it, wait for `release`."""
        references = self._references(decoded, now_ms)
        if references is None or self._overflowed:
            return
        picture = pictures_pb2.Picture(encoding=pictures_pb2.ENCODING_CODED, references=references)
        picture.MergeFrom(decoded.picture)
        self._queue.append(
            CodedPicture(picture, decoded.frame.data, decoded.captured_ms, decoded.picture if held else None)
        )
        self._overflowed = len(self._queue) > _MOST_UNREAD
        self._changed.set()

    def release(self, header: pictures_pb2.Picture, search: pictures_pb2.Picture) -> None:
        """`search` holds the detector's fields, if it ran."""
        for entry in self._queue:
            if entry.awaited is header:
                entry.awaited = None
                entry.picture.MergeFrom(search)
                self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def take(self) -> CodedPicture | None:
        while not (self._queue and (self._queue[0].awaited is None or self._closed)):
            if self._overflowed and not self._queue:
                raise over_limit(f"the watcher fell more than {_MOST_UNREAD} pictures behind")
            if self._closed:
                return None
            self._changed.clear()
            await self._changed.wait()
        return self._queue.popleft()

    def _references(self, decoded: DecodedFrame, now_ms: float) -> list[bytes] | None:
        """The streams that the watcher needs before this one; None if it has to wait for a still."""
        frame, history = decoded.frame, decoded.history
        if history is None:
            return []
        reference, given = reference_of(frame.announcement), self._given.get(history)
        is_behind = given is None or history.lacking(reference, given.depths) is None
        if is_behind and frame.origin.broadcast and read_stream(frame.data, 1).header.welcome:
            reference = None  # a listener cannot ask for a still
        if reference is None:
            self._given.setdefault(history, _Given(now_ms)).still_ms = now_ms
        given = self._given.get(history)
        lacking = history.lacking(reference, given.depths) if given else None
        if not given or lacking is None or now_ms - given.still_ms > _STILL_GAP_MS:
            self._ask_for_still(frame.origin.address)
        if not given or lacking is None:
            return None
        given.depths |= {each.frame: each.depth for each in lacking} | {frame.announcement.frame: frame.held}
        while len(given.depths) > _FRAMES_REMEMBERED:
            del given.depths[next(iter(given.depths))]
        return [each.data for each in lacking]
