"""The sender: takes frames, chooses a depth for each, encodes it once and sends it to every receiver."""

from roadcast.service.sender.service import Sender
from roadcast.service.sender.settings import Settings

__all__ = ["Sender", "Settings"]
