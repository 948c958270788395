"""What another process's clock reads, worked out from round trips to it. It reads no clock itself."""

_DRIFT = 1e-4
"""How fast two clocks can move apart: each crystal is good to 50 parts in a million."""


class RemoteClock:
    """Cristian's method: a reading is off by half of its round trip at most, so the quickest is kept.

    Two readings that contradict each other mean that a clock has stepped, as when a machine is suspended.
    The older one is then void.
    """

    def __init__(self) -> None:
        self.offset_ms = 0.0
        """The remote clock less our own."""
        self.error_ms = 0.0
        """Half of the kept round trip, which is also the path's delay."""
        self._asked_ms: float | None = None

    @property
    def known(self) -> bool:
        return self._asked_ms is not None

    def sample(self, asked_ms: float, remote_ms: float, now_ms: float) -> None:
        """The remote clock read `remote_ms` at some time between our `asked_ms` and `now_ms`."""
        error_ms, offset_ms = (now_ms - asked_ms) / 2, remote_ms - (asked_ms + now_ms) / 2
        if self._asked_ms is not None:
            kept_error_ms = self.error_ms + _DRIFT * abs(asked_ms - self._asked_ms)
            if kept_error_ms < error_ms and abs(offset_ms - self.offset_ms) <= error_ms + kept_error_ms:
                return
        self.offset_ms, self.error_ms, self._asked_ms = offset_ms, error_ms, asked_ms
