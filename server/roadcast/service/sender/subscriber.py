"""One receiver, as the sender sees it."""

import asyncio
from collections import Counter, deque
from dataclasses import dataclass, field

from roadcast.radio import ProcessingTime
from roadcast.service.limits import over_limit

_UNREAD_MS = 500.0
_MAX_UNREAD_FRAMES = 64
_MAX_OUTBOX_PARTS = 4096


@dataclass(eq=False)
class Subscriber:
    name: str
    instance: int
    streams: frozenset[str]
    """Empty for all."""
    heard_ms: float
    sinr_db: float | None = None
    pace: ProcessingTime | None = None
    tally: Counter[str] = field(default_factory=Counter)

    _unread_ms: deque[float] = field(default_factory=deque)
    _frames_read: int = 0
    _lagging: bool = False
    _outbox: list[bytes] = field(default_factory=list)
    _changed: asyncio.Event = field(default_factory=asyncio.Event)
    _end: Exception | None = None

    def wants(self, stream: str) -> bool:
        return not self.streams or stream in self.streams

    def admit_frame(self, now_ms: float) -> bool:
        """Whether it keeps up well enough for one more frame.

        Small messages pile up unseen in HTTP/2 and TCP buffers, so only the receiver's own count shows how
        far behind it is. One that lags gets a frame at a time, and so gets fresh ones.
        """
        if self._unread_ms:
            self._lagging |= now_ms - self._unread_ms[0] > _UNREAD_MS
            if self._lagging or len(self._unread_ms) >= _MAX_UNREAD_FRAMES:
                return False
        self._unread_ms.append(now_ms)
        return True

    def has_read(self, frames: int, now_ms: float) -> None:
        while self._frames_read < frames and self._unread_ms:
            self._frames_read += 1
            self._lagging = now_ms - self._unread_ms.popleft() > _UNREAD_MS

    def send(self, downlink: bytes) -> None:
        if len(self._outbox) >= _MAX_OUTBOX_PARTS:
            self.end(over_limit("the receiver does not read what it is sent"))
        else:
            self._outbox.append(downlink)
            self._changed.set()

    def end(self, cause: Exception) -> None:
        self._end = self._end or cause
        self._changed.set()

    async def next_message(self) -> bytes:
        """All that waits, as one Downlink: the busier the sender, the fewer the writes."""
        await self._changed.wait()
        self._changed.clear()
        if self._end:
            raise self._end
        parts, self._outbox = self._outbox, []
        return b"".join(parts)
