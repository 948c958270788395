"""Steady times for frames whose stamps may be missing, out of order or from a clock that jumps."""

from collections import deque
from statistics import median

MAX_GAP_S = 10.0
"""A longer step is a jump of the clock, and no pause in the scene. FFmpeg draws the same line."""

_MAX_DISORDER_S = 1.0
"""Stamps that lag by less are out of order, and will catch up. By more, the clock was set back."""
_SAME_S = 1e-6
_STEPS_KEPT = 9


class Timeline:
    """Times that start at 0 and always rise. Where the stamps fail, frames follow at the usual step."""

    def __init__(self, step_s: float, max_gap_s: float = MAX_GAP_S) -> None:
        """`step_s` is the usual step until the stamps show another."""
        self._max_gap_s = max_gap_s
        self._steps_s = deque([step_s] * 3, _STEPS_KEPT)
        self._time_s: float | None = None
        self._offset_s: float | None = None

    def place(self, stamp_s: float | None) -> float:
        """The next frame's time."""
        usual_s = median(self._steps_s)
        time_s = 0.0 if self._time_s is None else self._time_s + usual_s
        if stamp_s is not None:
            if self._offset_s is None or self._time_s is None:
                self._offset_s = time_s - stamp_s
            else:
                step_s = stamp_s + self._offset_s - self._time_s
                # Jumps ahead count too, so that a time-lapse's long steps become usual.
                self._steps_s.append(step_s if step_s > _SAME_S else usual_s)
                if not -_MAX_DISORDER_S <= step_s <= max(self._max_gap_s, 2 * usual_s):
                    self._offset_s = time_s - stamp_s
                elif step_s > _SAME_S:
                    time_s = self._time_s + step_s
        self._time_s = time_s
        return time_s
