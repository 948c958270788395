"""The page's server, without a browser."""

import asyncio
import base64
import socket
from contextlib import asynccontextmanager

import aiohttp
import numpy as np
import pytest

from roadcast.client import Credentials
from roadcast.live import Controls, Fleet, feed, live_page
from roadcast.media.pictures import read_picture
from roadcast.service.access import Access
from tests.services.rig import ROOMY_MS, picture, rig, until

TOKENS = {role: f"{role}-0123456789abcdef" for role in ("monitor", "viewer", "operator")}


@asynccontextmanager
async def site(access=None, controls=True):
    async with rig() as services:
        sender = await services.sender()
        cars = [await services.receiver(sender, name) for name in ("a", "b")]
        fleet = Fleet(sender.address, [car.address for car in cars])
        async with (
            live_page(fleet, "127.0.0.1:0", access or Access(), Controls(fleet) if controls else None) as url,
            aiohttp.ClientSession(url) as http,
        ):
            yield http, sender, cars


async def news(http, **query):
    async with http.get("/news", params=query) as response:
        return await response.json()


async def status(http, path, method="GET", **more):
    async with http.request(method, path, **more) as response:
        return response.status


def watchers(cars):
    return [car.metrics()["roadcast_receiver_watchers",] for car in cars]


async def test_it_watches_only_while_somebody_looks(monkeypatch):
    async with site() as (http, _, cars):
        assert await status(http, "/") == 200
        await asyncio.sleep(0.2)
        assert watchers(cars) == [0, 0]

        async def watched():
            return await news(http) and watchers(cars) == [1, 1]

        for _ in range(2):
            await until(watched)
            monkeypatch.setattr(feed, "_LINGER_S", 0)
            await until(lambda: watchers(cars) == [0, 0])
            monkeypatch.undo()


async def test_each_stream_has_its_own_pictures_and_none_is_sent_twice():
    async with site() as (http, sender, _):
        pictures = {"front": picture(1), "rear": picture(2)}

        async def shown(stream):
            await sender.client.publish(pictures[stream], stream=stream)
            found = await news(http, stream=stream)
            tiles = [found["source"], *found["receivers"]]
            whole = len(tiles) == 3 and all("picture" in tile for tile in tiles) and found["frames"]
            return whole and found["stream"] == stream and found

        for stream, rgb in pictures.items():
            found = await until(lambda stream=stream: shown(stream))
            for tile in (found["source"], *found["receivers"]):
                seen = read_picture(base64.b64decode(tile["picture"]["jpeg"])).astype(int)
                assert min(pictures.values(), key=lambda each: np.abs(seen - each).mean()) is rgb
            assert {frame["stream"] for frame in found["frames"]} == {stream}
        assert found["streams"] == ["front", "rear"]

        async def nothing_new():
            later = await news(http, stream="rear", after=(await news(http))["sequence"])
            return not later["frames"] and "picture" not in later["source"]

        await until(nothing_new)


async def test_settings_reach_the_services_and_bad_ones_change_nothing():
    async with site() as (http, sender, cars):
        for bad in (
            '{"sinr_db": NaN}',
            '{"sinr_db": 3, "deadline_ms": 0}',
            '{"flows": 1.5}',
            '{"flows": true}',
            '{"deadline_ms": "9"}',
            '{"kbps": 300}',
            '{"policy": "fixed"}',
            f'{{"sinr_db": 3, "receiver": "{sender.address}"}}',
            "[1]",
            "{",
        ):
            headers = {"Content-Type": "application/json"}
            assert await status(http, "/settings", "POST", data=bad, headers=headers) == 400, bad
        assert await status(http, "/news?after=x") == 400
        assert (await sender.client.sender_status()).settings.deadline_ms == ROOMY_MS

        change = {"sinr_db": 7, "receiver": cars[1].address, "deadline_ms": 80, "flows": 5}
        assert await status(http, "/settings", "POST", json=change) == 204
        settings = (await sender.client.sender_status()).settings
        assert (settings.deadline_ms, settings.flows) == (80, 5)
        assert [(await car.client.receiver_status()).sinr_db for car in cars] == [25, 7]

        assert (await news(http))["controls"]["moved"] == [
            ["deadline_ms", ""],
            ["flows", ""],
            ["sinr_db", cars[1].address],
        ]
        undo = dict.fromkeys(("sinr_db", "deadline_ms", "flows"), "restore")
        assert await status(http, "/settings", "POST", json=undo) == 204
        settings = (await sender.client.sender_status()).settings
        assert (settings.deadline_ms, settings.flows) == (ROOMY_MS, 1)
        assert (await cars[1].client.receiver_status()).sinr_db == 25
        assert (await news(http))["controls"]["moved"] == []

        await cars[0].stop()
        assert await status(http, "/settings", "POST", json={"sinr_db": 9}) == 502
        assert (await cars[1].client.receiver_status()).sinr_db == 9


async def test_without_controls_there_is_no_way_to_change_settings():
    async with site(controls=False) as (http, _, _):
        assert await status(http, "/settings", "POST", json={"flows": 2}) == 404
        assert not (await news(http))["controls"]


@pytest.mark.parametrize("insecure", [False, True])
async def test_other_sites_and_rebound_names_are_refused(insecure):
    """Compose runs it with --insecure and publishes it on loopback, where rebinding would reach it."""
    async with site(Access(insecure=insecure)) as (http, _, _):
        for headers in (
            {"Host": "other.test"},
            {"Host": "127.0.0.1.other.test"},
            {"Origin": "http://other.test"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert await status(http, "/news", headers=headers) == 403, headers
            assert await status(http, "/settings", "POST", json={}, headers=headers) == 403, headers
        assert await status(http, "/settings", "POST", data='{"flows": 2}') == 415
        assert await status(http, "/", headers={"Host": "localhost:1"}) == 200
        assert await status(http, "/", headers={"Host": "192.0.2.1"}) == (200 if insecure else 403)


async def test_pictures_need_a_viewer_and_settings_an_operator(tmp_path):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text("".join(f'"{role}:x" = "{token}"\n' for role, token in TOKENS.items()))
    async with site(Access(tokens=tokens)) as (http, _, _):
        for role, expected in (
            (None, [200, 200, 401, 401]),
            ("monitor", [200, 200, 403, 403]),
            ("viewer", [200, 200, 200, 403]),
            ("operator", [200, 200, 200, 204]),
        ):
            headers = {"Authorization": f"Bearer {TOKENS[role]}"} if role else {}
            found = [await status(http, path, headers=headers) for path in ("/", "/healthz", "/news")]
            assert [*found, await status(http, "/settings", "POST", json={}, headers=headers)] == expected


@pytest.mark.parametrize(
    ("address", "fleet", "cause"),
    [
        ("0.0.0.0:0", Fleet("127.0.0.1:1", []), "open to other machines"),
        ("127.0.0.1:0", Fleet("127.0.0.1:1", [], Credentials(token="secret")), "anyone on this machine"),
        ("127.0.0.1:0", Fleet("127.0.0.1:1", ["car"]), "HOST:PORT"),
    ],
)
async def test_an_unsafe_page_does_not_start(address, fleet, cause):
    with pytest.raises(ValueError, match=cause):
        async with live_page(fleet, address, Access()):
            pass


async def test_one_name_stands_for_all_its_replicas_except_under_tls(monkeypatch):
    places = [(0, kind, 0, "", (f"127.0.0.{number}", 9)) for number in (3, 2) for kind in (1, 2)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: places)
    plain, secure = (
        Fleet("", ["cars:9"], each) for each in (Credentials(insecure=True), Credentials(tls=True))
    )
    assert await plain.find_receivers() == ["127.0.0.2:9", "127.0.0.3:9"]
    assert await secure.find_receivers() == ["cars:9"]


async def test_it_says_when_the_sender_is_away_and_picks_up_when_it_returns():
    async with site() as (http, sender, _), rig() as services:

        async def away(expected):
            found = await news(http)
            return bool(found["source"]["problem"]) == expected == (found["sender"] is None)

        await until(lambda: away(False))
        await sender.stop()
        await until(lambda: away(True))
        sender = await services.sender(listen=sender.address)
        await until(lambda: away(False))

        async def delivered():
            await sender.client.publish(picture())
            return any(len(frame["results"]) == 2 for frame in (await news(http))["frames"])

        await until(delivered)


async def test_a_receivers_tile_shows_only_this_senders_pictures():
    async with site() as (http, sender, cars), rig() as services:
        other = await services.sender(name="other")
        await cars[0].client.add_sender(other.address)
        await until(lambda: other.has("a"))
        widths = []

        async def shown():
            await sender.client.publish(picture(), stream="main")
            await other.client.publish(picture(0, 64, 48), stream="main")
            tiles = (await news(http))["receivers"]
            widths.extend(tile["picture"]["width"] for tile in tiles[:1] if "picture" in tile)
            return len(widths) > 5

        await until(shown)
        assert set(widths) == {160}
