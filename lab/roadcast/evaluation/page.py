"""An evaluation as a page."""

from collections.abc import Iterable

from roadcast.evaluation.crops import Crop
from roadcast.evaluation.findings import basis, findings
from roadcast.evaluation.results import Report, Row
from roadcast.evaluation.tables import LABELS, setting_tables, summary_tables
from roadcast.media.pictures import picture_bytes
from roadcast.reporting.charts import Curve, curve_styles, line_chart
from roadcast.reporting.page import CaptionedPicture, Section, render_page

_CHARTS = (
    "vehicle_ap50",
    "person_ap50",
    "psnr_db",
    "second_vehicle_ap50",
    "second_person_ap50",
    "map50",
    "wds",
    "ssim",
    "lpips",
    "fid",
)
_CODECS = {
    "roadcast": "Every frame coded alone. Focus spends bytes where they matter to a driver.",
    "roadcast-video": "Predicted from earlier frames.",
    "roadcast-video-10s": "The same with a key frame every 10 s.",
    "hevc": "x265, every frame coded alone.",
    "hevc-roi": "The same, given roadcast's importance map as regions of interest.",
    "hevc-video": "x265 predicting from earlier frames, with key frames where roadcast-video has them.",
    "av1-video": "SVT-AV1 in its low-delay mode, at a constant rate.",
    "hevc-video-roi": "x265 video given roadcast's importance map, with at most a key frame every 10 s.",
}
_MEASURES = {
    "vehicle_ap50": "How well a detector still finds cars, buses and trucks: COCO's average precision at an "
    "overlap of a half, without boxes under 32x32 pixels at 720p.",
    "person_ap50": "The same for people and riders.",
    "psnr_db": "How close the pixels are, in dB. It is compared with focus off.",
    "map50": "The mean of AP50 over every class, at every size.",
    "wds": "The share of the true boxes' area that is found.",
    "ssim": "Structural similarity; 1 is the original.",
    "lpips": "A learned distance from the original; lower is better.",
    "fid": "The distance between two sets of pictures; lower is better.",
}


def evaluation_page(report: Report, crops: Iterable[list[Crop]]) -> str:
    measures = [name for name in _CHARTS if any(getattr(row, name) is not None for row in report.rows)]
    sections = [_curves(report, measures)] if measures else []
    if pictures := [
        [CaptionedPicture(one.caption, picture_bytes(one.rgb, "png")) for one in row] for row in crops
    ]:
        text = (
            "Stills, with the original first. Each peer has the smallest setting that spends at least "
            "roadcast's bytes on the whole frame."
        )
        sections.append(Section("At equal bytes", text, picture_rows=pictures))
    sections += map(Section.of, summary_tables(report))
    definitions = {row.codec: _CODECS[row.codec] for row in report.rows if row.codec in _CODECS}
    definitions |= {LABELS[name]: _MEASURES[name] for name in measures if name in _MEASURES}
    sections.append(Section("What was measured", " ".join(report.notes), definitions=definitions))
    sections += (Section.of(table, folded=True) for table in setting_tables(report))
    return render_page("roadcast beside other codecs", basis(report), findings(report), sections)


def _curves(report: Report, measures: list[str]) -> Section:
    by_label: dict[str, list[Row]] = {}
    for row in report.rows:
        by_label.setdefault(f"{row.codec}, {row.variant}", []).append(row)
    styles, charts = curve_styles(by_label), []
    for measure in measures:
        curves = []
        for label, rows in by_label.items():
            if getattr(rows[0], measure) is not None:
                sizes, scores = zip(
                    *sorted((row.size_bytes, getattr(row, measure)) for row in rows), strict=True
                )
                curves.append(Curve(label, sizes, scores))
        original = getattr(report.original, measure, None)
        ceiling = None if original is None else ("original frames", original)
        title = LABELS[measure] + " (lower is better)" * (measure in ("lpips", "fid"))
        charts.append(line_chart(title, "Bytes a frame", curves, styles, log_x=True, ceiling=ceiling))
    return Section("Score against bytes", "Further up and to the left is better.", styles, charts)
