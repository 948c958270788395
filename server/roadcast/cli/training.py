"""`roadcast train`, `roadcast export` and `roadcast fit-video`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.codec.stream import BASE_DEPTH

app = typer.Typer()

_SHIPPED = "shipped"
_PRESET_OPTIONS = {
    "layered": (
        "importance_steps",
        "even_steps",
        "focus_steps",
        "init",
        "detector",
        "label_with",
        "pretrained",
    ),
    "paper": ("depth", "steps", "width", "batch", "lpips_weight", "lpips_side", "gan_weight"),
}
_FILTER_STEPS = 20000

_Threads = Annotated[int, typer.Option(min=1, help="CPU threads.")]
_FilterSteps = Annotated[int, typer.Option(min=0, help="For the post-filter of predicted frames.")]
_KeepNew = Annotated[
    bool, typer.Option("--keep-new", help="Keep every new part, even where the starting model's is better.")
]


class _InitMayBeBare(TyperCommand):
    """Typer has no option whose value is optional."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        filled = [
            f"--init={_SHIPPED}" if this == "--init" and following.startswith("-") else this
            for this, following in zip(args, [*args[1:], "-"], strict=False)
        ]
        return super().parse_args(ctx, filled)


def _layered(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="The layered preset", **more)


def _paper(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="The paper preset", **more)


@app.command(cls=_InitMayBeBare)
def train(
    context: typer.Context,
    data: Annotated[
        list[Path], typer.Argument(help="Videos, pictures, folders of either, or YOLO data sets (data.yaml).")
    ],
    out: Annotated[Path, typer.Option("--out", "-o", help="The run's folder. Name it again to resume.")],
    preset: Annotated[
        Literal["layered", "paper"], typer.Option(help="The shipped kind of codec, or the paper's.")
    ] = "layered",
    threads: _Threads = 1,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    fps: Annotated[
        float,
        typer.Option(min=0.001, max=1000, help="Frames to take from each second of video, for the stills."),
    ] = 2.0,
    label_with: Annotated[
        str | None,
        _layered(
            "Learn focus from this detector's boxes: a YOLO ONNX file, a module:Class, "
            "or a DETR model such as facebook/detr-resnet-50.",
            metavar="DETECTOR",
        ),
    ] = None,
    pretrained: Annotated[
        bool, _layered("Start the network that finds road users from ImageNet, which is non-commercial.")
    ] = True,
    importance_steps: Annotated[
        int | None,
        _layered(
            "For the network that finds road users.",
            min=0,
            show_default="26000; with --init and no --label-with 0",
        ),
    ] = None,
    even_steps: Annotated[
        int | None, _layered("For the codec with focus off.", min=0, show_default="32000; with --init 2000")
    ] = None,
    focus_steps: Annotated[
        int | None, _layered("For the codec with focus on.", min=0, show_default="22000; with --init 2000")
    ] = None,
    init: Annotated[
        str | None, _layered("A model folder to adapt; alone, the shipped one.", metavar="[MODEL]")
    ] = None,
    detector: Annotated[
        Path | None, _layered("A YOLO .pt file that you trust; its features join the focus stage's loss.")
    ] = None,
    depth: Annotated[
        list[int] | None, _paper("Each has its own model. May be repeated.", min=1, max=BASE_DEPTH)
    ] = None,
    steps: Annotated[int, _paper("For each depth.", min=1)] = 5000,
    width: Annotated[
        int, _paper("Channels at stride 8; twice at 16, four times at 32.", min=1, max=1024)
    ] = 32,
    batch: Annotated[int, _paper("Crops of 256x256 in a step, for each process.", min=1, max=1024)] = 4,
    lpips_weight: Annotated[float, _paper("Beside squared error at 1; 0 is off.", min=0, max=1000)] = 0.1,
    lpips_side: Annotated[int, _paper("The window of each crop that LPIPS sees.", min=16, max=256)] = 64,
    gan_weight: Annotated[float, _paper("Of the adversary; 0 is off.", min=0, max=1000)] = 0.0,
) -> None:
    """Train the codec on your own videos and pictures."""
    other = "paper" if preset == "layered" else "layered"
    for name in _PRESET_OPTIONS[other]:
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE":
            raise ValueError(f"--{name.replace('_', '-')} is for --preset {other}")
    if preset == "paper" and not depth:
        raise ValueError("--preset paper trains a model for one depth: name it with --depth")

    from roadcast.training.paper import PaperOptions
    from roadcast.training.train import LayeredRun, PaperRun, train

    if depth:
        options = PaperOptions(width, batch, lpips_weight, lpips_side, gan_weight)
        train(data, out, PaperRun(tuple(dict.fromkeys(depth)), steps, options, seed), threads, fps)
        return
    start = None if init is None else SHIPPED_MODEL if init == _SHIPPED else Path(init)
    usual_importance_steps = 0 if start and not label_with else 26000
    plan = LayeredRun(
        importance_steps=usual_importance_steps if importance_steps is None else importance_steps,
        even_steps=(2000 if start else 32000) if even_steps is None else even_steps,
        focus_steps=(2000 if start else 22000) if focus_steps is None else focus_steps,
        seed=seed,
        init=start,
        detector=detector,
        label_with=label_with,
        pretrained=pretrained,
    )
    train(data, out, plan, threads, fps)


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A folder that `roadcast train` wrote.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The model folder to write. Name it again to resume.")
    ],
    depth: Annotated[
        list[int] | None,
        typer.Option(
            help="Add this depth of a paper run to the folder. May be repeated.", show_default="all"
        ),
    ] = None,
    order: Annotated[int, typer.Option(help="The n of the n-gram tables, 1 to 3.")] = 2,
    smoothing: Annotated[
        float | None, typer.Option(help="Added to every count.", show_default="1; 0.1 for the paper preset")
    ] = None,
    fit_frames: Annotated[int, typer.Option(min=1, help="Training frames to fit the tables on.")] = 2500,
    profile_frames: Annotated[
        int, typer.Option(min=1, help="Set-aside frames to measure the profile on.")
    ] = 256,
    clip: Annotated[
        list[Path] | None,
        typer.Option(help="A video, or a folder of them, beside the run's own to fit predicted frames on."),
    ] = None,
    filter_steps: _FilterSteps = _FILTER_STEPS,
    keep_new: _KeepNew = False,
    detector: Annotated[
        Path | None, typer.Option(help="An ONNX detector, to put vehicle AP50 in the profile.")
    ] = None,
    threads: _Threads = 1,
) -> None:
    """Make a model folder from a run. Of an adapted model, it keeps each part that is better."""
    from roadcast.training.export import Options, export
    from roadcast.training.machine import machine

    options = Options(
        order,
        smoothing,
        fit_frames,
        profile_frames,
        clip or [],
        detector,
        filter_steps,
        keep_new,
        tuple(depth or ()),
    )
    with machine(threads) as where:
        export(run, out, options, where)


@app.command()
def fit_video(
    clips: Annotated[list[Path], typer.Argument(help="Videos from cameras like yours, or folders of them.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The model folder to write. Name it again to resume.")
    ],
    init: Annotated[
        Path, typer.Option(help="The model to start from.", show_default="shipped")
    ] = SHIPPED_MODEL,
    fit_frames: Annotated[int, typer.Option(min=1, help="Frames to fit the tables on.")] = 4000,
    filter_steps: _FilterSteps = _FILTER_STEPS,
    keep_new: _KeepNew = False,
    threads: _Threads = 1,
) -> None:
    """Fit only a model's predicted frames to your own video, and keep each part that is better."""
    from roadcast.training.fit_video import fit_video
    from roadcast.training.machine import machine

    with machine(threads) as where:
        fit_video(clips, init, out, fit_frames, filter_steps, keep_new, where)
