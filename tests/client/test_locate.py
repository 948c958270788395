"""Points on a road are projected by OpenCV, and `Picture.locate` must find them again."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from roadcast.client import Calibration, Detection, InvalidRequest, Picture, Pose
from roadcast.v1 import pictures_pb2
from tests.services.rig import picture as some_picture
from tests.services.rig import rig, take

MOUNT = Pose.mounted(1.9, 0.2, 1.4, 0.01, 0.05, -0.03)
IDEAL = Calibration(1280, 720, 700, 710, 650, 350, mount=MOUNT)
ON_THE_ROAD = [(31, 0, 0), (6, 2.5, 0), (5.5, -3, 0), (120, -20, 0)]
"""In the vehicle's frame."""
RATIONAL = [0.9, 0.2, 1e-3, -2e-3, 0.01, 1.25, 0.45, 0.05]
FISHEYE = [-0.03, 0.01, -0.004, 0.0005]


def vehicle(altitude_m=41.0, climb=0.0, heading=0.7):
    turned = Pose(5e5, 5.4e6, altitude_m, 0, 0, math.sin(heading / 2), math.cos(heading / 2), "utm")
    return turned @ Pose(qy=-math.sin(climb / 2), qw=math.cos(climb / 2))


def picture(calibration, body=None, size=(1280, 720)):
    pose = (body or vehicle()) @ (calibration.mount or MOUNT)
    message = pictures_pb2.Picture(
        width=size[0], height=size[1], pose=pose.message(), calibration=calibration.message()
    )
    return Picture.of(message, b"")


def seen(point):
    return MOUNT.rotation.T @ (point - MOUNT.position)


def standing_at(x, y):
    return Detection("car", 0.9, (x - 20, y - 30, x + 20, y))


def projected(point, calibration=IDEAL, project=cv2.projectPoints):
    distortion = np.array(calibration.distortion or [0.0] * 4)
    pixel = project(seen(point).reshape(1, 1, 3), np.zeros(3), np.zeros(3), calibration.matrix, distortion)
    return standing_at(*pixel[0].ravel())


@pytest.mark.parametrize(("altitude_m", "climb"), [(0, 0), (41, 0), (-400, -0.08), (2500, 0.12)])
@pytest.mark.parametrize(
    ("model", "distortion"),
    [
        ("", []),
        ("plumb_bob", [-0.35, 0.12, 1e-3, -2e-3, -0.015]),
        ("plumb_bob", [0.2, 0.05, 0, 0]),
        ("rational_polynomial", RATIONAL),
        ("rational_polynomial", [*RATIONAL, 0.01, -0.002, -0.008, 0.001, 0.03, -0.04]),
        ("equidistant", FISHEYE),
        ("kannala_brandt", FISHEYE),
        ("equidistant", []),
    ],
)
def test_every_lens_at_any_altitude_and_slope(model, distortion, altitude_m, climb):
    calibration, body = (
        replace(IDEAL, distortion_model=model, distortion=distortion),
        vehicle(altitude_m, climb),
    )
    project = cv2.fisheye.projectPoints if model[:1] in ("e", "k") else cv2.projectPoints
    for point in ON_THE_ROAD:
        place = picture(calibration, body).locate(projected(point, calibration, project))
        np.testing.assert_allclose(place, body.position + body.rotation @ point, rtol=0, atol=1e-3)


def test_a_fisheye_sees_behind_itself():
    ray = seen((1.5, 4, 0))
    angle = math.atan2(math.hypot(*ray[:2]), ray[2])
    x, y = 300 * angle * ray[:2] / math.hypot(*ray[:2]) + (640, 360)
    wide = Calibration(1280, 720, 300, 300, 640, 360, "equidistant", mount=MOUNT)
    assert angle > math.pi / 2
    assert picture(wide).locate(standing_at(x, y), relative_to=vehicle()) == pytest.approx(
        [1.5, 4, 0], abs=1e-3
    )


@pytest.mark.parametrize("model", ["plumb_bob", "equidistant"])
def test_a_rectified_picture_goes_by_the_projection_and_the_rectification(model):
    turn = cv2.Rodrigues(np.array([0.02, -0.01, 0.005]))[0]
    projection = np.array([[560.0, 0, 630, 0], [0, 560, 370, 0], [0, 0, 1, 0]])
    raw = replace(
        IDEAL, distortion_model=model, distortion=FISHEYE, rectification=turn, projection=projection
    )
    for point in ON_THE_ROAD:
        x, y, depth = projection[:, :3] @ turn @ seen(point)
        place = picture(replace(raw, rectified=True)).locate(
            standing_at(x / depth, y / depth), relative_to=vehicle()
        )
        assert place == pytest.approx(point, abs=1e-3)


def test_in_the_callers_frame_and_without_a_mount():
    follower = vehicle() @ Pose(x=-20, qz=math.sqrt(0.5), qw=math.sqrt(0.5))  # 20 m behind, facing left
    unmounted = picture(replace(IDEAL, mount=None))
    place = unmounted.locate(projected((31, 2, 0)), relative_to=follower, camera_height_m=1.4)
    assert place == pytest.approx([2, -51, 0], abs=1e-3)


def test_a_scaled_picture():
    x1, _, x2, y2 = projected((31, 2, 0)).box
    place = picture(IDEAL, size=(640, 360)).locate(standing_at((x1 + x2) / 4, y2 / 2), relative_to=vehicle())
    assert place == pytest.approx([31, 2, 0], abs=1e-3)


def test_the_sky_and_what_no_ray_reaches_are_nowhere():
    assert picture(IDEAL).locate(standing_at(640, 100)) is None
    assert picture(replace(IDEAL, mount=Pose.mounted(z=1.4))).locate(standing_at(640, IDEAL.cy)) is None
    assert picture(replace(IDEAL, distortion=[-0.5])).locate(standing_at(1270, 710)) is None


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [
        ({"mount": None}, {}, "publish a mount, or give camera_height_m"),
        ({}, {"camera_height_m": 0}, "above the road"),
        ({}, {"relative_to": Pose(frame_id="odom")}, "'odom', and the picture in 'utm'"),
        ({"fx": 0}, {}, "not calibrated"),
        ({"height": 960}, {}, "another shape"),
        ({"distortion_model": "double_sphere"}, {}, "'double_sphere' is none of"),
    ],
)
def test_it_does_not_guess(changes, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        picture(replace(IDEAL, **changes)).locate(standing_at(640, 500), **arguments)


async def test_the_mount_crosses_the_link():
    calibration = replace(IDEAL, rectified=True)
    async with rig() as live:
        sender = await live.sender()
        pictures = (await live.receiver(sender)).client.watch()
        await sender.client.publish(some_picture(), calibration=calibration, depth=1)
        received = await take(pictures)
        with pytest.raises(InvalidRequest, match="mount: z must be finite"):
            await sender.client.publish(some_picture(), calibration=Calibration(mount=Pose(z=math.nan)))
    assert received.calibration == calibration
    with pytest.raises(ValueError, match="published with a pose"):
        received.locate(standing_at(1, 1))
