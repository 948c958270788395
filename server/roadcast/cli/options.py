"""Options that several of the live commands share. Each is also a ROADCAST_* variable."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from roadcast.backports import StrEnum
from roadcast.cli.config import apply_config

if TYPE_CHECKING:
    from roadcast.client import Credentials

SERVING, CALLING, RUNTIME = "Serving", "Credentials to call with", "Runtime"


def option(name: str, about: str, panel: str | None = None, **more: Any) -> Any:
    variable = "ROADCAST_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", help=about, envvar=variable, rich_help_panel=panel, **more)


class Provider(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


class YuvName(StrEnum):
    bt601 = "bt601"
    bt709 = "bt709"
    bt601_full = "bt601-full"
    bt709_full = "bt709-full"


class LinkKind(StrEnum):
    direct = "direct"
    emulated = "emulated"


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


Config = Annotated[
    Path | None,
    option("config", "A TOML file of the vehicle's settings.", callback=apply_config, is_eager=True),
]
SenderAddress = Annotated[str, option("sender", "The sender's address.", metavar="HOST:PORT")]
PolicyName = Annotated[str | None, option("policy", "reliable (the default), paper or fixed.")]
Depth = Annotated[int | None, option("depth", "A fixed depth, from 1 to 24.")]
Yuv = Annotated[YuvName | None, option("yuv", "The colour matrix and range of a source's YUV pixels.")]
Flows = Annotated[int | None, option("flows", "Flows that share the channel, in place of the scenario's.")]
DetectorPath = Annotated[
    str | None,
    option("detector", "A YOLO ONNX file, a module:Class or file.py:Class, or none. By default, YOLOv8n."),
]
Seed = Annotated[int | None, option("seed", "For what is drawn at random.", min=0)]
Model = Annotated[Path | None, option("model", "A model folder, in place of the shipped one.", RUNTIME)]
ProviderName = Annotated[Provider, option("provider", "Where the networks run.", RUNTIME)]

Ca = Annotated[Path | None, option("ca", "Use TLS, and trust this authority.", CALLING)]
Tls = Annotated[bool, option("tls", "Use TLS, and trust the public authorities.", CALLING)]
Cert = Annotated[Path | None, option("cert", "A client certificate, for mutual TLS.", CALLING)]
Key = Annotated[Path | None, option("key", "Its key.", CALLING)]
TokenFile = Annotated[
    Path | None, option("token-file", "Holds a bearer token; or set ROADCAST_TOKEN.", CALLING)
]
Insecure = Annotated[bool, option("insecure", "Do without TLS and credentials where they are due.")]


def credentials(
    ca: Path | None, tls: bool, cert: Path | None, key: Path | None, token_file: Path | None, insecure: bool
) -> "Credentials":
    """No option takes the token itself, since anyone on the machine can read a command line."""
    from roadcast.client import Credentials

    token = os.environ.get("ROADCAST_TOKEN") or None
    return Credentials(ca, cert, key, token and token.strip(), tls, insecure, token_file)


def no_thread_pools() -> None:
    """Call it before NumPy and OpenCV load: each would start a pool of spinning threads, one to a core."""
    for variable in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
        os.environ.setdefault(variable, "1")


def policy_name(name: str | None, depth: int | None) -> str:
    return name.lower() if name else "reliable" if depth is None else "fixed"
