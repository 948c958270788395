"""The `roadcast` command. Each subcommand imports its machinery when it runs, so `--help` stays quick."""

import typer

app = typer.Typer(
    help="One vehicle's camera, multicast to the vehicles behind it before a deadline.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def main() -> None:
    app()
