import cv2
import numpy as np
import pytest

from roadcast.evaluation.scene import stage, summarise
from roadcast.media.labels import Labels

NAMES = ("car", "Traffic_Light", "traffic sign")
BOXES = np.float32([[100, 500, 300, 650], [600, 100, 620, 150], [900, 100, 960, 160]])
LABELS = Labels(BOXES / np.float32([1280, 720] * 2), np.int64([0, 1, 2]))


def road():
    """A red lamp, a blue sign, and a white and a yellow line. The yellow is no brighter than the road."""
    rgb = np.full((720, 1280, 3), 110, np.uint8)
    rgb[105:115, 605:615] = 255, 30, 30
    rgb[100:160, 900:960] = 20, 60, 200
    rgb[400:, 350:356] = 230
    rgb[400:, 950:956] = 165, 155, 10
    return rgb


@pytest.fixture(params=["labelled", "by rule"])
def scene(request):
    [scene] = stage([road()], *((LABELS, NAMES) if request.param == "labelled" else ()))
    return scene


def test_the_frame_itself_keeps_everything(scene):
    expected = {"lamps_right": 1, "lamps_wrong": 0, "lane_marks": 1, "obstacles": 1, "signs_db": 100}
    assert summarise([scene.kept(scene.rgb)]) == expected
    assert (len(scene.lamps), len(scene.signs)) == (1, 1)


def test_a_blur_loses_marks_and_the_obstacle(scene):
    kept = summarise([scene.kept(cv2.blur(scene.rgb, (41, 41)))])
    assert kept["lane_marks"] == kept["obstacles"] == 0
    assert kept["signs_db"] < 20


def test_grey_loses_the_yellow_line_and_the_lamp_but_is_not_wrong(scene):
    grey = scene.rgb.mean(2, keepdims=True).astype(np.uint8).repeat(3, 2)
    kept = summarise([scene.kept(grey)])
    assert (kept["lamps_right"], kept["lamps_wrong"]) == (0, 0)
    assert kept["lane_marks"] == pytest.approx(0.5, abs=0.1)


def test_the_other_colour_is_wrong(scene):
    assert summarise([scene.kept(scene.rgb[..., [1, 0, 2]])])["lamps_wrong"] == 1


def test_a_speck_of_blue_sky_is_no_lamp():
    sky = np.full((720, 1280, 3), (80, 139, 200), np.uint8)
    sky[100:108, 100:108, 1] = 142
    assert stage([sky])[0].lamps == ()


def test_no_obstacle_is_painted_on_a_box():
    everywhere = Labels(np.float32([[0, 0, 1, 1]]), np.int64([0]))
    [scene] = stage([road()], everywhere, NAMES)
    np.testing.assert_array_equal(scene.rgb, road())
    assert summarise([scene.kept(scene.rgb)]) == {}


def test_one_obstacle_draws_nearer_through_a_clip():
    obstacles = [scene.obstacle for scene in stage([road()] * 3)]
    assert len({(one.colour, one.box[1].start) for one in obstacles}) == 1
    assert np.diff([one.box[0].start for one in obstacles]).tolist() == [2, 2]


@pytest.mark.parametrize("shape", [(1, 1), (2, 500), (500, 2), (33, 17)])
def test_any_size_can_be_measured(shape):
    [scene] = stage([np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)])
    assert summarise([scene.kept(scene.rgb)]).get("lamps_wrong", 0) == 0
