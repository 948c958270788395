"""`roadcast encode` and `roadcast decode`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadcast.cli.options import Model, Provider, ProviderName, Yuv, no_thread_pools

if TYPE_CHECKING:
    from roadcast.files.batch import FileResult, Work

app = typer.Typer()

Out = Annotated[Path, typer.Option("--out", "-o", help="The folder to write to.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Files at a time. By default, one for each core.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, not a line for each file.")]


@app.command()
def encode(
    inputs: Annotated[
        list[Path], typer.Argument(help="Pictures, videos, MCAP files, ROS bags, or folders of them.")
    ],
    out: Out,
    depth: Annotated[
        int | None,
        typer.Option(
            help="From 1 to 24: about 1 KB a step at 720p, and from 17 full-size detail. By default, 4."
        ),
    ] = None,
    max_bytes: Annotated[
        int | None, typer.Option(help="As deep as fits into this many bytes a frame.")
    ] = None,
    focus: Annotated[bool, typer.Option(help="Spend bytes on what matters to a driver, or evenly.")] = True,
    box: Annotated[
        list[str] | None, typer.Option(metavar="X1,Y1,X2,Y2", help="Focus here instead; may be repeated.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="Focus where this picture is bright instead.")] = None,
    fps: Annotated[float | None, typer.Option(help="Thin a video to this many frames a second.")] = None,
    key_interval: Annotated[int, typer.Option(min=1, help="A video has a still every so many frames.")] = 10,
    topic: Annotated[str | None, typer.Option(help="Which camera of a bag.")] = None,
    source_fps: Annotated[
        float | None,
        typer.Option(help="The rate of video without timestamps, such as .mjpeg. By default, 25."),
    ] = None,
    yuv: Yuv = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file even if it holds something else.")
    ] = False,
    model: Model = None,
    provider: ProviderName = Provider.cpu,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Code each picture or video into OUT/<stem>.rcs."""
    no_thread_pools()
    from roadcast.codec import Codec
    from roadcast.files.encoding import Encoding, chosen_focus
    from roadcast.media.reading import SourceOptions

    codec = Codec.load(model, provider=provider.value)
    source = SourceOptions(fps=source_fps, topic=topic, yuv=yuv.value if yuv else None)
    work = Encoding(
        codec, depth, max_bytes, chosen_focus(focus, box, mask), fps, key_interval, source, overwrite
    )
    _run(work, inputs, out, jobs, as_json)


@app.command()
def decode(
    files: Annotated[list[Path], typer.Argument(help=".rcs files, or folders of them.")],
    out: Out,
    depth: Annotated[int | None, typer.Option(help="Use only the first so many layers.")] = None,
    pictures: Annotated[
        bool, typer.Option("--pictures", help="Write a video as OUT/<stem>/<frame>.png.")
    ] = False,
    mcap: Annotated[
        bool, typer.Option("--mcap", help="Write a video as OUT/<stem>.mcap for Foxglove, with its boxes.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a file even if it was made from something else.")
    ] = False,
    model: Model = None,
    provider: ProviderName = Provider.cpu,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Turn each stream into OUT/<stem>.png, or OUT/<stem>.mp4 if it is a video."""
    no_thread_pools()
    from roadcast.codec import Codec
    from roadcast.files.decoding import Decoding

    if pictures and mcap:
        raise ValueError("give only one of --pictures and --mcap")
    codec = Codec.load(model, provider=provider.value)
    work = Decoding(codec, depth, "pictures" if pictures else "mcap" if mcap else "mp4", overwrite)
    _run(work, files, out, jobs, as_json)


def say(text: str, *, err: bool = False) -> None:
    """Prints a line that may hold a file's name, which need not be valid UTF-8."""
    typer.echo(typer.format_filename(text), err=err)


def _run(work: "Work", inputs: list[Path], out: Path, jobs: int | None, as_json: bool) -> None:
    """A bad file is named and passed over, and shows in the exit status."""
    from roadcast.files.batch import run_all
    from roadcast.service.tuning import keep_buffers

    seen: list[FileResult] = []

    def report(outcome: "FileResult") -> None:
        seen.append(outcome)
        if outcome.output and not as_json:
            frames = f"{outcome.frames} frames, " * (outcome.frames > 1)
            say(f"{outcome.output}: {frames}depth {outcome.depth}, {outcome.size_bytes:,} bytes coded")
        if outcome.note:
            say(f"note: {outcome.note}", err=True)
        if outcome.error:
            say(f"error: {outcome.error}", err=True)

    keep_buffers()
    run_all(work, inputs, out, jobs, report)
    if as_json:
        typer.echo(json.dumps({"files": [vars(outcome) for outcome in seen]}, default=str))
    if any(outcome.error for outcome in seen):
        raise typer.Exit(1)
