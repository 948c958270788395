"""A file of authorities and their revocation lists, and what a verified certificate says of its holder.

TLS checks a certificate's chain. gRPC's Python API cannot apply a revocation list, so that is done here.
"""

import re
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.x509.oid import NameOID
from typing_extensions import Self

from roadcast.protocol.limits import MAX_RECEIVERS, checked_name

E = TypeVar("E", bound=x509.ExtensionType)

VEHICLE = "vehicle:"
"""A vehicle's common name is this and its name."""
_BLOCK = re.compile(rb"-----BEGIN ([^-]+)-----[^-]*-----END \1-----")
_Revoked = dict[x509.Name, set[int]]
"""Serial numbers, by issuer."""


def common_name(certificate: x509.Certificate) -> str:
    return next(
        (str(each.value) for each in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)), ""
    )


def vehicle_name(certificate: x509.Certificate | None) -> str:
    """Empty unless it is a vehicle's."""
    name = common_name(certificate) if certificate else ""
    return checked_name("a vehicle's name", name.removeprefix(VEHICLE)) if name.startswith(VEHICLE) else ""


def proved_name(sender: x509.Certificate, own: x509.Certificate | None) -> str | None:
    """None to take the sender's word. A receiver with a vehicle's certificate takes nobody's."""
    return name if (name := vehicle_name(sender)) or vehicle_name(own) else None


def extension_of(certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


def read_certificate(file: Path | str | None) -> x509.Certificate | None:
    """The first in the file."""
    try:
        return x509.load_pem_x509_certificate(Path(file).read_bytes()) if file else None
    except ValueError:
        raise ValueError(f"{file} holds no certificate in PEM form") from None


@dataclass(frozen=True)
class Authorities:
    file: Path
    pem: bytes
    blocks: tuple[bytes, ...]
    """Its certificates. They are parsed only where that is needed, as public bundles hold odd ones."""
    lists: tuple[x509.CertificateRevocationList, ...]
    _revoked: _Revoked
    _issuers: tuple[x509.Certificate, ...] | None
    """Those that may issue a peer's certificate. None while nothing has been revoked or taken from the file:
    a peer may then bring an intermediate authority of its own, which only TLS sees."""

    @classmethod
    def read(cls, file: Path, earlier: "Authorities | None" = None) -> Self:
        """`earlier` is what the file held when the connections that are still open were made."""
        pem = file.read_bytes()
        try:
            blocks, lists = _split(pem)
            revoked: _Revoked = {}
            for each in lists:
                revoked.setdefault(each.issuer, set()).update(entry.serial_number for entry in each)
            issuers = None
            if lists or (earlier and (earlier._issuers is not None or set(earlier.blocks) - set(blocks))):
                certificates = tuple(map(x509.load_pem_x509_certificate, blocks))
                _check_signatures(lists, certificates)
                issuers = _unrevoked(certificates, revoked)
        except ValueError as error:
            raise ValueError(f"cannot use {file} as an authority: {error}") from None
        return cls(file, pem, blocks, lists, revoked, issuers)

    def fault(self, certificate: x509.Certificate) -> str | None:
        """Why a certificate that TLS has verified is not to be believed now."""
        if certificate.serial_number in self._revoked.get(certificate.issuer, ()):
            return "has been revoked"
        if datetime.now(timezone.utc) > certificate.not_valid_after_utc:
            return "has expired"
        if self._issuers is not None and not _is_issued(certificate, self._issuers):
            return f"is from an authority that has been revoked, or is not in {self.file.name}"
        return None

    def has_issued(self, certificate: x509.Certificate) -> bool:
        """For a certificate that came without TLS. Its issuer must itself be in the file."""
        return _is_issued(certificate, self._present_authorities)

    @cached_property
    def _present_authorities(self) -> tuple[x509.Certificate, ...]:
        def is_authority(each: x509.Certificate) -> bool:
            constraints = extension_of(each, x509.BasicConstraints)
            return (
                bool(constraints and constraints.ca) and datetime.now(timezone.utc) < each.not_valid_after_utc
            )

        return tuple(filter(is_authority, map(x509.load_pem_x509_certificate, self.blocks)))

    def warning(self) -> str | None:
        """An outdated list still applies: a vehicle that missed an update must not lose its fleet."""
        due = [each.next_update_utc for each in self.lists if each.next_update_utc]
        if due and min(due) < datetime.now(timezone.utc):
            return f"a revocation list in {self.file} was due to be replaced on {min(due):%Y-%m-%d}"
        return None


def _split(pem: bytes) -> tuple[tuple[bytes, ...], tuple[x509.CertificateRevocationList, ...]]:
    blocks = list(_BLOCK.finditer(pem))
    if len(blocks) != pem.count(b"-----BEGIN "):
        raise ValueError("it is cut short")
    if b"\0" in pem:
        raise ValueError("it is not all in PEM form; `openssl crl -inform DER` converts a revocation list")
    certificates = tuple(each[0] for each in blocks if each[1] == b"CERTIFICATE")
    lists = tuple(x509.load_pem_x509_crl(each[0]) for each in blocks if each[1] == b"X509 CRL")
    if not certificates:
        raise ValueError("it holds no certificate in PEM form")
    return certificates, lists


def _check_signatures(
    lists: tuple[x509.CertificateRevocationList, ...], certificates: tuple[x509.Certificate, ...]
) -> None:
    for listed in lists:
        keys = (each.public_key() for each in certificates if each.subject == listed.issuer)
        if not any(map(listed.is_signature_valid, keys)):  # type: ignore[arg-type]
            issuer = listed.issuer.rfc4514_string()
            raise ValueError(f"none of its certificates has signed the revocation list of {issuer}")


def _unrevoked(certificates: tuple[x509.Certificate, ...], revoked: _Revoked) -> tuple[x509.Certificate, ...]:
    """A revoked authority takes those below it along."""
    lost = {each for each in certificates if each.serial_number in revoked.get(each.issuer, ())}
    while below := {each for each in certificates if each not in lost and _is_issued(each, tuple(lost))}:
        lost |= below
    return tuple(each for each in certificates if each not in lost)


@lru_cache(2 * MAX_RECEIVERS)
def _is_issued(certificate: x509.Certificate, issuers: tuple[x509.Certificate, ...]) -> bool:
    """Cached, since every peer's certificate is looked at again and again."""
    for issuer in issuers:
        try:
            certificate.verify_directly_issued_by(issuer)
        except (ValueError, TypeError, InvalidSignature):
            continue
        return True
    return False
