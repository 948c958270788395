"""A throw-away authority, with certificates and tokens for development."""

import ipaddress
import json
import os
import re
import secrets
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from roadcast.service.access import ANY_NAME, Role

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def write_credentials(folder: Path, hosts: Sequence[str], receivers: Sequence[str], days: int) -> list[Path]:
    """The authority's key is never written, so nothing more can be signed with it. Overwrites nothing."""
    identities = {str(role): f"{role}:dev" for role in Role if role is not Role.RECEIVER}
    for name in receivers or [ANY_NAME]:
        # A common name holds 64 characters, of which "receiver:" takes 9.
        if not re.fullmatch(r"[\w.-]{1,55}|\*", name, re.ASCII):
            raise ValueError(f"{name!r} cannot name a file: use up to 55 letters, digits, dots and dashes")
        identities["receiver" if name == ANY_NAME else f"receiver-{name}"] = f"{Role.RECEIVER}:{name}"

    authority = _Authority(days)
    files = {"ca.pem": authority.certificate}
    for stem, served in (("server", (*LOOPBACK_HOSTS, *hosts)), ("local", LOOPBACK_HOSTS)):
        names = x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(served)])
        files[f"{stem}.pem"], files[f"{stem}.key"] = authority.issue(
            "roadcast", ExtendedKeyUsageOID.SERVER_AUTH, names
        )
    lines = {}
    for stem, identity in identities.items():
        files[f"{stem}.pem"], files[f"{stem}.key"] = authority.issue(
            identity, ExtendedKeyUsageOID.CLIENT_AUTH
        )
        token = secrets.token_urlsafe(32)
        files[f"{stem}.token"] = token.encode()
        lines[stem] = f'{json.dumps(identity)} = "{token}"\n'.encode()
    files["tokens.toml"] = b"".join(lines.values())
    files["local-tokens.toml"] = lines[Role.VIEWER] + lines[Role.MONITOR]

    if taken := [name for name in files if (folder / name).exists()]:
        raise ValueError(f"{folder / taken[0]} exists already: choose an empty folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        mode = 0o644 if name.endswith(".pem") else 0o600
        with open(folder / name, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
    return [folder / name for name in files]


class _Authority:
    def __init__(self, days: int) -> None:
        self._days = days
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = "roadcast development authority"
        signing = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        self.certificate = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), signing)

    def issue(self, name: str, use: x509.ObjectIdentifier, *more: x509.ExtensionType) -> tuple[bytes, bytes]:
        """A certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign(
            name, key, x509.BasicConstraints(False, None), x509.ExtendedKeyUsage([use]), *more
        )
        return certificate, key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def _sign(self, name: str, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.now(timezone.utc)
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]))
            .issuer_name(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, self._name)]))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))  # another machine's clock may be behind
            .not_valid_after(now + timedelta(days=self._days))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)
        )
        for extension in extensions:
            builder = builder.add_extension(
                extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
