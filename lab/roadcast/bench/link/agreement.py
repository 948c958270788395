"""Live agreement: the newest picture at each deadline, against the detector's boxes on the original."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from roadcast.bench.link.agents import for_detector
from roadcast.evaluation.cache import Cache
from roadcast.evaluation.judge import FrameMatches, Judge, RankedMatches
from roadcast.media.pictures import Rgb
from roadcast.perception import Detector

_NOTHING = b""


def digest(pixels: Rgb) -> str:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()


class Scorer:
    """Detections are held as bytes, which can be cached and compared."""

    def __init__(self, detector: Path, originals: Sequence[Rgb], results: Cache) -> None:
        self._judge, self._results = Judge(Detector.load(detector)), results
        self.key = self._judge.key or str(detector)
        small = list(map(for_detector, originals))
        height, width = small[0].shape[:2]
        self._truths = [self._judge.ground_truth(_rows(self.detect(rgb)), width, height) for rgb in small]
        self._match = cache(self._match_once)

    def detect(self, picture: Rgb) -> bytes:
        """On a picture that `for_detector` made."""
        return self._results.get(
            f"{self.key} {digest(picture)}", lambda: self._judge.detect(picture).tobytes()
        )

    def agreement(self, held: Mapping[tuple[int, bytes | None], int]) -> float | None:
        """From counts of an original's index with the finds in the picture held. None with no vehicle."""
        matches = [self._match(index, found or _NOTHING) for index, found in held]
        ranked = RankedMatches(matches, np.arange(len(matches)))
        score = float(self._judge.ap50(ranked, "vehicle", np.array([list(held.values())], np.int32))[0])
        return None if np.isnan(score) else score

    def _match_once(self, index: int, found: bytes) -> FrameMatches:
        return self._judge.match(_rows(found), self._truths[index])


def _rows(found: bytes) -> np.typing.NDArray[np.float32]:
    return np.frombuffer(found, np.float32).reshape(-1, 6)
