import asyncio
import json
import subprocess

import aiohttp
import pytest

from roadcast.demo.scene import draw_road
from roadcast.demo.view import summary_text
from roadcast.media.pictures import write_picture
from tests.perception.tiny_detector import write_tiny_detector
from tests.services.rig import COMMAND, run, until

pytestmark = pytest.mark.slow


async def test_the_demo_serves_the_page_and_a_moved_slider_voids_its_simulation():
    arguments = ("demo", "--receivers=1", "--frames=9999", "--fps=1", "--detector=none", "--json")
    demo = await asyncio.create_subprocess_exec(
        *COMMAND, *arguments, "--deadline-ms=30000", stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        url = await anext(line.split()[3].decode() async for line in demo.stderr if b"Live page at" in line)
        async with aiohttp.ClientSession(url) as http:

            async def adjusted():
                async with http.get("/news") as response:
                    news = await response.json()
                return any(tile.get("picture", {}).get("sinr_db") == 11 for tile in news["receivers"])

            (await http.post("/settings", json={"sinr_db": 11})).raise_for_status()
            await until(adjusted)
    finally:
        demo.terminate()
        summary, _ = await demo.communicate()
    assert demo.returncode == 0
    assert json.loads(summary)["measured"] and json.loads(summary)["simulate_command"] is None


def test_the_demo_on_a_lossy_link_reports_what_was_measured_and_the_boxes_in_time(tmp_path):
    detector = write_tiny_detector(tmp_path / "tiny.onnx")
    write_picture(tmp_path / "road.png", draw_road(0))
    result = run(
        *(
            "demo",
            "--receivers=2",
            "--frames=30",
            "--kbps=2000",
            "--loss=0.2",
            "--deadline-ms=2000",
            "--depth=2",
            "--no-predict",
        ),
        *("--source", tmp_path / "road.png", "--detector", detector, "--json"),
    )
    summary = json.loads(result.stdout)
    assert (result.returncode, summary["errors"], summary["simulate_command"]) == (0, [], None)
    assert summary["settings"]["channel"]["kbps"] == 2000 and summary["settings"]["link"] == "lossy"
    assert 0.5 < summary["boxes_on_time_ratio"] <= 1
    links = [each["link"] for each in summary["receivers"].values()]
    assert {link["transport"] for link in links} == {"unicast"} and min(link["loss"] for link in links) > 0.02
    assert sum(link["frames_mended"] + link["packets_repaired"] for link in links)
    assert "mended from parity" in summary_text(summary) and "in time for" in summary_text(summary)
