"""`roadcast detector export`, `finetune` and `quantize`."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Make the ONNX detector that receivers and `eval` load.", no_args_is_help=True)

Size = Annotated[int, typer.Option(help="The longer side of the detector's input, in pixels.")]

_VIDEO_FPS, _VIDEO_S = 10, 300
"""Calibration pictures are drawn from so much of a video, which takes under a minute to decode."""


@app.command()
def export(
    weights: Annotated[Path, typer.Argument(help="An ultralytics .pt file that you trust.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The .onnx file to write.")],
    size: Size = 640,
) -> None:
    """Turn YOLO weights into an ONNX detector."""
    from roadcast.training.detector import export_detector

    _announce(out, export_detector(weights, out, size))


@app.command()
def finetune(
    data: Annotated[Path, typer.Argument(help="A YOLO data.yaml of original frames; only `train` is used.")],
    weights: Annotated[Path, typer.Option(help="Where to start, such as ultralytics' yolov8n.pt.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="Folder for detector.pt and detector.onnx.")],
    epochs: Annotated[int, typer.Option(min=1)] = 30,
    size: Size = 640,
    batch: Annotated[int, typer.Option(min=1)] = 16,
    frames: Annotated[int | None, typer.Option(min=1, help="Use so many frames, evenly spread.")] = None,
    quick: Annotated[bool, typer.Option(help="For a CPU: freeze the backbone and skip mosaics.")] = False,
    threads: Annotated[int, typer.Option(min=1, help="CPU threads.")] = 1,
) -> None:
    """Adapt a detector to your frames and classes, and export it."""
    from roadcast.training import detector

    names = detector.finetune(
        data, weights, out, epochs=epochs, size=size, batch=batch, frames=frames, quick=quick, threads=threads
    )
    _announce(out / "detector.onnx", names)


@app.command()
def quantize(
    source: Annotated[Path, typer.Argument(help="Your camera's pictures: a video, a folder or a data.yaml.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The new .onnx file to write.")],
    detector: Annotated[
        Path | None, typer.Option(envvar="ROADCAST_DETECTOR", help="A YOLO ONNX file. By default YOLOv8n.")
    ] = None,
) -> None:
    """Make a detector that runs in 8 bits on a CPU, in a little over half the time."""
    from roadcast.media.dataset import read_dataset
    from roadcast.media.pictures import read_picture
    from roadcast.media.sources import frames
    from roadcast.perception import Detector
    from roadcast.perception.yolo import calibration

    exact = Detector.load(detector)
    if source.is_dir() or source.suffix.lower() in (".yaml", ".yml"):
        samples = read_dataset(source, "train", limit=calibration.MOST_PICTURES)
        pictures = (read_picture(sample.path) for sample in samples)
    else:
        video = islice(frames(str(source), fps=_VIDEO_FPS), _VIDEO_FPS * _VIDEO_S)
        pictures = (frame.rgb for frame in video)
    result = calibration.quantize(exact, pictures, out)
    typer.echo(
        f"On pictures set aside, it finds {result.kept} of the float detector's {result.sure} sure boxes."
    )
    _announce(out, tuple(exact.class_names))


def _announce(path: Path, class_names: tuple[str, ...]) -> None:
    typer.echo(
        f"Wrote {path}, with {len(class_names)} classes. Name it with --detector or ROADCAST_DETECTOR."
    )
