"""An authority for development and trials, with the certificates and tokens that it hands out."""

import ipaddress
import json
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID
from typing_extensions import Self

from roadcast.service.access import ANY_NAME, Identity, Role
from roadcast.transport.authorities import VEHICLE, Authorities, read_certificate

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_SERVER, _CLIENT = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
_FLEET_DAYS = 3650
"""A fleet's authority outlasts the certificates that it signs later."""
_CLOCK_SLACK = timedelta(days=1)
"""Another machine's clock may be behind."""


def write_credentials(folder: Path, hosts: Sequence[str], receivers: Sequence[str], days: int) -> list[Path]:
    """The authority's key is never written, so nothing more can be signed with it. Overwrites nothing."""
    identities = {str(role): f"{role}:dev" for role in Role if role is not Role.RECEIVER}
    for name in receivers or [ANY_NAME]:
        stem = "receiver" if name == ANY_NAME else f"receiver-{_checked(name)}"
        identities[stem] = f"{Role.RECEIVER}:{name}"

    authority = _Authority.new("roadcast development authority", days)
    files = {"ca.pem": authority.pem}
    for stem, served in (("server", (*LOOPBACK_HOSTS, *hosts)), ("local", LOOPBACK_HOSTS)):
        files |= authority.issue(stem, "roadcast", days, [_SERVER], served)
    lines = {}
    for stem, identity in identities.items():
        files |= authority.issue(stem, identity, days, [_CLIENT])
        token = secrets.token_urlsafe(32)
        files[f"{stem}.token"] = token.encode()
        lines[stem] = f'{json.dumps(identity)} = "{token}"\n'.encode()
    files["tokens.toml"] = b"".join(lines.values())
    files["local-tokens.toml"] = lines[Role.VIEWER] + lines[Role.MONITOR]
    return _write_new(folder, files)


def add_members(folder: Path, members: Sequence[str], hosts: Sequence[str], days: int) -> list[Path]:
    """Each is a vehicle's name, or ROLE:NAME. A folder without an authority gets one. Overwrites nothing."""
    if (folder / "ca.pem").exists():
        authority, files = _Authority.kept_in(folder), {}
    else:
        authority = _Authority.new(f"roadcast fleet {secrets.token_hex(4)}", _FLEET_DAYS)
        files = {"ca.pem": authority.pem, "ca.key": _key_pem(authority.key)}
    for member in dict.fromkeys(members):
        if f"{(stem := _stem(member))}.pem" in files:
            raise ValueError(f"{folder / stem}.pem is taken: choose another name than {member}")
        if ":" in member:
            files |= authority.issue(stem, member, days, [_CLIENT])
        else:
            files |= authority.issue(
                stem, VEHICLE + member, days, [_SERVER, _CLIENT], (*LOOPBACK_HOSTS, *hosts)
            )
    return _write_new(folder, files)


def revoke_members(folder: Path, members: Sequence[str]) -> Path:
    """Lists their certificates in ca.pem, and renames their files, so that each can be added anew."""
    authority, file = _Authority.kept_in(folder), folder / "ca.pem"
    revoked = {
        entry.serial_number: entry.revocation_date_utc
        for each in Authorities.read(file).lists
        for entry in each
    }
    serials = {}
    for member in members:
        path = folder / f"{_stem(member)}.pem"
        certificate = read_certificate(path if path.exists() and path != file else None)
        if certificate is None or certificate.issuer != authority.certificate.subject:
            raise ValueError(f"{path} is no certificate that this authority has issued")
        serials[path] = certificate.serial_number
        revoked.setdefault(certificate.serial_number, datetime.now(timezone.utc))
    (draft := folder / "ca.pem.new").write_bytes(authority.pem + authority.revocation_list(revoked))
    draft.replace(file)
    for path, serial in serials.items():
        for each in filter(Path.exists, (path, path.with_suffix(".key"))):
            each.rename(f"{each}.revoked-{serial & 0xFFFFFFFF:08x}")
    return file


class _Authority:
    def __init__(self, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> None:
        self.key, self.certificate = key, certificate
        self.pem = certificate.public_bytes(serialization.Encoding.PEM)

    @classmethod
    def new(cls, name: str, days: int) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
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
        return cls(key, _sign(key, _name(name), name, key, days, x509.BasicConstraints(True, 0), signing))

    @classmethod
    def kept_in(cls, folder: Path) -> Self:
        if not (folder / "ca.key").exists():
            raise ValueError(
                f"{folder} holds no authority's key: start a fleet with --add in an empty folder"
            )
        key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
        certificate, *others = x509.load_pem_x509_certificates((folder / "ca.pem").read_bytes())
        if (
            others
            or not isinstance(key, ec.EllipticCurvePrivateKey)
            or certificate.public_key() != key.public_key()
        ):
            raise ValueError(f"ca.pem and ca.key in {folder} are not as `roadcast certs --add` made them")
        return cls(key, certificate)

    def issue(
        self,
        stem: str,
        name: str,
        days: float,
        uses: Sequence[x509.ObjectIdentifier],
        hosts: Sequence[str] = (),
    ) -> dict[str, bytes]:
        """A certificate and its key, by the names of their files."""
        key = ec.generate_private_key(ec.SECP256R1())
        extensions = [x509.BasicConstraints(False, None), x509.ExtendedKeyUsage(uses)]
        if hosts:
            extensions.append(x509.SubjectAlternativeName([_host(host) for host in dict.fromkeys(hosts)]))
        certificate = _sign(self.key, self.certificate.subject, name, key, days, *extensions)
        return {
            f"{stem}.pem": certificate.public_bytes(serialization.Encoding.PEM),
            f"{stem}.key": _key_pem(key),
        }

    def revocation_list(self, revoked: Mapping[int, datetime]) -> bytes:
        """`revoked` is by serial number. The list holds for as long as the authority."""
        entries = [
            x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(date).build()
            for serial, date in revoked.items()
        ]
        builder = (
            # All at once, since `add_revoked_certificate` copies the list each time.
            x509.CertificateRevocationListBuilder(revoked_certificates=entries)
            .issuer_name(self.certificate.subject)
            .last_update(datetime.now(timezone.utc) - _CLOCK_SLACK)
            .next_update(self.certificate.not_valid_after_utc)
            .add_extension(x509.CRLNumber(len(revoked)), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), False)
        )
        return builder.sign(self.key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _sign(
    signer: ec.EllipticCurvePrivateKey,
    issuer: x509.Name,
    name: str,
    key: ec.EllipticCurvePrivateKey,
    days: float,
    *extensions: x509.ExtensionType,
) -> x509.Certificate:
    now = datetime.now(timezone.utc)
    builder = (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SLACK)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    for extension in extensions:
        builder = builder.add_extension(
            extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        )
    return builder.sign(signer, hashes.SHA256())


def _write_new(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    if taken := [name for name in files if (folder / name).exists()]:
        raise ValueError(f"{folder / taken[0]} exists already, and nothing is overwritten")
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        mode = 0o644 if name.endswith(".pem") else 0o600
        with open(folder / name, "xb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
    return [folder / name for name in files]


def _stem(member: str) -> str:
    if ":" not in member:
        return _checked(member)
    identity = Identity.parse(member)
    return f"{identity.role}-{_checked(identity.name)}"


def _checked(name: str) -> str:
    """A common name holds 64 characters, of which "receiver:" takes 9."""
    if not re.fullmatch(r"[\w.-]{1,55}", name, re.ASCII):
        raise ValueError(f"{name!r} cannot name a file: use up to 55 letters, digits, dots and dashes")
    return name


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
