"""The live page. It is a client of the services, so they do nothing for it while nobody looks."""

from roadcast.live.controls import Controls
from roadcast.live.fleet import Fleet
from roadcast.live.site import live_page

__all__ = ["Controls", "Fleet", "live_page"]
