"""`roadcast sender`, `roadcast receiver` and `roadcast certs`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadcast.cli import options
from roadcast.cli.options import RUNTIME, SERVING, LinkKind, LogLevel, Provider, option

if TYPE_CHECKING:
    from roadcast.protocol.receiver.sinr import SinrSource
    from roadcast.service.host import Ports, Service

app = typer.Typer()

_HTTP_PORT_STEP = 100

Listen = Annotated[str, option("listen", "For gRPC. Port 0 takes a free one.", SERVING, metavar="HOST:PORT")]
Http = Annotated[
    str | None,
    option(
        "http",
        "For /metrics, or none. By default loopback, 100 above the gRPC port.",
        SERVING,
        metavar="HOST:PORT",
    ),
]
TlsCert = Annotated[Path | None, option("tls-cert", "Serve TLS with this certificate.", SERVING)]
TlsKey = Annotated[Path | None, option("tls-key", "Its key.", SERVING)]
ClientCa = Annotated[
    Path | None,
    option(
        "client-ca", "Demand certificates from this authority, less those on its revocation lists.", SERVING
    ),
]
Tokens = Annotated[Path | None, option("tokens", "Accept the bearer tokens in this file.", SERVING)]
Threads = Annotated[int, option("threads", "For each picture's coding or detection.", RUNTIME, min=1)]
LogJson = Annotated[bool, option("log-json", "Log each event as a JSON object.", RUNTIME)]
Level = Annotated[LogLevel, option("log-level", "debug adds a line for each frame.", RUNTIME)]
UseDatagrams = Annotated[
    bool,
    typer.Option(help="Carry a direct link's frames by UDP, where that passes.", envvar="ROADCAST_DATAGRAMS"),
]
UntilStdin = Annotated[bool, option("until-stdin-closes", "Stop with the parent process.", RUNTIME)]


@app.command()
def sender(
    listen: Annotated[
        str | None,
        option(
            "listen",
            "For gRPC; port 0 takes a free one. By default 127.0.0.1:50051, or 0.0.0.0:50051 for a vehicle's "
            "certificate with --multicast.",
            SERVING,
            metavar="HOST:PORT",
        ),
    ] = None,
    link: Annotated[LinkKind, option("link", "emulated loses blocks as a radio would.")] = LinkKind.direct,
    name: Annotated[
        str, option("name", "What pictures name it by. By default its vehicle, or its address.")
    ] = "",
    multicast: Annotated[
        str | None, option("multicast", "Send each datagram once, to this IPv4 group.", metavar="GROUP:PORT")
    ] = None,
    announce: Annotated[
        bool,
        typer.Option(
            help="Tell the group this sender's name, streams and position.", envvar="ROADCAST_ANNOUNCE"
        ),
    ] = True,
    broadcast: Annotated[
        bool, option("broadcast", "Send frames to the group for anyone to see. It needs --max-kbps.")
    ] = False,
    broadcast_loss: Annotated[
        float, option("broadcast-loss", "The share of lost packets that a broadcast's parity is for.")
    ] = 0.05,
    max_kbps: Annotated[
        float | None, option("max-kbps", "The most to send, headers and parity included.")
    ] = None,
    datagrams: UseDatagrams = True,
    privacy_mask: Annotated[
        list[str] | None,
        option(
            "privacy-mask",
            "Black out where this picture is not black. Repeat it for each stream; PICTURE may be none.",
            metavar="STREAM=PICTURE",
        ),
    ] = None,
    policy: options.PolicyName = None,
    depth: options.Depth = None,
    scenario: Annotated[
        str | None, option("scenario", "A name or a file, for the deadline and flows.")
    ] = None,
    deadline_ms: Annotated[float | None, option("deadline-ms", "By default the scenario's, or 100.")] = None,
    flows: options.Flows = None,
    coverage: Annotated[float, option("coverage", "The share of receivers to plan for.")] = 0.9,
    target_bler: Annotated[float, option("target-bler", "The block error rate to choose the MCS for.")] = 0.1,
    resource_share: Annotated[
        float, option("resource-share", "The share of slots that the flows have.")
    ] = 0.5,
    max_retransmissions: Annotated[int, option("max-retransmissions", "Of a block, when emulated.")] = 3,
    predict: Annotated[
        bool, typer.Option(help="Predict live streams from earlier frames.", envvar="ROADCAST_PREDICT")
    ] = True,
    seed: options.Seed = None,
    http: Http = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    client_ca: ClientCa = None,
    tokens: Tokens = None,
    insecure: options.Insecure = False,
    model: options.Model = None,
    threads: Threads = 1,
    encoders: Annotated[
        int | None,
        option(
            "encoders",
            "Cameras encoded at once. By default, as the cores allow, up to 4.",
            RUNTIME,
            min=1,
            max=16,
        ),
    ] = None,
    provider: options.ProviderName = Provider.cpu,
    log_json: LogJson = False,
    log_level: Level = LogLevel.info,
    until_stdin_closes: UntilStdin = False,
    config: options.Config = None,
) -> None:
    """Take frames, and send each to every receiver at a depth that meets its deadline."""
    if listen is None:
        from roadcast.transport.authorities import read_certificate, vehicle_name

        in_fleet = multicast and client_ca and vehicle_name(read_certificate(tls_cert))
        listen = "0.0.0.0:50051" if in_fleet else "127.0.0.1:50051"
    if broadcast and not (multicast and max_kbps):
        raise ValueError("--broadcast needs --multicast, and --max-kbps for the rate that the link carries")
    ports = _prepare(listen, http, tls_cert, tls_key, client_ca, tokens, insecure, log_json, log_level)
    from roadcast.service.host import run

    def make() -> "Service":
        from roadcast.codec import Codec
        from roadcast.radio import Link, Policy
        from roadcast.scenarios.scenario_file import find_scenario
        from roadcast.service.sender import Datagrams, Sender, Settings
        from roadcast.service.sender.privacy import PrivacyMasks
        from roadcast.service.tuning import usable_cores
        from roadcast.transport.udp import parse_group

        if (vehicle := ports.access.vehicle) and name not in ("", vehicle):
            raise ValueError(
                f"--name is {name}, but receivers take the name in {tls_cert}, which is {vehicle}"
            )
        scene = find_scenario(scenario) if scenario else None
        settings = Settings(
            Policy(options.policy_name(policy, depth), depth),
            (scene or Settings).deadline_ms if deadline_ms is None else deadline_ms,
            (scene or 1) if flows is None else flows,
            max_kbps or math.inf,
        )
        radio = Link(
            coverage,
            target_bler,
            resource_share,
            max_retransmissions=max_retransmissions,
            direct=link is LinkKind.direct,
        )
        group = parse_group(multicast) if multicast else None
        udp = Datagrams(datagrams, group, announce, broadcast_loss if broadcast else None)
        codec = Codec.load(model, threads=threads, provider=provider.value)
        return Sender(
            codec,
            radio,
            settings,
            name=name or vehicle,
            datagrams=udp,
            masks=PrivacyMasks(privacy_mask or ()),
            predict=predict,
            encoders=encoders or max(min(usable_cores() // threads, 4), 1),
            provider=provider.value,
            seed=seed,
        )

    run(make, ports, until_stdin_closes=until_stdin_closes)


@app.command()
def receiver(
    sender: Annotated[
        list[str] | None,
        option(
            "sender",
            "A sender's address, or none. May be repeated. Without --group, 127.0.0.1:50051.",
            metavar="HOST:PORT",
        ),
    ] = None,
    group: Annotated[
        str | None,
        option("group", "Find senders on this multicast group, and take their video.", metavar="GROUP:PORT"),
    ] = None,
    max_senders: Annotated[int, option("max-senders", "Of those, take only the nearest so many.")] = 16,
    clock_error_ms: Annotated[
        float | None,
        option("clock-error-ms", "The most by which senders' clocks differ from ours. It times broadcasts."),
    ] = None,
    name: Annotated[str, option("name", "By default the credential's, or a random one.")] = "",
    stream: Annotated[list[str] | None, option("stream", "Take only this camera. May be repeated.")] = None,
    sinr: Annotated[str | None, option("sinr", "A constant in dB, or modem. By default, none.")] = None,
    scenario: Annotated[str | None, option("scenario", "Draw SINR from this scenario or file.")] = None,
    trace: Annotated[Path | None, option("trace", "Play SINR from this recording.")] = None,
    trace_column: Annotated[
        str | None, option("trace-column", "Its SINR column, if that is unclear.")
    ] = None,
    trace_time_unit: Annotated[
        str | None, option("trace-time-unit", "s, ms, us or ns, where the trace does not name it.")
    ] = None,
    datagrams: UseDatagrams = True,
    detector: options.DetectorPath = None,
    min_score: Annotated[float, option("min-score", "Leave out boxes that score less.")] = 0.25,
    classes: Annotated[str, option("classes", "Report only these, with commas between.")] = "",
    seed: options.Seed = None,
    listen: Listen = "127.0.0.1:50052",
    http: Http = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    client_ca: ClientCa = None,
    tokens: Tokens = None,
    ca: options.Ca = None,
    tls: options.Tls = False,
    cert: options.Cert = None,
    key: options.Key = None,
    token_file: options.TokenFile = None,
    insecure: options.Insecure = False,
    model: options.Model = None,
    threads: Threads = 1,
    provider: options.ProviderName = Provider.cpu,
    log_json: LogJson = False,
    log_level: Level = LogLevel.info,
    until_stdin_closes: UntilStdin = False,
    config: options.Config = None,
) -> None:
    """Subscribe to senders, decode, detect, and serve the pictures."""
    ports = _prepare(listen, http, tls_cert, tls_key, client_ca, tokens, insecure, log_json, log_level)
    from roadcast.service.host import run

    credentials = options.credentials(ca, tls, cert, key, token_file, insecure)

    def make() -> "Service":
        from roadcast.client.connection import SENDER_ADDRESS
        from roadcast.codec import Codec
        from roadcast.perception import Detector
        from roadcast.service.receiver import Receiver, Upstream
        from roadcast.service.receiver.group import GroupSettings
        from roadcast.transport.udp import parse_group

        finding = GroupSettings(parse_group(group), max_senders, clock_error_ms) if group else None
        given = [
            each.strip() for text in sender or [SENDER_ADDRESS] * (not group) for each in text.split(",")
        ]
        addresses = [each for each in given if each.lower() not in ("", "none")]
        upstream = Upstream(addresses, credentials, name, tuple(stream or ()), datagrams)
        upstream.check()
        source = _sinr_source(sinr, scenario, trace, trace_column, trace_time_unit)
        finder = None
        if (detector or "").lower() != "none":
            finder = Detector.load(
                detector, threads=threads, provider=provider.value, min_score=min_score, classes=[classes]
            )
        codec = Codec.load(model, threads=threads, provider=provider.value)
        return Receiver(codec, finder, upstream, source, group=finding, provider=provider.value, seed=seed)

    run(make, ports, calling=credentials, until_stdin_closes=until_stdin_closes)


@app.command()
def certs(
    folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path("certs"),
    host: Annotated[
        list[str] | None, typer.Option(help="A name or address of a service, besides loopback.")
    ] = None,
    receiver: Annotated[
        list[str] | None, typer.Option(help="A receiver's name. By default, one for any.")
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(help="Enrol this vehicle, or ROLE:NAME, in the folder's fleet.", metavar="NAME"),
    ] = None,
    revoke: Annotated[
        list[str] | None, typer.Option(help="Revoke the certificate of one that was added.", metavar="NAME")
    ] = None,
    days: Annotated[int, typer.Option(help="How long they hold.", min=1, max=3650)] = 90,
) -> None:
    """Make certificates and tokens for development, or add and revoke the vehicles of a trial fleet."""
    from roadcast.service.certs import add_members, revoke_members, write_credentials

    if receiver and (add or revoke):
        raise ValueError("--receiver is not for a fleet: use --add NAME, or --add receiver:NAME")
    if revoke:
        typer.echo(revoke_members(folder, revoke))
    if add:
        typer.echo("\n".join(map(str, add_members(folder, add, host or (), days))))
    if not (add or revoke):
        typer.echo("\n".join(map(str, write_credentials(folder, host or (), receiver or (), days))))


def _prepare(
    listen: str,
    http: str | None,
    cert: Path | None,
    key: Path | None,
    client_ca: Path | None,
    tokens: Path | None,
    insecure: bool,
    log_json: bool,
    log_level: LogLevel,
) -> "Ports":
    options.no_thread_pools()
    from roadcast.client.connection import split_address
    from roadcast.service.access import Access
    from roadcast.service.host import Ports
    from roadcast.service.logs import start_logging

    start_logging(as_json=log_json, level=log_level)
    if http is None:
        port = split_address(listen)[1]
        http = f"127.0.0.1:{port + _HTTP_PORT_STEP if 0 < port < 2**16 - _HTTP_PORT_STEP else 0}"
    return Ports(
        listen, None if http.lower() == "none" else http, Access(cert, key, client_ca, tokens, insecure)
    )


def _sinr_source(
    sinr: str | None, scenario: str | None, trace: Path | None, column: str | None, time_unit: str | None
) -> "SinrSource":
    from roadcast.scenarios.scenario_file import find_scenario
    from roadcast.scenarios.traces import read_trace

    if sum(given is not None for given in (sinr, scenario, trace)) > 1:
        raise ValueError("give only one of --sinr, --scenario and --trace")
    if scenario is not None:
        return find_scenario(scenario)
    if trace is not None:
        return read_trace(trace, column, time_unit)
    if sinr is None or sinr.lower() == "modem":
        return None
    try:
        return float(sinr)
    except ValueError:
        raise ValueError(f"--sinr is a number of dB or modem, not {sinr!r}") from None
