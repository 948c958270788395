"""Holds the chance that a receipt states to what became of the frames before it."""

from roadcast.protocol.sender.deliveries import OpenFrame
from roadcast.v1 import sender_pb2

_MEMORY_FRAMES = 30
"""Three seconds of video: long enough to tell 90% from 99%, and short enough to follow a change of load."""
_PRIOR_FRAMES = 2
"""The plan's own figure starts with the weight of this many outcomes."""
_SAFE = 0.9
"""A plan errs differently on frames that it thinks safe and on those at risk, so each has its own bias."""
_SUREST = 0.999


class ChanceCalibrator:
    """A plan knows neither a busy processor's stalls nor a network's surprises, but their effect shows."""

    def __init__(self) -> None:
        self._biases = {False: 0.0, True: 0.0}
        self._frames = {False: _PRIOR_FRAMES, True: _PRIOR_FRAMES}

    def corrected(self, planned: float) -> float:
        return min(max(planned + self._biases[planned >= _SAFE], 0.0), _SUREST)

    def learn(self, frame: OpenFrame) -> None:
        results = [each.result for each in frame.outcome.deliveries if each.covered and each.cause != "left"]
        if (planned := frame.planned_chance) is None or not results:
            return
        safe = planned >= _SAFE
        self._frames[safe] = min(self._frames[safe] + 1, _MEMORY_FRAMES)
        error = results.count(sender_pb2.RESULT_ON_TIME) / len(results) - planned
        self._biases[safe] += (error - self._biases[safe]) / self._frames[safe]
