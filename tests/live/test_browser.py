"""The page in Chromium, over real services."""

import asyncio
import re

import numpy as np
import pytest
from aiohttp import web

pytest.importorskip("playwright")
from playwright.async_api import expect

from roadcast.live import Fleet, live_page
from roadcast.perception import Detector
from roadcast.service.access import Access
from roadcast.service.tasks import alongside
from roadcast.service.web import serving
from tests.live.browser import CHROMIUM, OTHER_SITE, chromium
from tests.perception.tiny_detector import write_tiny_detector
from tests.services.rig import PATIENCE_S, rig, shared_codec, until

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=PATIENCE_S * 1000)

NAME, STREAM, LABEL = '<img src=x onerror="alert(1)">', "<b>rear</b>&", "<i>car</i>"
TOKEN = "operator-0123456789abcdef"


async def camera(sender):
    """Red in the top right quarter, where the tiny detector will see cars."""
    rgb = np.full((192, 320, 3), 110, np.uint8)
    rgb[:96, 160:] = 255, 0, 0
    while True:
        for stream in (STREAM, "main"):
            await sender.client.publish(rgb, stream=stream, focus=False)
        await asyncio.sleep(0.5)


async def new_page(browser):
    page = await browser.new_page()
    page.set_default_timeout(PATIENCE_S * 1000)
    return page


async def test_a_person_signs_in_watches_and_moves_the_sliders(tmp_path):
    (tmp_path / "tokens.toml").write_text(f'"operator:x" = "{TOKEN}"')
    detector = Detector.load(write_tiny_detector(tmp_path / "tiny.onnx", names=("person", LABEL)))
    async with rig() as services, chromium() as browser:
        sender = await services.sender()
        cars = [
            await services.receiver(sender, NAME, detector=detector),
            await services.receiver(sender, "b"),
        ]
        fleet = Fleet(sender.address, [car.address for car in cars])
        access = Access(tokens=tmp_path / "tokens.toml")
        async with live_page(fleet, "127.0.0.1:0", access, fleet.apply) as url, alongside(camera(sender)):
            page, asked, faults = await new_page(browser), [], []
            page.on("request", lambda request: asked.append(request.url))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda line: "401" in line.text or faults.append(line.text))
            await page.goto(url)

            await page.fill("#token", "wrong")
            await page.press("#token", "Enter")
            await expect(page.locator("#sign-in .problem")).to_have_text("the token is not known")
            await page.fill("#token", TOKEN)
            await page.press("#token", "Enter")

            await expect(page.locator("figure h2")).to_have_text(["Camera", NAME, "b"])
            await expect(page.locator(".picture > img")).to_have_count(3)
            await expect(page.locator("#cameras option")).to_have_text([STREAM, "main"])
            await expect(page.locator(".box").first).to_contain_text(LABEL)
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

            share = r"[1-9]\d*%" if shared_codec().predicts else "0%"
            await expect(page.locator("#predicted b")).to_have_text(re.compile(f"^{share}$"))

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
        async with live_page(fleet, "127.0.0.1:0", Access(insecure=True), fleet.apply) as url:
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
