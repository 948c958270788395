"""What keeps a sender's work and memory bounded when many call at once."""

import asyncio

import grpc
import pytest

from roadcast.client import Credentials, OverLimit
from roadcast.media.pictures import picture_bytes
from roadcast.service.sender import service
from roadcast.service.sender.uploads import UploadLimiter
from roadcast.v1 import sender_pb2, sender_pb2_grpc
from tests.services.rig import PATIENCE_S, picture, rig, status_of


async def test_uploads_take_turns():
    limiter, inside, most = UploadLimiter(2, turn_s=PATIENCE_S), set(), 0

    async def upload(number):
        nonlocal most
        async with limiter.turn():
            inside.add(number)
            most = max(most, len(inside))
            await asyncio.sleep(0)
            inside.remove(number)

    await asyncio.gather(*map(upload, range(9)))
    assert most == 2


async def test_a_stalled_upload_gives_up_its_place_once():
    limiter = UploadLimiter(1, turn_s=0.01)
    async with limiter.turn(), limiter.turn():
        pass
    order = []

    async def upload(name):
        async with limiter.turn():
            order.append(name)
            await asyncio.sleep(0)
            order.append(name)

    await asyncio.gather(upload("a"), upload("b"))
    assert order == ["a", "a", "b", "b"]


async def test_a_small_file_counts_by_its_pixels(monkeypatch):
    rgb = picture()
    monkeypatch.setattr(service, "MAX_WAITING_BYTES", rgb.nbytes - 1)
    async with rig() as services:
        sender = await services.sender()
        with pytest.raises(OverLimit, match="wait to be encoded"):
            await sender.client.publish(picture_bytes(rgb, "jpeg"))
        assert (await sender.client.publish(picture_bytes(rgb[1:], "jpeg"))).frame == 1


async def test_open_publish_streams_are_limited(monkeypatch):
    monkeypatch.setattr(service, "MAX_PUBLISH_STREAMS", 1)
    frame = sender_pb2.Frame(data=picture_bytes(picture(), "jpeg"))
    async with rig() as services, Credentials().aio_channel((await services.sender()).address) as channel:
        stub = sender_pb2_grpc.SenderStub(channel)
        first = stub.PublishStream()
        await first.write(frame)
        await first.read()
        assert (await status_of(stub.PublishStream().read()))[0] is grpc.StatusCode.RESOURCE_EXHAUSTED
        await first.done_writing()
        assert await first.code() is grpc.StatusCode.OK
        assert (await stub.PublishStream(iter([frame])).read()).frame == 2
