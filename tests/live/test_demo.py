import asyncio
import json
import subprocess

import aiohttp

from tests.services.rig import COMMAND, until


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
