"""`roadcast eval`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from roadcast.evaluation.results import Report

app = typer.Typer()

# Less leaves no room beside a frame's headers, and more would ask SVT-AV1 for over its 100 Mbit/s.
_RATE_RANGE = range(100, 200_001)


@app.command("eval")
def evaluate(
    sources: Annotated[list[Path], typer.Argument(help="A YOLO data.yaml, a folder of pictures, or clips.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Folder for results.json and report.html.")
    ] = None,
    split: Annotated[str, typer.Option(help="The data set's part.")] = "val",
    frames: Annotated[
        int | None,
        typer.Option(min=1, help="So many pictures, evenly spread; or the first frames of each clip."),
    ] = None,
    model: Annotated[Path | None, typer.Option(help="Model folder; by default the shipped one.")] = None,
    height: Annotated[
        int | None, typer.Option(min=1, max=4320, help="First scale the frames to so many rows.")
    ] = None,
    depths: Annotated[
        str | None,
        typer.Option(
            help="Such as 2,4,8; or all, or none. Clips then get a key frame each second.",
            show_default="all, for pictures",
        ),
    ] = None,
    rates: Annotated[
        str | None,
        typer.Option(
            help="Bytes a frame, in place of depths. Clips are then sent as a steady stream.",
            show_default="800,1600,3200, for clips",
        ),
    ] = None,
    peers: Annotated[
        str | None,
        typer.Option(
            help="From jpeg,hevc,avif,hevc-roi,hevc-video,av1-video,hevc-video-roi; or none.",
            show_default="the first four; for a steady stream the next two",
        ),
    ] = None,
    peer_sizes: Annotated[
        Literal["both", "half", "full"] | None,
        typer.Option(
            help="The picture sizes at which the peers run.", show_default="both; half for a steady stream"
        ),
    ] = None,
    external: Annotated[
        list[Path] | None, typer.Option(help="Another codec's pictures and sizes. May be repeated.")
    ] = None,
    measures: Annotated[
        str,
        typer.Option(
            help="From detection,psnr,scene,lamps,behaviour,ssim,lpips,fid. The last three are slow."
        ),
    ] = "all",
    detector: Annotated[
        Path | None,
        typer.Option(
            envvar="ROADCAST_DETECTOR", help="A YOLO ONNX file, a module:Class or file.py:Class, or none."
        ),
    ] = None,
    second_detector: Annotated[
        str | None,
        typer.Option(help="Judge again, with another such or a DETR model, such as facebook/detr-resnet-50."),
    ] = None,
    lpips_tiles: Annotated[
        int, typer.Option(min=1, help="LPIPS samples one of N x N tiles a frame; 1 is the whole frame.")
    ] = 4,
    provider: Annotated[Literal["cpu", "cuda"], typer.Option(help="Where codec and detector run.")] = "cpu",
    cache: Annotated[bool, typer.Option(help="Keep results in ROADCAST_CACHE and reuse them.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, not tables.")] = False,
) -> None:
    """Compare the codec with JPEG, AVIF, HEVC and AV1 on bytes, detections, the scene and quality."""
    from roadcast.cache.folders import cache_folder
    from roadcast.evaluation import run

    if out:
        from roadcast.evaluation.page import evaluation_page

        out.mkdir(parents=True, exist_ok=True)
    report, crops = run.evaluate(
        run.EvaluationOptions(
            sources=sources,
            split=split,
            frames=frames,
            model=model,
            height=height,
            depths=None if depths is None else _depths(depths),
            rates=None if rates is None else _rates(rates),
            peers=_listed(peers or "all"),
            peer_sizes=("half", "full") if peer_sizes == "both" else (peer_sizes,) if peer_sizes else None,
            external=external or (),
            measures=_listed(measures),
            detector=detector,
            second_detector=second_detector,
            lpips_tiles=lpips_tiles,
            provider=provider,
            cache=cache_folder() if cache else None,
            crops=out is not None,
        )
    )
    text = json.dumps(asdict(report), allow_nan=False)
    if as_json:
        print(text)
    else:
        _print_tables(report)
    if out:
        (out / "results.json").write_text(text + "\n")
        (out / "report.html").write_text(evaluation_page(report, crops), "utf-8")
        typer.echo(f"Wrote {out / 'results.json'} and {out / 'report.html'}", err=True)


def _listed(text: str) -> list[str] | None:
    names = list(dict.fromkeys(text.casefold().replace(",", " ").split()))
    return None if names == ["all"] else [] if names == ["none"] else names


def _depths(text: str) -> list[int] | Literal["all"]:
    if (names := _listed(text)) is None:
        return "all"
    if not all(name.isdecimal() for name in names):
        raise ValueError(f"--depths takes whole numbers such as 2,4,8, not {text!r}")
    return sorted(set(map(int, names)))


def _rates(text: str) -> list[int]:
    names = _listed(text)
    if not names or not all(name.isdecimal() and int(name) in _RATE_RANGE for name in names):
        limits = f"from {_RATE_RANGE[0]} to {_RATE_RANGE[-1]}"
        raise ValueError(f"--rates takes bytes a frame {limits}, such as 800,1600,3200, not {text!r}")
    return sorted(set(map(int, names)))


def _print_tables(report: "Report") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from roadcast.evaluation.findings import basis, findings
    from roadcast.evaluation.tables import setting_tables, summary_tables
    from roadcast.reporting.findings import headline

    # On a narrow terminal a row may wrap, but no figure may be cut short.
    console = Console(markup=False, highlight=False, emoji=False, width=1000)
    for table in (*setting_tables(report), *summary_tables(report)):
        columns = (
            Column(name, justify="left" if index < table.name_columns else "right")
            for index, name in enumerate(table.header)
        )
        drawn = Table(*columns, box=box.SIMPLE_HEAD, padding=0)
        for row in table.rows:
            drawn.add_row(*row)
        console.print("\n".join(filter(None, (table.title, table.caption))), drawn)
    # The findings come last, where a terminal leaves them in sight.
    found = findings(report)
    for line in (*report.notes, "", basis(report), *found, "", headline(found)):
        console.print(str(line))
