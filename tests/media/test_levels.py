"""Deep pixels keep their brightness from frame to frame, on every path in."""

from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

from roadcast.media.levels import Levels
from tests.media.bags import Recorder, image
from tests.media.clips import read, write
from tests.services.rig import rig, take

RAMP = np.tile(np.linspace(0, 1, 64), (48, 1))
WALL = np.s_[40, 8]


def street(headlight=0, low=500, high=3500):
    """The wall is 2,000 in every frame."""
    values = (low + (high - low) * RAMP).astype(np.uint16)
    values[32:, :16] = 2000
    values[:8, :8] = headlight or low
    return values


PASSING = [street(each) for each in (0, 16_000, 0, 60_000, 6_000, 0)]


def as_video(folder):
    stored = [av.VideoFrame.from_ndarray(each, format="gray16le") for each in PASSING]
    return write(folder / "a.mkv", stored, "ffv1", "gray16le")


def as_pictures(folder):
    for index, each in enumerate(PASSING):
        cv2.imwrite(str(folder / f"{index}.png"), each)
    return folder


def as_bag(folder):
    with Recorder(folder / "a.bag") as bag:
        for index, each in enumerate(PASSING):
            bag.write(index, "/thermal", "Image", **image(each, "mono16"))
    return bag.path


@pytest.mark.parametrize("store", [as_video, as_pictures, as_bag])
def test_a_passing_light_leaves_the_rest_as_it_was(tmp_path, store):
    assert [frame.rgb[WALL][0] for frame in read(store(tmp_path))[0]] == [125] * len(PASSING)


async def test_each_published_stream_keeps_its_own_levels():
    async with rig() as live:
        client = (await live.sender()).client
        given, walls = client.watch(), {"near": [], "far": []}
        for near, far in pairwise(PASSING):
            for stream, values in (("near", near), ("far", far)):
                await client.publish(cv2.imencode(".png", values)[1].tobytes(), stream=stream, depth=1)
                walls[stream].append((await take(given)).rgb[WALL][0])
    assert walls == {"near": [125] * 5, "far": [31] * 5}


@pytest.mark.parametrize(("before", "after"), [(street(), street(high=16_000)), (street(60_000), street())])
def test_a_lasting_change_is_a_fade_to_a_range_that_suits_it(before, after):
    levels = Levels()
    shown = [levels.rgb(each).astype(int) for each in [before] + [after] * 200]
    assert np.abs(np.diff([each[WALL][0] for each in shown])).max() <= 5
    assert np.ptp(shown[-1]) > 50 and (shown[-1] == 255).mean() < 0.07


@pytest.mark.parametrize(
    "first",
    [
        np.zeros((48, 64), np.uint16),
        (9 * RAMP).astype(np.uint16),
        (30_000 + 500 * RAMP).astype(np.uint16),
        RAMP.astype(np.float32),
        np.full((48, 64), np.nan),
    ],
    ids=["shutter", "noise in the dark", "another offset", "floats", "no numbers"],
)
def test_no_frame_is_blank_for_the_sake_of_an_earlier_one(first):
    levels, scene = Levels(), street(low=0)
    levels.rgb(first)
    assert (levels.rgb(scene) == Levels().rgb(scene)).all()
