"""`roadcast publish` and `roadcast watch`."""

import base64
import json
import re
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, fields
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadcast.cli import options
from roadcast.cli.options import option

if TYPE_CHECKING:
    from roadcast.client import Picture, Receipt
    from roadcast.media.sources import Frame

app = typer.Typer()

Frames = Annotated[int | None, option("frames", "Stop after this many.", min=1)]


@app.command()
def publish(
    source: Annotated[
        str,
        typer.Argument(
            help="A picture, folder, video, camera (0) or RTSP address.", envvar="ROADCAST_SOURCE"
        ),
    ],
    sender: options.SenderAddress = "127.0.0.1:50051",
    stream: Annotated[str, option("stream", "The camera's name.")] = "main",
    fps: Annotated[float, option("fps", "The most frames a second.")] = 10.0,
    loop: Annotated[
        bool, option("loop", "Start again at the end, and wait for a sender that is away.")
    ] = False,
    frames: Frames = None,
    deadline_ms: Annotated[float | None, option("deadline-ms", "In place of the sender's.")] = None,
    sinr_db: Annotated[float | None, option("sinr-db", "In place of the receivers' reports.")] = None,
    depth: options.Depth = None,
    focus: Annotated[bool, typer.Option(help="Spend bytes on road users.", envvar="ROADCAST_FOCUS")] = True,
    predict: Annotated[
        bool | None,
        typer.Option(
            "--predict/--no-predict",
            help="Predict from earlier frames. By default for video and cameras, and not for pictures.",
            envvar="ROADCAST_PREDICT",
        ),
    ] = None,
    quiet: Annotated[bool, option("quiet", "Print no line for each frame.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object, at the end.")] = False,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
) -> None:
    """Give a sender the frames of a source, at the source's own pace."""
    from roadcast.client import Client, OverLimit, Unavailable
    from roadcast.media.live import is_live

    skipped: list[str] = []
    totals: Counter[str] = Counter()
    last, away = None, False

    def skip(cause: str) -> None:
        if cause not in skipped:
            skipped.append(cause)
            typer.echo(f"skipped: {cause}", err=True)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    credentials = options.credentials(ca, tls, cert, key, token_file, insecure)
    with Client(sender, credentials) as client, suppress(KeyboardInterrupt):
        for frame in _played(source, fps, loop, skip):
            try:
                last = client.publish(
                    frame.rgb,
                    stream=stream,
                    deadline_ms=deadline_ms,
                    sinr_db=sinr_db,
                    depth=depth,
                    focus=focus,
                    predict=_moves(source) if predict is None else predict,
                )
            except OverLimit as error:
                if not Path(source).is_dir():
                    raise
                skip(f"{frame.name}: {error}")
                continue
            except Unavailable as error:
                if not (loop or is_live(source)):
                    raise
                if not away:
                    typer.echo(f"waiting: {error}", err=True)
                away = True
                continue
            away = False
            totals.update(frames_published=1, depth=last.depth, size_bytes=last.size_bytes)
            if not (quiet or as_json):
                typer.echo(f"{frame.name}: {_receipt_line(last)}")
            if totals["frames_published"] == frames:
                break
    if as_json:
        count = totals["frames_published"]
        means = {f"mean_{name}": totals[name] / count if count else None for name in ("depth", "size_bytes")}
        typer.echo(
            json.dumps(
                {"frames_published": count, **means, "skipped": skipped, "last": last and asdict(last)}
            )
        )
    if skipped:
        raise typer.Exit(1)


@app.command()
def watch(
    receiver: Annotated[
        str, option("receiver", "The receiver's address.", metavar="HOST:PORT")
    ] = "127.0.0.1:50052",
    stream: Annotated[str, option("stream", "Only this camera.")] = "",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save each as PNG and JSON here.")
    ] = None,
    frames: Frames = None,
    detections: Annotated[
        bool, typer.Option(help="Without, take every picture as soon as it is decoded.")
    ] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object a line.")] = False,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
) -> None:
    """Print or save the pictures and detections of a receiver."""
    from roadcast.client import Client
    from roadcast.media.pictures import write_picture

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if output:
        output.mkdir(parents=True, exist_ok=True)
    credentials = options.credentials(ca, tls, cert, key, token_file, insecure)
    with Client(receiver, credentials) as client, suppress(KeyboardInterrupt):
        pictures = client.watch(stream, encoding="raw" if output else "none", detections=detections)
        for picture in islice(pictures, frames):
            if output:
                # The stream's name is a stranger's text. Session and frame alone tell pictures apart.
                camera = re.sub(r"\W+", "_", picture.stream, flags=re.ASCII)
                stem = f"{camera}-{picture.session:014x}-{picture.frame:06d}"
                write_picture(output / f"{stem}.png", picture.rgb)
                (output / f"{stem}.json").write_text(_picture_json(picture) + "\n")
            typer.echo(_picture_json(picture) if as_json else _picture_line(picture))


def _moves(source: str) -> bool:
    from roadcast.media.live import is_live
    from roadcast.media.video import is_video

    return is_live(source) or is_video(Path(source))


def _played(source: str, fps: float, loop: bool, skip: Callable[[str], None]) -> Iterator["Frame"]:
    """Video skips ahead when the sender is slow, as a camera would. Every picture of a folder is sent."""
    from roadcast.media.sources import frames

    moving = _moves(source)
    due_s, last_s = time.monotonic(), 0.0
    with closing(frames(source, fps=fps, paced=moving, loop=loop, on_skip=skip)) as played:
        for frame in played:
            if not moving:
                due_s, last_s = max(due_s + frame.time_s - last_s, time.monotonic()), frame.time_s
                time.sleep(max(due_s - time.monotonic(), 0))
            yield frame


def _receipt_line(receipt: "Receipt") -> str:
    return (
        f"frame {receipt.frame}, {'predicted, ' * receipt.predicted}"
        f"{receipt.size_bytes:,} bytes to {receipt.receivers} receivers, "
        f"{receipt.expected_latency_ms:.0f} ms expected; {receipt.reason}"
    )


def _picture_line(picture: "Picture") -> str:
    found = ", ".join(
        f"{count} {label}" for label, count in Counter(each.label for each in picture.detections).items()
    )
    return (
        f"{picture.stream} frame {picture.frame}: depth {picture.depth}, {picture.size_bytes:,} bytes, "
        f"{picture.latency_ms:.0f} ms, {'on time' if picture.on_time else 'LATE'}"
        + ("" if picture.detect_ms is None else f", found {found or 'nothing'}")
    )


def _picture_json(picture: "Picture") -> str:
    facts = {
        each.name: getattr(picture, each.name)
        for each in fields(picture)
        if each.name not in ("data", "encoding", "message")
    }
    return json.dumps(
        facts,
        default=lambda value: base64.b64encode(value).decode() if isinstance(value, bytes) else asdict(value),
    )
