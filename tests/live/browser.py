"""Chromium from PATH, kept off the network."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OTHER_SITE = "other.test"
"""The browser takes this name for loopback, as after DNS rebinding. No other name resolves."""


@asynccontextmanager
async def chromium():
    rules = f"MAP {OTHER_SITE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    arguments = [f"--host-resolver-rules={rules}", "--no-proxy-server", "--disable-gpu", "--disable-quic"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=arguments, timeout=400_000)
        try:
            yield browser
        finally:
            await browser.close()
