"""Acknowledgements and reports, delivered once each although the packets that carry them get lost.

The receiver numbers its entries and sends each once. The sender sees a gap in the numbers, and asks again.
"""

from collections import deque
from collections.abc import Sequence

from roadcast.protocol.datagram.uplink import MAX_ENTRIES, Entry
from roadcast.protocol.datagram.wire import widened
from roadcast.v1 import link_pb2

_MOST_BYTES = 700
"""Of the entries in one packet, which leaves room for the timings."""
_ACK_BYTES = 5


class JournalWriter:
    """Holds the newest entries. On a link too narrow for all, the sender hears of those alone."""

    def __init__(self) -> None:
        self._entries: deque[Entry] = deque(maxlen=MAX_ENTRIES)
        self._count = self._sent = 0

    @property
    def pending(self) -> bool:
        return self._sent < self._count

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._count += 1

    def rewind(self, first_entry: int) -> None:
        self._sent = min(widened(first_entry, 2, self._sent), self._sent)

    def take(self) -> tuple[int, list[Entry]]:
        """The number of the first entry to send, and those that fit a packet."""
        first, size_bytes = max(self._sent, self._count - len(self._entries)), 0
        taken: list[Entry] = []
        for number in range(first, self._count):
            entry = self._entries[number - self._count]
            size_bytes += _ACK_BYTES if isinstance(entry, link_pb2.Ack) else entry.ByteSize() + 3
            if size_bytes > _MOST_BYTES and taken:
                break
            taken.append(entry)
        self._sent = first + len(taken)
        return first, taken


class JournalReader:
    def __init__(self) -> None:
        self._next = 0
        self._missing: set[int] = set()
        self._newest_report = -1

    @property
    def first_missing(self) -> int | None:
        return min(self._missing, default=None)

    def read(self, first_entry: int, entries: Sequence[Entry], newest_frame: int) -> link_pb2.Uplink:
        """Those that are new, as the message that the gRPC stream would have carried."""
        first, uplink = widened(first_entry, 2, self._next), link_pb2.Uplink()
        self._missing.update(range(max(self._next, first - MAX_ENTRIES), first))
        for number, entry in enumerate(entries, first):
            if number < self._next and number not in self._missing:
                continue
            self._missing.discard(number)
            if isinstance(entry, link_pb2.Ack):
                entry.frame = widened(entry.frame, 2, newest_frame) % 2**32
                uplink.acks.append(entry)
                continue
            if entry.HasField("report") and number > self._newest_report:
                self._newest_report = number
                uplink.report.CopyFrom(entry.report)
            uplink.wants_still |= entry.wants_still
        self._next = max(self._next, first + len(entries))
        if self._missing:
            self._missing = {number for number in self._missing if number >= self._next - MAX_ENTRIES}
        return uplink
