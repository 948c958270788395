"""The sender: takes frames, chooses a depth for each, encodes it once and sends it to every receiver."""

from roadcast.protocol.sender.settings import Settings
from roadcast.service.sender.datagrams import Datagrams
from roadcast.service.sender.service import Sender

__all__ = ["Datagrams", "Sender", "Settings"]
