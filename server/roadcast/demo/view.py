"""The demo as text: a table while it runs, and a summary after."""

from collections import Counter
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from roadcast.client import Picture
from roadcast.demo.record import DemoRecord, on_time_ratio

_RECENT_FRAMES = 1000
"""A share is over these, so that a redraw costs no more after an hour."""


def live_table(record: DemoRecord) -> Table:
    setup = record.setup
    deadline_ms = record.receipts[-1].deadline_ms if record.receipts else record.inputs.deadline_ms
    setting = f"{record.inputs.scenario.name}, {deadline_ms:g} ms deadline, {setup.link} link"
    if setup.channel:
        setting = (
            f"{setup.channel.kbps:g} kbit/s with {setup.channel.loss:.0%} loss, {deadline_ms:g} ms deadline"
        )
    table = Table(
        title=Text(
            f"{setting}: frame {record.published}{_shown(setup.frames, ' of {}', ' (Ctrl-C ends it)')}",
            "bold",
        ),
        caption=Text(record.receipts[-1].reason if record.receipts else ""),
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        show_edge=False,
    )
    table.add_column("receiver", no_wrap=True)
    path = ("SINR",) if setup.link == "emulated" else ("kbit/s", "loss", "delay")
    for heading in (*path, "depth", "bytes", "latency", "on time", *("boxes\nin time",) * record.detects):
        table.add_column(heading, justify="right", no_wrap=True)
    if record.detects:
        table.add_column("found")
    for name, receiver in record.receivers.items():
        if not (receiver.deliveries and receiver.picture):
            table.add_row(name)
            continue
        picture, link = receiver.picture, receiver.link
        cells: list[str | Text] = [_shown(picture.sinr_db, "{:.1f} dB")]
        if link:
            cells = [f"{link.rate_kbps:,.0f}", f"{link.loss:.0%}", f"{link.delay_ms:.0f} ms"]
        cells += [
            str(picture.depth),
            f"{picture.size_bytes:,}",
            Text(f"{picture.latency_ms:.0f} ms", "" if picture.latency_ms <= picture.deadline_ms else "red"),
            _graded(on_time_ratio(receiver.deliveries[-_RECENT_FRAMES:])),
        ]
        if record.detects:
            cells += [_graded(record.boxes_ratio(receiver)), _found(picture)]
        table.add_row(name, *cells)
    return table


def summary_text(summary: dict[str, Any]) -> str:
    settings = summary["settings"]
    if not summary["frames_published"]:
        return "\n".join(["No frames were published.", *summary["errors"]])
    covered = summary["deadline_meet_ratio"]
    rows = {
        "Published": f"{summary['frames_published']} frames at {settings['fps']:g} a second",
        "Source": settings["source"],
        "Decoded": f"{summary['frames_decoded']} pictures, over all receivers",
        "On time": _shown(summary["on_time_ratio"], "{:.1%}")
        + f" ({summary['late']} late, {summary['dropped']} dropped)"
        + _shown(covered if covered != summary["on_time_ratio"] else None, ", {:.1%} where planned for", ""),
        "Mean depth": _shown(summary["mean_depth"], "{:.1f}")
        + _shown(summary["mean_bytes"], ", {:,.0f} bytes a frame")
        + _shown(summary["predicted_ratio"], ", {:.0%} of frames predicted", ""),
        "Latency": _shown(summary["median_latency_ms"], "median {:.0f} ms")
        + _shown(summary["p99_latency_ms"], ", 99th percentile {:.0f} ms", ""),
    }
    if summary["boxes_on_time_ratio"] is not None:
        rows["Boxes"] = f"in time for {summary['boxes_on_time_ratio']:.1%} of frames"
    if links := [each["link"] for each in summary["receivers"].values() if each["link"]]:
        mended, resent = (sum(each[name] for each in links) for name in ("frames_mended", "packets_repaired"))
        rows["Repair"] = f"{mended} frames mended from parity, {resent} packets sent again"
    for name, receiver in summary["receivers"].items():
        if receiver["frames_searched"]:
            found = _listed(receiver["detections"]) or "nothing"
            rows[name] = f"found {found} in {receiver['frames_searched']} pictures"
        if receiver["detector_error"]:
            rows[f"{name}'s detector"] = f"failed: {receiver['detector_error']}"
    lines = [f"{label:<11} {text}" for label, text in rows.items()]
    return "\n".join([*lines, *summary["missing"], *summary["errors"]])


def _found(picture: Picture) -> Text:
    if picture.detector_error:
        return Text("the detector failed", "red")
    return Text(_listed(Counter(each.label for each in picture.detections)) or "none")


def _graded(ratio: float | None) -> Text:
    """Rounded down, so that a miss never shows as 100%."""
    return Text(f"{int(100 * (ratio or 0))}%", "green" if (ratio or 0) >= 0.9 else "red")


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items())


def _shown(value: float | None, form: str, absent: str = "-") -> str:
    return absent if value is None else form.format(value)
