"""What a receiver says on its gRPC call, in as few messages as will do."""

import math

from roadcast.v1 import link_pb2

_LOOK_MS = 100.0
"""How often a changed report, or a frame read, is passed on when nothing urgent takes it along."""
_PING_MS = 400.0
"""Pings are the heartbeat too: seven can be lost before the sender gives up."""
_FIRST_PINGS = 4
"""Sent back to back, since the first round trip includes the handshake and says little."""


class StreamFeedback:
    def __init__(self, hello: link_pb2.Hello) -> None:
        self.frames_read = 0
        self.wake_ms = -math.inf
        self._message = link_pb2.Uplink(hello=hello)
        self._urgent = True
        self._pings, self._pinged_ms = 0, -math.inf
        self._told: tuple[int, link_pb2.Report | None] = 0, None

    def urgent(self) -> link_pb2.Uplink:
        """The message that goes next, to add to. Asking for it sends it at once."""
        self._urgent = True
        return self._message

    def ponged(self) -> None:
        self._urgent |= self._pings < _FIRST_PINGS

    def take(self, report: link_pb2.Report, now_ms: float, *, quiet: bool = False) -> link_pb2.Uplink | None:
        """While datagrams carry the feedback the call is `quiet`, and has no heartbeat."""
        ping = self._pings < _FIRST_PINGS or now_ms - self._pinged_ms >= _PING_MS
        if now_ms >= self.wake_ms:
            self.wake_ms = now_ms + _LOOK_MS
            news = self._told[0] != self.frames_read
            self._urgent |= news or (not quiet and (ping or self._told[1] != report))
        if not self._urgent:
            return None
        message, self._message, self._urgent = self._message, link_pb2.Uplink(), False
        message.frames_read = self.frames_read
        if ping or self._told[1] != report:
            message.report.CopyFrom(report)
        if ping:
            message.ping_ms = self._pinged_ms = now_ms
            self._pings += 1
        self._told = self.frames_read, report
        return message
