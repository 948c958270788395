"""The messages of a ROS 2 bag's SQLite file, row by row, so that a damaged page costs only its own."""

import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import cast

from roadcast.media.bags.records import CUT_SHORT, DAMAGED, Channel, Message

MAGIC = b"SQLite format 3\0"
_HEADER = struct.Struct(">16xH10xI")
"""The size of a page, and the number of pages: https://sqlite.org/fileformat.html."""
_LOGS = ("-wal", "-journal")
_ROWS_PER_STEP = 100
"""Past damage, rows are tried one by one, and then in steps of 1% of those passed over."""


class SqliteFile:
    def __init__(self, path: Path, resources: ExitStack) -> None:
        """`resources` closes it."""
        self.faults: set[str] = set()
        self._most_rows = path.stat().st_size  # each takes more than a byte
        if logs := [log for suffix in _LOGS if (log := path.with_name(path.name + suffix)).is_file()]:
            # A killed recorder leaves its last messages in a log. SQLite writes to apply it, so on a copy.
            folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
            for file in (path, *logs):
                shutil.copyfile(file, folder / file.name)
            address = (folder / path.name).as_uri()
        else:
            address = f"{path.absolute().as_uri()}?immutable=1"
            if _is_cut_short(path):
                self.faults.add(CUT_SHORT)
        # A source may be read on one thread and closed on another.
        self._database = resources.enter_context(
            closing(sqlite3.connect(address, uri=True, check_same_thread=False))
        )
        # Otherwise SQLite refuses the whole of a file that is shorter than its header says.
        self._database.execute("PRAGMA writable_schema = ON")
        definitions: dict[str, bytes] = {}
        with suppress(sqlite3.DatabaseError):  # Humble and earlier store none
            query = "SELECT topic_type, CAST(encoded_message_definition AS BLOB) FROM message_definitions"
            definitions = dict(self._database.execute(query))
        rows = self._database.execute("SELECT id, name, type, serialization_format FROM topics")
        self._channels = {
            number: Channel(str(topic), str(kind), str(encoding), definitions.get(kind) or b"")
            for number, topic, kind, encoding in rows
        }

    def channels(self) -> Iterator[Channel]:
        try:
            used = {number for (number,) in self._database.execute("SELECT DISTINCT topic_id FROM messages")}
        except sqlite3.DatabaseError:
            used = {number for _, number, _ in self._rows()}
        return (channel for number, channel in self._channels.items() if number in used)

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        for row_id, number, log_time_ns in self._rows():
            channel = self._channels.get(number)
            if channel and channel.topic not in topics:
                continue
            if channel and (data := self._data(row_id)) is not None:
                yield Message(channel, log_time_ns or 0, data)
            else:
                self._note_damage()

    def _data(self, row_id: int) -> bytes | None:
        with suppress(sqlite3.DatabaseError):
            for (data,) in self._database.execute(
                "SELECT CAST(data AS BLOB) FROM messages WHERE id = ?", [row_id]
            ):
                return cast("bytes | None", data)
        return None

    def _rows(self) -> Iterator[tuple[int, int, int | None]]:
        """Id, topic and log time. Each is asked for alone, since a cursor that meets damage loses a row."""
        query = (
            "SELECT id, topic_id, CAST(timestamp AS INTEGER) FROM messages WHERE id >= ? ORDER BY id LIMIT 1"
        )
        next_id, passed_over = 0, 0
        while passed_over <= self._most_rows:
            with suppress(sqlite3.DatabaseError, OverflowError):
                if (row := self._database.execute(query, [next_id]).fetchone()) is None:
                    return
                if row[0] >= next_id:  # a damaged page may hold any id
                    yield row
                    next_id, passed_over = row[0] + 1, 0
                    continue
            self._note_damage()
            step = 1 + passed_over // _ROWS_PER_STEP
            next_id, passed_over = next_id + step, passed_over + step

    def _note_damage(self) -> None:
        if CUT_SHORT not in self.faults:
            self.faults.add(DAMAGED)


def _is_cut_short(path: Path) -> bool:
    with path.open("rb") as file:
        page_bytes, pages = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\xff"))
    return bool(path.stat().st_size < page_bytes * pages)
