"""`roadcast demo`."""

import json
from typing import Annotated

import typer

from roadcast.backports import StrEnum
from roadcast.cli import options
from roadcast.cli.options import Provider

app = typer.Typer()


class DemoLink(StrEnum):
    emulated = "emulated"
    lossy = "lossy"
    direct = "direct"


@app.command()
def demo(
    receivers: Annotated[int, typer.Option(help="Each is a process.", min=1, max=64)] = 3,
    scenario: Annotated[str, typer.Option(help="cruise, junction, collision, or a file.")] = "cruise",
    frames: Annotated[
        int | None, typer.Option(help="The source loops until this many are sent; by default 100.", min=1)
    ] = None,
    open_page: Annotated[
        bool, typer.Option("--open", help="Open the live page in a browser, and play until Ctrl-C.")
    ] = False,
    http: Annotated[
        str, typer.Option(help="A loopback address for the live page.", metavar="HOST:PORT")
    ] = "127.0.0.1:0",
    source: Annotated[str | None, typer.Option(help="By default, a highway clip or a drawn road.")] = None,
    fps: Annotated[
        float | None, typer.Option(help="By default 10, or what this machine can carry.", min=0.1, max=1000)
    ] = None,
    link: Annotated[
        DemoLink | None,
        typer.Option(
            help="A sidelink radio (the default), a narrow IP link that loses packets, or loopback."
        ),
    ] = None,
    kbps: Annotated[
        float | None, typer.Option(help="The lossy link's rate, for all; by default 600.")
    ] = None,
    loss: Annotated[float | None, typer.Option(help="Its share of packets lost; by default 0.05.")] = None,
    policy: options.PolicyName = None,
    depth: options.Depth = None,
    deadline_ms: Annotated[float | None, typer.Option(help="In place of the scenario's.")] = None,
    flows: options.Flows = None,
    detector: options.DetectorPath = None,
    predict: Annotated[bool, typer.Option(help="Code frames from earlier ones.")] = True,
    seed: options.Seed = 0,
    model: options.Model = None,
    provider: options.ProviderName = Provider.cpu,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as one object.")] = False,
) -> None:
    """Start a sender and receivers on this machine, play a clip, and show what arrives."""
    options.no_thread_pools()
    import asyncio

    from rich.console import Console

    from roadcast.demo.run import run_demo
    from roadcast.demo.setup import Setup
    from roadcast.demo.view import summary_text
    from roadcast.protocol.channel import ChannelSettings
    from roadcast.service import tuning

    if frames is None and not open_page:
        frames = Setup.frames
    channel = None
    if link is DemoLink.lossy or kbps is not None or loss is not None:
        if link not in (None, DemoLink.lossy):
            raise ValueError(f"--kbps and --loss are for the lossy link, and not the {link} one")
        if scenario != Setup.scenario or flows is not None:
            raise ValueError("--scenario and --flows are for the emulated link, and not the lossy one")
        link = DemoLink.lossy
        channel = ChannelSettings(600 if kbps is None else kbps, 0.05 if loss is None else loss)
    setup = Setup(
        receivers, scenario, frames, source, fps, (link or DemoLink.emulated).value, channel,
        options.policy_name(policy, depth), depth, deadline_ms, flows, detector, seed or 0, model,
        provider.value, http, open_page, predict,
    )  # fmt: skip
    tuning.before_loading()
    summary = asyncio.run(run_demo(setup, Console(stderr=as_json, markup=False, highlight=False)))
    typer.echo(json.dumps(summary, indent=1) if as_json else summary_text(summary))
    if summary["errors"]:
        raise typer.Exit(1)
