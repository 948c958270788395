"""Writes a video file, with what is known of each frame beside its stream."""

import os
import time
from pathlib import Path

from typing_extensions import Self

from roadcast.codec import read_stream, recording
from roadcast.files.claims import new_file
from roadcast.v1.pictures_pb2 import Calibration, Picture

_SYNC_EVERY_S = 2.0
"""The most that a power cut may cost."""
_MOST_CAMERAS = 1 << 16
_IN_THE_STREAM = ("data", "encoding", "width", "height", "size_bytes", "predicted")


class Recorder:
    """A calibration is stored with each still, and else only when it changes."""

    def __init__(self, path: Path, overwrite: bool = False) -> None:
        self._file = new_file(path, overwrite)
        self._writer = recording.Writer(self._file)
        self._cameras: dict[tuple[str, str], int] = {}
        self._calibrations: dict[int, Calibration] = {}
        self._last_times_s: dict[int, float] = {}
        self._synced_s = time.monotonic()

    def write(self, time_s: float, stream: bytes, info: Picture | None) -> None:
        kept = Picture()
        if info is not None:
            kept.CopyFrom(info)
        for name in _IN_THE_STREAM:
            kept.ClearField(name)  # type: ignore[arg-type]
        camera = self._cameras.setdefault((kept.sender, kept.stream), len(self._cameras))
        if camera >= _MOST_CAMERAS:
            raise ValueError(f"a recording holds at most {_MOST_CAMERAS:,} cameras")
        if kept.calibration != self._calibrations.get(camera, Calibration()):
            self._calibrations[camera] = Calibration.FromString(kept.calibration.SerializeToString())
            kept.calibration.SetInParent()  # an empty one ends the last
        elif (header := read_stream(stream, 1).header).predicted and not header.welcome:
            kept.ClearField("calibration")
        time_s = self._last_times_s[camera] = max(time_s, self._last_times_s.get(camera, 0))
        self._writer.write(time_s, stream, kept.SerializeToString(), camera)
        if time.monotonic() - self._synced_s > _SYNC_EVERY_S:
            os.fsync(self._file.fileno())
            self._synced_s = time.monotonic()

    def close(self) -> None:
        with self._file:
            self._writer.finish()
            os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
