"""The real image and Compose file, on a container engine. Only `make test-compose` collects this file.

The tests share one stack and run in order. It is a Compose project of its own, and is removed afterwards.
"""

import asyncio
import json
import os
import shlex
import subprocess

import aiohttp
import pytest
from playwright.async_api import expect

from roadcast.client import AsyncClient
from tests.deploy.tools import DASHBOARD, OWN_SERVICES, ROOT, ask_prometheus
from tests.live.browser import CHROMIUM, chromium
from tests.services.rig import PATIENCE_S, until

pytestmark = pytest.mark.timeout(1800)  # with the build
expect.set_options(timeout=PATIENCE_S * 1000)

COMPOSE = [*shlex.split(os.environ.get("COMPOSE", "docker compose")), "--project-name=roadcast-test"]


def compose(*arguments):
    env = {"ROADCAST_FPS": "2"} | os.environ  # so that two cores carry three detectors and a browser
    command = [*COMPOSE, *arguments]
    return subprocess.run(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module", autouse=True)
def services():
    assert CHROMIUM, "needs chromium on PATH"
    try:
        print(compose("up", "--build", "--detach", "--scale=receiver=3"))
        yield json.loads(compose("config", "--format=json"))["services"]
    finally:
        print(compose("logs", "--tail=30"))
        compose("down", "--volumes")


@pytest.fixture
async def page():
    async with chromium() as browser, aiohttp.ClientSession() as http:
        await until(lambda: answer(http, "http://127.0.0.1:50150/news"))
        page = await browser.new_page()
        await page.goto("http://127.0.0.1:50150/")
        yield page


async def answer(http, url):
    try:
        async with http.get(url, raise_for_status=True) as response:
            return await response.json()
    except aiohttp.ClientError:
        return None


async def shows_boxes(page, receivers):
    """Each receiver shows a picture with a box, other than the one that it showed at first."""
    tiles = page.locator("figure")
    await expect(tiles).to_have_count(1 + receivers)  # the first is the camera
    for tile in (await tiles.all())[1:]:
        await expect(image := tile.locator("img")).to_be_visible()
        await expect(tile.locator(".picture:has(.box) img")).not_to_have_attribute(
            "src", await image.get_attribute("src")
        )
        await expect(tile.locator(".notice")).to_be_empty()
    assert len(set(await tiles.locator("h2").all_inner_texts())) == 1 + receivers


async def prometheus_counts(receivers):
    """Each replica is a target of its own, and the counters of all the services are rising."""
    expected = {
        'count(up{job="roadcast-receiver"})': receivers,
        "count(sum by (instance) (irate(roadcast_receiver_detections_total[30s])) > 0)": receivers,
        "count(irate(roadcast_sender_frames_total[30s]) > 0)": 1,
        "roadcast_sender_receivers": receivers,
    }
    async with aiohttp.ClientSession("http://127.0.0.1:9090") as http:
        for query, value in expected.items():

            async def is_met():
                await asyncio.sleep(0.5)
                return [found for _, found in await ask_prometheus(http, query)] == [value]  # noqa: B023

            await until(is_met)


async def test_each_receiver_shows_pictures_with_boxes(page):
    await shows_boxes(page, 3)


async def test_prometheus_scrapes_every_replica():
    await prometheus_counts(3)


async def test_the_sdk_reaches_the_sender_from_outside():
    async with AsyncClient() as client:
        assert len((await client.sender_status()).receivers) == 3


@pytest.mark.parametrize("name", ["sender", "receiver"])
def test_a_service_is_healthy_and_compiled_nothing(services, name):
    compose("exec", "-T", name, *services[name]["healthcheck"]["test"][1:])
    # The image's cache is read-only, so the service works on a copy. Compiling would change that.
    changed = 'cd /tmp/roadcast-* && find . -type f ! -exec cmp --silent {} "$ROADCAST_CACHE"/{} ";" -print'
    assert not compose("exec", "-T", name, "sh", "-c", changed)


async def test_grafana_has_the_dashboard(services):
    if "grafana" not in services:
        pytest.skip("Grafana is left out")
    async with aiohttp.ClientSession("http://127.0.0.1:3000") as http:
        found = await until(lambda: answer(http, f"/api/dashboards/uid/{DASHBOARD['uid']}"))
    assert len(found["dashboard"]["panels"]) == len(DASHBOARD["panels"])


async def test_a_killed_sender_is_restarted_and_all_follow_it(page):
    await shows_boxes(page, 3)
    # From inside, as in a crash. After `compose kill`, the engine would rightly leave it stopped.
    kill = "import psutil; psutil.Process(1).children()[0].kill()"
    compose("exec", "--detach", "sender", "python", "-c", kill)
    await expect(page.locator("#state")).to_have_text("No sender")
    await expect(page.locator("#on-time b")).to_contain_text("%")
    await shows_boxes(page, 3)
    await prometheus_counts(3)


async def test_the_page_and_prometheus_let_go_of_a_removed_replica(page):
    await shows_boxes(page, 3)
    compose("up", "--detach", "--no-recreate", "--scale=receiver=2")
    await shows_boxes(page, 2)
    await prometheus_counts(2)


def test_every_service_stops_cleanly():
    compose("stop", f"--timeout={PATIENCE_S}")
    stopped = map(json.loads, compose("ps", "--all", "--format=json", *OWN_SERVICES).splitlines())
    ends = {(each["Service"], each["State"], each["ExitCode"]) for each in stopped}
    assert ends == {(name, "exited", 0) for name in OWN_SERVICES}
