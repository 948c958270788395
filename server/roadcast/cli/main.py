"""The `roadcast` command. Each subcommand imports its machinery when it runs, so `--help` stays quick."""

import os
import sys
from typing import Annotated

try:
    import typer
except ModuleNotFoundError:
    sys.exit("error: only the SDK is installed; for the commands, pip install 'roadcast[cpu]'")

from roadcast.cli import (
    bench,
    coding,
    demo,
    detector,
    evaluate,
    nac,
    page,
    ros,
    services,
    simulate,
    training,
    watching,
)

_EXTRAS = {
    "bags": ("foxglove_schemas_protobuf", "lz4", "mcap", "mcap_protobuf", "rosbags", "zstandard"),
    "eval": ("skimage",),
    "train": (
        "huggingface_hub",
        "onnxscript",
        "timm",
        "torch",
        "torchmetrics",
        "torchvision",
        "transformers",
        "ultralytics",
    ),
}
"""The modules that each extra installs. Any other comes with `cpu`."""

app = typer.Typer(
    help="One vehicle's camera, multicast to the vehicles behind it before a deadline.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (demo, services, watching, page, coding, simulate, training, evaluate, nac, bench):
    app.add_typer(module.app)
app.add_typer(detector.app, name="detector")
app.add_typer(ros.app, name="ros")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"roadcast {version('roadcast')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own log would repeat our errors at length
    try:
        app()
    except (ValueError, OSError, RuntimeError) as error:
        if os.environ.get("ROADCAST_TRACEBACK"):
            raise
        typer.echo(f"error: {' '.join(str(error).split()) or type(error).__name__}", err=True)
        sys.exit(1)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        extra = next((extra for extra, modules in _EXTRAS.items() if package in modules), "cpu")
        typer.echo(f"error: {error.name} is not installed: pip install 'roadcast[{extra}]'", err=True)
        sys.exit(1)
