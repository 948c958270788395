"""The video in an MP4 or MOV file that lost its index. A camera writes that last, so a power cut takes it.

FFmpeg cannot open such a file. Its H.264 or H.265 is still there as NAL units, each behind its length,
between chunks of sound. They are gathered into a bare stream, which FFmpeg can read.
"""

import mmap
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO

_CONFIG_BOXES = {"h264": b"avcC", "hevc": b"hvcC"}
# A length of under 4 MB, then the header of a slice or of what may come before one.
_UNIT = {
    "h264": rb"\0[\0-\x3f]..[\x01\x21\x41\x61\x25\x45\x65\x06\x09\x27\x47\x67\x28\x48\x68]",
    "hevc": rb"\0[\0-\x3f]..[\0\x02\x04\x06\x10\x12\x26\x28\x2a\x40\x42\x44\x46\x4e\x50][\x01-\x03]",
}
_NEVER_IN_A_UNIT = re.compile(rb"\0\0[\0-\2]")
_MOST_NEIGHBOURS = 3


@dataclass(frozen=True)
class TrackSettings:
    """What the index would have said."""

    codec: str
    config: bytes = b""
    """The parameter sets, as MP4 stores them. Some cameras repeat them in the video."""
    fps: float | None = None


def lacks_index(path: Path) -> bool:
    """Whether it is an MP4 or MOV file whose boxes end before a whole `moov`."""
    with suppress(OSError), path.open("rb") as file:
        boxes, size = _boxes(file), path.stat().st_size
        return b"mdat" in boxes and (b"moov" not in boxes or boxes[b"moov"].stop > size)
    return False


def likely_settings(path: Path) -> Iterator[TrackSettings]:
    """From what is left of the index, from the video itself, and from the camera's neighbouring files."""
    with path.open("rb") as file:
        if moov := _boxes(file).get(b"moov"):
            file.seek(moov.start)
            yield from _settings_in(file.read())
    yield from map(TrackSettings, _CONFIG_BOXES)
    others = [each for each in path.parent.iterdir() if each.suffix == path.suffix and each.name < path.name]
    for other in sorted(others, reverse=True)[:_MOST_NEIGHBOURS]:
        with suppress(OSError), other.open("rb") as file:
            if moov := _boxes(file).get(b"moov"):
                file.seek(moov.start)
                yield from _settings_in(file.read(len(moov)))


def write_bare_stream(path: Path, settings: TrackSettings, bare: Path, most_units: int | None = None) -> None:
    """The units with start codes in place of their lengths."""
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        bare.open("wb") as out,
    ):
        mdat = _boxes(file)[b"mdat"]
        out.write(_parameter_sets(settings))
        for unit in islice(_units(data, mdat.start, min(mdat.stop, len(data)), settings.codec), most_units):
            out.write(b"\0\0\0\1" + data[unit.start : unit.stop])


def _boxes(file: BinaryIO) -> dict[bytes, range]:
    """Where the content of each top-level box claims to lie."""
    boxes: dict[bytes, range] = {}
    position, size = 0, file.seek(0, 2)
    while position + 8 <= size and (not position or b"ftyp" in boxes):
        file.seek(position)
        head = file.read(16)
        head_bytes, length = (16, head[8:]) if head[:4] == b"\0\0\0\1" else (8, head[:4])
        claimed = int.from_bytes(length, "big")
        end = (
            position + claimed if claimed > head_bytes or head[4:8] != b"mdat" else size
        )  # not yet filled in
        boxes.setdefault(head[4:8], range(position + head_bytes, end))
        position = max(end, position + 8)
    return boxes


def _settings_in(moov: bytes) -> Iterator[TrackSettings]:
    def number(position: int) -> int:
        return int.from_bytes(moov[position : position + 4], "big")

    for codec, name in _CONFIG_BOXES.items():
        if (start := moov.find(name)) >= 4:
            header, steps = moov.rfind(b"mdhd", 0, start), moov.find(b"stts", start)
            ticks_per_s = number(header + (24 if moov[header + 4] else 16))
            step = number(steps + 16) if min(header, steps) >= 0 else 0
            yield TrackSettings(
                codec, moov[start + 4 : start - 4 + number(start - 4)], ticks_per_s / step if step else None
            )


def _parameter_sets(settings: TrackSettings) -> bytes:
    """With start codes. Each is stored behind its 16-bit length, and begins with its kind."""
    kinds = rb"[\x27\x47\x67\x28\x48\x68]" if settings.codec == "h264" else rb"[\x40\x42\x44]\x01"
    pattern, sets = re.compile(rb"\0(.)(?=" + kinds + b")", re.DOTALL), b""
    position = 6 if settings.codec == "h264" else 23
    while found := pattern.search(settings.config, position):
        position = found.end() + found[1][0]
        sets += b"\0\0\0\1" + settings.config[found.end() : position]
    return sets


def _units(data: mmap.mmap, position: int, end: int, codec: str) -> Iterator[range]:
    pattern = re.compile(_UNIT[codec], re.DOTALL)

    def candidates(start: int, stop: int) -> Iterator[range]:
        while found := pattern.search(data, start, stop):
            start = found.start() + 1
            unit = range(found.start() + 4, found.start() + 4 + int.from_bytes(found[0][:4], "big"))
            if (
                len(unit) > 1
                and unit.stop <= stop
                and not _NEVER_IN_A_UNIT.search(data, unit.start, unit.stop)
            ):
                yield unit

    def is_real(unit: range) -> bool:
        """Sound may happen to look like the start of a unit, but that one would swallow real ones."""
        return (
            bool(pattern.match(data, unit.stop))
            or len(list(islice(candidates(unit.start, unit.stop), 2))) < 2
        )

    while unit := next(filter(is_real, candidates(position, end)), None):
        yield unit
        position = unit.stop
