import itertools

import cv2
import numpy as np
import pytest

from roadcast.evaluation.lamps import LAMP_COLOURS, Reading, find_lamps, paint_lamps
from roadcast.evaluation.scene import stage_lamps, stage_scene
from roadcast.media.labels import Labels

NAMES = ("car", "Traffic_Light", "traffic sign")
BOXES = np.float32([[100, 500, 300, 650], [600, 100, 620, 150], [900, 100, 960, 160]])
LABELS = Labels(BOXES / np.float32([1280, 720] * 2), np.int64([0, 1, 2]))


def summarise(frames):
    """Leaves out a measure that had nothing to count."""
    sums = {name: np.sum([frame[name] for frame in frames], 0) for name in frames[0]}
    return {name: total / samples for name, (total, samples) in sums.items() if samples}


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
    [scene] = stage_scene([road()], *((LABELS, NAMES) if request.param == "labelled" else ()))
    return scene


def test_the_frame_itself_keeps_everything(scene):
    expected = {"lamps_right": 1, "lamps_wrong": 0, "lane_marks": 1, "obstacles": 1, "signs_db": 100}
    assert summarise([scene.kept(scene.rgb)]) == expected | {"areas_off": 0}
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


@pytest.mark.parametrize("colour", LAMP_COLOURS.values())
def test_a_real_lamp_of_any_hue_is_found_and_only_in_a_lights_box(colour):
    rgb = road()
    rgb[105:115, 605:615] = rgb[305:315, 605:615] = colour
    assert [lamp.colour for lamp in stage_scene([rgb], LABELS, NAMES)[0].lamps] == [colour]
    assert [lamp.colour for lamp in find_lamps(rgb)] == [colour] * 2


@pytest.mark.parametrize(
    ("painted", "shown", "reading"),
    [
        (LAMP_COLOURS["amber"], LAMP_COLOURS["red"], Reading.WRONG),
        (LAMP_COLOURS["violet"], LAMP_COLOURS["red"], Reading.WRONG),
        (LAMP_COLOURS["amber"], (100, 75, 30), Reading.RIGHT),
        (LAMP_COLOURS["red"], (200, 30, 70), Reading.RIGHT),  # across the seam of the hue circle
        (LAMP_COLOURS["blue"], (150, 160, 190), Reading.MISSED),
        (None, (90, 90, 90), Reading.LINGERING),
        (None, (10, 10, 60), Reading.LINGERING),
        (None, (40, 40, 75), Reading.RIGHT),
    ],
)
def test_how_a_lamp_reads(painted, shown, reading):
    _, [lamp] = paint_lamps(road(), [painted])
    assert lamp.reads(paint_lamps(road(), [shown])[0]) is reading


def test_blinking_lamps_are_missed_and_linger_in_a_picture_one_frame_behind():
    staged = stage_lamps([road()] * 9)
    assert set(summarise([one.kept(one.rgb) for one in staged]).values()) == {0}
    late = summarise([now.kept(before.rgb) for before, now in itertools.pairwise(staged)])
    assert late == {"painted_lamps_wrong": 0, "painted_lamps_missed": 0.25, "painted_lamps_lingering": 0.25}


def test_an_area_is_off_by_its_colour_and_not_by_its_brightness(scene):
    shown = scene.rgb.copy()
    shown[:64, :128] = 125, 105, 95
    shown[:64, 128:192] = 113, 110, 107
    shown[:64, 192:256] = 200
    assert scene.kept(shown)["areas_off"] == (2, 11 * 20)


def test_a_speck_of_blue_sky_is_no_lamp():
    sky = np.full((720, 1280, 3), (80, 139, 200), np.uint8)
    sky[100:108, 100:108, 1] = 142
    assert not list(find_lamps(sky))


def test_no_obstacle_is_painted_on_a_box():
    everywhere = Labels(np.float32([[0, 0, 1, 1]]), np.int64([0]))
    [scene] = stage_scene([road()], everywhere, NAMES)
    np.testing.assert_array_equal(scene.rgb, road())
    assert summarise([scene.kept(scene.rgb)]) == {"areas_off": 0}


def test_one_obstacle_draws_nearer_through_a_clip():
    obstacles = [scene.obstacle for scene in stage_scene([road()] * 3)]
    assert len({(one.colour, one.box[1].start) for one in obstacles}) == 1
    assert np.diff([one.box[0].start for one in obstacles]).tolist() == [2, 2]


@pytest.mark.parametrize("shape", [(1, 1), (2, 500), (500, 2), (33, 17)])
def test_any_size_can_be_measured(shape):
    [scene] = stage_scene([np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)])
    assert summarise([scene.kept(scene.rgb)]).get("lamps_wrong", 0) == 0
