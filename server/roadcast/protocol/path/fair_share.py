"""How much of a path's time one sender takes when others use it too.

Each takes a fixed part of what the others leave, as TCP Vegas does. The only point at which all are content
has equal shares and leaves some time free, so that no sender hides from another.
"""

from roadcast.protocol.path.estimator import NOISE_MS, PathEstimator

_UTILISATION = 0.95
"""Of the path, for frames and feedback together. The rest drains the queue, and carries repairs."""
_CONTENDED_SHARE = 0.8
"""Of the time that other traffic leaves. Two senders then settle at 44% each, and three at 31%."""
_GAIN, _GROWTH = 0.15, 0.015
"""For each frame: the part of the way to the wanted share, and the most that it may grow. Feedback is two
frames old, and a higher gain makes three senders oscillate."""
_SQUEEZED_SHARE, _BACK_OFF = 0.3, 0.8
"""Senders that fill each other's idle time see only the ends of each other's frames. They then yield towards
the first, and afterwards stay under the second's part of the share at which it happened."""
_CEILING_ACCELERATION = 2e-5
"""That ceiling rises by this much more with each frame: by a tenth in 10 s, and wholly in 25 s."""
_NEW_PATH = 1.5
"""A change of rate by this factor voids the ceiling, since queues from before it prove nothing."""


class FairShare:
    def __init__(self) -> None:
        self.share = self._ceiling = 1.0
        self._calm_frames, self._squeezed_kbps = 1000, 0.0
        self._scheduled = False

    def airtime_ms(self, until_due_ms: float, interval_ms: float, feedback_share: float) -> float:
        """How long one frame may hold the path."""
        return self.share * _window_ms(until_due_ms, interval_ms, feedback_share)

    def update(
        self, path: PathEstimator, until_due_ms: float, interval_ms: float, feedback_share: float
    ) -> None:
        """Once for each frame."""
        # What it yielded to was the wait for a grant. A ration is each station's own.
        if (path.grants.period_ms and not self._scheduled) or path.ration.slot_ms:
            self.share = self._ceiling = 1.0
        self._scheduled = bool(path.grants.period_ms)
        window_ms = max(_window_ms(until_due_ms, interval_ms, feedback_share), 1.0)
        noise_ms = NOISE_MS + (feedback_share * interval_ms if feedback_share else 0.0)
        others = min(max(path.contention_ms - noise_ms, 0.0) / window_ms, 0.8)
        # The second term fades the yielding in, so that a trace of other traffic costs only a trace.
        wanted = max(_CONTENDED_SHARE * (1 - others), 1 - 3 * others)
        if path.squeeze_ms > noise_ms:
            if self._calm_frames > 3:
                self._ceiling = max(_BACK_OFF * self.share, _SQUEEZED_SHARE)
            wanted, self._calm_frames, self._squeezed_kbps = min(wanted, _SQUEEZED_SHARE), 0, path.rate_kbps
        self._calm_frames += 1
        self._ceiling = min(self._ceiling + _CEILING_ACCELERATION * self._calm_frames, 1.0)
        if not 1 / _NEW_PATH < self._squeezed_kbps / path.rate_kbps < _NEW_PATH:
            self._ceiling = 1.0
        self.share += min(_GAIN * (min(wanted, self._ceiling) - self.share), _GROWTH)


def _window_ms(until_due_ms: float, interval_ms: float, feedback_share: float) -> float:
    return max(min(until_due_ms, interval_ms * max(_UTILISATION - feedback_share, 0.5)), 0.0)
