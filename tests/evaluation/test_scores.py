import numpy as np
import pytest
from faster_coco_eval import COCO, COCOeval_faster

from roadcast.evaluation.judge import GroundTruth, Judge, RankedMatches, vehicle_ap50
from roadcast.evaluation.measures import psnr_db, ssim
from roadcast.evaluation.ratios import (
    Point,
    bootstrap,
    bytes_needed,
    compare,
    compare_full_size,
    psnr_gaps,
    resampled_mean,
    score_at,
)
from roadcast.media.labels import Labels
from roadcast.perception import Detector
from tests.evaluation.scenes import HEIGHT, WIDTH, scene
from tests.perception.tiny_detector import write_tiny_detector

CAR, VEHICLE = 1, 2


@pytest.fixture
def detector(tmp_path):
    return Detector.load(write_tiny_detector(tmp_path / "tiny.onnx", (HEIGHT, WIDTH)))


def random_frames(seed):
    """Crowded true boxes around the size limit, and jittered, repeated detections of them."""
    random = np.random.default_rng(seed)
    for _ in range(6):
        corners = random.uniform(0, 60, (random.integers(0, 9), 2))
        true = np.hstack([corners, corners + random.uniform(20, 50, corners.shape)])
        found = true.repeat(3, 0) + random.normal(0, 3, (3 * len(true), 4))
        found = np.vstack([random.permutation(found)[2:], [300, 300, 360, 360]])
        yield np.float32(true), np.float32(found), -np.sort(-np.float32(random.random(len(found))))


def coco_precision(frames, least_area):
    def objects(part):
        for image, frame in enumerate(frames):
            for index, (x1, y1, x2, y2) in enumerate(frame[part].tolist()):
                fields = {"score": float(frame[2][index])} if part else {"area": (x2 - x1) * (y2 - y1)}
                box = [x1, y1, x2 - x1, y2 - y1]
                yield {
                    "id": 100 * image + index + 1,
                    "image_id": image,
                    "category_id": 1,
                    "bbox": box,
                    **fields,
                }

    images = [{"id": index} for index in range(len(frames))]
    truth = COCO({"images": images, "categories": [{"id": 1}], "annotations": list(objects(0))})
    coco = COCOeval_faster(truth, truth.loadRes(list(objects(1))), "bbox")
    coco.params.areaRng, coco.params.areaRngLbl = [[least_area, 1e10]], ["all"]
    coco.evaluate()
    coco.accumulate()
    return coco.eval["precision"][:, :, 0, 0, -1]


def ranked(judge, frames, class_id):
    matches = [
        judge.match(
            np.float32(np.column_stack([found, scores, np.full(len(found), class_id)])),
            GroundTruth(true, np.full(len(true), class_id), 32 * 32),
        )
        for true, found, scores in frames
    ]
    return RankedMatches(matches, np.arange(len(frames)))


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_is_cocos(detector, seed):
    judge, frames = Judge(detector), list(random_frames(seed))
    cars, precision = judge.scores(ranked(judge, frames, CAR)), coco_precision(frames, 0)
    assert (cars.map50, cars.map50_95) == pytest.approx((precision[0].mean(), precision.mean()))
    vehicles = judge.scores(ranked(judge, frames, VEHICLE))
    assert vehicles.vehicle_ap50 == pytest.approx(coco_precision(frames, 32 * 32)[0].mean())
    assert vehicles.person_ap50 is None


def test_a_resample_scores_as_its_frames_would(detector):
    judge, frames = Judge(detector), list(random_frames(0))
    counts = np.int32([[2, 0, 1, 3, 0, 0]])
    drawn = [frames[index] for index in np.arange(6).repeat(counts[0])]
    resampled = judge.ap50(ranked(judge, frames, VEHICLE), "vehicle", counts)
    assert resampled[0] == pytest.approx(coco_precision(drawn, 32 * 32)[0].mean())


def test_precision_recall_and_wds_of_a_worked_case(detector):
    true = np.float32([[0, 0, 30, 10], [50, 50, 60, 60]])
    found = np.float32([true[0], true[0], [90, 90, 99, 99], true[1]])
    judge = Judge(detector)
    scores = judge.scores(ranked(judge, [(true, found, np.float32([0.9, 0.8, 0.7, 0.1]))], CAR))
    assert (scores.precision, scores.recall, scores.wds) == pytest.approx((1 / 3, 1 / 2, 3 / 4))


def test_vehicle_ap50_merges_classes_by_name(detector):
    rgb = scene(0)[0]
    labels = [Labels(np.float32([[0, 0, 32 / WIDTH, 32 / HEIGHT]]), np.int64([0]))]
    assert vehicle_ap50(detector, [rgb], labels, ["Bus"]) == 1
    assert vehicle_ap50(detector, [rgb * 0], labels, ["Bus"]) == 0
    assert vehicle_ap50(detector, [rgb], labels, ["rider"]) is None
    with pytest.raises(ValueError, match="knows none"):
        vehicle_ap50(detector, [rgb], labels, ["cone"])


def test_psnr_and_ssim_of_a_known_error():
    dark, light = np.full((16, 16, 3), 100, np.uint8), np.full((16, 16, 3), 110, np.uint8)
    assert psnr_db(dark, light) == pytest.approx(20 * np.log10(25.5))
    assert psnr_db(dark, dark) == 100
    assert ssim(dark, light) == pytest.approx(
        (2 * 100 * 110 + 2.55**2) / (100**2 + 110**2 + 2.55**2), abs=1e-3
    )


def curve(codec, variant, *points, measure="vehicle_ap50"):
    return [
        Point(codec, variant, level, np.full(2, float(size)), {measure: np.full(2, score)})
        for level, size, score in points
    ]


HALF = curve("hevc", "half", (0, 1000, 0.2), (0, 4000, 0.6), (0, 16000, 0.7))
FULL = curve("avif", "full", (0, 3000, 0.3), (0, 6000, 0.7), (0, 24000, 0.8))


@pytest.mark.parametrize(
    ("score", "size", "bound"),
    [(0.4, 2000, None), (0.75, 12000, None), (0.1, 1000, "at most"), (0.9, 16000, "at least")],
)
def test_the_cheapest_curve_is_interpolated_in_log_bytes(score, size, bound):
    needed, found_bound = bytes_needed([HALF, FULL], "vehicle_ap50", np.full(2, score))
    assert (needed[0], found_bound) == (pytest.approx(size), bound)


def test_the_headline_is_a_geometric_mean_against_the_plain_peers():
    ours = curve("roadcast", "focus on", (2, 2000, 0.4), (4, 2000, 0.6), (8, 3000, 0.75), (16, 9000, 0.8))
    even = curve("roadcast", "focus off", (2, 1, 0.4))
    aided = curve("hevc-roi", "half", (0, 10, 0.1), (0, 20, 0.9))
    best = next(compare([*ours, *even, *HALF, *FULL, *aided]))
    assert best.rival == "best peer"
    assert best.headline.value == pytest.approx((1 * 2 * 4) ** (1 / 3))


def test_where_scores_saturate_both_sides_are_charged_their_fewest_bytes():
    ours = curve("roadcast", "focus on", (1, 400, 0.5), (2, 800, 1.0), (4, 2000, 1.0), (8, 4000, 1.0))
    hevc = curve("hevc", "half", (0, 400, 0.5), (0, 800, 1.0), (0, 4000, 1.0))
    both_rise = next(compare([*ours, *hevc])).headline
    assert (both_rise.value, both_rise.bound) == (pytest.approx(1), None)
    assert next(compare([*ours[1:], *hevc])).headline.bound == "at least"
    assert next(compare([*ours[1:2], *hevc[1:]])).headline.bound == "roughly"


def test_an_object_that_stays_through_a_clip_counts_once(detector):
    judge, box = Judge(detector), [0, 0, 50, 50]
    truths = [GroundTruth(np.float32([box] * count), np.full(count, VEHICLE), 0) for count in (1, 2, 2, 1)]
    matches = [judge.match(np.zeros((0, 6), np.float32), truth) for truth in truths]
    assert judge.objects(RankedMatches(matches, np.int64([0, 0, 0, 1])), "vehicle").tolist() == [2, 1]


def test_on_clips_the_best_peer_includes_x265_video_and_any_depths_give_a_headline():
    ours = curve("roadcast-video", "focus on", (3, 1000, 0.4), (5, 2000, 0.6))
    video = curve("hevc-video", "half", (0, 250, 0.2), (0, 1000, 0.6))
    best = next(compare([*ours, *HALF, *video]))
    assert (best.rival, best.headline_depths) == ("best peer", (3, 5))
    assert best.headline.value == pytest.approx(0.5)


def test_full_size_compares_bytes_only_at_a_psnr_that_both_reach():
    ours = curve("roadcast", "focus off", (16, 10_000, 34.0), (20, 40_000, 38.0), measure="psnr_db")
    hevc = curve("hevc", "full size", (0, 8000, 33.0), (0, 32_000, 39.0), measure="psnr_db")
    half = curve("hevc", "half size", (0, 10, 30.0), (0, 20, 40.0), measure="psnr_db")
    reached, missed = compare_full_size([*ours, *hevc, *half])
    assert (reached.our_bytes, reached.rival_bytes) == pytest.approx((20_000, 16_000))
    assert reached.ratio.value == pytest.approx(0.8)
    assert (missed.our_bytes, missed.ratio) == (None, None)


def test_a_rivals_score_is_read_at_our_bytes_and_never_off_its_curve():
    assert score_at(HALF, "vehicle_ap50", np.full(2, 2000.0)) == pytest.approx(0.4)
    assert score_at(HALF, "vehicle_ap50", np.full(2, 999.0)) is None


def test_the_default_picture_is_set_against_the_rivals_best_curve_at_our_bytes():
    def psnr(*arguments):
        return curve(*arguments, measure="psnr_db")

    ours = psnr("roadcast-video", "focus on", (500, 500, 20.0), (2000, 2000, 26.0), (4000, 4000, 31.0))
    unfocused = psnr("roadcast-video", "focus off", (2000, 2000, 40.0))
    half = psnr("hevc-video", "half size", (0, 1000, 26.0), (0, 4000, 30.0))
    full = psnr("hevc-video", "full size", (0, 1000, 20.0), (0, 4000, 32.0))
    *_, gap = psnr_gaps([*ours, *unfocused, *half, *full])
    assert gap.rival == "hevc-video"
    assert (gap.by_level, gap.mean_db) == (pytest.approx({2000: -2, 4000: -1}), pytest.approx(-1.5))


def test_resamples_take_whole_segments_and_weigh_by_what_they_count():
    means = resampled_mean(bootstrap(2), [3, 0], [4, 1])
    assert means[0] == pytest.approx(3 / 5)
    assert set(means.round(2)) == {0, 0.6, 0.75}
