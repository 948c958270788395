"""The services that a page shows, and the settings that its sliders change."""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from roadcast.client import AsyncClient, Credentials
from roadcast.client.connection import is_loopback, split_address
from roadcast.radio.limits import MAX_FLOWS, check_deadline, check_range, check_sinr


@dataclass(frozen=True)
class Change:
    sinr_db: float | None = None
    receiver: str | None = None
    """The address of the one whose SINR changes; all of them if None."""
    deadline_ms: float | None = None
    flows: int | None = None

    def __post_init__(self) -> None:
        for name, kinds in (("sinr_db", (int, float)), ("deadline_ms", (int, float)), ("flows", (int,))):
            if (value := getattr(self, name)) is not None and type(value) not in kinds:
                raise ValueError(f"{name} must be a {'number' if float in kinds else 'whole number'}")
        if self.sinr_db is not None:
            check_sinr(self.sinr_db)
        if self.deadline_ms is not None:
            check_deadline(self.deadline_ms)
        if self.flows is not None:
            check_range("flows", self.flows, 1, MAX_FLOWS)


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
        return AsyncClient(address, self.credentials)

    async def find_receivers(self) -> list[str]:
        found = await asyncio.gather(*map(self._replicas, self.receivers))
        return list(dict.fromkeys(address for replicas in found for address in replicas))

    async def apply(self, change: Change) -> None:
        if change.sinr_db is not None:
            chosen = [each for each in await self.find_receivers() if change.receiver in (None, each)]
            if not chosen:
                raise ValueError("receiver is not one of this page's")
            settings = (self._set_sinr(address, change.sinr_db) for address in chosen)
            for error in await asyncio.gather(*settings, return_exceptions=True):
                if error:  # only now, so that a receiver that is away spoils nothing for the rest
                    raise error
        if change.deadline_ms is not None or change.flows is not None:
            async with self.client(self.sender) as client:
                await client.configure(deadline_ms=change.deadline_ms, flows=change.flows)

    async def _set_sinr(self, address: str, sinr_db: float) -> None:
        async with self.client(address) as client:
            await client.set_sinr(sinr_db)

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
