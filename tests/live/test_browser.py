"""The page in Chromium, over real services."""

import asyncio
import re
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from aiohttp import web

pytest.importorskip("playwright")
from playwright.async_api import expect

from roadcast.client import Unavailable
from roadcast.live import Controls, Fleet, live_page
from roadcast.perception import Detector
from roadcast.radio import SCENARIOS, Link
from roadcast.service.access import Access
from roadcast.service.receiver.group import GroupSettings
from roadcast.service.sender import Datagrams, Settings
from roadcast.service.tasks import alongside
from roadcast.service.web import serving
from tests.live.browser import CHROMIUM, OTHER_SITE, chromium
from tests.perception.tiny_detector import write_tiny_detector
from tests.services.rig import PATIENCE_S, ROOMY_MS, Dazzled, picture, rig, until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]
expect.set_options(timeout=PATIENCE_S * 1000)

NAME, STREAM, LABEL = '<img src=x onerror="alert(1)">', "<b>rear</b>&", "<i>car</i>"
TOKEN = "operator-0123456789abcdef"


async def camera(sender, streams=(STREAM, "main")):
    """Red in the top right quarter, where the tiny detector will see cars."""
    rgb = np.full((192, 320, 3), 110, np.uint8)
    rgb[:96, 160:] = 255, 0, 0
    while True:
        for stream in streams:
            with suppress(Unavailable):
                await sender.client.publish(rgb, stream=stream, focus=False)
        await asyncio.sleep(0.3)


async def new_page(browser):
    page = await browser.new_page()
    page.set_default_timeout(PATIENCE_S * 1000)
    return page


async def test_a_person_signs_in_watches_and_moves_the_sliders(tmp_path):
    (tmp_path / "tokens.toml").write_text(f'"operator:x" = "{TOKEN}"')
    detector = Detector.load(write_tiny_detector(tmp_path / "tiny.onnx", names=("person", LABEL)))
    async with rig() as services, chromium() as browser:
        sender = await services.sender(Link())
        cars = [
            await services.receiver(sender, NAME, detector=detector),
            await services.receiver(sender, "b"),
        ]
        fleet = Fleet(sender.address, [car.address for car in cars])
        access = Access(tokens=tmp_path / "tokens.toml")
        async with live_page(fleet, "127.0.0.1:0", access, Controls(fleet)) as url, alongside(camera(sender)):
            page, asked, faults = await new_page(browser), [], []
            page.on("request", lambda request: asked.append(request.url))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda line: "401" in line.text or faults.append(line.text))
            await page.goto(url)

            await page.fill("#token", "x" * 9000)
            await page.press("#token", "Enter")
            await expect(page.locator("#token:invalid")).to_be_visible()
            await page.fill("#token", "x" * 8000)
            await page.press("#token", "Enter")
            await expect(page.locator("#sign-in .problem")).to_have_text("the token is not known")
            await page.fill("#token", TOKEN)
            await page.press("#token", "Enter")

            await expect(page.locator("figure h2")).to_have_text(["Camera", NAME, "b"])
            await expect(page.locator(".picture > img")).to_have_count(3)
            await expect(page.locator("#cameras option")).to_have_text([STREAM, "main"])
            await expect(page.locator(".label").first).to_have_text(re.compile(rf"^{LABEL} \d+%$"))
            await expect(page.locator("#on-time b")).to_have_text("100%")
            await expect(page.locator("figure").last).to_contain_text("25.0 dB")
            places = await page.evaluate(
                """[...document.querySelectorAll(".box")].map(({offsetLeft, offsetTop, offsetParent}) =>
                    [offsetLeft / offsetParent.offsetWidth, offsetTop / offsetParent.offsetHeight])"""
            )
            assert np.min(places, 0) == pytest.approx([0.5, 0], abs=0.06) and np.max(places, 0)[1] < 0.5
            colours = await page.evaluate(
                """const {width, height} = deadlines;
                const {data} = deadlines.getContext("2d").getImageData(0, 0, width, height);
                new Uint32Array(data.buffer).includes(0xff8fc535)"""
            )
            assert colours, "no bar in the colour of a met deadline"

            await expect(page.locator("#size span")).to_have_text(re.compile(r"[1-9]\d*% predicted"))
            await expect(page.locator("#boxes-in-time b")).to_have_text(re.compile(r"^[1-9]\d*%$"))
            await expect(page.locator("#window")).to_contain_text("last 5 s")

            await page.uncheck("#boxes input")
            await expect(page.locator(".box")).to_have_count(0)
            await expect(page.locator(".picture > img")).to_have_count(3)
            assert await page.locator(".box").count() == 0

            await expect(page.locator("#depth b")).not_to_have_text("1")
            for slider, value in (("sinr_db", -5), ("flows", 32), ("deadline_ms", 30)):
                await page.fill(f"#{slider}", str(value))
            await expect(page.locator("#depth b")).to_have_text("1")
            await expect(page.locator("#latency span")).to_have_text("deadline 30 ms")
            await expect(page.locator("#depth span")).to_have_text("planned for -5.0 dB")
            assert (await sender.client.sender_status()).settings.flows == 32

            await cars[1].stop()
            await expect(page.locator(".notice").last).to_contain_text(cars[1].address)

            await page.click("#sign-out")
            await expect(page.locator("#sign-in")).to_be_visible()
            assert await page.evaluate("sessionStorage.length") == 0
            await page.fill("#token", TOKEN)
            await page.press("#token", "Enter")
            await until(lambda: cars[0].metrics()["roadcast_receiver_watchers",])

            await page.evaluate("Object.defineProperty(document, 'hidden', {value: true}), null")
            await until(lambda: not cars[0].metrics()["roadcast_receiver_watchers",])
            assert faults == []
            assert all(each.startswith((url, "data:")) and TOKEN not in each for each in asked)


async def test_another_site_in_the_same_browser_gets_nothing():
    async def blank(request):
        return web.Response(text="<p>", content_type="text/html")

    other = web.Application()
    other.router.add_get("/", blank)
    async with rig() as services, chromium() as browser, serving(other, "127.0.0.1:0", Access()) as port:
        sender = await services.sender()
        fleet = Fleet(sender.address, [])
        async with live_page(fleet, "127.0.0.1:0", Access(insecure=True), Controls(fleet)) as url:
            page = await new_page(browser)
            await page.goto(f"http://127.0.0.1:{port}/")
            tries = await page.evaluate(
                """url => Promise.allSettled([
                    fetch(url + "news"),
                    fetch(url + "settings", {method: "POST", mode: "no-cors", body: '{"flows": 9}'}),
                ])""",
                url,
            )
            assert [each["status"] for each in tries] == ["rejected"] * 2
            assert (await sender.client.sender_status()).settings.flows == 1

            await page.set_content(f'<iframe src="{url}"></iframe>')
            assert await page.frames[1].locator("#tiles").count() == 0
            rebound = await page.goto(url.replace("127.0.0.1", OTHER_SITE) + "news")
            assert rebound.status == 403


@asynccontextmanager
async def opened(link=None, settings=None, sinr=25.0, width=1280, state="Live", **receiver):
    """A page with sliders, over a sender, a camera and the receivers a and b."""
    async with rig() as services, chromium() as browser, AsyncExitStack() as site:
        sender = await services.sender(link, settings)
        cars = [await services.receiver(sender, name, sinr, **receiver) for name in "ab"]
        fleet = Fleet(sender.address, [car.address for car in cars])
        url = await site.enter_async_context(live_page(fleet, "127.0.0.1:0", Access(), Controls(fleet)))
        page = await new_page(browser)
        await page.set_viewport_size({"width": width, "height": 800})
        await page.goto(url)
        streams = [STREAM, "main"]
        async with alongside(camera(sender, streams)):
            await expect(page.locator("#state")).to_have_text(state)
            yield SimpleNamespace(
                page=page, services=services, sender=sender, cars=cars, site=site, streams=streams
            )


async def test_an_outage_takes_the_place_of_the_figures_and_goes_with_its_cause():
    async def shows(state, cause):
        await expect(live.page.locator("#state")).to_have_text(state)
        await expect(live.page.locator("#cause")).to_have_text(re.compile(cause))
        assert not re.search("UNKNOWN|ipv4:|failed to connect", await live.page.inner_text("body"))

    async with opened() as live:
        on_time = live.page.locator("#on-time b")
        await expect(live.page.locator("#packet-loss b")).to_have_text("0%")
        await expect(live.page.locator("#rate b")).to_contain_text("bit/s")
        await live.sender.stop()
        await shows("No sender", "nothing is listening there")
        assert await on_time.inner_text() == "–"  # noqa: RUF001

        await live.services.sender(listen=live.sender.address)
        await shows("Live", "^$")
        await expect(on_time).to_have_text("100%")
        await expect(live.page.locator(".notice")).to_have_text([""] * 3)

        await live.cars[0].stop()
        await shows("Degraded", "1 of 2 receivers cannot be shown: a")
        await live.cars[1].stop()
        await shows("No receivers", "No receiver is subscribed")
        assert await on_time.inner_text() == "–"  # noqa: RUF001

        await live.site.aclose()
        await shows("Disconnected", "the demo has ended")
        await expect(on_time).to_be_hidden()


async def test_a_receiver_that_is_subscribed_elsewhere_is_not_shown_as_live():
    async with opened() as live:
        other, car = await live.services.sender(), live.cars[1].client
        await car.add_sender(other.address)
        await car.drop_sender(live.sender.address)
        await until(lambda: other.has("b"))
        await expect(live.page.locator(".notice").last).to_have_text(
            f"It is not subscribed to {live.sender.address}"
        )
        await expect(live.page.locator("#cause")).to_have_text("1 of 2 receivers cannot be shown: b.")

        namesake = await live.services.receiver(live.sender, "b")
        await expect(live.page.locator(".notice").last).to_contain_text("No picture for")
        assert await live.page.inner_text("#state") == "Degraded"

        await namesake.stop()
        await car.add_sender(live.sender.address)
        await expect(live.page.locator("#state")).to_have_text("Live")


async def test_a_dead_camera_is_named_and_a_reload_opens_a_live_one():
    async with opened() as live:
        page = live.page
        await page.select_option("#cameras select", STREAM)
        live.streams.remove(STREAM)
        await expect(page.locator("#cause")).to_have_text(
            re.compile(rf"^The camera {STREAM} has published no frame for \d+ s. Still publishing: main.$")
        )
        await page.reload()
        await expect(page.locator("#state")).to_have_text("Live")
        assert await page.input_value("#cameras select") == "main"


async def test_late_names_the_stage_that_takes_longest():
    async with opened() as live:
        live.streams.clear()

        async def stale():
            while True:
                await live.sender.client.publish(picture(), stream="old", age_ms=ROOMY_MS - 0.01)
                await asyncio.sleep(0.3)

        async with alongside(stale()):
            await live.page.select_option("#cameras select", "old")
            await expect(live.page.locator("#state")).to_have_text("Late")
            await expect(live.page.locator("#cause")).to_contain_text(
                re.compile(
                    r"is 30000 ms. The longest part is spent from the camera to the sender: 30\d{3} ms"
                )
            )


async def test_reset_after_a_restart_gives_the_new_senders_deadline():
    async with opened() as live:
        deadline = live.page.locator("#deadline_ms + output")
        await live.page.fill("#deadline_ms", "400")
        await expect(live.page.locator("#latency span")).to_have_text("deadline 400 ms")
        await live.sender.stop()
        await live.services.sender(settings=Settings(deadline_ms=20_000), listen=live.sender.address)
        await expect(deadline).to_have_text("20000 ms")
        await live.page.fill("#deadline_ms", "450")
        await expect(live.page.locator("#latency span")).to_have_text("deadline 450 ms")
        await live.page.click("#restore")
        await expect(live.page.locator("#restore")).to_be_disabled()
        assert (await live.sender.client.sender_status()).settings.deadline_ms == 20_000


async def test_a_failed_detector_is_not_shown_as_a_clear_road():
    async with opened(detector=Dazzled(), state="No boxes") as live:
        await expect(live.page.locator("#cause")).to_contain_text("OverflowError: too bright")
        await expect(live.page.locator(".notice").last).to_contain_text("The detector failed")


async def test_a_page_without_a_credential_says_so(tmp_path):
    (tmp_path / "tokens.toml").write_text(f'"operator:x" = "{TOKEN}"')
    async with rig() as services, chromium() as browser:
        sender = await services.sender(access=Access(tokens=tmp_path / "tokens.toml"))
        async with live_page(Fleet(sender.address, []), "127.0.0.1:0", Access()) as url:
            await (page := await new_page(browser)).goto(url)
            await expect(page.locator("#state")).to_have_text("Not allowed")
            await expect(page.locator("#cause")).to_contain_text("--token-file")


async def test_sliders_stand_at_what_the_scenario_draws_and_go_back_to_it():
    cruise = SCENARIOS["cruise"]
    async with opened(Link(), Settings(deadline_ms=ROOMY_MS, flows=cruise), cruise) as live:
        page = live.page
        for name in ("flows", "sinr_db"):
            await expect(page.locator(f"#{name} + output")).to_have_text(re.compile(r"^about \d+ "))
        assert int(await page.input_value("#flows")) <= 6 and int(await page.input_value("#sinr_db")) >= 15
        await expect(page.locator("#restore")).to_be_disabled()

        await page.fill("#flows", "9")
        await page.fill("#sinr_db", "4")

        async def in_force():
            sources = {(await car.client.receiver_status()).sinr_source for car in live.cars}
            return (await live.sender.client.sender_status()).settings.flows, sources

        async def is_in_force(*expected):
            return await in_force() == expected

        await until(lambda: is_in_force(9, {"constant"}))
        await page.click("#restore")
        await until(lambda: is_in_force(0, {"cruise"}))
        await expect(page.locator("#flows + output")).to_contain_text("about")


async def test_a_hung_receivers_error_stays_until_it_answers(monkeypatch):
    async with opened(Link()) as live:
        page, answering, set_sinr = live.page, asyncio.Event(), Controls._set_sinr

        async def hanging(controls, address, sinr_db):
            if address == live.cars[1].address and not answering.is_set():
                address = silent_address
            await set_sinr(controls, address, sinr_db)

        with socket.create_server(("127.0.0.1", 0)) as silent:  # it takes connections, and never answers
            silent_address = f"127.0.0.1:{silent.getsockname()[1]}"
            monkeypatch.setattr(Controls, "_set_sinr", hanging)
            await page.fill("#sinr_db", "7")
            problem = page.locator("#controls .problem")
            await expect(problem).to_have_text(re.compile("^SINR is not set for b: .* it does not answer"))
            assert (await live.cars[0].client.receiver_status()).sinr_db == 7

            await page.fill("#deadline_ms", "400")
            await expect(page.locator("#latency span")).to_have_text("deadline 400 ms")
            assert "SINR is not set for b" in await problem.inner_text()

            answering.set()
            await expect(problem).to_have_text("")
        assert (await live.cars[1].client.receiver_status()).sinr_db == 7


@pytest.mark.parametrize("width", [390, 1280])
async def test_nothing_is_cut_or_covered(width, tmp_path):
    detector = Detector.load(write_tiny_detector(tmp_path / "tiny.onnx", names=("person", "traffic light")))
    async with opened(Link(), width=width, detector=detector) as live:
        await expect(live.page.locator(".label").first).to_be_attached()
        await expect(live.page.locator("#reason")).not_to_be_empty()
        seen = await live.page.evaluate(
            """() => {
                const all = (selector, within = document) => [...within.querySelectorAll(selector)];
                const edges = (node) => {
                    const {left, top, right, bottom} = node.getBoundingClientRect();
                    return [left, top, right, bottom];
                };
                const picture = document.querySelector(".picture:has(.label)");
                const isCut = (node) =>
                    node.scrollHeight > node.clientHeight + 1 || node.scrollWidth > node.clientWidth + 1;
                return {
                    cut: all("body, #reason, #figures .card, .label").filter(isCut).map(edges),
                    picture: edges(picture),
                    labels: all(".label", picture).filter((node) => !node.style.visibility).map(edges),
                    font_sizes: all("body *").map((node) => parseFloat(getComputedStyle(node).fontSize)),
                    ids: all("[id]").map((node) => node.id),
                    slider_labels: all("#controls input").map((node) => node.labels[0]?.textContent),
                    boxes: all(".box", picture).length,
                };
            }"""
        )
    assert min(seen["font_sizes"]) >= 12
    assert len(set(seen["ids"])) == len(seen["ids"])
    assert seen["slider_labels"] == ["SINR", "Rate", "Loss", "Deadline", "Load"]
    frame, labels = np.array(seen["picture"]), np.array(seen["labels"])
    assert seen["cut"] == [] and frame[3] < 800, "a receiver's picture is on the first screen"
    assert 1 < len(labels) < seen["boxes"], "the boxes are too close for all to have a label"
    assert (labels[:, :2] >= frame[:2] - 1).all() and (labels[:, 2:] <= frame[2:] + 1).all()
    overlap = ((labels[:, None, :2] < labels[None, :, 2:]) & (labels[:, None, 2:] > labels[None, :, :2])).all(
        2
    )
    assert overlap.sum() == len(labels)


async def test_senders_nearby_come_and_go_on_a_page_that_has_no_sender_of_its_own(loopback_group):
    async with rig() as services, chromium() as browser:
        car = await services.receiver([], group=GroupSettings(loopback_group), wait=False)
        async with live_page(Fleet("127.0.0.1:1", [car.address]), "127.0.0.1:0", Access()) as url:
            page, faults = await new_page(browser), []
            page.on("pageerror", lambda error: faults.append(error))
            await page.goto(url)
            await expect(page.locator("#state")).to_have_text("0 senders near")
            van = await services.sender(name=NAME, datagrams=Datagrams(group=loopback_group))
            mast = await services.sender(
                settings=Settings(deadline_ms=ROOMY_MS, max_kbps=2000),
                name="mast",
                datagrams=Datagrams(group=loopback_group, broadcast_loss=0.05),
            )
            async with alongside(camera(van), camera(mast)):
                await expect(page.locator("#nearby .picture > img")).to_have_count(2)
                await expect(page.locator("#nearby figure h2")).to_have_text([NAME, "mast"])
                await expect(page.locator("#nearby figure").last).to_contain_text("Latencyunknown")
                await expect(page.locator("#tiles")).to_be_hidden()
                await van.stop()
                await expect(page.locator("#nearby figure h2")).to_have_text(["mast"])
                await expect(page.locator("#nearby > p")).to_contain_text(NAME)
                await expect(page.locator("#state")).to_have_text("1 sender near")
            assert not faults
