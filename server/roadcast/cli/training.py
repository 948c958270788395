"""`roadcast train` and `roadcast export`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def train(
    data: Annotated[list[Path], typer.Argument(help="YOLO data sets (data.yaml) or folders of pictures.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The run's folder. Name it again to resume.")],
    importance_steps: Annotated[
        int, typer.Option(min=0, help="For the network that finds road users; needs boxes.")
    ] = 4000,
    even_steps: Annotated[int, typer.Option(min=0, help="For the codec with focus off.")] = 20000,
    focus_steps: Annotated[int, typer.Option(min=0, help="For the codec with focus on.")] = 16000,
    threads: Annotated[int, typer.Option(min=1)] = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Train the codec on your own frames."""
    from roadcast.training.train import Plan, train

    train(data, out, Plan(importance_steps, even_steps, focus_steps, seed), threads)


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A folder that `roadcast train` wrote.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The model folder to write.")],
    order: Annotated[int, typer.Option(help="The n of the n-gram tables, 1 to 3.")] = 2,
    smoothing: Annotated[float, typer.Option(help="Added to every count of the tables.")] = 1.0,
    fit_frames: Annotated[int, typer.Option(min=1, help="Training frames to fit the tables on.")] = 2500,
    profile_frames: Annotated[
        int, typer.Option(min=1, help="Set-aside frames to measure the profile on.")
    ] = 256,
    clip: Annotated[
        list[Path] | None, typer.Option(help="A video to fit predicted frames on; may be repeated.")
    ] = None,
    detector: Annotated[
        Path | None, typer.Option(help="An ONNX detector, to put vehicle AP50 in the profile.")
    ] = None,
) -> None:
    """Write a model folder: ONNX networks, codebooks, n-gram tables and the profile."""
    from roadcast.training.export import Options, export

    export(run, out, Options(order, smoothing, fit_frames, profile_frames, clip or [], detector))
