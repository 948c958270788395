"""The receiver: subscribes to a sender, decodes and detects, and serves what it sees."""

from roadcast.server.receiver.service import Receiver
from roadcast.server.receiver.subscription import Upstream

__all__ = ["Receiver", "Upstream"]
