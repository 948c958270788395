import asyncio
import math
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest

from roadcast.media.pictures import write_picture
from roadcast.perception.downloads import HIGHWAY_CLIP
from tests.deploy.tools import (
    DEPLOY,
    OWN_SERVICES,
    PANELS,
    ROOT,
    compose_services,
    on_this_machine,
    program,
    prometheus,
    read_yaml,
)
from tests.perception.tiny_detector import write_tiny_detector
from tests.services.rig import COMMAND, PATIENCE_S, Child, picture, until

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


@pytest.fixture(scope="module")
def services():
    return compose_services()


def user_of(target):
    stage = re.search(rf" AS {target}\n(.*?)(?=\nFROM |\Z)", DOCKERFILE, re.DOTALL)[1]
    return re.findall(r"^USER (\S+)", stage, re.MULTILINE)[-1]


def test_ports_stay_on_loopback_and_nothing_runs_as_root(services):
    for name, service in services.items():
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}, name
        user = service.get("user") or user_of(service["image"].removeprefix("roadcast:"))
        assert int(user.split(":")[0]) > 0, name
        assert service["cap_drop"] == ["ALL"], name
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or (volume["read_only"] and Path(volume["source"]).exists())


def test_grafana_has_no_account_to_guess_the_password_of(services):
    settings = services["grafana"]["environment"]
    assert settings["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert settings["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    assert not any("PASSWORD" in name for name in settings)


def test_receivers_can_be_scaled_and_each_is_scraped(services):
    receiver = services["receiver"]
    assert not {"ports", "container_name", "hostname"} & receiver.keys()
    assert not re.search(
        "name|seed", " ".join([*receiver["command"], *receiver["environment"]]), re.IGNORECASE
    )
    sender_job, receiver_job = read_yaml("prometheus/prometheus.yml")["scrape_configs"]
    (found,) = receiver_job["dns_sd_configs"]
    assert found["names"] == ["receiver"] and f"0.0.0.0:{found['port']}" in receiver["command"]
    (target,) = sender_job["static_configs"][0]["targets"]
    assert target.replace("sender", "0.0.0.0") in services["sender"]["command"]


@pytest.mark.parametrize(("target", "overrides"), [("cpu", []), ("gpu", ["deploy/compose.gpu.yml"])])
def test_one_image_is_built_for_all(target, overrides):
    services = compose_services(*overrides)
    assert [each["build"]["target"] for each in services.values() if "build" in each] == [target]
    assert {name for name in services if services[name]["image"] == f"roadcast:{target}"} == OWN_SERVICES


def test_the_gpu_override_reserves_a_device():
    services = compose_services("deploy/compose.gpu.yml")
    for name in ("sender", "receiver"):
        assert services[name]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert user_of("gpu") == user_of("cpu")


def test_the_image_gets_the_files_that_it_needs(services):
    admitted = re.findall(r"^!(\S+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = re.search(r"^COPY ([^-].*) /opt/roadcast/$", DOCKERFILE, re.MULTILINE)[1].split()
    assert "NOTICE" in copied and all(name in admitted and (ROOT / name).is_file() for name in copied)
    cache = re.search(r"ROADCAST_CACHE=(\S+)", DOCKERFILE)[1]
    assert services["camera"]["environment"]["ROADCAST_SOURCE"] == f"{cache}/{HIGHWAY_CLIP.name}"


def test_the_senders_datagrams_are_published_beside_its_grpc(services):
    ports = {(port["published"], port["target"], port["protocol"]) for port in services["sender"]["ports"]}
    assert ports == {("50051", 50051, "tcp"), ("50051", 50051, "udp")}


@pytest.fixture
def stack(services, tmp_path):
    """Each roadcast service's own command line and variables, as a process."""
    program("prometheus")
    write_picture(tmp_path / "road.png", picture())
    # What the image would hold, and a deadline that holds on any machine.
    local = {
        "ROADCAST_SOURCE": str(tmp_path / "road.png"),
        "ROADCAST_DETECTOR": str(write_tiny_detector(tmp_path / "tiny.onnx")),
        "ROADCAST_DEADLINE_MS": "30000",
        "ROADCAST_FPS": "2",
    }
    addresses, ready = {}, {}

    def as_process(name):
        return on_this_machine(services[name]["command"], addresses), services[name].get(
            "environment", {}
        ) | local

    with ExitStack() as running:
        children = []
        for name in ("sender", "receiver", "page"):
            command, env = as_process(name)
            children.append(running.enter_context(Child(*command, **env)))
            ready[name] = children[-1].wait_for("ready")
            if listen := ready[name].get("listen"):
                port = command.index("--listen") + 1
                inside = services[name]["command"][port]
                addresses[inside.replace("0.0.0.0", name)] = listen
                _, _, script, probed = services[name]["healthcheck"]["test"]
                assert probed == inside.replace("0.0.0.0", "127.0.0.1")
                subprocess.run([sys.executable, DEPLOY / Path(script).name, listen], check=True)
        command, env = as_process("camera")
        camera = running.enter_context(subprocess.Popen([*COMMAND, *command], env=os.environ | env))
        running.callback(camera.kill)
        yield ready
        camera.terminate()
        assert [camera.wait(PATIENCE_S), *(child.stop() for child in reversed(children))] == [0] * 4


@pytest.mark.slow
async def test_the_stack_runs_and_every_panel_has_data(stack, tmp_path):
    assert stack["sender"]["link"] == "emulated"
    async with prometheus(tmp_path, stack["sender"]["http"], [stack["receiver"]["http"]]) as ask:
        # With no drop so far, there is rightly no cause to list.
        empty = {
            target["expr"].replace("$__rate_interval", "5m").replace(") > 0", ") >= 0")
            for panel in PANELS
            for target in panel["targets"]
        }
        give_up_s = time.monotonic() + PATIENCE_S
        while empty and time.monotonic() < give_up_s:
            await asyncio.sleep(1)
            empty -= {query for query in empty if any(math.isfinite(value) for _, value in await ask(query))}
        assert not empty

        for rule in read_yaml("prometheus/alerts.yml")["groups"][0]["rules"]:
            for selector in re.findall(r"\b(?:roadcast_\w+|up\b)(?:\{.*?\})?", rule["expr"]):
                # Only a receiver with --group has this one, and tests/services/test_group.py reads it.
                if selector != "roadcast_receiver_nearby_senders":
                    assert await ask(selector), f"{rule['alert']} watches nothing"

    async with aiohttp.ClientSession(stack["page"]["url"]) as http:

        async def pictured():
            async with http.get("/news") as response:
                return any("picture" in tile for tile in (await response.json())["receivers"])

        await until(pictured)
