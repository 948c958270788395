"""Where a predicted frame's road users are. The network runs on every other frame; between, its map moves."""

from typing import NamedTuple

import cv2
import numpy as np

from roadcast.codec.entropy.codeword_search import Floats
from roadcast.codec.focus.importance import RoadUsers
from roadcast.codec.frame import PreparedFrame
from roadcast.codec.inter.persistence import read_from
from roadcast.codec.picture import Rgb
from roadcast.codec.workers import ALONE


class Track(NamedTuple):
    road_users: RoadUsers
    is_moved: bool
    """False if the network found them in this very frame."""


class LatestTracks:
    """Only the last picture's track is offered, so the network never rests on two pictures in a row."""

    def __init__(self) -> None:
        self._picture: Rgb = np.zeros(0, np.uint8)
        self._tracks: dict[int, Track] = {}
        self._before: dict[int, Track] = {}

    def of(self, reference: int, frame: PreparedFrame) -> Track | None:
        """A picture that is coded again, at another depth, gets what it got the first time."""
        if reference in self._before and np.array_equal(frame.halved, self._picture):
            return self._before[reference]
        return self._tracks.get(reference)

    def add(self, name: int, frame: PreparedFrame, track: Track) -> None:
        """Frames are named by their first checksum, which every depth shares."""
        if not np.array_equal(frame.halved, self._picture):
            self._before = self._tracks
        self._picture, self._tracks = frame.halved, {name: track} if frame.given is None else {}


class Tracker:
    """For one frame. Its work begins at once, if the codec has a thread to spare."""

    def __init__(self, frame: PreparedFrame, earlier: Track | None = None) -> None:
        """`earlier` is the reference's."""
        self._frame, self._earlier = frame, earlier if frame.given is None else None
        self._find_contrast = frame.model.workers.start(frame.find_contrast)
        self._to_move = self._earlier.road_users if self._earlier and not self._earlier.is_moved else None
        workers = ALONE if self._to_move else frame.model.workers
        self._find_road_users = workers.start(lambda: frame.road_users)

    def expected_road_users(self) -> RoadUsers:
        """For the motion search, which need not wait for the network if the reference has a track."""
        self._find_contrast()
        return self._earlier.road_users if self._earlier else self._find_road_users()

    def track(self, shifts: Floats) -> Track:
        """`shifts` says, in cells across and down, where each cell's content came from."""
        if self._to_move:
            shifts = np.asarray(cv2.resize(shifts, self._to_move.road.shape[::-1]), np.float32)
            return Track(RoadUsers(*(read_from(grid, shifts) for grid in self._to_move)), is_moved=True)
        return Track(self._find_road_users(), is_moved=False)
