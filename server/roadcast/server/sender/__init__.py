"""The sender: takes frames, chooses a depth for each, encodes it once and sends it to every receiver."""

from roadcast.server.sender.service import Sender
from roadcast.server.sender.settings import Settings

__all__ = ["Sender", "Settings"]
