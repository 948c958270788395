"""Which of a bag's topics are a camera's pictures and its calibration."""

from roadcast.media.bags.message_types import CALIBRATION_KINDS, ENCODINGS, PICTURE_KINDS
from roadcast.media.bags.records import Channel

_MOST_TOPICS_NAMED = 20
"""A vehicle's bag may have hundreds."""


def camera_topic(channels: dict[str, Channel], wanted: str | None) -> str:
    """Raises `ValueError`, which names what the bag holds instead."""
    cameras = _readable(channels, PICTURE_KINDS)
    if wanted is not None:
        named = [topic for topic in channels if topic.strip("/") == wanted.strip("/")]
        chosen = [topic for topic in named if topic in cameras]
    else:  # image_transport repeats a camera's topic as TOPIC/compressed and so on
        named, chosen = [], [topic for topic in cameras if topic.rpartition("/")[0] not in cameras]
    if len(chosen) > 1:
        raise ValueError(f"choose one of its cameras with --topic: {', '.join(cameras)}")
    if chosen:
        return chosen[0]
    if cameras:
        held = "".join(f"; it holds {_described(channels[topic])}" for topic in named)
        raise ValueError(f"it has no pictures on {wanted}, only on {', '.join(cameras)}{held}")
    if not channels:
        raise ValueError("it holds no messages")
    others = sorted(
        channels.values(), key=lambda each: (each.topic not in named, not _suggests_pictures(each))
    )
    listed = ", ".join(map(_described, others[:_MOST_TOPICS_NAMED]))
    more = f" and {len(others) - _MOST_TOPICS_NAMED} more" * (len(others) > _MOST_TOPICS_NAMED)
    raise ValueError(
        f"it has no topic of pictures, only {listed}{more}. The types read are {', '.join(PICTURE_KINDS)}, "
        f"in {', '.join(ENCODINGS)}"
    )


def calibration_topic(channels: dict[str, Channel], camera: str) -> str | None:
    """The one in the nearest namespace around the camera's topic. The RealSense SDK adds `info/` to that."""
    namespace, topics = camera, _readable(channels, CALIBRATION_KINDS)
    while namespace:
        namespace = namespace.rpartition("/")[0]
        found = [topic for topic in topics if topic.rpartition("/")[0] in (namespace, f"{namespace}/info")]
        if len(found) > 1:
            return next((topic for topic in found if topic.rpartition("/")[2] == "camera_info"), None)
        if found:
            return found[0]
    return None


def _readable(channels: dict[str, Channel], kinds: tuple[str, ...]) -> list[str]:
    return sorted(
        topic for topic, each in channels.items() if each.kind in kinds and each.encoding in ENCODINGS
    )


def _suggests_pictures(channel: Channel) -> bool:
    return any(word in (channel.topic + channel.type_name).lower() for word in ("image", "video", "cam"))


def _described(channel: Channel) -> str:
    return f"{channel.topic} ({channel.type_name} in {channel.encoding or 'no named encoding'})"
