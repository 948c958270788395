"""Joins the receiver's state machine to the group on which it finds senders, and tells who is there."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

from cryptography import x509

from roadcast.protocol.datagram.open_packets import CLOCK_TOLERANCE_MS, is_open
from roadcast.protocol.limits import MAX_SENDERS
from roadcast.protocol.receiver.events import (
    Distrusted,
    Found,
    GroupEvent,
    NearbyChanged,
    ReceiverEvent,
    Solicit,
)
from roadcast.protocol.receiver.listening import WallClock
from roadcast.protocol.receiver.machine import ReceiverProtocol
from roadcast.protocol.route import Address
from roadcast.radio.limits import check_range
from roadcast.service.clocks import Clock, on_clock, unix_ms
from roadcast.service.limits import MAX_WATCHERS, RateLimit, over_limit
from roadcast.service.logs import event
from roadcast.service.pictures import PictureService
from roadcast.service.receiver.senders import Upstream
from roadcast.service.tasks import alongside
from roadcast.transport.authorities import Authorities, read_certificate, vehicle_name
from roadcast.transport.beacon_trust import BeaconTrust, holder_of
from roadcast.transport.driver import Driver
from roadcast.transport.group_sockets import LOOK_S, GroupSocket
from roadcast.v1 import receiver_pb2

Nearby = list[receiver_pb2.Neighbour]


@dataclass(frozen=True)
class GroupSettings:
    address: Address
    max_senders: int = MAX_SENDERS
    clock_error_ms: float | None = None
    """The most by which a sender's wall clock differs from ours, if that is known."""

    def __post_init__(self) -> None:
        check_range("max_senders", self.max_senders, 0, MAX_SENDERS)
        check_range("clock_error_ms", self.clock_error_ms or 0, 0, CLOCK_TOLERANCE_MS)


class GroupMember:
    def __init__(
        self,
        settings: GroupSettings,
        upstream: Upstream,
        authorities: Callable[[], Authorities | None],
        protocol: ReceiverProtocol,
        driver: Driver[ReceiverEvent],
        clock: Clock,
        rejected: Counter[str],
        pictures: PictureService,
    ) -> None:
        self.name = "{}:{}".format(*settings.address)
        self.discovery = protocol.use_group(
            BeaconTrust(upstream.credentials, authorities),
            WallClock(lambda: unix_ms() - clock(), settings.clock_error_ms),
            rejected,
            vehicle_name(read_certificate(upstream.credentials.cert)) or upstream.name,
            settings.max_senders,
        )
        self._address, self._driver, self._clock, self._pictures = settings.address, driver, clock, pictures
        self._socket: GroupSocket | None = None
        self._names: set[str] = set()
        self._watchers: set[asyncio.Event] = set()
        self._log_rate = RateLimit(2)

    @property
    def is_joined(self) -> bool:
        return self._socket is not None

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        with closing(GroupSocket(self._address, self._receive)) as self._socket:
            try:
                async with alongside(self._follow_interfaces(self._socket)):
                    yield
            finally:
                self._socket = None
                self._wake_watchers()

    def handle(self, news: GroupEvent) -> None:
        if isinstance(news, Solicit) and self._socket:
            self._socket.send(*news)
        elif isinstance(news, Distrusted) and self._log_rate.take():
            event("sender not trusted", logging.WARNING, sender=news.address, cause=news.cause)
        elif isinstance(news, Found) and news.clock_off_ms and self._log_rate.take():
            cause = f"its clock is {news.clock_off_ms / 1000:+,.1f} s from ours"
            event("sender's beacons may be replays", logging.WARNING, sender=news.address, cause=cause)
        elif isinstance(news, NearbyChanged):
            earlier, self._names = self._names, {each.name for each in news.nearby}
            for each in (each for each in news.nearby if each.name not in earlier):
                event("sender near", name=each.name, sender=each.address, broadcast=each.broadcast)
            for name in sorted(earlier - self._names):
                event("sender gone", name=name)
                self._pictures.sender_gone(name)
            self._wake_watchers()

    async def changes(self) -> AsyncIterator[Nearby]:
        """A slow reader skips to the newest."""
        if len(self._watchers) >= MAX_WATCHERS:
            raise over_limit(f"over the limit of {MAX_WATCHERS} watchers")
        self._watchers.add(changed := asyncio.Event())
        try:
            while self.is_joined:
                changed.clear()
                yield self.discovery.nearby
                await changed.wait()
        finally:
            self._watchers.discard(changed)

    def certificate_at(self, address: str) -> x509.Certificate | None:
        neighbour = self.discovery.taken.get(address)
        return holder_of(neighbour.credential) if neighbour and neighbour.key else None

    def broadcasts(self) -> list[receiver_pb2.Subscription]:
        return [
            receiver_pb2.Subscription(
                address=each.origin.address,
                name=self.discovery.name_of(each.origin.address),
                subscribed=True,
                link=each.statistics(),
            )
            for each in self.discovery.listeners
        ]

    async def _follow_interfaces(self, socket: GroupSocket) -> None:
        while True:
            await asyncio.sleep(LOOK_S)
            socket.follow_interfaces()

    def _wake_watchers(self) -> None:
        for changed in self._watchers:
            changed.set()

    def _receive(self, datagram: bytes, host: str, arrived_ms: float) -> None:
        if is_open(datagram):
            self._driver.feed(self.discovery.receive, datagram, host, on_clock(arrived_ms, self._clock))
            self._driver.step_soon()
