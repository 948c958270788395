"""Keeps two publishers from feeding one stream, where their frames would pass for one camera's."""

from typing import Any, NamedTuple

import grpc

from roadcast.service.clocks import Clock, monotonic_ms
from roadcast.service.limits import Refusal
from roadcast.service.rpc import Call

_LEAST_HOLD_MS = 3000.0
"""A publisher that falls silent, or is cut off, keeps its stream this long: as long as a subscription."""
_HOLD_INTERVALS = 3
"""A slow camera keeps it for this many of its own intervals between frames."""
_MOST_HOLD_MS = 60_000.0


class _Owner(NamedTuple):
    connection: str
    published_ms: float
    hold_ms: float


class StreamOwners:
    """A stream is its last publisher's for as long as that one stays connected and keeps publishing."""

    def __init__(self, clock: Clock = monotonic_ms) -> None:
        self._clock = clock
        self._owners: dict[str, _Owner] = {}

    def claim(self, stream: str, call: Call[Any]) -> None:
        """Call it for each frame of a camera. Raises if the stream is another's."""
        now_ms, hold_ms = self._clock(), _LEAST_HOLD_MS
        if owner := self._owners.get(stream):
            silent_ms = now_ms - owner.published_ms
            if owner.connection == call.connection:
                hold_ms = min(max(hold_ms, _HOLD_INTERVALS * silent_ms), _MOST_HOLD_MS)
            elif silent_ms < owner.hold_ms and call.is_connected(owner.connection):
                raise Refusal(
                    grpc.StatusCode.ALREADY_EXISTS,
                    f"another publisher is live on the stream {stream!r}: "
                    "give each camera a name of its own (--stream)",
                )
        else:
            self._owners = {
                name: each
                for name, each in self._owners.items()
                if now_ms - each.published_ms < _MOST_HOLD_MS
            }
        self._owners[stream] = _Owner(call.connection, now_ms, hold_ms)
