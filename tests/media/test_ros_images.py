from types import SimpleNamespace

import av
import numpy as np
import pytest

from roadcast.media.ros_images import image_rgb

RGB = np.zeros((16, 24, 3), np.uint8)
RGB[:8], RGB[8:] = (220, 40, 10), (20, 120, 250)
ALPHA = np.full((16, 24, 1), 255, np.uint8)
AWAY_FROM_EDGES = np.ix_([2, 3, 4, 11, 12, 13], range(2, 22))


def image(encoding, values, padding=0):
    rows = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    rows = np.pad(rows, [(0, 0), (0, padding)], constant_values=99)
    return SimpleNamespace(
        encoding=encoding,
        width=24,
        height=16,
        step=rows.shape[1],
        is_bigendian=values.dtype.byteorder == ">",
        data=rows.tobytes(),
    )


def mosaic(order):
    values = np.empty((16, 24), np.uint8)
    for index, colour in enumerate(order):
        cells = np.s_[index // 2 :: 2, index % 2 :: 2]
        values[cells] = RGB[..., "rgb".index(colour)][cells]
    return values


def by_ffmpeg(pixel_format):
    return av.VideoFrame.from_ndarray(RGB, format="rgb24").to_ndarray(format=pixel_format)


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("encoding", "values"),
    [
        ("rgb8", RGB),
        ("bgr8", RGB[..., ::-1]),
        ("8UC3", RGB[..., ::-1]),
        ("rgba8", np.dstack([RGB, ALPHA])),
        ("bgra8", np.dstack([RGB[..., ::-1], ALPHA])),
        ("rgb16", (RGB * np.uint16(16)).astype(">u2")),
        ("bayer_rggb8", mosaic("rggb")),
        ("bayer_bggr8", mosaic("bggr")),
        ("bayer_gbrg8", mosaic("gbrg")),
        ("bayer_grbg16", mosaic("grbg") * np.uint16(257)),
        ("yuv422_yuy2", by_ffmpeg("yuyv422")),
        ("yuv422", by_ffmpeg("yuyv422")[..., ::-1]),
        ("nv12", by_ffmpeg("nv12")),
    ],
)
def test_each_encoding_gives_the_same_colours(encoding, values, padding):
    rgb = image_rgb(image(encoding, values, padding))
    np.testing.assert_allclose(rgb[AWAY_FROM_EDGES], RGB[AWAY_FROM_EDGES], atol=3)


@pytest.mark.parametrize(
    ("encoding", "kind", "scale"), [("mono8", "u1", 1), ("16UC1", "u2", 4), ("32FC1", "f4", 1 / 255)]
)
def test_grey(encoding, kind, scale):
    rgb = image_rgb(image(encoding, (RGB[..., 0] * float(scale)).astype(kind)))
    np.testing.assert_allclose(rgb, RGB[..., [0, 0, 0]], atol=1)


def test_a_bad_image_is_refused_with_the_cause():
    with pytest.raises(ValueError, match="'jpeg' is none of"):
        image_rgb(image("jpeg", RGB))
    with pytest.raises(ValueError, match="step of 72 are no 24x16 image"):
        image_rgb(image("rgb8", RGB[:15]))
