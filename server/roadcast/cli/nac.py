"""`roadcast nac`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def nac(
    indices: Annotated[Path, typer.Argument(help="A .npy array of indices: maps, rows, columns, depth.")],
    order: Annotated[
        list[int] | None, typer.Option(help="The n of an n-gram; may be repeated.", show_default="1, 2, 3")
    ] = None,
    smoothing: Annotated[
        list[float] | None,
        typer.Option(help="Added to every count; may be repeated.", show_default="0.01, 0.1, 1"),
    ] = None,
    neighbours: Annotated[bool, typer.Option(help="Also try a mix of the neighbours' 2-grams.")] = True,
    coded_maps: Annotated[
        int | None, typer.Option(min=1, help="Code the last so many, fit on the rest.", show_default="10%")
    ] = None,
    alphabet: Annotated[
        int | None, typer.Option(min=2, help="The codebook's size.", show_default="the largest index + 1")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, not a table.")] = False,
) -> None:
    """Compare n-gram orders and smoothings on an array of indices: size, time and memory."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from roadcast.evaluation.nac.study import read_maps, sweep

    study = sweep(
        read_maps(indices),
        order or (1, 2, 3),
        smoothing or (0.01, 0.1, 1.0),
        neighbours=neighbours,
        coded_maps=coded_maps,
        alphabet=alphabet,
    )
    if as_json:
        print(json.dumps(asdict(study)))
        return
    names = "Smoothing", "Bits an index", "Gain", "Encode µs", "Decode µs", "Tables MB", "Fitting MB"
    table = Table("Model", *(Column(name, justify="right") for name in names), box=box.SIMPLE_HEAD)
    for row in study.rows:
        table.add_row(
            row.model,
            "fitted" if row.smoothing is None else f"{row.smoothing:g}",
            *(f"{value:.3f}" for value in (row.bits_per_index, row.gain, row.encode_us, row.decode_us)),
            *(f"{value:.1f}" for value in (row.tables_mb, row.fitting_mb)),
        )
    title = (
        f"Fitted on {study.fitted_maps:,} maps and coded {study.coded_maps:,}, "
        f"each of {study.indices_per_map:,} indices below {study.alphabet:,}"
    )
    Console(highlight=False, width=120).print(title, table, *study.notes)
