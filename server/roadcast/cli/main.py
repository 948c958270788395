"""The `roadcast` command. Each subcommand imports its machinery when it runs, so `--help` stays quick."""

import os
import sys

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
    services,
    simulate,
    training,
    watching,
)

_TRAINING_MODULES = {
    "huggingface_hub",
    "jinja2",
    "matplotlib",
    "onnxscript",
    "skimage",
    "timm",
    "torch",
    "torchmetrics",
    "torchvision",
    "ultralytics",
}

app = typer.Typer(
    help="One vehicle's camera, multicast to the vehicles behind it before a deadline.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (demo, services, watching, page, coding, simulate, training, evaluate, nac, bench):
    app.add_typer(module.app)
app.add_typer(detector.app, name="detector")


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
        extra = "train" if (error.name or "").partition(".")[0] in _TRAINING_MODULES else "cpu"
        typer.echo(f"error: {error.name} is not installed: pip install 'roadcast[{extra}]'", err=True)
        sys.exit(1)
