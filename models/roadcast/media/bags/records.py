"""What the readers of the three storage formats share."""

import mmap
import re
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

Buffer: TypeAlias = bytes | mmap.mmap
_Record = TypeVar("_Record")

CUT_SHORT = "is cut short"
DAMAGED = "is damaged"
PARSE_ERRORS = ValueError, KeyError, OverflowError, struct.error
"""What reading a record raises if it is damaged."""


class Channel(NamedTuple):
    topic: str
    type_name: str
    """As the bag spells it, such as sensor_msgs/msg/Image or foxglove.RawImage."""
    encoding: str
    """Such as cdr, ros1 or protobuf."""
    definition: bytes
    """Empty where the bag holds none."""

    @property
    def kind(self) -> str:
        """The type's name without its package."""
        return re.split(r"[./:]", self.type_name)[-1]


class Message(NamedTuple):
    channel: Channel
    log_time_ns: int
    data: bytes


class StorageFile(Protocol):
    faults: set[str]
    """Each completes a sentence that begins with the file's name."""

    def channels(self) -> Iterator[Channel]:
        """Those that have messages. One may come more than once."""

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        """In the order in which they were written, past any damage."""


@dataclass(frozen=True)
class Parsed(Generic[_Record]):
    record: _Record
    end: int
    end_is_sure: bool = False
    """The record confirms its own length, so no other begins inside it."""


def walk(
    data: Buffer,
    start: int,
    parse: Callable[[Buffer, int], Parsed[_Record]],
    likely_start: re.Pattern[bytes],
    on_damage: Callable[[], None],
) -> Iterator[_Record]:
    """Records that each state their length. Where one cannot be parsed, the next is searched for."""
    position = search_from = start
    while position != len(data):
        try:
            parsed = parse(data, position)
        except PARSE_ERRORS:
            on_damage()
            # The fault may be in the last record's length, which would have led past good records.
            if not (found := likely_start.search(data, search_from)):
                return
            position, search_from = found.start(), found.start() + 1
        else:
            yield parsed.record
            position, search_from = parsed.end, parsed.end if parsed.end_is_sure else position + 1


def prefixed(data: Buffer, start: int) -> tuple[bytes, int]:
    """The bytes that follow a 32-bit length, and where they end."""
    end: int = start + 4 + struct.unpack_from("<I", data, start)[0]
    if end > len(data):
        raise ValueError("a length leads past the end")
    return data[start + 4 : end], end


@contextmanager
def mapped(path: Path) -> Iterator[Buffer]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data
