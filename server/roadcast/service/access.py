"""Who may listen where, and who may call what."""

import asyncio
import hashlib
import logging
import math
import re
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

import grpc
from cryptography import x509
from typing_extensions import Self

from roadcast.backports import StrEnum, tomllib
from roadcast.client.certificates import Validity, validities
from roadcast.client.connection import Credentials, is_loopback, split_address
from roadcast.service.limits import Refusal, checked_name
from roadcast.service.logs import event
from roadcast.service.reloading import Reloading
from roadcast.transport.authorities import Authorities, common_name, read_certificate, vehicle_name
from roadcast.transport.beacon_trust import certified
from roadcast.v1 import beacon_pb2

ANY_NAME = "*"
MIN_TOKEN_CHARACTERS = 16
"""About 100 bits, if they are random."""


class Role(StrEnum):
    PUBLISHER = "publisher"
    RECEIVER = "receiver"
    VIEWER = "viewer"
    MONITOR = "monitor"
    OPERATOR = "operator"
    """May do all that the others may."""


@dataclass(frozen=True)
class Identity:
    role: Role
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """`text` is never repeated in an error: someone may have put a secret in its place."""
        role, _, name = text.partition(":")
        if role not in tuple(Role) or not name:
            raise ValueError(f"an identity is ROLE:NAME, with a role of {', '.join(Role)}")
        return cls(Role(role), checked_name("an identity's name", name))

    def require(self, *roles: Role) -> None:
        if self.role is not Role.OPERATOR and self.role not in roles:
            needed = " or ".join((*roles, Role.OPERATOR))
            raise Refusal(grpc.StatusCode.PERMISSION_DENIED, f"this needs the role {needed}, not {self.role}")

    def require_name(self, receiver: str) -> None:
        if self.role is not Role.OPERATOR and self.name not in (receiver, ANY_NAME):
            raise Refusal(
                grpc.StatusCode.PERMISSION_DENIED,
                f"the credential of {self.name} cannot speak for {receiver}",
            )


ANYONE = Identity(Role.OPERATOR, ANY_NAME)


@dataclass(frozen=True)
class Proof:
    """What a caller has shown."""

    authorization: str | None = field(repr=False)
    certificate: x509.Certificate | None
    """One that TLS has verified."""


@dataclass(eq=False)
class _Admission:
    proof: Proof
    identity: Identity
    expires_s: float
    end: Callable[[Refusal], object]


@dataclass(frozen=True)
class Access:
    """A service's own certificate, and the credentials that it accepts."""

    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    """With it, every connection must show a certificate, whose common name is an identity. The file may also
    hold revocation lists."""
    tokens: Path | None = None
    """A TOML file of `"ROLE:NAME" = "SECRET"` lines."""
    insecure: bool = False
    _admitted: set[_Admission] = field(default_factory=set, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("--tls-cert and --tls-key go together: give both or neither")
        if self.client_ca and not self.cert:
            raise ValueError("--client-ca needs --tls-cert and --tls-key")

    @property
    def is_open(self) -> bool:
        return not (self.client_ca or self.tokens)

    @property
    def has_files(self) -> bool:
        return bool(self.cert or self.tokens)

    @property
    def vehicle(self) -> str:
        """The name in the service's own certificate, if that is a vehicle's."""
        return self._files.value.vehicle

    def certify(self, verifying_key: bytes) -> beacon_pb2.Credential:
        """With the service's present certificate."""
        return self._files.value.certify(verifying_key)

    def certificates(self, calling: Credentials | None = None) -> list[Validity]:
        """Those that the service shows and trusts, when it is called and when it calls with `calling`."""
        return validities(self.cert, self.client_ca) + (calling.certificates if calling else [])

    def check(self, *addresses: str, calling: Credentials | None = None) -> None:
        """Raises unless it is safe to listen at `addresses` and every file can be used.

        `calling` is what the service itself shows to others.
        """
        for address in addresses:
            if not (
                is_loopback(split_address(address)[0]) or self.insecure or (self.cert and not self.is_open)
            ):
                raise ValueError(
                    f"{address} is open to other machines: give --tls-cert and --tls-key with --client-ca "
                    "or --tokens (`roadcast certs` makes them), or else --insecure"
                )
        if calling and calling.has_identity and self.is_open and not self.insecure:
            raise ValueError(
                "this service holds a credential, and would give anyone on this machine what that may see: "
                "give --tokens or --client-ca, or else --insecure"
            )
        if not self._files.value.identities and self.tokens:
            raise ValueError(f"{self.tokens} holds no tokens")
        for certificate in self.certificates(calling):
            if fault := certificate.fault():
                raise ValueError(fault)

    def identify(self, proof: Proof) -> Identity:
        """A token outranks a certificate, but does not make up for a revoked one."""
        if self.is_open:
            return ANYONE
        loaded, certificate = self._files.value, proof.certificate
        if loaded.authorities:
            if certificate is None:
                raise _unknown("a client certificate is needed")
            if fault := loaded.authorities.fault(certificate):
                raise _unknown(f"the client certificate of {common_name(certificate)} {fault}")
        if proof.authorization and self.tokens:
            scheme, _, token = proof.authorization.partition(" ")
            if scheme.lower() == "bearer" and (identity := loaded.identities.get(_digest(token))):
                return identity
            raise _unknown("the token is not known")
        if certificate is None or not loaded.authorities:
            raise _unknown("a bearer token is needed")
        try:
            if name := vehicle_name(certificate):
                return Identity(Role.OPERATOR if name == loaded.vehicle else Role.RECEIVER, name)
            return Identity.parse(common_name(certificate))
        except ValueError as error:
            raise _unknown(f"the certificate's common name: {error}") from None

    def on_withdrawal(
        self, proof: Proof, identity: Identity, end: Callable[[Refusal], object]
    ) -> Callable[[], object]:
        """Calls `end` once `proof` no longer gives `identity`. Returns what cancels that."""
        expires_s = proof.certificate.not_valid_after_utc.timestamp() if proof.certificate else math.inf
        self._admitted.add(admission := _Admission(proof, identity, expires_s, end))
        return partial(self._admitted.discard, admission)

    async def follow(self) -> None:
        """Until cancelled: takes up changes to the files, and ends what they no longer allow."""
        reviewed = self._files.value
        async for loaded in self._files.looks():
            changed, reviewed, now_s = loaded is not reviewed, loaded, time.time()
            for admission in [each for each in self._admitted if changed or each.expires_s < now_s]:
                await asyncio.sleep(0)  # a thousand of them must not hold up a frame
                if admission in self._admitted:
                    self._review(admission)

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        if not (first := self._files.value.grpc_configuration):
            return None
        return grpc.dynamic_ssl_server_credentials(
            first,
            lambda: self._files.value.grpc_configuration or first,
            require_client_authentication=bool(self.client_ca),
        )

    def ssl_context(self) -> ssl.SSLContext | None:
        def take_newest(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            assert self._files.value.ssl_context is not None
            connection.context = self._files.value.ssl_context

        if context := self._files.value.ssl_context:
            context.sni_callback = take_newest  # it is called in every handshake, with or without a name
        return context

    @cached_property
    def _files(self) -> "Reloading[_Loaded]":
        return Reloading((self.cert, self.key, self.client_ca, self.tokens), partial(_Loaded, self))

    def _review(self, admission: _Admission) -> None:
        try:
            if self.identify(admission.proof) != admission.identity:
                raise _unknown("the credential stands for another identity now")
        except Refusal as refusal:
            self._admitted.remove(admission)
            admission.end(refusal)


class _Loaded:
    """What the files of an `Access` hold at one time."""

    def __init__(self, access: Access, earlier: "_Loaded | None") -> None:
        self.identities = _read_tokens(access.tokens) if access.tokens else {}
        self.authorities: Authorities | None = None
        if access.client_ca:
            self.authorities = read_authorities(access.client_ca, earlier.authorities if earlier else None)
        self.ssl_context = self.grpc_configuration = None
        if access.cert and access.key:
            self.ssl_context = _ssl_context(access.cert, access.key, access.client_ca)
            self.grpc_configuration = grpc.ssl_server_certificate_configuration(
                [(access.key.read_bytes(), access.cert.read_bytes())],
                self.authorities.pem if self.authorities else None,
            )
            self.certify = cache(partial(certified, access.cert.read_bytes(), access.key.read_bytes()))
        self.vehicle = vehicle_name(read_certificate(access.cert))
        if earlier and earlier.vehicle != self.vehicle:
            raise ValueError(f"{access.cert} is now in another name, which takes a restart")


def read_authorities(file: Path, earlier: Authorities | None) -> Authorities:
    authorities = Authorities.read(file, earlier)
    if warning := authorities.warning():
        event("revocation list out of date", logging.WARNING, cause=warning)
    return authorities


def _ssl_context(cert: Path, key: Path, client_ca: Path | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, password="")  # or OpenSSL would prompt for one
    except OSError as error:
        raise ValueError(f"cannot use {cert} with the key {key}: {error.strerror}") from None
    if client_ca:
        context.load_verify_locations(client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def _read_tokens(file: Path) -> dict[bytes, Identity]:
    """Keyed by digest, so that the time a look-up takes says nothing about a secret."""
    identities: dict[bytes, Identity] = {}
    try:
        for text, secret in tomllib.loads(file.read_text("utf-8-sig")).items():
            identity = Identity.parse(text)
            if not isinstance(secret, str) or not re.fullmatch(f"[!-~]{{{MIN_TOKEN_CHARACTERS},}}", secret):
                raise ValueError(f"{text} needs {MIN_TOKEN_CHARACTERS} or more ASCII characters, no spaces")
            if identities.setdefault(_digest(secret), identity) != identity:
                raise ValueError(f"{text} has the same token as another identity")
    except ValueError as error:
        raise ValueError(f'cannot use {file} as "ROLE:NAME" = "SECRET" lines: {error}') from None
    return identities


def _unknown(cause: str) -> Refusal:
    return Refusal(grpc.StatusCode.UNAUTHENTICATED, cause)


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
