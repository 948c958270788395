import struct
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from roadcast.media.levels import Levels
from roadcast.media.pictures import read_pixels
from roadcast.media.ros_images import compressed_pixels, image_rgb, is_plain_file, is_rectified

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


@pytest.mark.parametrize("yuv", ["bt601", "bt709", "bt601-full", "bt709-full"])
def test_yuv_is_read_as_the_caller_says(yuv):
    frame = av.VideoFrame.from_ndarray(RGB, format="rgb24").reformat(
        format="nv12", dst_colorspace=f"ITU{yuv[2:5]}", dst_color_range="JPEG" if "full" in yuv else "MPEG"
    )
    rgb = image_rgb(image("nv12", frame.to_ndarray()), yuv=yuv)
    np.testing.assert_allclose(rgb[AWAY_FROM_EDGES], RGB[AWAY_FROM_EDGES], atol=3)


def compressed(form, values, header=b""):
    suffix, settings = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 100]) if "jpeg" in form else (".png", [])
    return SimpleNamespace(format=form, data=header + cv2.imencode(suffix, values, settings)[1].tobytes())


@pytest.mark.parametrize("order", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize(
    ("form", "scale"),
    [
        ("8; jpeg compressed ", np.uint8(1)),
        ("8; png compressed mono8", np.uint8(1)),
        ("16; png", np.uint16(16)),
    ],
)
def test_a_compressed_mosaic_gives_the_same_colours(order, form, scale):
    message = compressed(f"bayer_{order}{form}", mosaic(order) * scale)
    rgb = Levels().rgb(compressed_pixels(message, read_pixels))
    np.testing.assert_allclose(rgb[AWAY_FROM_EDGES], RGB[AWAY_FROM_EDGES], atol=3)
    assert not is_plain_file(message)


def test_a_mosaic_that_its_publisher_has_turned_into_colours_is_left_so():
    message = compressed("bayer_rggb8; png compressed bgr8", RGB[..., ::-1])
    assert (compressed_pixels(message, read_pixels) == RGB).all()


def test_compressed_depth():
    stored = np.array([[0, 150, 550]], np.uint16)
    header = struct.pack("<iff", 0, 1000, 50)
    assert (
        compressed_pixels(compressed("16UC1; compressedDepth png", stored, header), read_pixels) == stored
    ).all()
    metres = compressed_pixels(compressed("32FC1; compressedDepth", stored, header), read_pixels)
    np.testing.assert_array_equal(metres, [[np.nan, 10, 2]])
    with pytest.raises(ValueError, match="compressedDepth rvl' is not read"):
        compressed_pixels(compressed("16UC1; compressedDepth rvl", stored, header), read_pixels)


def test_a_topics_name_says_whether_it_is_rectified():
    assert all(
        map(is_rectified, ["/front/image_rect_color", "/left/rect/image", "/rgb/image_rectified/compressed"])
    )
    assert not any(map(is_rectified, ["/front/image_raw", "/direct/image", "/stereo/unrectified"]))
