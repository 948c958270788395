"""Streams that users may have stored. Add one with each format version and shipped model; replace none.

Each is the demo's drawn road. Beside it lie its pictures, which may differ by the networks' rounding, and
the SHA-256 of what its indices leave in each token, which every machine must read alike.
"""

import hashlib
import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from roadcast.codec import Codec, read_stream, recording, still
from roadcast.media.pictures import read_picture

STORED = Path(__file__).parent / "stored"
CHECKSUMS = json.loads((STORED / "checksums.json").read_text())


def index_checksum(codec, data):
    _, run = still.read(codec.model, read_stream(data))
    return hashlib.sha256(run.tokens.facts.astype("<i4").tobytes()).hexdigest()


def assert_close(rgb, name):
    stored = read_picture(STORED / f"{name}.png")
    assert rgb.shape == stored.shape and cv2.PSNR(rgb, stored) > 45


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", CHECKSUMS)
def test_a_stored_still_opens(name, threads):
    codec, data = Codec.load(threads=threads), (STORED / f"{name}.rcs").read_bytes()
    assert index_checksum(codec, data) == CHECKSUMS[name]
    assert_close(codec.decode(data), name)


@pytest.mark.parametrize("path", sorted(STORED.glob("*-video-*.rcs")), ids=lambda path: path.stem)
def test_a_stored_video_opens(codec, path):
    decoder = codec.video_decoder()
    pictures = [decoder.decode(data) for _, data in recording.read_frames(io.BytesIO(path.read_bytes()))]
    assert_close(np.vstack(pictures), path.stem)


def test_every_shipped_variant_has_a_stored_stream(codec):
    stored = {path.stem.rpartition("-")[2] for path in STORED.glob("*.rcs")}
    assert {variant.settings.model_id for variant in codec.model.variants.values()} <= stored
