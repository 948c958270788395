"""A report as tables of text, for the terminal and the page alike."""

from collections.abc import Iterator

from roadcast.evaluation.ratios import OUR_VARIANT
from roadcast.evaluation.results import FOCUS_OFF, STILLS, FullSize, Ratio, Report, SceneScore
from roadcast.reporting.findings import listed
from roadcast.reporting.tables import Table

_PICTURE_COLUMNS = {
    "size_bytes": ("Bytes", ",.0f"),
    "bits_per_pixel": ("bpp", ".4f"),
    "compression_ratio": ("Ratio", ",.0f"),
    "nac_gain": ("NAC gain", ".2f"),
    "psnr_db": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "lpips": ("LPIPS", ".3f"),
    "fid": ("FID", ".1f"),
    "encode_ms": ("Encode ms", ".1f"),
    "decode_ms": ("Decode ms", ".1f"),
}
_DETECTION_COLUMNS = {
    "size_bytes": ("Bytes", ",.0f"),
    "vehicle_ap50": ("Vehicle AP50", ".3f"),
    "person_ap50": ("Person AP50", ".3f"),
    "second_vehicle_ap50": ("Vehicle AP50, second detector", ".3f"),
    "second_person_ap50": ("Person AP50, second detector", ".3f"),
    "precision": ("Precision", ".3f"),
    "recall": ("Recall", ".3f"),
    "map50": ("mAP50", ".3f"),
    "map50_95": ("mAP50-95", ".3f"),
    "wds": ("WDS", ".3f"),
}
SCENE_COLUMNS = {
    "lamps_right": ("Lamps right", ".1%"),
    "lamps_wrong": ("Lamps wrong", ".1%"),
    "lane_marks": ("Lane marks", ".1%"),
    "obstacles": ("Obstacles", ".1%"),
    "signs_db": ("Signs, dB", ".2f"),
}
LABELS = {name: label for name, (label, _) in (_PICTURE_COLUMNS | _DETECTION_COLUMNS).items()}
_BOUND_SIGNS = {None: "", "at least": "≥ ", "at most": "≤ ", "roughly": "≈ "}


def setting_tables(report: Report) -> Iterator[Table]:
    levels = "A level is a depth for roadcast, a quantizer for hevc and a quality for avif and jpeg."
    caption = f"{levels} Times are medians of CPU time."
    yield _settings(report, f"Size and picture quality, {report.frames} frames", _PICTURE_COLUMNS, caption)
    if report.labels:
        truth = "the data set's boxes" if report.labels == "data set" else "model-labelled boxes (agreement)"
        table = _settings(report, f"Detection, against {truth}", _DETECTION_COLUMNS)
        table.rows.insert(0, ["original", "", "", *_cells(report, _DETECTION_COLUMNS, report.original)])
        yield table


def summary_tables(report: Report) -> Iterator[Table]:
    for part, tabulate in (
        (report.comparisons, _ratios),
        (report.full_size, _full_size),
        (report.scene, _scene),
        (report.behaviour, _behaviour),
    ):
        if part:
            yield tabulate(report)


def ratio_text(ratio: Ratio, *, interval: bool = True) -> str:
    ends = f" ({ratio.low:.2f} to {ratio.high:.2f})" if interval and ratio.low is not None else ""
    return f"{_BOUND_SIGNS[ratio.bound]}{ratio.value:.2f}{ends}"


def depths_text(depths: list[int] | tuple[int, ...]) -> str:
    return f"depth{'s' * (len(depths) > 1)} {listed(depths)}"


def _settings(report: Report, title: str, columns: dict[str, tuple[str, str]], caption: str = "") -> Table:
    rows = [[row.codec, row.variant, str(row.level), *_cells(report, columns, row)] for row in report.rows]
    names = (columns[name][0] for name in _taken(report, columns))
    return Table(title, ["Codec", "Variant", "Level", *names], rows, 3, caption)


def _taken(report: Report, columns: dict[str, tuple[str, str]]) -> list[str]:
    return [name for name in columns if any(getattr(row, name) is not None for row in report.rows)]


def _cells(report: Report, columns: dict[str, tuple[str, str]], scores: object) -> list[str]:
    return [_text(getattr(scores, name, None), columns[name][1]) for name in _taken(report, columns)]


def _text(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def _ratios(report: Report) -> Table:
    depths = report.comparisons[0].headline_depths
    rows = [
        [
            one.codec,
            one.rival,
            LABELS[one.measure] + f", {FOCUS_OFF}" * (OUR_VARIANT[one.measure] == FOCUS_OFF),
            ratio_text(one.headline),
            *(ratio_text(one.by_depth[depth], interval=False) for depth in depths),
        ]
        for one in sorted(report.comparisons, key=lambda one: one.codec == STILLS)
    ]
    return Table(
        "Bytes that a rival needs over ours, for the same score",
        ["Ours", "Rival", "Same", "Mean (95%)", *(f"Depth {depth}" for depth in depths)],
        rows,
        3,
        f"Above 1, roadcast is ahead. The mean is geometric, over {depths_text(depths)}. The best peer is "
        "whichever of the jpeg, hevc, avif and hevc-video that were run needs the fewest bytes. "
        "≥ and ≤ mark a score beyond the ends of the rival's curves, and ≈ a mean of both kinds.",
    )


def _full_size(report: Report) -> Table:
    def cells(one: FullSize) -> list[str]:
        sizes = (_text(size, ",.0f") or "off the curve" for size in (one.our_bytes, one.rival_bytes))
        return [one.codec, one.rival, f"{one.psnr_db} dB", *sizes, ratio_text(one.ratio) if one.ratio else ""]

    return Table(
        "Full-size detail",
        ["Ours", "Rival", "PSNR", "Our bytes", "Its bytes", "Its over ours (95%)"],
        list(map(cells, report.full_size)),
        3,
        "Bytes for a mean PSNR, with focus off and the rival at full size, among the depths that were run.",
    )


def _scene(report: Report) -> Table:
    by_setting: dict[tuple[str, int], list[SceneScore]] = {}
    for score in report.scene:
        by_setting.setdefault((score.codec, score.depth), []).append(score)
    rows = []
    for (codec, depth), scores in by_setting.items():
        opening = [f"depth {depth}", f"{scores[0].size_bytes:,.0f}"]
        rows.append([codec, *opening, *(_text(one.value, SCENE_COLUMNS[one.measure][1]) for one in scores)])
        if scores[0].rival_value is not None:
            figures = (_text(one.rival_value, SCENE_COLUMNS[one.measure][1]) for one in scores)
            rows.append([scores[0].rival, "the same bytes", opening[1], *figures])
    names = (f"{SCENE_COLUMNS[one.measure][0]} (of {one.samples})" for one in next(iter(by_setting.values())))
    return Table(
        "The rest of the scene",
        ["Codec", "At", "Bytes", *names],
        rows,
        2,
        "What is kept of lamps' colours, lane marks, painted obstacles and signs, with focus on and the "
        "rival at half size. They are model-labelled: found by rule, in the data set's boxes if it has them.",
    )


def _behaviour(report: Report) -> Table:
    rows = [
        [
            f"depth {one.depth}",
            f"{one.lamp_pictures_wrong} of {one.lamp_pictures}",
            f"{one.lamp_changes_late} of {one.lamp_changes}",
            f"{one.objects_late} of {one.objects}",
            str(one.ghost_frames),
            f"{one.cut_short_unevenness:.0%}",
            f"{one.sharpening_db:.1f}",
            f"{one.sharpening_bytes:,.0f}",
            f"{one.key_frame_bytes:,.0f}",
        ]
        for one in report.behaviour
    ]
    header = ["At", "Lamp wrong", "Lamp late", "Object late", "Ghost frames", "Uneven when cut"]
    return Table(
        "Following changes",
        [*header, "Sharpens, dB", "On bytes a frame", "After a key frame of"],
        rows,
        1,
        "Predicted frames, on changes painted into real frames: 8-pixel lamps that switch colour, objects "
        "that come and go, and a large one that comes in a frame cut short. Those five should be near zero. "
        "Sharpening is what a standing, noisy camera gains in 5 s.",
    )
