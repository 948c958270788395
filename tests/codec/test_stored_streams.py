"""Streams that users may have stored. Add one with each format version and shipped model; replace none.

Each is the demo's drawn road. Beside it lie its pictures, which may differ by the networks' rounding, and
the SHA-256 of its codeword indices, which every machine must read alike. Those of version 1 are what
release 0.1.0 reads.
"""

import hashlib
import json
from pathlib import Path

import cv2
import numpy as np
import pytest

from roadcast.codec import Codec, recording
from roadcast.codec.entropy.quantizer import RvqCoding
from roadcast.codec.entropy.rvq_coder import LOG_INDEX, LOG_TOKEN
from roadcast.media.pictures import read_picture

STORED = Path(__file__).parent / "stored"
CHECKSUMS = json.loads((STORED / "checksums.json").read_text())


def index_checksum(codec, monkeypatch, *streams):
    """Of the token and the index of each codeword, as big-endian 32-bit pairs in the order of the streams."""
    codings, start = [], RvqCoding.__init__

    def logging(coding, *arguments):
        start(coding, *arguments, log_rows=1 << 18)
        codings.append(coding)

    with monkeypatch.context() as patch:
        patch.setattr(RvqCoding, "__init__", logging)
        list(map(codec.video_decoder().decode, streams))
    pairs = np.vstack([coding.log[:, [LOG_TOKEN, LOG_INDEX]] for coding in codings])
    return hashlib.sha256(pairs.astype(">i4").tobytes()).hexdigest()


def assert_close(rgb, name):
    stored = read_picture(STORED / f"{name}.png")
    assert rgb.shape == stored.shape and cv2.PSNR(rgb, stored) > 45


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", [name for name in CHECKSUMS if "still" in name])
def test_a_stored_still_opens(name, threads, monkeypatch):
    codec, data = Codec.load(threads=threads), (STORED / f"{name}.rcs").read_bytes()
    assert index_checksum(codec, monkeypatch, data) == CHECKSUMS[name]
    assert_close(codec.decode(data), name)


@pytest.mark.parametrize("name", [name for name in CHECKSUMS if "video" in name])
def test_a_stored_video_opens(codec, name, monkeypatch):
    with (STORED / f"{name}.rcs").open("rb") as file:
        streams = [record.stream for record in recording.Reader(file.read())]
    assert index_checksum(codec, monkeypatch, *streams) == CHECKSUMS[name]
    assert_close(np.vstack(list(map(codec.video_decoder().decode, streams))), name)


def test_every_shipped_variant_has_a_stored_stream(codec):
    stored = {name.rpartition("-")[2] for name in CHECKSUMS}
    assert codec.readable_ids <= stored
