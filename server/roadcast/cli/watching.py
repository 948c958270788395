"""`roadcast publish`, `roadcast watch` and `roadcast nearby`."""

import json
import re
import signal
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from itertools import count, islice
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

from roadcast.cli import options
from roadcast.cli.coding import say
from roadcast.cli.options import option

if TYPE_CHECKING:
    from roadcast.client import Client, Neighbour, Picture, Receipt

app = typer.Typer()

Frames = Annotated[int | None, option("frames", "Stop after this many.", min=1)]
ReceiverAddress = Annotated[str, option("receiver", "The receiver's address.", metavar="HOST:PORT")]
_SOURCE = "Reading the source"
_RETRY_S = 0.2


@app.command()
def publish(
    source: Annotated[
        str,
        typer.Argument(
            help="A picture, folder, video, recording, bag, camera (0), URL, .sdp file, or - for a pipe.",
            envvar="ROADCAST_SOURCE",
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
    max_bytes: Annotated[int | None, option("max-bytes", "The most that a frame may take.")] = None,
    focus: Annotated[bool, typer.Option(help="Spend bytes on what matters.", envvar="ROADCAST_FOCUS")] = True,
    predict: Annotated[
        bool | None,
        typer.Option(
            "--predict/--no-predict",
            help="Predict from earlier frames. By default for video and cameras, and not for pictures.",
            envvar="ROADCAST_PREDICT",
        ),
    ] = None,
    size: Annotated[
        str | None, option("size", "To ask of a camera, or of bare pixels in a pipe.", _SOURCE, metavar="WxH")
    ] = None,
    pixel_format: Annotated[
        str | None, option("pixel-format", "The same for the format, such as mjpeg or bgr24.", _SOURCE)
    ] = None,
    source_fps: Annotated[
        float | None, option("source-fps", "To ask of a camera, or of video without timestamps.", _SOURCE)
    ] = None,
    yuv: options.Yuv = None,
    topic: Annotated[str | None, option("topic", "Which camera of a bag or a recording.", _SOURCE)] = None,
    model: Annotated[
        Path | None, option("model", "The model folder that decodes a .rcs file.", _SOURCE)
    ] = None,
    quiet: Annotated[bool, option("quiet", "Print no line for each frame.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object, at the end.")] = False,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
    config: options.Config = None,
) -> None:
    """Give a sender the frames of a source, at the source's own pace."""
    options.no_thread_pools()
    from roadcast.client import Client
    from roadcast.files.publishing import Publisher
    from roadcast.media.reading import SourceOptions

    _prepare_process()
    source_options = SourceOptions(_size(size), pixel_format, source_fps, topic, yuv.value if yuv else None)
    publisher = Publisher(source, source_options, fps, loop, model, partial(say, err=True))
    settings = {
        "stream": stream,
        "deadline_ms": deadline_ms,
        "sinr_db": sinr_db,
        "depth": depth,
        "max_bytes": max_bytes,
        "focus": focus,
        "predict": predict,
    }
    totals: Counter[str] = Counter()
    last = None
    with (
        Client(sender, options.credentials(ca, tls, cert, key, token_file, insecure)) as client,
        suppress(KeyboardInterrupt),
        closing(publisher.publish(client, settings)) as published,
    ):
        for name, last in islice(published, frames):
            totals.update(frames=1, depth=last.depth, size_bytes=last.size_bytes)
            if not (quiet or as_json):
                say(f"{name}: {_receipt_line(last)}")
    if as_json:
        sent = totals["frames"]
        means = {f"mean_{name}": totals[name] / sent if sent else None for name in ("depth", "size_bytes")}
        summary = {
            "frames_published": sent,
            **means,
            "skipped": publisher.skipped,
            "last": last and asdict(last),
        }
        typer.echo(json.dumps(summary))
    if publisher.failed:
        raise typer.Exit(1)


@app.command()
def watch(
    receiver: ReceiverAddress = "127.0.0.1:50052",
    stream: Annotated[str, option("stream", "Only this camera.")] = "",
    from_sender: Annotated[str, option("from", "Only the sender of this name.")] = "",
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            help="A .rcs file records the stream as it arrives. A .mp4, .mov, .mkv or .ts file, an rtsp:// "
            "address, or - for a pipe gets video. A folder gets a PNG and a JSON file for each picture.",
        ),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    frames: Frames = None,
    detections: Annotated[
        bool | None,
        typer.Option(
            "--detections/--no-detections",
            help="Without, take every picture as soon as it is decoded. By default on, but for video.",
        ),
    ] = None,
    wait: Annotated[bool, option("wait", "Wait for a receiver that is still starting.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object a line.")] = False,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
    config: options.Config = None,
) -> None:
    """Print, record or pass on the pictures and detections of a receiver."""
    options.no_thread_pools()
    from roadcast.client import Client
    from roadcast.files.outputs import open_output, picture_json

    _prepare_process()
    failures = 0
    with (
        closing(open_output(output, overwrite)) as kept,
        Client(receiver, options.credentials(ca, tls, cert, key, token_file, insecure)) as client,
        suppress(KeyboardInterrupt, BrokenPipeError),
    ):
        if wait:
            _wait_for_receiver(client)
        detections = kept.keeps_boxes if detections is None else detections
        pictures = client.watch(stream, sender=from_sender, encoding=kept.encoding, detections=detections)
        several, senders_seen = not from_sender and _has_several_senders(client), set()
        if several:
            Thread(target=_tell_of_senders, args=[client], daemon=True).start()
        for picture in islice(pictures, frames):
            kept.write(picture)
            failures += bool(picture.detector_error)
            senders_seen.add(picture.sender)
            line = (
                picture_json(picture) if as_json else _picture_line(picture, several or len(senders_seen) > 1)
            )
            typer.echo(line, err=output == "-")
    if failures:
        say(f"the detector failed on {failures} of the pictures: see the receiver's log", err=True)
        raise typer.Exit(1)


@app.command()
def nearby(
    receiver: ReceiverAddress = "127.0.0.1:50052",
    follow: Annotated[bool, option("follow", "Go on, and print each sender that comes or goes.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the whole list as one object a line.")
    ] = False,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
    config: options.Config = None,
) -> None:
    """List the senders that a receiver hears on its group, the nearest first."""
    from roadcast.client import Client

    with (
        Client(receiver, options.credentials(ca, tls, cert, key, token_file, insecure)) as client,
        suppress(KeyboardInterrupt, BrokenPipeError),
    ):
        lists = client.watch_nearby() if follow else [client.nearby()]
        if lists == [[]] and not as_json:
            say("no sender is near", err=True)
        objects = (json.dumps({"senders": list(map(asdict, senders))}) for senders in lists)
        for line in objects if as_json else _comings_and_goings(lists):
            typer.echo(line)


def _comings_and_goings(lists: "Iterable[list[Neighbour]]") -> Iterator[str]:
    known: set[str] = set()
    for senders in lists:
        earlier, known = known, {each.name for each in senders}
        yield from (f"{name} has gone" for name in sorted(earlier - known))
        yield from (_neighbour_line(each) for each in senders if each.name not in earlier)


def _tell_of_senders(client: "Client") -> None:
    from roadcast.client import RoadcastError

    with suppress(RoadcastError):  # it has no group, or the watch itself will name the fault
        for line in _comings_and_goings(client.watch_nearby()):
            say(line, err=True)


def _neighbour_line(sender: "Neighbour") -> str:
    facts = [f"{sender.name} at {sender.address}", ", ".join(sender.streams) or "no camera yet"]
    facts += [] if sender.distance_m is None else [f"{sender.distance_m:,.0f} m away"]
    return "; ".join(facts + ["broadcast"] * sender.broadcast + [sender.problem] * (not sender.taken))


def _wait_for_receiver(client: "Client") -> None:
    from roadcast.client import RoadcastError, Unavailable

    with suppress(RoadcastError):  # any other refusal is an answer, and the watch will name it
        for attempt in count():
            try:
                client.receiver_status()
            except Unavailable as error:
                if not attempt:
                    say(f"waiting: {error}", err=True)
                time.sleep(_RETRY_S)
            else:
                return


def _has_several_senders(client: "Client") -> bool:
    from roadcast.client import RoadcastError

    with suppress(RoadcastError):  # a sender can be watched too, and has no receiver's status
        status = client.receiver_status()
        return len(status.senders) > 1 or bool(status.group)
    return False


def _prepare_process() -> None:
    from roadcast.service.tuning import keep_buffers

    keep_buffers()
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)):
        raise ValueError(f"--size is a width and a height, as in 1280x720, not {text!r}")
    return int(sides[1]), int(sides[2])


def _receipt_line(receipt: "Receipt") -> str:
    return (
        f"frame {receipt.frame}, {'predicted, ' * receipt.predicted}"
        f"{receipt.size_bytes:,} bytes to {receipt.receivers} receivers, "
        f"{receipt.expected_latency_ms:.0f} ms expected; {receipt.reason}"
    )


def _picture_line(picture: "Picture", name_sender: bool) -> str:
    camera = f"{picture.sender}/{picture.stream}" if name_sender else picture.stream
    verdict = (
        "on time" if picture.on_time else "LATE" if picture.age_ms > picture.deadline_ms else "age unknown"
    )
    return (
        f"{camera} frame {picture.frame}: depth {picture.depth}, {picture.size_bytes:,} bytes, "
        f"{'at least ' * picture.age_unknown}{picture.age_ms:.0f} ms, {verdict}{_found(picture)}"
    )


def _found(picture: "Picture") -> str:
    if picture.detector_error:
        return f", DETECTOR FAILED: {picture.detector_error}"
    if picture.detect_ms is None:
        return ""
    labels = Counter(each.label for each in picture.detections)
    return ", found " + (", ".join(f"{number} {label}" for label, number in labels.items()) or "nothing")
