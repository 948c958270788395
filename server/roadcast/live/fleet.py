"""The services that a page shows."""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from roadcast.client import AsyncClient, Credentials
from roadcast.client.connection import is_loopback, split_address

_TIMEOUT_S = 3.0
"""A service that takes longer over a status or a setting is shown as hung."""


@dataclass(frozen=True)
class Fleet:
    sender: str
    receivers: Sequence[str]
    credentials: Credentials = field(default_factory=Credentials)

    def check(self) -> None:
        """Raises if an address is malformed, or unsafe with these credentials."""
        for address in (self.sender, *self.receivers):
            self.credentials.channel(address).close()

    def client(self, address: str) -> AsyncClient:
        return AsyncClient(address, self.credentials, timeout_s=_TIMEOUT_S)

    async def find_receivers(self) -> list[str]:
        found = await asyncio.gather(*map(self._replicas, self.receivers))
        return list(dict.fromkeys(address for replicas in found for address in replicas))

    async def _replicas(self, address: str) -> list[str]:
        """Compose gives all replicas one name. Under TLS a name must stay: the certificate is for it."""
        host, port = split_address(address)
        if is_loopback(host) or self.credentials.uses_tls:
            return [address]
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, port, family=socket.AF_INET)
        except OSError:
            return [address]  # its tile will say what is wrong
        return sorted({f"{place[0]}:{port}" for *_, place in found})
