"""The live page. It is a client of the services, so they do nothing for it while nobody looks."""

from roadcast.live.fleet import Change, Fleet
from roadcast.live.site import live_page

__all__ = ["Change", "Fleet", "live_page"]
