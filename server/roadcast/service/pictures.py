"""The Pictures service: hands pictures to whoever watches, each at their own pace."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Literal

import grpc
import numpy as np

from roadcast.client.wire import ZeroCopyMessage
from roadcast.media.pictures import Rgb, picture_bytes
from roadcast.protocol.receiver.decoding import DecodedFrame
from roadcast.service.access import Role
from roadcast.service.clocks import Clock
from roadcast.service.coded_watch import CodedWatch
from roadcast.service.latest_by_stream import LatestByStream
from roadcast.service.limits import MAX_WATCHERS, Refusal, checked_name, over_limit
from roadcast.service.rpc import Call, allow, blaming_caller
from roadcast.v1 import pictures_pb2

SERVICE = pictures_pb2.DESCRIPTOR.services_by_name["Pictures"]
_FILES: dict[int, Literal["jpeg", "png"]] = {
    pictures_pb2.ENCODING_JPEG: "jpeg",
    pictures_pb2.ENCODING_PNG: "png",
}


@dataclass(frozen=True, eq=False)
class ShownPicture:
    header: pictures_pb2.Picture
    rgb: Rgb
    captured_ms: float
    search: pictures_pb2.Picture = field(default_factory=pictures_pb2.Picture)
    """The detector's part of the message: `detections` or `detector_error`, once it has run."""

    @property
    def stream(self) -> tuple[str, str]:
        return self.header.sender, self.header.stream


@dataclass(eq=False)
class _Watcher:
    request: pictures_pb2.WatchRequest
    waits_for_detector: bool
    coded: CodedWatch | None
    pictures: LatestByStream[ShownPicture] = field(default_factory=LatestByStream)
    sender_gone: bool = False

    def wants(self, header: pictures_pb2.Picture) -> bool:
        return self.request.stream in ("", header.stream) and self.request.sender in ("", header.sender)


class PictureService:
    def __init__(
        self, clock: Clock, *, has_detector: bool = False, ask_for_still: Callable[[str], None] | None = None
    ) -> None:
        """`ask_for_still` takes a sender's address, or "" for all. Without it there is no coded watch."""
        self._clock, self._has_detector, self._ask_for_still = clock, has_detector, ask_for_still
        self._watchers: set[_Watcher] = set()

    @property
    def watchers(self) -> int:
        return len(self._watchers)

    def show(self, picture: ShownPicture, decoded: DecodedFrame | None = None) -> None:
        """With a detector, follow it with `show_searched` or `pass_over`."""
        for watcher in self._watchers:
            if not watcher.wants(picture.header):
                continue
            if watcher.coded and decoded:
                watcher.coded.put(decoded, self._clock(), held=watcher.waits_for_detector)
            elif not watcher.waits_for_detector:
                watcher.pictures.put(picture.stream, picture)

    def show_searched(self, picture: ShownPicture) -> None:
        for watcher in self._watchers:
            if watcher.coded:
                watcher.coded.release(picture.header, picture.search)
            elif watcher.waits_for_detector and watcher.wants(picture.header):
                watcher.pictures.put(picture.stream, picture)

    def pass_over(self, picture: ShownPicture) -> None:
        """The detector had no time for it."""
        for watcher in self._watchers:
            if watcher.coded:
                watcher.coded.release(picture.header, picture.search)

    def sender_gone(self, name: str) -> None:
        """Ends the watches of that sender alone."""
        for watcher in self._watchers:
            if watcher.request.sender == name:
                watcher.sender_gone = True
                (watcher.coded or watcher.pictures).close()

    def close(self) -> None:
        for watcher in self._watchers:
            (watcher.coded or watcher.pictures).close()

    @allow(Role.VIEWER)
    async def Watch(
        self, call: Call[pictures_pb2.WatchRequest]
    ) -> AsyncIterator[ZeroCopyMessage[pictures_pb2.Picture]]:
        watcher = self._admit(await call.request())
        self._watchers.add(watcher)
        try:
            await call.confirm()
            paced = True
            while True:
                paced = paced and await call.read() is not None
                if (message := await self._next(watcher)) is None:
                    break
                yield message
                del message  # or each waiting watcher would keep a picture
        finally:
            self._watchers.discard(watcher)
        if watcher.sender_gone:
            raise Refusal(grpc.StatusCode.NOT_FOUND, f"the sender {watcher.request.sender} has gone")

    def _admit(self, request: pictures_pb2.WatchRequest) -> _Watcher:
        coded = None
        with blaming_caller():
            if request.stream:
                checked_name("stream", request.stream)
            if request.encoding not in pictures_pb2.Encoding.values():
                raise ValueError(f"encoding {request.encoding} is not known")
            if len(self._watchers) >= MAX_WATCHERS:
                raise over_limit(f"over the limit of {MAX_WATCHERS} watchers")
            if request.encoding == pictures_pb2.ENCODING_CODED:
                if self._ask_for_still is None:
                    raise ValueError("encoding: only a receiver has coded pictures to watch")
                coded = CodedWatch(self._ask_for_still)
        return _Watcher(request, self._has_detector and not request.skip_detections, coded)

    async def _next(self, watcher: _Watcher) -> ZeroCopyMessage[pictures_pb2.Picture] | None:
        data: bytes | memoryview = b""
        if watcher.coded:
            if (entry := await watcher.coded.take()) is None:
                return None
            message, data, captured_ms = entry.picture, entry.data, entry.captured_ms
        else:
            if (picture := await watcher.pictures.take()) is None:
                return None
            encoding, captured_ms = watcher.request.encoding or pictures_pb2.ENCODING_RAW, picture.captured_ms
            message = pictures_pb2.Picture(encoding=encoding)
            message.MergeFrom(picture.header)
            message.MergeFrom(picture.search)
            message.height, message.width, _ = picture.rgb.shape
            if encoding in _FILES:
                data = await asyncio.to_thread(picture_bytes, picture.rgb, _FILES[encoding])
            elif encoding == pictures_pb2.ENCODING_RAW:
                data = np.ascontiguousarray(picture.rgb).reshape(-1).data
        message.age_ms = self._clock() - captured_ms
        message.on_time = not message.age_unknown and message.age_ms <= message.deadline_ms
        return ZeroCopyMessage(message, data)
