"""The messages of an MCAP file, a ROS 1 bag or a ROS 2 bag, past any damage."""

import io
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

from mcap import records
from mcap.reader import SeekingReader
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap_protobuf.decoder import DecoderFactory
from rosbags import rosbag1, rosbag2
from rosbags.rosbag1.reader import Header, RecordType, decompressors, read_bytes, read_uint32
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from roadcast.media.pictures import list_files

_ROS1_MARK = b"#ROSBAG V2.0\n"
_MCAP_MARK = b"\x89MCAP"


@dataclass(frozen=True)
class Message:
    topic: str
    type_name: str
    """Without its package, so `Image` for sensor_msgs/msg/Image."""
    log_time_ns: int
    read: Callable[[], Any]
    """Deserializes it."""


class Bag:
    """The libraries raise all sorts of errors on damaged input, and each means that the rest is lost."""

    def __init__(self, path: Path) -> None:
        self.faults: set[str] = set()
        self._path = path
        self._files = [path]
        if path.is_dir() and b"zstd" not in (path / "metadata.yaml").read_bytes():
            # rosbags would give nothing of a file that is cut short, but only it reads compressed ones.
            self._files = [file for file in list_files(path) if file.suffix == ".mcap"] or [path]

    def topics(self) -> dict[str, str]:
        """The type's name for each topic that has messages."""
        with suppress(Exception):
            return {topic: name for file in self._files for topic, name in _indexed_topics(file)}
        return {message.topic: message.type_name for message in self.messages()}

    def messages(self, topics: Collection[str] | None = None) -> Iterator[Message]:
        for file in self._files:
            try:
                for message in self._messages_of(file, topics):
                    if topics is None or message.topic in topics:
                        yield message
            except Exception as error:
                self.faults.add(
                    f"{file.name} is damaged or cut short" + (f" ({error})" if str(error) else "")
                )

    def _messages_of(self, file: Path, topics: Collection[str] | None) -> Iterator[Message]:
        kind = _kind(file)
        if kind == "ros2":
            with rosbag2.Reader(file) as reader:
                wanted = [each for each in reader.connections if topics is None or each.topic in topics]
                for connection, time_ns, data in reader.messages(wanted):
                    read = _ros_reader("cdr", connection.msgtype, connection.msgdef.data)
                    yield Message(connection.topic, _short(connection.msgtype), time_ns, partial(read, data))
        else:
            with file.open("rb") as opened:
                yield from self._mcap_messages(opened) if kind == "mcap" else self._ros1_messages(opened)

    def _mcap_messages(self, file: BinaryIO) -> Iterator[Message]:
        """In the file's order, which needs no index."""
        schemas: dict[int, records.Schema] = {}
        channels: dict[int, records.Channel] = {}
        with suppress(Exception):  # the index repeats them, should their own chunk be damaged
            if summary := SeekingReader(file).get_summary():
                schemas, channels = summary.schemas, summary.channels
        file.seek(0)
        protobuf = DecoderFactory()
        for outer in StreamReader(file, emit_chunks=True).records:
            try:
                inner = breakup_chunk(outer, True) if isinstance(outer, records.Chunk) else [outer]
            except Exception:
                self.faults.add("a chunk of its messages is damaged")
                continue
            for record in inner:
                if isinstance(record, records.Schema):
                    schemas[record.id] = record
                elif isinstance(record, records.Channel):
                    channels[record.id] = record
                elif isinstance(record, records.Message):
                    channel = channels.get(record.channel_id)
                    if channel and (schema := schemas.get(channel.schema_id)):
                        read = partial(_read_mcap, protobuf, channel.message_encoding, schema, record.data)
                        yield Message(channel.topic, _short(schema.name), record.log_time, read)

    def _ros1_messages(self, file: BinaryIO) -> Iterator[Message]:
        """In the file's order too: rosbags refuses a bag whose recorder did not live to write the index."""
        connections: dict[int, tuple[str, Header]] = {}
        file.seek(len(_ROS1_MARK))
        for header, data in _ros1_records(file):
            if header.get_uint8("op") == RecordType.CONNECTION:
                fields = Header.read(io.BytesIO(len(data).to_bytes(4, "little") + data))
                connections[header.get_uint32("conn")] = header.get_string("topic"), fields
            elif header.get_uint8("op") == RecordType.MSGDATA:
                topic, fields = connections[header.get_uint32("conn")]
                name = fields.get_string("type")
                read = _ros_reader("ros1", name, fields.get_string("message_definition"))
                yield Message(topic, _short(name), header.get_time("time"), partial(read, data))


def _kind(path: Path) -> str:
    if path.is_dir() or path.suffix == ".db3":
        return "ros2"
    with path.open("rb") as file:
        mark = file.read(len(_ROS1_MARK))
    if not mark.startswith((_MCAP_MARK, _ROS1_MARK)):
        raise ValueError("it begins as neither an MCAP file nor a ROS bag does")
    return "ros1" if mark == _ROS1_MARK else "mcap"


def _indexed_topics(file: Path) -> list[tuple[str, str]]:
    """Raises if the file has no index."""
    kind = _kind(file)
    if kind != "mcap":
        with rosbag1.Reader(file) if kind == "ros1" else rosbag2.Reader(file) as reader:
            return [(each.topic, _short(each.msgtype)) for each in reader.connections if each.msgcount]
    with file.open("rb") as opened:
        summary = SeekingReader(opened).get_summary()
    if summary is None or summary.statistics is None or not summary.channels:
        raise ValueError("it has no index")
    return [
        (channel.topic, _short(summary.schemas[channel.schema_id].name))
        for channel in summary.channels.values()
        if channel.schema_id and summary.statistics.channel_message_counts.get(channel.id)
    ]


def _ros1_records(file: BinaryIO) -> Iterator[tuple[Header, bytes]]:
    """With each chunk replaced by the records in it."""
    while file.read(1):
        file.seek(-1, io.SEEK_CUR)
        header, size = Header.read(file), read_uint32(file)
        if header.get_uint8("op") != RecordType.CHUNK:
            yield header, read_bytes(file, size)
            continue
        # The chunk that a recorder was writing when it died still has a size of 0.
        chunk = file.read(size or -1)
        yield from _ros1_records(io.BytesIO(decompressors[header.get_string("compression")](chunk)))
        if len(chunk) != size:
            raise EOFError


def _short(type_name: str) -> str:
    return type_name.replace(".", "/").rpartition("/")[2]


def _read_mcap(protobuf: DecoderFactory, encoding: str, schema: records.Schema, data: bytes) -> Any:
    if encoding in ("cdr", "ros1"):
        return _ros_reader(encoding, schema.name, schema.data.decode())(data)
    if (read := protobuf.decoder_for(encoding, schema)) is None:
        raise ValueError(f"it is written in {encoding}, and only cdr, ros1 and protobuf are read")
    return read(data)


@cache
def _ros_reader(encoding: str, type_name: str, definition: str) -> Callable[[bytes], Any]:
    """Older bags hold no definitions, so the standard types are taken from rosbags."""
    full_name = f"{type_name.partition('/')[0]}/msg/{_short(type_name)}"

    def read(data: bytes) -> Any:
        store = _typestore(encoding)
        if full_name not in store.fielddefs:
            types = get_types_from_msg(definition, full_name)
            store.register({name: each for name, each in types.items() if name not in store.fielddefs})
        return (store.deserialize_cdr if encoding == "cdr" else store.deserialize_ros1)(data, full_name)

    return read


@cache
def _typestore(encoding: str) -> Any:
    return get_typestore(Stores.ROS2_HUMBLE if encoding == "cdr" else Stores.ROS1_NOETIC)
