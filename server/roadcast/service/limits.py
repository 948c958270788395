"""What the services refuse, the protocol's own limits included, as listed in docs/reference/services.md."""

import math
import time

import grpc

from roadcast.protocol.limits import MAX_NAME_CHARACTERS as MAX_NAME_CHARACTERS
from roadcast.protocol.limits import MAX_RECEIVERS as MAX_RECEIVERS
from roadcast.protocol.limits import MAX_STREAMS as MAX_STREAMS
from roadcast.protocol.limits import SILENCE_MS as SILENCE_MS
from roadcast.protocol.limits import checked_name as checked_name

MAX_WATCHERS = 32
MAX_FOCUS_BOXES = 1000
MAX_CALLS_PER_S = 2000
"""For each credential at each host. A message on a stream counts as a call."""
MAX_WAITING_BYTES = 96 * 2**20
"""Of frames that wait for the encoder."""
MAX_UPLOADS = 3
"""Frames of single calls that are read at once. gRPC gives a message's size only once it holds it all."""
MAX_PUBLISH_STREAMS = 2 * MAX_STREAMS


class Refusal(Exception):
    """Ends a call with this status."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def over_limit(message: str) -> Refusal:
    return Refusal(grpc.StatusCode.RESOURCE_EXHAUSTED, message)


class RateLimit:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_s: float = MAX_CALLS_PER_S) -> None:
        self._per_s = self._tokens = per_s
        self._filled_s = -math.inf

    def take(self) -> bool:
        now_s = time.monotonic()
        self._tokens = min(self._per_s, self._tokens + (now_s - self._filled_s) * self._per_s)
        self._filled_s = now_s
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def spend(self) -> None:
        if not self.take():
            raise over_limit(f"over the limit of {self._per_s:g} requests a second")
