"""The `roadcast` command. Each subcommand imports its machinery when it runs, so `--help` stays quick."""

import typer

from roadcast.cli import bench, coding, demo, detector, evaluate, services, simulate, training, watching

app = typer.Typer(
    help="One vehicle's camera, multicast to the vehicles behind it before a deadline.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (demo, services, watching, coding, simulate, training, evaluate, bench):
    app.add_typer(module.app)
app.add_typer(detector.app, name="detector")


def main() -> None:
    app()
