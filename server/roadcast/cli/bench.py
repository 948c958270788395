"""`roadcast bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from roadcast.cli import options

app = typer.Typer()

_INPUTS, _GRID, _LINK, _SERVICES = "What to time on", "Grid", "Link", "Fan-out, soak and partition"


def _option(about: str, panel: str, **more: Any) -> Any:
    return typer.Option(help=about, rich_help_panel=panel, **more)


@app.command()
def bench(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            help="targets (the default), or one of its rows: stills, video, nac, overhead, folder, startup, "
            "scaling, detection. grid, or one of its tables: codec, features, commands, sdk, demo. "
            "link, radios, cameras, fanout, soak, partition."
        ),
    ] = None,
    day: Annotated[Path | None, _option("A picture, folder or video. By default, drawn.", _INPUTS)] = None,
    night: Annotated[Path | None, _option("The same, by night.", _INPUTS)] = None,
    clip: Annotated[list[Path] | None, _option("For predicted frames. May be repeated.", _INPUTS)] = None,
    size: Annotated[str, _option("Of frames, in all parts but the grid.", _INPUTS)] = "720p",
    detector: Annotated[Path | None, _option("A YOLOv8 ONNX file.", _INPUTS)] = None,
    weights: Annotated[Path | None, _option("Its .pt file, for ultralytics.", _INPUTS)] = None,
    indices: Annotated[Path | None, _option("The paper's code maps (.npy), for nac.", _INPUTS)] = None,
    sizes: Annotated[str, _option("Separated by commas.", _GRID)] = "320x240,720p,1080p,4K",
    depths: Annotated[str, _option("Separated by commas.", _GRID)] = "1,4,16",
    kinds: Annotated[str, _option("Separated by commas.", _GRID)] = "day,night,noise",
    seconds: Annotated[float, typer.Option(help="Scales how long each case is timed.", min=0, max=600)] = 3,
    rounds: Annotated[int, typer.Option(help="The fewest timings of each case.", min=1, max=10_000)] = 3,
    fps: Annotated[float, _option("Frames a second.", _SERVICES, min=0.1, max=100)] = 10,
    duration_s: Annotated[
        float | None,
        _option("By default 20 for fanout, 1200 for soak, and 8 around a partition.", _SERVICES, min=0.1),
    ] = None,
    subscribers: Annotated[str, _option("How many to feed, in turn.", _SERVICES)] = "200,1000",
    transports: Annotated[str, _option("Of stream, unicast and multicast.", _SERVICES)] = "stream,multicast",
    fault_every_s: Annotated[float, _option("In the soak.", _SERVICES, min=0.1)] = 20,
    loss: Annotated[float, _option("The share of packets lost each way.", _SERVICES, min=0, max=0.5)] = 0.05,
    partition_s: Annotated[float, _option("How long the link is first cut.", _SERVICES, min=0.1)] = 10,
    partitions: Annotated[int, _option("How often it is cut.", _SERVICES, min=1)] = 3,
    case: Annotated[
        list[str] | None,
        _option(
            "A name such as 200, tls or grants-20, or settings such as "
            "kbps=450,loss=0.1. May be repeated. By default, all that are named.",
            _LINK,
        ),
    ] = None,
    peer: Annotated[bool, _option("Also search for x265's best settings.", _LINK)] = True,
    seed: Annotated[int, _option("Of the channel's losses.", _LINK)] = 0,
    trace: Annotated[
        list[Path] | None,
        _option("A recorded uplink in Mahimahi's format. May be repeated.", _LINK),
    ] = None,
    model: options.Model = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 if a target is missed.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one object; tables go to stderr.")] = False,
) -> None:
    """Time each interface beside its peer, or try the services under load and faults."""
    options.no_thread_pools()
    from rich.console import Console

    from roadcast.bench.inputs import Inputs, Size
    from roadcast.bench.parts import chosen_parts
    from roadcast.bench.results import machine, table
    from roadcast.bench.setup import Setup
    from roadcast.bench.timing import TimingBudget

    chosen = chosen_parts(parts or ["targets"])
    setup = Setup(
        Inputs(day, night, tuple(clip or ())), TimingBudget(seconds, rounds), model, Size.parse(size),
        tuple(map(Size.parse, _items(sizes))), _counts("--depths", depths), _items(kinds),
        detector, weights, indices,
        fps, duration_s, _counts("--subscribers", subscribers), _items(transports),
        fault_every_s, loss, partition_s, partitions,
        tuple(case or Setup.cases), peer, seed, tuple(trace or ()),
    )  # fmt: skip
    console = Console(stderr=as_json, markup=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    report: dict[str, Any] = {"machine": machine()}
    console.print(", ".join(f"{name}: {value}" for name, value in report["machine"].items()), end="\n\n")
    missed = False
    for name, part in chosen.items():
        with console.status(name, refresh_per_second=1):
            result = part(setup)
        for rows in filter(None, (result.rows, [check.row() for check in result.checks])):
            console.print(table(name, rows))
        report[name] = result.as_json()
        missed |= any(check.met is False for check in result.checks)
    if as_json:
        typer.echo(json.dumps(report, indent=1))
    if strict and missed:
        raise typer.Exit(1)


def _items(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item.strip().lower() for item in text.split(",")))


def _counts(option: str, text: str) -> tuple[int, ...]:
    if not all(item.isdecimal() and int(item) for item in _items(text)):
        raise ValueError(f"{option} takes whole numbers above 0, separated by commas, not {text!r}")
    return tuple(map(int, _items(text)))
