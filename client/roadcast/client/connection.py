"""Addresses, credentials and the channel settings that both ends must agree on."""

import ipaddress
import logging
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import grpc

from roadcast.client.certificates import Validity, validities

SENDER_ADDRESS = "127.0.0.1:50051"
RECEIVER_ADDRESS = "127.0.0.1:50052"

MAX_FRAME_PIXELS = 4096 * 3072
MAX_MESSAGE_BYTES = 4 * MAX_FRAME_PIXELS + 2**20
"""Room for the largest raw frame with a focus mask."""

_KEEPALIVE_MS = 10_000
"""Notices a dead peer within 20 s, for a few bytes a second."""
_BOTH_ENDS: list[tuple[str, int]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", _KEEPALIVE_MS),
    ("grpc.http2.ping_timeout_ms", _KEEPALIVE_MS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *_BOTH_ENDS,
    # A server that allows fewer pings than its clients send hangs up on them.
    ("grpc.http2.min_ping_interval_without_data_ms", _KEEPALIVE_MS // 2),
    # By default a second server shares the port, and takes some of the calls.
    ("grpc.so_reuseport", 0),
    # Left to grow, the window lets a call that waits its turn upload all of a large frame unasked.
    # This one still takes a raw 720p frame without a pause.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 3 * 2**20),
]
_CHANNEL_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # By default a name is looked up once in 30 s at most, however long its old address has been dead.
    ("grpc.dns_min_time_between_resolutions_ms", 500),
    # Otherwise a new channel inherits the dead connection and the back-off of an old one.
    ("grpc.use_local_subchannel_pool", 1),
    # Frames are private: a proxy named in the environment for the web must not get them.
    ("grpc.enable_http_proxy", 0),
    # Retries would keep a copy of each frame, and a frame sent again is stale.
    ("grpc.enable_retries", 0),
]


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+(?:%[\w.-]+)?)\]|([\w.-]+)):(\d{1,5})", address, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"an address is HOST:PORT or [IPV6]:PORT, not {address!r}")
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Credentials:
    """How to trust a service, and how to prove who calls. Any of `ca`, `cert` and `tls` turns TLS on."""

    ca: Path | str | None = None
    """The authority that signed the service's certificate."""
    cert: Path | str | None = None
    key: Path | str | None = None
    token: str | None = field(default=None, repr=False)
    tls: bool = False
    """Use TLS with the public authorities."""
    insecure: bool = False
    """Allow plain text beyond this machine."""
    token_file: Path | str | None = None
    """In place of `token`. Like the other files, it is read for each new client or subscription."""

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("a client certificate and its key go together: give both or neither")
        _ = self.metadata

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls or self.ca or self.cert)

    @property
    def has_identity(self) -> bool:
        return bool(self.token or self.token_file or self.cert)

    @property
    def certificates(self) -> list[Validity]:
        return validities(self.cert, self.ca)

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        token = Path(self.token_file).read_text("utf-8-sig").strip() if self.token_file else self.token
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError("a token is printable ASCII with no spaces")
        return (("authorization", f"Bearer {token}"),) if token else ()

    def warn_of_expiry(self) -> None:
        for certificate in self.certificates:
            if warning := certificate.warning():
                _warn_once(warning)

    def check(self, address: str) -> None:
        """Raises unless these credentials may be used towards `address`."""
        host, _ = split_address(address)
        if not (self.uses_tls or self.insecure or is_loopback(host)):
            raise ValueError(
                f"{address} is not on this machine: give the authority of its TLS certificate (ca), "
                "or allow plain text (insecure)"
            )

    def channel(self, address: str) -> grpc.Channel:
        if tls := self._tls_for(address):
            return grpc.secure_channel(_target(address), tls, _options(address))
        return grpc.insecure_channel(_target(address), _options(address))

    def aio_channel(self, address: str) -> grpc.aio.Channel:
        if tls := self._tls_for(address):
            return grpc.aio.secure_channel(_target(address), tls, _options(address))
        return grpc.aio.insecure_channel(_target(address), _options(address))

    def pinned_channel(self, address: str, certificate: bytes, name: str) -> grpc.aio.Channel:
        """To the holder of this very certificate, which is in PEM form and valid for `name`."""
        tls = grpc.ssl_channel_credentials(certificate, _read(self.key), _read(self.cert))
        options = [*_CHANNEL_OPTIONS, ("grpc.ssl_target_name_override", name)]
        return grpc.aio.secure_channel(_target(address), tls, options)

    def _tls_for(self, address: str) -> grpc.ChannelCredentials | None:
        self.check(address)
        if not self.uses_tls:
            return None
        authorities = _read(self.ca)
        if authorities and b"BEGIN X509 CRL" in authorities and not is_loopback(split_address(address)[0]):
            _warn_once(f"{address} is not checked against the revocation list in {self.ca}")
        return grpc.ssl_channel_credentials(authorities, _read(self.key), _read(self.cert))


def _read(file: Path | str | None) -> bytes | None:
    return Path(file).read_bytes() if file else None


@cache
def _warn_once(warning: str) -> None:
    logging.getLogger("roadcast").warning(warning)


def grpc_address(address: str) -> str:
    """gRPC reads an address as part of a URI, so the % before a link-local one's interface is escaped."""
    return address.replace("%", "%25")


def _target(address: str) -> str:
    """Without the scheme, gRPC would take a host called `unix` or `xds` for one.

    For localhost it would try ::1 too, and often report that address's refusal in place of the real fault.
    """
    host, port = split_address(address)
    return f"ipv4:127.0.0.1:{port}" if host.lower() == "localhost" else f"dns:///{grpc_address(address)}"


def _options(address: str) -> list[tuple[str, int | str]]:
    """The certificate must be for the name that was given, whatever is dialled."""
    return [*_CHANNEL_OPTIONS, ("grpc.default_authority", address)]
