"""A report as tables of text, for the terminal and the page alike."""

from collections.abc import Iterator
from dataclasses import dataclass

from roadcast.evaluation.ratios import HEADLINE_DEPTHS, OUR_VARIANT
from roadcast.evaluation.results import BEST_PEER, Comparison, Ratio, Report

COLUMNS = {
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
    "vehicle_ap50": ("Vehicle AP50", ".3f"),
    "person_ap50": ("Person AP50", ".3f"),
    "precision": ("Precision", ".3f"),
    "recall": ("Recall", ".3f"),
    "map50": ("mAP50", ".3f"),
    "map50_95": ("mAP50-95", ".3f"),
    "wds": ("WDS", ".3f"),
}
_PICTURE_COLUMNS = list(COLUMNS)[:10]
_DETECTION_COLUMNS = ["size_bytes", *list(COLUMNS)[10:]]
_SIGNS = {None: "", "at least": "≥ ", "at most": "≤ ", "roughly": "≈ "}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int
    """So many columns are names; the rest are numbers."""


def setting_tables(report: Report) -> Iterator[Table]:
    yield _settings(report, f"Size and picture quality, {report.frames} frames", _PICTURE_COLUMNS, False)
    if report.labels:
        truth = "the data set's boxes" if report.labels == "data set" else "model-labelled boxes (agreement)"
        yield _settings(report, f"Detection, against {truth}", _DETECTION_COLUMNS, True)


def ratio_tables(report: Report) -> Iterator[Table]:
    if not report.comparisons:
        return
    depths = list(report.comparisons[0].by_depth)
    shown = [depth for depth in depths if depth in HEADLINE_DEPTHS] or depths
    rows = [
        [one.codec, one.rival, _measure_name(one), _with_interval(one.headline)]
        + [_value(one.by_depth[depth]) for depth in shown]
        for one in report.comparisons
    ]
    header = ["Ours", "Rival", "Same", "Mean of depths 2, 4, 8 (95%)", *(f"Depth {depth}" for depth in shown)]
    yield Table("Bytes that a rival needs over ours; above 1, roadcast wins", header, rows, 3)


def losses(report: Report) -> Iterator[str]:
    """Where a rival needs fewer bytes, in plain words."""
    for one in report.comparisons:
        depths = [d for d, ratio in one.by_depth.items() if ratio.value < 1 and ratio.bound != "at least"]
        if depths and one.rival != BEST_PEER:
            where = f"depth{'s' * (len(depths) > 1)} {', '.join(map(str, depths))}"
            yield f"{one.rival} beats {one.codec} on {_measure_name(one)} at {where}."


def _settings(report: Report, title: str, columns: list[str], with_original: bool) -> Table:
    taken = [name for name in columns if any(getattr(row, name) is not None for row in report.rows)]

    def cells(scores: object) -> list[str]:
        values = ((getattr(scores, name, None), COLUMNS[name][1]) for name in taken)
        return ["" if value is None else format(value, spec) for value, spec in values]

    rows = [["original", "", "", *cells(report.original)]] * with_original
    rows += [[row.codec, row.variant, str(row.level), *cells(row)] for row in report.rows]
    return Table(title, ["Codec", "Variant", "Level", *(COLUMNS[name][0] for name in taken)], rows, 2)


def _measure_name(comparison: Comparison) -> str:
    return f"{COLUMNS[comparison.measure][0]} ({OUR_VARIANT[comparison.measure]})"


def _value(ratio: Ratio) -> str:
    return f"{_SIGNS[ratio.bound]}{ratio.value:.2f}"


def _with_interval(ratio: Ratio | None) -> str:
    if ratio is None:
        return ""
    return _value(ratio) + ("" if ratio.low is None else f" ({ratio.low:.2f} to {ratio.high:.2f})")
