"""What the protocol refuses. docs/reference/services.md lists the same figures."""

MAX_RECEIVERS = 2000
MAX_SENDERS = 16
"""That one receiver subscribes to."""
MAX_NEIGHBOURS = 1024
"""The senders that a receiver keeps track of on its group."""
MAX_STREAMS = 16
"""Of one sender."""
MAX_NAME_CHARACTERS = 64
MAX_METADATA_BYTES = 1024
MAX_PREDICTED_PIXELS = 4 * 640 * 360
"""As coded, over one sender's predicted streams: four of 720p. Each takes about 32 MB at either end."""
CAMERAS_KEPT = 16 * MAX_STREAMS
"""A receiver keeps this many of a sender's calibrations: those with the highest ids."""
LONGEST_CATCH_UP = 3
"""A receiver that would have to decode more frames than this before it can show one is better off with a
still."""
FALL_BACK_MS = 1500.0
"""If no datagram has passed this long after subscribing, each end says that frames go on the gRPC stream."""
SILENCE_MS = 3000.0
"""Either end of a subscription gives up on the other after this long."""
FARTHEST_MS = 1e15
"""No clock reads more, and no age is greater. It keeps out infinity and NaN."""


class LimitError(Exception):
    """One more would pass a limit."""


def checked_name(field: str, name: str) -> str:
    if not 0 < len(name) <= MAX_NAME_CHARACTERS or not name.isprintable():
        raise ValueError(f"{field} must be 1 to {MAX_NAME_CHARACTERS} printable characters")
    return name
