"""The ranges that the link accepts, each far wider than a real one needs."""

MIN_SINR_DB, MAX_SINR_DB = -100.0, 100.0
MAX_DEADLINE_MS = 600_000.0
MAX_FLOWS = 1000
MAX_RECEIVERS = 10_000
MAX_FRAME_BYTES = 4 << 20


def check_range(name: str, value: float, lowest: float, highest: float) -> None:
    """Written so that NaN fails too."""
    if not lowest <= value <= highest:
        raise ValueError(f"{name} must be from {lowest:,.10g} to {highest:,.10g}, not {value}")


def check_sinr(sinr_db: float, name: str = "sinr_db") -> None:
    check_range(name, sinr_db, MIN_SINR_DB, MAX_SINR_DB)


def check_deadline(deadline_ms: float, name: str = "deadline_ms") -> None:
    check_range(name, deadline_ms, 0.001, MAX_DEADLINE_MS)
