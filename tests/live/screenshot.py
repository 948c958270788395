"""Remakes docs/pictures/live-page.webp from the demo's drawn road.

python -m tests.live.screenshot [DEMO OPTIONS]
"""

import asyncio
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.live.browser import chromium

TARGET = Path(__file__).parents[2] / "docs/pictures/live-page.webp"
STORY = ((1500, 35), (400, 25), (1500, 45))
"""A rate in kbit/s and the frames that it holds for, so that the charts show the depth following it."""
DEMO = ("demo", "--frames=100000", "--link=lossy", "--kbps=1500", "--fps=3", "--deadline-ms=300")
"""Slow enough for two cores to run a sender, three detecting receivers and the browser."""
FRAME = "Number(document.querySelector('figure dd')?.textContent)"


async def shoot(url):
    async with chromium() as browser:
        page = await browser.new_page(viewport={"width": 1440, "height": 852})
        await page.goto(url)
        await page.locator(".picture img").first.wait_for(timeout=120_000)
        for kbps, frames in STORY:
            await page.fill("#kbps", str(kbps))
            last = await page.evaluate(FRAME) + frames
            while not await page.evaluate(FRAME) >= last:  # noqa: ASYNC110
                await asyncio.sleep(0.5)
        await page.locator("#kbps").blur()
        return await page.screenshot(timeout=120_000)


def main():
    command = [sys.executable, "-m", "roadcast.cli", *DEMO, *sys.argv[1:]]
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
