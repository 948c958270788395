"""Remakes docs/live-page.webp from the demo's drawn road: python -m tests.live.screenshot [DEMO OPTIONS]"""

import asyncio
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.live.browser import chromium

TARGET = Path(__file__).parents[2] / "docs/live-page.webp"
STORY = ((20, 30), (6, 25), (12, 25), (18, 25))
"""A SINR and the frames that it holds for, so that the charts show the depth following it."""
FRAME = "Number(document.querySelector('figure dd')?.textContent)"


async def shoot(url):
    async with chromium() as browser:
        page = await browser.new_page(viewport={"width": 1440, "height": 836})
        await page.goto(url)
        await page.locator(".picture img").first.wait_for(timeout=120_000)
        for sinr_db, frames in STORY:
            await page.fill("#sinr_db", str(sinr_db))
            last = await page.evaluate(FRAME) + frames
            while not await page.evaluate(FRAME) >= last:  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        await page.locator("#sinr_db").blur()
        return await page.screenshot(timeout=120_000)


def main():
    command = [sys.executable, "-m", "roadcast.cli", "demo", "--frames=100000", *sys.argv[1:]]
    with tempfile.TemporaryDirectory() as empty:  # with no clip in its cache, the demo draws the road
        env = os.environ | {"ROADCAST_OFFLINE": "1", "ROADCAST_CACHE": empty}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as demo:
            try:
                url = next(line.split()[3] for line in demo.stdout if line.startswith("Live page at"))
                Image.open(io.BytesIO(asyncio.run(shoot(url)))).save(TARGET, quality=88, method=6)
            finally:
                demo.terminate()
                print(demo.communicate()[0])


if __name__ == "__main__":
    main()
