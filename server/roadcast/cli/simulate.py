"""`roadcast simulate`."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from roadcast.simulation.clips import VideoCodecs
    from roadcast.simulation.codecs import CodecModel
    from roadcast.simulation.measures import Measures
    from roadcast.simulation.settings import SimulationSettings

app = typer.Typer()


def _option(panel: str, text: str, *names: str, **extra: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **extra)


_TRIALS = 2000
_RUN, _SCENE, _LINK, _CODEC = "Run", "In place of the scenario's", "Link", "Codec"


@app.command()
def simulate(
    scenario: Annotated[str, _option(_RUN, "cruise, junction, collision, or a YAML file.")] = "cruise",
    policy: Annotated[str | None, _option(_RUN, "reliable (the default), paper, or fixed.")] = None,
    depth: Annotated[int | None, _option(_RUN, "The depth of the fixed policy.")] = None,
    target: Annotated[float, _option(_RUN, "The chance of being in time that reliable asks for.")] = 0.99,
    video: Annotated[
        bool,
        _option(_RUN, "A camera's stream: predicted frames, beside our stills and x265 video.", "--video"),
    ] = False,
    trials: Annotated[int | None, _option(_RUN, "Independent groups of receivers (2000; video 100).")] = None,
    frames: Annotated[
        int | None, _option(_RUN, "Frames in each trial, which can queue (1; video 40).")
    ] = None,
    fps: Annotated[float, _option(_RUN, "Frames a second.")] = 10.0,
    seed: Annotated[int, _option(_RUN, "The same seed gives the same figures.")] = 0,
    as_json: Annotated[bool, _option(_RUN, "Print one JSON object.", "--json")] = False,
    report: Annotated[
        Path | None, _option(_RUN, "Run all the studies into an .html page, or into an .md file's tables.")
    ] = None,
    receivers: Annotated[str | None, _option(_SCENE, "A number, or a range such as 10-20.")] = None,
    flows: Annotated[str | None, _option(_SCENE, "Concurrent flows: a number or a range.")] = None,
    deadline_ms: Annotated[float | None, _option(_SCENE, "From the sender's receipt to the picture.")] = None,
    sinr_db: Annotated[float | None, _option(_SCENE, "One constant SINR for every receiver.")] = None,
    trace: Annotated[
        list[Path] | None, _option(_SCENE, "A file of recorded SINR. A report takes several, or a folder.")
    ] = None,
    trace_column: Annotated[str | None, _option(_SCENE, "The trace's SINR column.")] = None,
    trace_time_unit: Annotated[
        str | None, _option(_SCENE, "s, ms, us or ns, where the trace does not name it.")
    ] = None,
    report_age_ms: Annotated[float, _option(_SCENE, "How old a trace's reports are when used.")] = 100.0,
    link: Annotated[str, _option(_LINK, "emulated, or direct: the same rate without loss.")] = "emulated",
    coverage: Annotated[float | None, _option(_LINK, "The share of receivers to serve (0.9).")] = None,
    target_bler: Annotated[float | None, _option(_LINK, "The block error rate to hold (0.1).")] = None,
    resource_share: Annotated[float | None, _option(_LINK, "The slots that all flows share (0.5).")] = None,
    max_retransmissions: Annotated[int | None, _option(_LINK, "Of each block (3).")] = None,
    feedback_ms: Annotated[
        float | None, _option(_LINK, "Between a receiver's reports, which take air time (100); 0 for free.")
    ] = None,
    codec: Annotated[str, _option(_CODEC, "roadcast, or paper: its published sizes and times.")] = "roadcast",
    model: Annotated[Path | None, _option(_CODEC, "A model folder, for its profile.")] = None,
    peers: Annotated[bool, _option(_CODEC, "Run the peers too.")] = True,
    peer_trials: Annotated[int, _option(_CODEC, "The most trials to spend on each.", min=1)] = 2000,
    peers_from: Annotated[
        Path | None, _option(_CODEC, "Your own `roadcast eval --json` of them and us.")
    ] = None,
    size_factor: Annotated[
        float | None, _option(_CODEC, "Your bytes over the profile's, or with --video the clips'.")
    ] = None,
    size_spread: Annotated[float | None, _option(_CODEC, "Deviation of size over its mean.")] = None,
    encode_ms: Annotated[float | None, _option(_CODEC, "A measured mean, for every depth.")] = None,
    encode_spread_ms: Annotated[float | None, _option(_CODEC, "Its standard deviation.")] = None,
    decode_ms: Annotated[float | None, _option(_CODEC, "A measured mean, for every depth.")] = None,
    decode_spread_ms: Annotated[float | None, _option(_CODEC, "Its standard deviation.")] = None,
    detect_ms: Annotated[float | None, _option(_CODEC, "Detection time, to report beside latency.")] = None,
) -> None:
    """Simulate the multicast link: deadlines met, depth and timely AP, beside JPEG and HEVC."""
    from roadcast.radio import Link, Policy
    from roadcast.scenarios.scenario_file import find_scenario, read_range
    from roadcast.simulation.clips import read_clips
    from roadcast.simulation.codecs import paper_codec
    from roadcast.simulation.peers import DIFFERENT_FRAMES, read_lineup
    from roadcast.simulation.settings import SimulationSettings
    from roadcast.simulation.studies import VIDEO_FRAMES, VIDEO_TRIAL_SHARE, at_paper_deadline
    from roadcast.simulation.traces import read_traces

    _check_choice("--link", link, "emulated", "direct")
    _check_choice("--codec", codec, "roadcast", "paper")
    ours, others, same_frames = read_lineup(model, peers_from)
    papers = paper_codec(ours)
    chosen, usual_trials, usual_frames = papers if codec == "paper" else ours, _TRIALS, 1
    if video:
        if model or peers_from or codec == "paper" or report:
            raise ValueError(
                "--video runs on the shipped model's figures for the clips: "
                "leave out --model, --codec, --peers-from and --report"
            )
        clips = read_clips()
        chosen, others = clips.predicted, [clips.stills, *clips.x265]
        usual_trials, usual_frames = _TRIALS // VIDEO_TRIAL_SHARE, VIDEO_FRAMES
    chosen, *rivals = (
        each.with_sizes(1.0 if size_factor is None else size_factor, size_spread)
        for each in [chosen, *(others if peers else [])]
    )
    link_changes = _given(
        coverage=coverage,
        target_bler=target_bler,
        resource_share=resource_share,
        max_retransmissions=max_retransmissions,
        feedback_ms=feedback_ms,
    )
    scene = find_scenario(scenario)
    scene_changes = _given(
        receivers=None if receivers is None else read_range(receivers),
        flows=None if flows is None else read_range(flows),
        deadline_ms=deadline_ms,
        paper_deadline_ms=deadline_ms,
        mean_sinr_db=sinr_db,
        sinr_spread_db=None if sinr_db is None else 0.0,
    )
    settings = SimulationSettings(
        replace(scene, **scene_changes),
        chosen.with_times(encode_ms, decode_ms, encode_spread_ms, decode_spread_ms),
        Policy(policy or ("reliable" if depth is None else "fixed"), depth, target),
        Link(direct=link == "direct", **link_changes),
        usual_trials if trials is None else trials,
        seed,
        usual_frames if frames is None else frames,
        fps,
        report_age_ms=report_age_ms,
        detect_ms=detect_ms,
    )
    traces = read_traces(trace or [], trace_column, trace_time_unit)
    if report:
        if scene_changes or policy or depth or as_json or codec == "paper" or scenario != "cruise":
            raise ValueError(
                "--report runs every scenario, policy and codec: leave out --json and their options"
            )
        filmed = read_clips() if peers and not model else None
        _report(report, settings, rivals, papers, filmed, traces, same_frames)
        return
    if len(traces) + (sinr_db is not None) > 1:
        raise ValueError("a run takes its SINR from one place: give --sinr-db or a single --trace")
    settings = replace(settings, trace=next(iter(traces.values()), None))
    _run(at_paper_deadline(settings) if codec == "paper" else settings, rivals, peer_trials, as_json=as_json)
    if rivals and ours.has_ap and not (same_frames or video):
        typer.echo(DIFFERENT_FRAMES, err=True)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _check_choice(option: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{option} is {' or '.join(choices)}, not {value!r}")


def _run(
    settings: "SimulationSettings", peers: "list[CodecModel]", peer_trials: int, *, as_json: bool
) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from roadcast.simulation.studies import beside_peers
    from roadcast.simulation.tables import comparison

    with Console(stderr=True).status("simulating"):
        runs = beside_peers(settings, peers, peer_trials)
    if as_json:
        typer.echo(json.dumps(_json(settings, runs)))
        return
    scenario, policy = settings.scenario, settings.policy.name
    title = f"{scenario.name}, {policy} policy, deadline {scenario.deadline_ms:g} ms (95% intervals)"
    result = comparison(title, runs)
    table = Table(*result.header, title=Text(result.title))
    for label, *cells in result.rows:
        table.add_row(label, *(cell.replace(" (", "\n(") for cell in cells))
    Console().print(table)


def _json(settings: "SimulationSettings", runs: "dict[str, Measures]") -> dict[str, Any]:
    (codec, ours), *peers = runs.items()
    leads = {name: ours.ap_over(run) for name, run in peers}
    return {
        "scenario": settings.scenario.name,
        "policy": settings.policy.name,
        "codec": codec,
        "deadline_ms": settings.scenario.deadline_ms,
        "seed": settings.seed,
        **ours.as_json(),
        "peers": {name: run.as_json() for name, run in peers},
        f"timely_{'agreement' if settings.codec.footage else 'ap'}_over": {
            name: lead and asdict(lead) for name, lead in leads.items()
        },
    }


def _report(
    path: Path,
    base: "SimulationSettings",
    peers: "list[CodecModel]",
    paper: "CodecModel",
    video: "VideoCodecs | None",
    traces: dict[str, Any],
    same_frames: bool,
) -> None:
    from rich.console import Console
    from rich.text import Text

    from roadcast.simulation.report import report_writer
    from roadcast.simulation.studies import run_studies

    write = report_writer(path)
    with Console(stderr=True).status("simulating") as status:

        def show(what: str) -> None:
            status.update(Text(f"simulating: {what}"))

        write(run_studies(base, peers, paper, video, traces, show, same_frames=same_frames))
    typer.echo(f"wrote {path}")
