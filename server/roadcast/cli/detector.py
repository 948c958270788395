"""`roadcast detector export` and `roadcast detector finetune`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Make the ONNX detector that receivers and `eval` load.", no_args_is_help=True)

Size = Annotated[int, typer.Option(help="The longer side of the detector's input, in pixels.")]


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


def _announce(path: Path, class_names: tuple[str, ...]) -> None:
    typer.echo(
        f"Wrote {path}, with {len(class_names)} classes. Name it with --detector or ROADCAST_DETECTOR."
    )
