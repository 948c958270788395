"""Pixel formats, shared memory, and one publisher to a stream."""

import asyncio
import os

import av
import cv2
import grpc
import numpy as np
import pytest

from roadcast.client import AsyncClient, Client, InvalidRequest, StreamInUse
from roadcast.client.shared_memory import SharedBuffer
from roadcast.service import publishers
from tests.services.rig import picture, rig, take

shared_memory = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="this Python has no memfd_create")


def in_format(rgb, name, i420=None):
    height, width, _ = rgb.shape
    i420 = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420) if i420 is None else i420
    y, (u, v) = i420[:height], i420[height:].reshape(2, height // 2, width // 2)
    uv, vu = (np.dstack(pair).reshape(-1, width) for pair in ((u, v), (v, u)))
    alpha = np.full((height, width), 7, np.uint8)
    return {
        "bgr": rgb[..., ::-1],
        "rgba": np.dstack([rgb, alpha]),
        "bgra": np.dstack([rgb[..., ::-1], alpha]),
        "i420": i420,
        "nv12": np.vstack([y, uv]),
        "nv21": np.vstack([y, vu]),
        "yuyv": np.dstack([y, uv.repeat(2, 0)]),
        "uyvy": np.dstack([uv.repeat(2, 0), y]),
    }[name]


async def test_every_format_gives_the_sender_the_same_picture():
    rgb = picture()
    async with rig() as live:
        client = (await live.sender()).client
        given = client.watch()
        for name in ("bgr", "rgba", "bgra", "i420", "nv12", "nv21", "yuyv", "uyvy"):
            await client.publish(in_format(rgb, name), format=name, depth=1)
            error = np.abs((await take(given)).rgb - rgb.astype(int)).mean()
            assert error < (0.01 if name[0] in "br" else 4), name
        for name, grey in (("grey", rgb[..., 0]), ("GRAY", rgb[..., :1])):
            await client.publish(grey, format=name, depth=1)
            assert ((await take(given)).rgb == rgb[..., :1]).all()


@pytest.mark.parametrize(
    ("shape", "arguments", "cause"),
    [
        ((96, 160), {}, "height x width x 3"),
        ((96, 160, 3), {"format": "rgba"}, "height x width x 4"),
        ((96, 161), {"format": "nv12"}, "even sides"),
        ((97, 160), {"format": "i420"}, "1.5 height"),
        ((96, 160, 3), {"format": "hsv"}, "format must be one of rgb, bgr"),
        ((96, 160), {"format": "nv12", "yuv": "bt2020"}, "yuv must be one of bt601, bt709"),
        ((96, 160, 3), {"captured_at_ns": 1.5}, "captured_at_ns"),
        ((96, 160, 3), {"age_ms": float("nan")}, "age_ms"),
        ((96, 160, 3), {"max_bytes": -1}, "max_bytes"),
        ((96, 160, 3), {"metadata": "text"}, "metadata"),
        ((96, 160, 3), {"pose": (1, 2, 3)}, "pose"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_is_sent(shape, arguments, cause):
    with Client("127.0.0.1:1") as client, pytest.raises(InvalidRequest, match=cause):
        client.publish(np.zeros(shape, np.uint8), **arguments)


@shared_memory
@pytest.mark.parametrize("reachable", [True, False])
async def test_large_frames_arrive_whole_with_shared_memory_and_without(reachable, monkeypatch):
    attach, attached = SharedBuffer.attach, []
    monkeypatch.setattr(
        SharedBuffer, "attach", lambda handle: attached.append(handle) or attach(handle * reachable)
    )
    frames = [picture(1, 320, 240), picture(2, 400, 240), picture(3, 200, 120)]
    async with rig() as live:
        client = (await live.sender()).client
        watch, seen = client.watch(), []
        for frame in frames:
            await client.publish(frame, depth=1)
            seen.append(await take(watch))
    assert all(isinstance(each.data, bytes) == reachable for each in seen), "a message's data is a view of it"
    assert all(np.array_equal(each.rgb, frame) for each, frame in zip(seen, frames, strict=True))
    assert len(attached) == 2, "one buffer for the watch, and one for all the frames or the first alone"


def refuse(*_):
    raise OSError("refused")


@shared_memory
@pytest.mark.parametrize(
    "fault", ["fcntl.F_ADD_SEALS", "fcntl.F_GET_SEALS", "os.memfd_create", "fcntl.fcntl", "mmap.mmap"]
)
async def test_shared_memory_never_fails_a_call(fault, monkeypatch):
    """Some Pythons lack the names, and a sandbox or a limit can refuse the calls."""
    frame = picture(1, 320, 240)
    async with rig() as live:
        client = (await live.sender()).client
        if ".F_" in fault:
            monkeypatch.delattr(fault, raising=False)
        else:
            monkeypatch.setattr(fault, refuse)
        watch = await client.watch()
        await client.publish(frame, depth=1)
        assert np.array_equal((await take(watch)).rgb, frame)


@shared_memory
def test_a_service_attaches_only_to_a_buffer_whose_key_is_stated(tmp_path):
    buffer = SharedBuffer.create()
    buffer.write(b"pixels")
    ((_, handle),) = buffer.metadata
    assert SharedBuffer.attach(handle).read() == b"pixels"
    with (tmp_path / "file").open("w+b", buffering=0) as file:
        file.write(bytes(8192))
        for wrong in (handle[:-32] + "0" * 32, handle[:-1], f"{os.getpid()}/{file.fileno()}/{'0' * 32}", ""):
            assert SharedBuffer.attach(wrong) is None


async def test_a_second_publisher_is_refused_while_the_first_is_live(monkeypatch):
    monkeypatch.setattr(publishers, "_LEAST_HOLD_MS", 50_000)
    async with rig() as live:
        sender = await live.sender()
        with Client(sender.address) as first:
            for _ in range(2):
                await asyncio.to_thread(first.publish, picture(), stream="main", depth=1)
            with pytest.raises(StreamInUse, match=r"'main'.*--stream") as refusal:
                await sender.client.publish(picture(), stream="main")
            assert refusal.value.code is grpc.StatusCode.ALREADY_EXISTS
            await sender.client.publish(picture(), stream="rear", depth=1)
            await sender.client.publish(picture(), depth=1)  # a single request is no camera
            await asyncio.to_thread(first.publish, picture(), stream="main", depth=1)
        for _ in range(3):  # each follows at once on one that has closed
            async with AsyncClient(sender.address) as client:
                await client.publish(picture(), stream="main", depth=1)


async def test_a_publisher_that_falls_silent_loses_its_stream(monkeypatch):
    monkeypatch.setattr(publishers, "_LEAST_HOLD_MS", 0)
    async with rig() as live:
        sender = await live.sender()
        async with AsyncClient(sender.address) as idle:
            await idle.publish(picture(), stream="main", depth=1)
            assert (await sender.client.publish(picture(), stream="main", depth=1)).frame == 2


async def test_a_publisher_keeps_its_stream_across_a_restart_of_the_sender(monkeypatch):
    monkeypatch.setattr(publishers, "_LEAST_HOLD_MS", 50_000)
    async with rig() as live:
        old = await live.sender()
        await old.client.publish(picture(), stream="main", depth=1)
        await old.stop()
        new = await live.sender(listen=old.address)
        await old.client.publish(picture(), stream="main", depth=1)
        with pytest.raises(StreamInUse):
            await new.client.publish(picture(), stream="main", depth=1)


@pytest.mark.parametrize("yuv", ["bt601", "bt709", "bt601-full", "bt709-full"])
async def test_yuv_is_read_by_the_matrix_and_range_that_the_caller_names(yuv):
    colours = np.array([[(200, 40, 40), (30, 210, 60)], [(20, 40, 220), (250, 250, 250)]], np.uint8)
    rgb = colours.repeat(32, 0).repeat(48, 1)
    frame = av.VideoFrame.from_ndarray(rgb, format="rgb24").reformat(
        format="yuv420p", dst_colorspace=f"ITU{yuv[2:5]}", dst_color_range="JPEG" if "full" in yuv else "MPEG"
    )
    async with rig() as live:
        client = (await live.sender()).client
        given = client.watch()
        for name in ("i420", "nv12", "nv21", "yuyv", "uyvy"):
            await client.publish(in_format(rgb, name, frame.to_ndarray()), format=name, yuv=yuv, depth=1)
            np.testing.assert_allclose((await take(given)).rgb[16::32, 24::48], colours, atol=2)
        with pytest.raises(InvalidRequest, match="yuv is for pixels in a YUV format"):
            await client.publish(rgb, yuv=yuv)
