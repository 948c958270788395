"""The Pictures service: hands pictures to whoever watches, each at their own pace."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from roadcast.client.wire import ZeroCopyMessage
from roadcast.media.pictures import Rgb, picture_bytes
from roadcast.service.access import Role
from roadcast.service.limits import MAX_WATCHERS, checked_name, over_limit
from roadcast.service.newest import Newest
from roadcast.service.rpc import Call, allow
from roadcast.v1 import pictures_pb2

SERVICE = pictures_pb2.DESCRIPTOR.services_by_name["Pictures"]
_FILES: dict[int, Literal["jpeg", "png"]] = {
    pictures_pb2.ENCODING_JPEG: "jpeg",
    pictures_pb2.ENCODING_PNG: "png",
}


@dataclass(frozen=True, eq=False)
class Shown:
    facts: pictures_pb2.Picture
    rgb: Rgb


@dataclass(eq=False)
class _Watcher:
    request: pictures_pb2.WatchRequest
    pictures: Newest[Shown] = field(default_factory=Newest)


class Gallery:
    def __init__(self, *, has_detector: bool = False) -> None:
        self._has_detector = has_detector
        self._watchers: set[_Watcher] = set()

    @property
    def watchers(self) -> int:
        return len(self._watchers)

    def show(self, shown: Shown) -> None:
        """With a detector, each picture comes here once decoded, and again if the detector gets to it."""
        detected = shown.facts.HasField("detections")
        for watcher in self._watchers:
            wants_detections = self._has_detector and not watcher.request.skip_detections
            if detected == wants_detections and watcher.request.stream in ("", shown.facts.stream):
                watcher.pictures.put(shown.facts.stream, shown)

    def close(self) -> None:
        for watcher in self._watchers:
            watcher.pictures.close()

    @allow(Role.VIEWER)
    async def Watch(
        self, call: Call[pictures_pb2.WatchRequest]
    ) -> AsyncIterator[ZeroCopyMessage[pictures_pb2.Picture]]:
        request = await call.request()
        if request.stream:
            checked_name("stream", request.stream)
        if request.encoding not in pictures_pb2.Encoding.values():
            raise ValueError(f"encoding {request.encoding} is not known")
        if len(self._watchers) >= MAX_WATCHERS:
            raise over_limit(f"over the limit of {MAX_WATCHERS} watchers")
        watcher = _Watcher(request)
        self._watchers.add(watcher)
        try:
            await call.confirm()
            paced = True
            while True:
                paced = paced and await call.read() is not None
                if (shown := await watcher.pictures.take()) is None:
                    return
                yield await _encoded(shown, request.encoding or pictures_pb2.ENCODING_RAW)
                del shown  # or each waiting watcher would keep a picture
        finally:
            self._watchers.discard(watcher)


async def _encoded(
    shown: Shown, encoding: "pictures_pb2.Encoding.ValueType"
) -> ZeroCopyMessage[pictures_pb2.Picture]:
    height, width, _ = shown.rgb.shape
    picture = pictures_pb2.Picture(encoding=encoding, width=width, height=height)
    picture.MergeFrom(shown.facts)
    if encoding in _FILES:
        return ZeroCopyMessage(picture, await asyncio.to_thread(picture_bytes, shown.rgb, _FILES[encoding]))
    if encoding == pictures_pb2.ENCODING_NONE:
        return ZeroCopyMessage(picture, b"")
    return ZeroCopyMessage(picture, np.ascontiguousarray(shown.rgb).reshape(-1).data)
