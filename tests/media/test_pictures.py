import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from roadcast.media.pictures import (
    PictureError,
    by_stem,
    check_picture,
    list_pictures,
    picture_bytes,
    read_picture,
)

RGB = np.zeros((32, 48, 3), np.uint8)
RGB[:16, :16] = (255, 0, 0)
RGB[16:, 32:] = (0, 102, 204)
GREY = np.dstack([RGB[..., 1]] * 3)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_orientation_is_applied_to_files_and_bytes(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / "a.jpg"
    Image.fromarray(np.rot90(RGB, turns)).save(path, exif=exif, quality=98, subsampling=0)
    for source in (path, path.read_bytes()):
        np.testing.assert_allclose(read_picture(source), RGB, atol=3)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("palette.png", "P", {"transparency": b"\x80"}),
        ("alpha.png", "RGBA", {}),
        ("cmyk.jpg", "CMYK", {"quality": 98}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.avif", "RGB", {"quality": 100, "subsampling": "4:4:4"}),
        ("café au lait.JPG", "RGB", {"quality": 98, "subsampling": 0}),
    ],
)
def test_every_kind_equals_its_rgb_twin(tmp_path, name, mode, options):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name, **options)
    [path] = list_pictures(tmp_path)
    np.testing.assert_allclose(read_picture(path), RGB, atol=3)


@pytest.mark.parametrize(
    ("stored", "twin"),
    [
        (GREY[..., 0], GREY),
        (GREY[..., 0].astype(np.uint16) * 257, GREY),
        (RGB[..., ::-1].astype(np.uint16) * 257, RGB),
    ],
)
def test_grey_and_sixteen_bits(stored, twin):
    np.testing.assert_array_equal(read_picture(cv2.imencode(".png", stored)[1].tobytes()), twin)


RAMP = np.tile(np.linspace(0, 1, 64), (48, 1))
COLOUR_RAMP = np.dstack([RAMP, RAMP[:, ::-1], RAMP / 2])


@pytest.mark.parametrize("scene", [RAMP, COLOUR_RAMP], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("suffix", "kind", "black", "white"),
    [
        (".png", np.uint16, 0, 4095),
        (".png", np.uint16, 0, 1023),
        (".png", np.uint16, 29300, 30900),
        (".tiff", np.uint16, 7600, 8100),
        (".tiff", np.uint16, 0, 65535),
        (".tiff", np.int16, -500, 900),
        (".tiff", np.float32, 0, 1),
        (".tiff", np.float32, -5.5, 36.6),
        (".tiff", np.float64, 271, 310),
    ],
)
def test_thermal_sensor_and_float_pictures_keep_their_contrast(tmp_path, scene, suffix, kind, black, white):
    stored = (black + (white - black) * scene).astype(kind)
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(
        str(path), stored if scene.ndim == 2 else stored[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    )
    check_picture(path)
    np.testing.assert_allclose(read_picture(path), np.atleast_3d(scene) * np.full(3, 255), atol=2)


@pytest.mark.parametrize(("kind", "outlier"), [(np.uint16, 65535), (np.uint16, 0), (np.float32, np.nan)])
def test_a_dead_pixel_does_not_flatten_the_rest(kind, outlier):
    stored = (7600 + 500 * RAMP).astype(kind)
    stored[0, 5] = outlier
    read = read_picture(cv2.imencode(".tiff", stored)[1].tobytes())
    np.testing.assert_allclose(read[1:, :, 0], 255 * RAMP[1:], atol=2)


@pytest.mark.parametrize("side", [8000, 65535])
def test_a_claimed_size_is_refused_from_the_header(side):
    png = bytearray(picture_bytes(RGB, "png"))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    blocks = Image.core.get_stats()["new_count"]
    with pytest.raises(PictureError, match="over the limit"):
        read_picture(bytes(png))
    assert Image.core.get_stats()["new_count"] == blocks


@pytest.mark.parametrize("read", [read_picture, check_picture])
@pytest.mark.parametrize("data", [b"", b"text", picture_bytes(RGB, "jpeg")[:-30]])
def test_a_bad_file_is_named(tmp_path, read, data):
    (tmp_path / "bad.jpg").write_bytes(data)
    with pytest.raises(PictureError, match=r"bad\.jpg"):
        read(tmp_path / "bad.jpg")


def test_listing_counts_numbers_and_ignores_hidden_files(tmp_path):
    for name in ("f10.png", "f2.png", "._f2.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in list_pictures(tmp_path)] == ["f2.png", "f10.png"]


@pytest.mark.parametrize(
    "stems",
    [
        ["9.95", "12", "12.05", "12.1", "12.15", "12.2"],
        ["t=0.5s", "t=0.75s", "t=1.0s"],
        ["take1.1", "take1.2", "take1.9", "take1.10", "take1.11"],
        ["cam_080001", "cam_080001 (1)", "cam_080001 (2)", "cam_080001 (10)", "cam_080002"],
        ["shot", "shot-1", "Shot-2", "shot-3"],
        ["2024.1.9", "2024.1.11", "2024.2.1", "2024.11.1"],
    ],
)
def test_frames_are_listed_in_the_order_they_were_taken(tmp_path, stems):
    for stem in stems:
        (tmp_path / f"{stem}.png").touch()
    assert [path.stem for path in list_pictures(tmp_path)] == stems


def test_two_inputs_with_one_stem_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a\.jpg and .*A\.png"):
        by_stem([tmp_path / "a.jpg", tmp_path / "A.png"])


def test_a_caller_can_lower_the_limit():
    png = picture_bytes(RGB, "png")
    assert read_picture(png, max_pixels=32 * 48).shape == RGB.shape
    with pytest.raises(PictureError, match="48x32 is over the limit of 1,535"):
        read_picture(png, max_pixels=32 * 48 - 1)
