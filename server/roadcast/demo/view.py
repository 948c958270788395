"""The demo as text: a table while it runs, and a summary after."""

from collections import Counter
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from roadcast.demo.record import Record, on_time_ratio

_RECENT_FRAMES = 1000


def live_table(record: Record) -> Table:
    setup = record.setup
    deadline_ms = record.receipts[-1].deadline_ms if record.receipts else record.deadline_ms
    table = Table(
        title=Text(
            f"{record.parts.scenario.name}, {deadline_ms:g} ms deadline, {setup.link} link: "
            f"frame {record.published}{_shown(setup.frames, ' of {}', ' (Ctrl-C ends it)')}",
            "bold",
        ),
        caption=Text(record.receipts[-1].reason if record.receipts else ""),
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
    )
    table.add_column("receiver")
    for heading in ("SINR", "depth", "bytes", "latency", "on time"):
        table.add_column(heading, justify="right", min_width=7)
    table.add_column("detections", min_width=16)
    for name, seat in record.seats.items():
        if not (seat.deliveries and seat.picture):
            table.add_row(name)
            continue
        picture, ratio = seat.picture, on_time_ratio(seat.deliveries[-_RECENT_FRAMES:]) or 0.0
        found = _listed(Counter(each.label for each in picture.detections)) or "none"
        table.add_row(
            name,
            _shown(picture.sinr_db, "{:.1f} dB"),
            str(picture.depth),
            f"{picture.size_bytes:,}",
            Text(f"{picture.latency_ms:.0f} ms", "" if picture.on_time else "red"),
            Text(f"{ratio:.0%}", "green" if ratio >= 0.9 else "red"),
            Text("no detector" if picture.detect_ms is None else found),
        )
    return table


def summary_text(summary: dict[str, Any]) -> str:
    settings = summary["settings"]
    if not summary["frames_published"]:
        return "\n".join(["No frames were published.", *summary["errors"]])
    rows = {
        "Published": f"{summary['frames_published']} frames at {settings['fps']:g} a second",
        "Source": settings["source"],
        "Decoded": f"{summary['frames_decoded']} pictures, over all receivers",
        "On time": _shown(summary["deadline_meet_ratio"], "{:.1%}")
        + f" ({summary['late']} late, {summary['dropped']} dropped)",
        "Mean depth": _shown(summary["mean_depth"], "{:.1f}")
        + _shown(summary["mean_bytes"], ", {:,.0f} bytes a frame")
        + _shown(summary["predicted_ratio"], ", {:.0%} of frames predicted", ""),
        "Latency": _shown(summary["median_latency_ms"], "median {:.0f} ms")
        + _shown(summary["p99_latency_ms"], ", 99th percentile {:.0f} ms", ""),
    }
    for name, seat in summary["receivers"].items():
        if seat["frames_searched"]:
            rows[name] = (
                f"found {_listed(seat['detections']) or 'nothing'} in {seat['frames_searched']} pictures"
            )
    lines = [f"{label:<11} {text}" for label, text in rows.items()]
    return "\n".join([*lines, *summary["missing"], *summary["errors"]])


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items())


def _shown(value: float | None, form: str, absent: str = "-") -> str:
    return absent if value is None else form.format(value)
