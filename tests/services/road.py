"""Run in an empty network namespace: vehicles, each in its own, which come and go on a bridge."""

import asyncio
import json
import subprocess
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import cv2

from roadcast.bench.namespaces import new_namespace, shell
from roadcast.client import AsyncClient, Credentials, Pose, SenderGone
from roadcast.demo.scene import draw_road
from roadcast.service.certs import add_members, revoke_members
from tests.services.rig import COMMAND, PATIENCE_S, until

GROUP = "239.255.82.67:50060"
FRAMES = [cv2.resize(draw_road(n / 10), (320, 192), interpolation=cv2.INTER_AREA) for n in range(40)]
FRAMES += FRAMES[::-1]


class Vehicle:
    """The test reaches it by a cable, which carries no multicast. It has no default route."""

    def __init__(self, stack, number, name, folder):
        self.name, self.folder, self.events = name, folder, []
        self._stack, self._port, self._host = stack, f"radio{number}", f"10.8.{number}.1"
        pid, self._there = stack.enter_context(new_namespace())
        cable = f"cable{number}"
        for link in (self._port, cable):
            shell((), f"ip link add {link} type veth peer name {link} netns {pid} && ip link set {link} up")
        shell((), f"ip addr add 10.8.{number}.2/24 dev {cable}")
        shell(
            self._there,
            f"ip addr add {self._host}/24 dev {cable} && ip link set {cable} up multicast off && "
            f"ip addr add 10.9.0.{number}/24 dev {self._port} && ip link set {self._port} up",
        )
        shell(self._there, "ip link set lo up")

    def in_range(self, near=True):
        shell((), f"ip link set {self._port} {'master air' if near else 'nomaster'}")
        return time.monotonic()

    async def start(self, service, *options):
        ca, cert, key = (self.folder / each for each in ("ca.pem", f"{self.name}.pem", f"{self.name}.key"))
        options += ("--client-ca", ca, "--tls-cert", cert, "--tls-key", key, "--http=none", "--log-json")
        if service == "receiver":
            options += ("--ca", ca, "--cert", cert, "--key", key, "--detector=none", "--listen=0.0.0.0:50052")
        group = f"--{'group' if service == 'receiver' else 'multicast'}={GROUP}"
        process = await asyncio.create_subprocess_exec(
            *self._there, *COMMAND, service, group, *map(str, options), stderr=subprocess.PIPE
        )
        events = []

        async def read():
            async for line in process.stderr:
                events.append(json.loads(line) if line.startswith(b"{") else {"event": line.decode()})
                self.events.append(events[-1])

        self._stack.push_async_callback(process.wait)
        self._stack.callback(lambda: process.returncode is None and process.kill())
        reading = self.alongside(read())
        await until(lambda: reading.done() or any(each["event"] == "ready" for each in events))
        assert not reading.done(), events
        address = f"{self._host}:{50051 + (service == 'receiver')}"
        client = await self._stack.enter_async_context(
            AsyncClient(address, Credentials(ca, cert, key), timeout_s=PATIENCE_S)
        )
        setattr(self, service, SimpleNamespace(client=client, process=process))

    def alongside(self, job):
        self._stack.callback((task := asyncio.create_task(job)).cancel)
        return task

    async def film(self, x):
        for number in range(10**6):
            due_s, place = time.monotonic() + 0.1, number % len(FRAMES)
            await self.sender.client.publish(
                FRAMES[place],
                stream="front",
                max_bytes=600,
                metadata=bytes([place]),
                pose=Pose(x, frame_id="map"),
            )
            await asyncio.sleep(due_s - time.monotonic())

    def watch(self):
        self.seen = []

        async def watch():
            async for each in self.receiver.client.watch():
                psnr = cv2.PSNR(FRAMES[each.metadata[0]], each.rgb)
                self.seen.append(SimpleNamespace(at_s=time.monotonic(), psnr=psnr, picture=each))

        self.alongside(watch())

    def of(self, sender, since_s=0.0):
        return [each for each in self.seen if each.picture.sender == sender and each.at_s > since_s]

    def causes(self, event):
        return sorted({each["cause"] for each in self.events if each["event"] == event})


@asynccontextmanager
async def vehicles(folder, *names):
    """`stranger` is from another authority, and `thief` has been revoked. Both trust the fleet."""
    shell((), "ip link add air type bridge mcast_snooping 0 && ip link set air up && ip link set lo up")
    hosts = [f"10.8.{number}.1" for number in range(1, len(names) + 1)]
    add_members(folder / "fleet", [*(each for each in names if each != "stranger"), "spare"], hosts, days=1)
    add_members(folder / "stranger", ["stranger"], hosts, days=1)
    with (folder / "stranger/ca.pem").open("ab") as both:
        both.write((folder / "fleet/ca.pem").read_bytes())
    if "thief" in names:
        shell((), f"cp -r {folder}/fleet {folder}/thief")
        revoke_members(folder / "fleet", ["thief"])
    async with AsyncExitStack() as stack:
        made = [
            Vehicle(stack, number, name, folder / (name if name in ("thief", "stranger") else "fleet"))
            for number, name in enumerate(names, 1)
        ]
        try:
            yield made
        except TimeoutError:
            raise AssertionError({each.name: each.events[-12:] for each in made}) from None


async def pass_a_roadside_sender(folder):
    async with vehicles(folder, "roadside", "parked", "car", "thief", "stranger") as everyone:
        roadside, parked, car, *outsiders = everyone
        for each in (roadside, car, *outsiders):
            await each.start("sender", "--deadline-ms=2000")
        for each in (parked, car, *outsiders):
            await each.start("receiver")
            each.watch()
        for each in (roadside, car):
            each.alongside(each.film(40 * (each is car)))
        for each in outsiders:
            await each.sender.client.publish(FRAMES[0])
        roadside.in_range(), parked.in_range()
        await until(lambda: len(parked.of("roadside")) > 2 * len(FRAMES))
        alone, waits_s = parked.of("roadside")[-len(FRAMES) :], []

        async def pass_by():
            came_s = car.in_range()
            await until(lambda: car.of("roadside", came_s) and parked.of("car", came_s))
            waits_s.extend(
                each[0].at_s - came_s for each in (car.of("roadside", came_s), parked.of("car", came_s))
            )
            nearby = await car.receiver.client.nearby()
            watching = await car.receiver.client.watch(sender="roadside")
            car.in_range(False)
            try:
                async for _ in watching:
                    pass
            except SenderGone as error:
                async for senders in parked.receiver.client.watch_nearby():
                    if len(senders) == 1:
                        return {"nearby": nearby, "gone": str(error)}

        passing_s = min(each.in_range() for each in outsiders)
        while len(joined := parked.of("roadside", passing_s)) < len(FRAMES):
            told = await pass_by()
            await until(lambda: len(parked.of("roadside", passing_s)) >= 10 * len(waits_s))  # a pass in 2 s
        return told | {
            "waits_s": [round(each, 2) for each in waits_s],
            "loss_db": fmean(each.psnr for each in alone)
            - fmean(each.psnr for each in joined[: len(FRAMES)]),
            "predicted": all(each.picture.predicted for each in joined),
            "senders": {each.name: {one.picture.sender for one in each.seen} for each in everyone[1:]},
            "distrusted": parked.causes("sender not trusted"),
            "refused": [each.causes("not subscribed") for each in outsiders],
        }


async def listen_without_an_uplink(folder):
    async with vehicles(folder, "roadside", "car") as (roadside, car):
        await roadside.start("sender", "--deadline-ms=2000", "--broadcast", "--max-kbps=300")
        await car.start("receiver")
        shell(car._there, "tc qdisc add dev radio2 root pfifo limit 0")
        car.watch()
        roadside.alongside(roadside.film(0))
        roadside.in_range()
        await asyncio.sleep(2)
        came_s = car.in_range()
        await until(lambda: len(car.seen) > 20)
        ca, cert, key = (str(car.folder / each) for each in ("ca.pem", "car.pem", "car.key"))
        calling = "--ca", ca, "--cert", cert, "--key", key
        printed = [
            await asyncio.to_thread(shell, car._there, " ".join([*COMMAND, *command, *calling]))
            for command in (["nearby"], ["watch", "--frames=9", f"--output={folder}/seen.rcs"])
        ]
        status = await car.receiver.client.receiver_status()
        changes = car.receiver.client.watch_nearby()
        before = await anext(changes)
        roadside.sender.process.terminate()
        while await anext(changes):
            pass
        return {
            "wait_s": car.seen[0].at_s - came_s,
            "psnr": [each.psnr for each in car.seen],
            "timing": {(each.picture.on_time, each.picture.age_unknown) for each in car.seen},
            "printed": printed,
            "transports": [each.link.transport for each in status.senders],
            "before": before,
        }


def play(call):
    name, folder = call
    return asyncio.run(globals()[name](Path(folder)))
