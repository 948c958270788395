"""The receiver: subscribes to senders, decodes and detects, and serves what it sees."""

from roadcast.service.receiver.senders import Upstream
from roadcast.service.receiver.service import Receiver

__all__ = ["Receiver", "Upstream"]
