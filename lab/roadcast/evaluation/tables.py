"""A report as tables of text, for the terminal and the page alike."""

import itertools
from collections.abc import Iterator, Sequence

from roadcast.evaluation.ratios import OUR_VARIANT
from roadcast.evaluation.results import (
    BEST_PEER,
    FOCUS_OFF,
    STILLS,
    VIDEO,
    FullSize,
    PsnrGap,
    Ratio,
    Report,
    SceneScore,
)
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
    "areas_off": ("Areas off in colour", ".1%"),
    "lane_marks": ("Lane marks", ".1%"),
    "obstacles": ("Obstacles", ".1%"),
    "signs_db": ("Signs, dB", ".2f"),
}
LAMP_COLUMNS = {
    "painted_lamps_wrong": ("Wrong", ".1%"),
    "painted_lamps_missed": ("Missed", ".1%"),
    "painted_lamps_lingering": ("Lingering", ".1%"),
}
LABELS = {name: label for name, (label, _) in (_PICTURE_COLUMNS | _DETECTION_COLUMNS).items()}
_SCENE_CAPTION = (
    "What is kept of lamps' and areas' colours, lane marks, painted obstacles and signs, with focus on and "
    "the rival at half size. They are model-labelled: found by rule, in the data set's boxes if it has them."
)
_LAMP_CAPTION = (
    "Blinking discs of five hues on dark housings. A lit one is wrong in another hue and missed without "
    "colour; a dark one lingers if it looks lit. The rival is at half size."
)
_BOUND_SIGNS = {None: "", "at least": "≥ ", "at most": "≤ ", "roughly": "≈ "}


def setting_tables(report: Report) -> Iterator[Table]:
    caption = (
        f"A level is {'bytes a frame' if report.rates else 'a depth'} for roadcast and a quality for avif "
        "and jpeg. For the other peers it is a quantizer, or in a steady stream the bytes a frame that they "
        "aim at. Times are medians of CPU time."
    )
    yield _settings(report, f"Size and picture quality, {report.frames} frames", _PICTURE_COLUMNS, caption)
    if report.labels:
        truth = "the data set's boxes" if report.labels == "data set" else "model-labelled boxes (agreement)"
        table = _settings(report, f"Detection, against {truth}", _DETECTION_COLUMNS)
        table.rows.insert(0, ["original", "", "", *_cells(report, _DETECTION_COLUMNS, report.original)])
        yield table


def summary_tables(report: Report) -> Iterator[Table]:
    scene, lamps = (
        [one for one in report.scene if one.measure in names] for names in (SCENE_COLUMNS, LAMP_COLUMNS)
    )
    tables = (
        _ratios(report) if report.comparisons else None,
        _psnr_gaps(report) if report.psnr_gaps else None,
        _clips(report) if len(report.clips) > 1 else None,
        _full_size(report) if report.full_size else None,
        _scene("The rest of the scene", scene, _SCENE_CAPTION) if scene else None,
        _scene("Painted lamps", lamps, _LAMP_CAPTION) if lamps else None,
        _behaviour(report) if report.behaviour else None,
    )
    yield from (table for table in tables if table and table.rows)


def main_codec(report: Report) -> str:
    return VIDEO if any(row.codec == VIDEO for row in report.rows) else STILLS


def ratio_text(ratio: Ratio, *, interval: bool = True) -> str:
    ends = f" ({ratio.low:.2f} to {ratio.high:.2f})" if interval and ratio.low is not None else ""
    return f"{_BOUND_SIGNS[ratio.bound]}{ratio.value:.2f}{ends}"


def gap_text(gap: PsnrGap, *, interval: bool = True) -> str:
    ends = f" ({gap.low:+.2f} to {gap.high:+.2f})" if interval and gap.low is not None else ""
    return f"{gap.mean_db:+.2f}{ends}"


def levels_text(levels: Sequence[int], *, are_rates: bool) -> str:
    if are_rates:
        return f"{listed(f'{level:,}' for level in levels)} bytes"
    return f"depth{'s' * (len(levels) > 1)} {listed(levels)}"


def scene_levels_text(scores: Sequence[SceneScore]) -> str:
    return levels_text([one.depth or one.max_bytes or 0 for one in scores], are_rates=scores[0].depth is None)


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
    depths, are_rates = report.comparisons[0].headline_depths, bool(report.rates)
    rows = [
        [
            one.codec,
            one.rival,
            _compared(one.measure),
            f"{one.support.objects:,}" if one.support else "",
            ratio_text(one.headline),
            *(ratio_text(one.by_depth[depth], interval=False) for depth in depths),
        ]
        for one in sorted(report.comparisons, key=lambda one: (one.codec == STILLS, one.codec, one.rival))
    ]
    return Table(
        "Bytes that a rival needs over ours, for the same score",
        [
            "Ours",
            "Rival",
            "Same",
            "Objects",
            "Mean (95%)",
            *(levels_text([depth], are_rates=are_rates).capitalize() for depth in depths),
        ],
        rows,
        3,
        "Above 1, roadcast is ahead. The mean is geometric, over "
        f"{levels_text(depths, are_rates=are_rates)}. The best peer is whichever of the jpeg, hevc, avif, "
        "hevc-video and av1-video that were run needs the fewest bytes. "
        "Each side is charged the fewest bytes at which it reaches the score. "
        "≥ and ≤ mark a score beyond the ends of a curve, and ≈ both kinds together.",
    )


def _compared(measure: str) -> str:
    return LABELS[measure] + f", {FOCUS_OFF}" * (OUR_VARIANT[measure] == FOCUS_OFF)


def _psnr_gaps(report: Report) -> Table:
    levels = sorted({level for gap in report.psnr_gaps for level in gap.by_level})
    rows = [
        [gap.codec, gap.rival, gap_text(gap), *(_text(gap.by_level.get(level), "+.2f") for level in levels)]
        for gap in report.psnr_gaps
    ]
    names = (levels_text([level], are_rates=bool(report.rates)).capitalize() for level in levels)
    return Table(
        "Our default picture at equal bytes",
        ["Ours", "Rival", "Mean (95%)", *names],
        rows,
        2,
        "Our PSNR with focus on less the rival's, in dB. Above 0, roadcast is ahead. "
        "A cell is empty where our bytes lie off the rival's curves.",
    )


def _clips(report: Report) -> Table:
    codec = main_codec(report)
    compared = [one for one in report.comparisons if one.codec == codec and one.rival != BEST_PEER]
    rivals, measures = (
        dict.fromkeys(one.rival for one in compared),
        dict.fromkeys(one.measure for one in compared),
    )
    rows = []
    for rival, clip in itertools.product(rivals, report.clips):
        ratios = {
            one.measure: ratio_text(one.headline)
            for one in clip.comparisons
            if (one.codec, one.rival) == (codec, rival)
        }
        gap = "".join(gap_text(one) for one in clip.psnr_gaps if (one.codec, one.rival) == (codec, rival))
        rows.append([rival, clip.name, *(ratios.get(measure, "") for measure in measures), gap])
    return Table(
        "Clip by clip",
        ["Rival", "Clip", *map(_compared, measures), "Default picture, dB"],
        rows,
        2,
        f"The rival's bytes over {codec}'s for the same score, and our lead in PSNR at equal bytes. "
        "One clip holds few vehicles and people, so their ratios are rough.",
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
        "Bytes for a mean PSNR, with focus off and the rival at full size, among the levels that were run.",
    )


def _scene(title: str, scores: Sequence[SceneScore], caption: str) -> Table:
    columns = SCENE_COLUMNS | LAMP_COLUMNS
    by_setting: dict[tuple[str, str], list[SceneScore]] = {}
    for score in scores:
        by_setting.setdefault((score.codec, scene_levels_text([score])), []).append(score)
    rows = []
    for (codec, level), line in by_setting.items():
        size = f"{line[0].size_bytes:,.0f}"
        rows.append([codec, level, size, *(_text(one.value, columns[one.measure][1]) for one in line)])
        if line[0].rival_value is not None:
            figures = (_text(one.rival_value, columns[one.measure][1]) for one in line)
            rows.append([line[0].rival, "the same bytes", size, *figures])
    names = (f"{columns[one.measure][0]} (of {one.samples:,})" for one in next(iter(by_setting.values())))
    return Table(title, ["Codec", "At", "Bytes", *names], rows, 2, caption)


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
        "Predicted frames, on changes painted into real frames: lamps that switch hue, objects "
        "that come and go, and a large one that comes in a frame cut short. Those five should be near zero. "
        "Sharpening is what a standing, noisy camera gains in 5 s.",
    )
