"""The receiver: subscribes to a sender, decodes and detects, and serves what it sees."""

from roadcast.service.receiver.service import Receiver
from roadcast.service.receiver.subscription import Upstream

__all__ = ["Receiver", "Upstream"]
