"""When an announced frame is due, as both ends work it out. Times are on the sender's clock."""

from roadcast.v1 import link_pb2


def captured_ms(announcement: link_pb2.Announcement) -> float:
    return announcement.received_ms - announcement.age_ms


def is_expired(announcement: link_pb2.Announcement) -> bool:
    """Whether its deadline had passed before the sender had it."""
    return announcement.age_ms >= announcement.deadline_ms


def time_allowed_ms(announcement: link_pb2.Announcement) -> float:
    """From the sender's receipt. An expired frame is late whatever is done, so it has the usual time."""
    return announcement.deadline_ms - (0 if is_expired(announcement) else announcement.age_ms)
