"""The deployment's files, and the outside programs that read them."""

import json
import os
import re
import shutil
import subprocess
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp
import pytest
import yaml

from tests.services.rig import until

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
OWN_SERVICES = {"camera", "page", "receiver", "sender"}
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/roadcast.json").read_text())
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH: see deploy/install-test-tools.sh")


def output(name, *arguments):
    env = {key: value for key, value in os.environ.items() if not key.startswith(("ROADCAST_", "COMPOSE_"))}
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, cwd=ROOT, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read_yaml(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def compose_services(*overrides):
    files = [f"--file={name}" for name in ("docker-compose.yml", *overrides)]
    return json.loads(output("docker-compose", *files, "config", "--format=json"))["services"]


def on_this_machine(command, addresses):
    """A container's command, with free loopback ports to listen on and `addresses` for other containers."""
    return [addresses.get(word, re.sub(r"^0\.0\.0\.0:\d+$", "127.0.0.1:0", word)) for word in command]


async def ask_prometheus(http, query):
    async with http.get("/api/v1/query", params={"query": query}) as response:
        answer = await response.json()
    assert answer["status"] == "success", (query, answer)
    return [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]


@asynccontextmanager
async def prometheus(folder, sender, receivers):
    """Runs the shipped configuration, with these targets in place of Compose's names. Yields a way to ask."""
    config = read_yaml("prometheus/prometheus.yml")
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": receivers if job.pop("dns_sd_configs", None) else [sender]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    log = folder / "prometheus.log"
    command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with (
        log.open("w") as errors,
        subprocess.Popen([*command, "--web.listen-address=127.0.0.1:0"], cwd=folder, stderr=errors) as server,  # noqa: ASYNC220
    ):
        try:
            await until(lambda: "ready to receive" in log.read_text() or server.poll() is not None)
            address = re.search(r'"Listening on".* address=(\S+)', log.read_text())
            assert address, log.read_text()
            async with aiohttp.ClientSession(f"http://{address[1]}") as http:
                yield partial(ask_prometheus, http)
        finally:
            server.kill()
