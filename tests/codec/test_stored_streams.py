"""Streams that users may have stored. Add one with each format version and shipped model; replace none.

Each is the demo's drawn road. Beside it lie its pictures, which may differ by the networks' rounding, and
the SHA-256 of what its indices leave in each token, which every machine must read alike.
"""

import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from roadcast.codec import Codec, read_stream, recording
from roadcast.codec.inter import predicted
from roadcast.codec.intra import still
from roadcast.media.pictures import read_picture

STORED = Path(__file__).parent / "stored"
CHECKSUMS = json.loads((STORED / "checksums.json").read_text())


def index_checksum(codec, *streams):
    """Of a still, and of any frames that are each predicted from the whole of the one before."""
    _, run = still.read(codec.model, read_stream(streams[0]))
    digest = hashlib.sha256(run.tokens.facts.astype("<i4").tobytes())
    for data in streams[1:]:
        run = predicted.read(codec.model.predicted, read_stream(data), run.levels)
        digest.update(run.tokens.facts.astype("<i4").tobytes())
    return digest.hexdigest()


def assert_close(rgb, name):
    stored = read_picture(STORED / f"{name}.png")
    assert rgb.shape == stored.shape and cv2.PSNR(rgb, stored) > 45


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", [name for name in CHECKSUMS if "still" in name])
def test_a_stored_still_opens(name, threads):
    codec, data = Codec.load(threads=threads), (STORED / f"{name}.rcs").read_bytes()
    assert index_checksum(codec, data) == CHECKSUMS[name]
    assert_close(codec.decode(data), name)


@pytest.mark.parametrize("name", [name for name in CHECKSUMS if "video" in name])
def test_a_stored_video_opens(codec, name):
    with (STORED / f"{name}.rcs").open("rb") as file:
        streams = [record.stream for record in recording.Reader(file.read())]
    assert index_checksum(codec, *streams) == CHECKSUMS[name]
    assert_close(np.vstack(list(map(codec.video_decoder().decode, streams))), name)


def test_every_shipped_variant_has_a_stored_stream(codec):
    stored = {name.rpartition("-")[2] for name in CHECKSUMS}
    assert {variant.settings.model_id for variant in codec.model.variants.values()} <= stored
