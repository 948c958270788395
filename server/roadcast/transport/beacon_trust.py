"""Ties a session's signing key to a sender's certificate, and checks that tie at a receiver."""

import ipaddress
from collections.abc import Callable
from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from roadcast.client.connection import Credentials, split_address
from roadcast.protocol.limits import MAX_NEIGHBOURS
from roadcast.transport.authorities import (
    Authorities,
    common_name,
    extension_of,
    proved_name,
    read_certificate,
    vehicle_name,
)
from roadcast.v1 import beacon_pb2

_CONTEXT = b"roadcast beacon key 1"
"""Nothing that TLS signs with the same key starts so."""


def certified(certificate_pem: bytes, key_pem: bytes, verifying_key: bytes) -> beacon_pb2.Credential:
    certificate = x509.load_pem_x509_certificate(certificate_pem)
    key: Any = load_pem_private_key(key_pem, None)
    return beacon_pb2.Credential(
        certificate=certificate.public_bytes(Encoding.DER),
        verifying_key=verifying_key,
        signature=key.sign(_CONTEXT + verifying_key, *_scheme(certificate)),
    )


def holder_of(credential: beacon_pb2.Credential) -> x509.Certificate:
    """Raises ValueError unless the certificate's key has signed the credential."""
    return _holder(credential.certificate, credential.verifying_key, credential.signature)


class BeaconTrust:
    """With authorities, a sender must prove who it is. Without, it may be any that the receiver may call."""

    def __init__(self, credentials: Credentials, authorities: Callable[[], Authorities | None]) -> None:
        if credentials.uses_tls and not credentials.ca:
            raise ValueError("--group with TLS needs --ca, the authority of the senders' certificates")
        self.wants_certificates = bool(credentials.ca)
        self._credentials, self._authorities = credentials, authorities
        self._own = read_certificate(credentials.cert)

    def name_of(self, credential: beacon_pb2.Credential, address: str) -> str | None:
        if (authorities := self._authorities()) is None:
            self._credentials.check(address)
            return None
        if not credential.certificate:
            raise ValueError("it has no certificate")
        certificate = holder_of(credential)
        if fault := _fault(certificate, authorities, split_address(address)[0]):
            raise ValueError(f"its certificate, of {common_name(certificate)!r}, {fault}")
        return proved_name(certificate, self._own)


def _fault(certificate: x509.Certificate, authorities: Authorities, host: str) -> str | None:
    """As in a call, a vehicle may be at any address, and another sender only at a certified one."""
    if not authorities.has_issued(certificate):
        return f"is from no authority in {authorities.file.name}"
    if datetime.now(timezone.utc) < certificate.not_valid_before_utc:
        return "is not valid yet"
    uses = extension_of(certificate, x509.ExtendedKeyUsage)
    if uses is not None and ExtendedKeyUsageOID.SERVER_AUTH not in uses:
        return "is not for a service"
    names = extension_of(certificate, x509.SubjectAlternativeName) or ()
    if not vehicle_name(certificate) and x509.IPAddress(ipaddress.ip_address(host)) not in names:
        return f"is neither a vehicle's nor for {host}"
    return authorities.fault(certificate)


@lru_cache(MAX_NEIGHBOURS)
def _holder(der: bytes, verifying_key: bytes, signature: bytes) -> x509.Certificate:
    try:
        certificate = x509.load_der_x509_certificate(der)
        key: Any = certificate.public_key()
        key.verify(signature, _CONTEXT + verifying_key, *_scheme(certificate))
    except (
        ValueError,
        TypeError,
        AttributeError,
        InvalidSignature,
        UnsupportedAlgorithm,
        x509.InvalidVersion,
    ):
        raise ValueError("it does not hold the key of the certificate that it shows") from None
    return certificate


def _scheme(certificate: x509.Certificate) -> tuple[object, ...]:
    """What signing and verifying take besides the data. An Edwards key takes nothing."""
    key = certificate.public_key()
    if isinstance(key, rsa.RSAPublicKey):
        return padding.PSS(padding.MGF1(SHA256()), padding.PSS.DIGEST_LENGTH), SHA256()
    return (ec.ECDSA(SHA256()),) if isinstance(key, ec.EllipticCurvePublicKey) else ()
