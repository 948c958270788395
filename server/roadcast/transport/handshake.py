"""Learns a sender's certificate, which gRPC's Python API does not show to a client.

A handshake of our own fetches it. The gRPC call that follows trusts that certificate alone.
"""

import asyncio
import ssl

import grpc
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from roadcast.backports import timeout
from roadcast.client.connection import Credentials, split_address
from roadcast.client.errors import unreachable
from roadcast.transport.authorities import common_name, extension_of, vehicle_name

_PATIENCE_S = 2.0
"""As long as a receiver waits for a welcome."""
_NEXT_ADDRESS_S = 0.25
"""Before a name's next address is tried as well (RFC 8305)."""


async def certificate_at(address: str, credentials: Credentials) -> x509.Certificate:
    """It is from an authority in `credentials.ca`. Whom it names is not checked here."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in gRPC, an authority need not be a root
    context.set_alpn_protocols(["h2"])
    context.load_verify_locations(credentials.ca)
    if credentials.cert:
        context.load_cert_chain(credentials.cert, credentials.key, password="")
    try:
        async with timeout(_PATIENCE_S):
            connection, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, *split_address(address), ssl=context, happy_eyeballs_delay=_NEXT_ADDRESS_S
            )
    except OSError as error:
        raise unreachable(address, repr(error), credentials) from None
    try:
        return x509.load_der_x509_certificate(
            connection.get_extra_info("ssl_object").getpeercert(binary_form=True)
        )
    finally:
        connection.abort()


def channel_to(address: str, credentials: Credentials, certificate: x509.Certificate) -> grpc.aio.Channel:
    """A vehicle may be at any address. Any other service's certificate must name the one that is called."""
    name = _own_host(certificate) if vehicle_name(certificate) else address
    return credentials.pinned_channel(address, certificate.public_bytes(Encoding.PEM), name)


def _own_host(certificate: x509.Certificate) -> str:
    """gRPC insists on matching a name, and falls back on the common name where there is no other."""
    names = extension_of(certificate, x509.SubjectAlternativeName) or ()
    hosts = (str(each.value) for each in names if isinstance(each, x509.DNSName | x509.IPAddress))
    host = next(hosts, common_name(certificate))
    return f"[{host}]" if ":" in host else host
