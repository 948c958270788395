"""Who may listen where, and who may call what."""

import hashlib
import re
import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import grpc
from typing_extensions import Self

from roadcast.backports import StrEnum, tomllib
from roadcast.client.certificates import Validity, validities
from roadcast.client.connection import Credentials, is_loopback, split_address
from roadcast.service.limits import Refusal, checked_name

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
class Access:
    """A service's own certificate, and the credentials that it accepts."""

    cert: Path | None = None
    key: Path | None = None
    client_ca: Path | None = None
    """With it, every connection must show a certificate, whose common name is an identity."""
    tokens: Path | None = None
    """A TOML file of `"ROLE:NAME" = "SECRET"` lines."""
    insecure: bool = False

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise ValueError("--tls-cert and --tls-key go together: give both or neither")
        if self.client_ca and not self.cert:
            raise ValueError("--client-ca needs --tls-cert and --tls-key")

    @property
    def is_open(self) -> bool:
        return not (self.client_ca or self.tokens)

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
        _ = self._identities, self.ssl_context
        for certificate in self.certificates(calling):
            if fault := certificate.fault():
                raise ValueError(fault)

    def identify(self, authorization: str | None, common_name: str | None) -> Identity:
        """`common_name` is that of a certificate which TLS has verified. A token outranks it."""
        if self.is_open:
            return ANYONE
        if authorization and self.tokens:
            scheme, _, token = authorization.partition(" ")
            if scheme.lower() == "bearer" and (identity := self._identities.get(_digest(token))):
                return identity
            raise Refusal(grpc.StatusCode.UNAUTHENTICATED, "the token is not known")
        if common_name is None:
            raise Refusal(grpc.StatusCode.UNAUTHENTICATED, "a bearer token is needed")
        try:
            return Identity.parse(common_name)
        except ValueError as error:
            raise Refusal(
                grpc.StatusCode.UNAUTHENTICATED, f"the certificate's common name: {error}"
            ) from None

    def grpc_credentials(self) -> grpc.ServerCredentials | None:
        if not (self.cert and self.key):
            return None
        authority = self.client_ca.read_bytes() if self.client_ca else None
        pair = self.key.read_bytes(), self.cert.read_bytes()
        return grpc.ssl_server_credentials([pair], authority, require_client_auth=authority is not None)

    @cached_property
    def ssl_context(self) -> ssl.SSLContext | None:
        if not self.cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.cert, self.key, password="")  # or OpenSSL would prompt for one
        except OSError as error:
            raise ValueError(f"cannot use {self.cert} with the key {self.key}: {error.strerror}") from None
        if self.client_ca:
            try:
                context.load_verify_locations(self.client_ca)
            except OSError as error:
                raise ValueError(f"cannot use {self.client_ca} as an authority: {error.strerror}") from None
            context.verify_mode = ssl.CERT_REQUIRED
        return context

    @cached_property
    def _identities(self) -> dict[bytes, Identity]:
        """Keyed by digest, so that the time a look-up takes says nothing about a secret."""
        if not self.tokens:
            return {}
        identities: dict[bytes, Identity] = {}
        try:
            for text, secret in tomllib.loads(self.tokens.read_text("utf-8-sig")).items():
                identity = Identity.parse(text)
                if not isinstance(secret, str) or not re.fullmatch(
                    f"[!-~]{{{MIN_TOKEN_CHARACTERS},}}", secret
                ):
                    raise ValueError(
                        f"{text} needs {MIN_TOKEN_CHARACTERS} or more ASCII characters, no spaces"
                    )
                if identities.setdefault(_digest(secret), identity) != identity:
                    raise ValueError(f"{text} has the same token as another identity")
            if not identities:
                raise ValueError("it holds no tokens")
        except ValueError as error:
            raise ValueError(f'cannot use {self.tokens} as "ROLE:NAME" = "SECRET" lines: {error}') from None
        return identities


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
