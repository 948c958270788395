"""Vehicles on a straight road and one shared channel, on the simulated clock, with real certificates."""

from collections import Counter
from functools import cache, partial

from roadcast.bench.simulated.nodes import GROUP, MODEL, ReceiverNode, SenderNode
from roadcast.bench.simulated.world import Packet, Path, World
from roadcast.client import Credentials
from roadcast.protocol.datagram.wire import IP_UDP_BYTES, sized
from roadcast.protocol.receiver import events
from roadcast.protocol.receiver.listening import WallClock
from roadcast.protocol.sender.beacons import Announcer
from roadcast.protocol.sender.broadcast import BroadcastRoute
from roadcast.protocol.sender.events import SendOpenPacket
from roadcast.protocol.sender.settings import Settings
from roadcast.transport.authorities import Authorities, read_certificate
from roadcast.transport.beacon_trust import BeaconTrust, certified
from roadcast.v1 import beacon_pb2, pictures_pb2

RANGE_M, FPS, DEADLINE_MS, PORT = 300, 10, 150, 50051
_EPOCH_MS = 1.8e12
_CREDENTIAL_BYTES = 660
_HANDSHAKE = (600, 1400, 1200)
"""The bytes of TLS's three flights, with certificates both ways."""


class Road:
    def __init__(self, kbps=1000, loss=0.05, seed=0):
        self.world, self.loss = World(seed), loss
        self.radio = Path(10, kbps, queue_ms=250)
        self.vehicles, self.aired = [], []
        self._tick()

    def vehicle(self, name, folder=None, *, x=0.0, speed=0.0, clock_off_ms=0.0):
        self.vehicles.append(Vehicle(self, name, folder, x, speed, clock_off_ms))
        return self.vehicles[-1]

    def run(self, seconds):
        self.world.run(1000 * seconds)

    def air(self, source, datagram):
        self.aired.append(datagram)
        self.carry(len(datagram), [partial(each.hears, source, datagram) for each in self.vehicles])

    def carry(self, size_bytes, arrivals):
        def arrive():
            for each in arrivals:
                if self.world.rng.random() >= self.loss:
                    each()

        self.world.carry(self.radio, Packet(size_bytes + IP_UDP_BYTES), arrive)

    def _tick(self):
        for each in self.vehicles:
            for peer in each.receiver.peers.values() if each.receiver else ():
                is_near = each.reaches(peer.sender.vehicle)
                peer.udp_faded = frozenset(() if is_near else ("down", "up"))
                peer.down_path = peer.up_path = self.radio if is_near else Path(drop=1)
        self.world.at(self.world.now_ms + 20, self._tick)


class Vehicle:
    def __init__(self, road, name, folder, x, speed, clock_off_ms):
        """`folder` holds its certificate and `ca.pem`. Without one, nothing is signed or checked."""
        self.road, self.name, self.folder, self.host = road, name, folder, f"10.0.0.{len(road.vehicles) + 1}"
        self.start_x, self._speed, self._start_ms = x, speed, road.world.now_ms
        self.unix_ms = lambda: _EPOCH_MS + road.world.now_ms + clock_off_ms
        self.sender = self.receiver = None
        self.authorities = folder and Authorities.read(folder / "ca.pem")
        self.filming = True

    @property
    def x(self):
        return self.start_x + self._speed * (self.road.world.now_ms - self._start_ms) / 1000

    def reaches(self, other):
        return abs(self.x - other.x) <= RANGE_M

    def admits(self, other):
        """What the sender's TLS and its revocation list decide."""
        certificate = other.folder and read_certificate(other.folder / f"{other.name}.pem")
        trusted = self.authorities
        return not trusted or (
            certificate and trusted.has_issued(certificate) and not trusted.fault(certificate)
        )

    def sends(self, *, broadcast_kbps=None, claims=None, **frame):
        self.sender = _Sender(self, broadcast_kbps, claims or self.name)

        def film():
            if self.filming:
                self.sender.publish(pose=pictures_pb2.Pose(x=self.x, qw=1, frame_id="map"), **frame)
            world.at(world.now_ms + 1000 / FPS, film)

        world = self.road.world
        world.at(world.now_ms + world.rng.uniform(0, 1000 / FPS), film)
        return self

    def receives(self, **options):
        self.receiver = _Receiver(self, **options)
        return self

    def hears(self, source, datagram):
        if self.receiver and self.reaches(source):
            self.receiver.discovery.receive(datagram, source.host, self.receiver.now_ms)
            self.receiver.step()

    def nearby(self):
        return [each.name for each in self.receiver.discovery.nearby]

    def shown_ms(self, sender):
        return [ms for ms, each in self.receiver.seen if each.sender == sender]


def _padded_credential(*arguments):
    """ECDSA's signatures vary in length, which would make each run different. Field 15 is not known."""
    credential = certified(*arguments)
    credential.MergeFromString(b"\x7a" + sized(bytes(_CREDENTIAL_BYTES - credential.ByteSize())))
    return credential


class _Sender(SenderNode):
    def __init__(self, vehicle, broadcast_kbps, name):
        limit = {"max_kbps": broadcast_kbps} if broadcast_kbps else {}
        super().__init__(
            vehicle.road.world,
            settings=Settings(deadline_ms=DEADLINE_MS, **limit),
            address=f"{vehicle.host}:{PORT}",
            datagrams=True,
            group=GROUP,
            encrypted=bool(vehicle.folder),
            name=name,
        )
        self.vehicle, self.udp, certify = vehicle, vehicle.road.radio, None
        if vehicle.folder:
            files = [(vehicle.folder / f"{vehicle.name}.{kind}").read_bytes() for kind in ("pem", "key")]
            certify = cache(partial(_padded_credential, *files))
        identity = beacon_pb2.Beacon(
            session=self.protocol.session, name=name, port=PORT, models=[MODEL], broadcast=bool(limit)
        )
        self.announcer = Announcer(identity, PORT, vehicle.unix_ms, certify)
        self.protocol.announce(self.announcer, BroadcastRoute(self.announcer, 0.05) if limit else None)
        self.step()

    def handle(self, event):
        if isinstance(event, SendOpenPacket):
            self.vehicle.road.air(self.vehicle, event.datagram)
        else:
            super().handle(event)

    def solicited(self, datagram, source):
        self.protocol.receive(datagram, (source.host, 1), self.now_ms)
        self.step()


class _Receiver(ReceiverNode):
    def __init__(self, vehicle, *, transmits=True, most_senders=16, clock_error_ms=None):
        world = vehicle.road.world
        super().__init__(world, vehicle.name, skew_ms=world.rng.uniform(0, 1e7))
        self.vehicle, self.transmits, self.rejected = vehicle, transmits, Counter()
        self.seen, self.distrusted, self.spoken = [], [], 0
        credentials = Credentials(vehicle.folder and vehicle.folder / "ca.pem", insecure=not vehicle.folder)
        trust, wall = (
            BeaconTrust(credentials, lambda: vehicle.authorities),
            WallClock(lambda: vehicle.unix_ms() - self.now_ms, clock_error_ms),
        )
        self.discovery = self.protocol.use_group(trust, wall, self.rejected, vehicle.name, most_senders)

    def step(self):
        self.seen += [(self.world.now_ms, each) for each in self.pictures[len(self.seen) :]]
        super().step()

    def handle(self, event):
        road = self.vehicle.road
        self.spoken += isinstance(event, events.Solicit | events.Found)
        at = {each.host: each for each in road.vehicles}
        match event:
            case events.Solicit(datagram, (host, _)) if self.transmits:
                road.carry(len(datagram), [partial(at[host].sender.solicited, datagram, self.vehicle)])
            case events.Found(address) if self.transmits:
                self._shake_hands(at[address.partition(":")[0]], _HANDSHAKE)
            case events.Lost(address) if address in self.protocol.subscriptions:
                self.world.at(self.world.now_ms, partial(self.leave, self.peers[address]))
            case events.Distrusted():
                self.distrusted.append(event.cause)
            case _ if not isinstance(event, events.GroupEvent):
                super().handle(event)

    def _shake_hands(self, other, flights):
        radio = self.vehicle.road.radio
        if flights:
            self.world.carry(radio, Packet(flights[0]), partial(self._shake_hands, other, flights[1:]))
        elif other.admits(self.vehicle) and other.sender.address in self.discovery.taken:
            peer = self.join(other.sender, radio, radio)
            peer.udp_loss = self.vehicle.road.loss
            peer.subscription.certified_name = other.name if self.vehicle.folder else None
