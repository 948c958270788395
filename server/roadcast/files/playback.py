"""Decodes a video file: every frame that can be, camera by camera, with an account of the rest."""

import hashlib
import mmap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from google.protobuf.message import DecodeError
from typing_extensions import Self

from roadcast.codec import Codec, MissingReferenceError, StreamError, read_stream, recording
from roadcast.codec.stream import MAX_STREAM_BYTES
from roadcast.media.levels import Rgb
from roadcast.media.reading import DamageError, LazyFrame, SourceOptions, VideoError, name_frames
from roadcast.media.timeline import MAX_GAP_S, Timeline
from roadcast.v1.pictures_pb2 import Calibration, Picture

_LONGEST_PAUSE_S = 3600.0
"""A longer one is left out. MP4 cannot hold a frame for more than a few hours."""
_ABSURD_STEP_S = 7 * 86400.0
_USUAL_STEP_S = 0.1


@dataclass(frozen=True)
class RecordedFrame:
    number: int
    """From 1, over all cameras. Lost frames leave gaps."""
    time_s: float
    """Since the camera's first frame."""
    rgb: Rgb
    depth: int
    info: Picture


@dataclass
class RecordedCamera:
    index: int
    sender: str = ""
    stream: str = ""
    size: tuple[int, int] = (0, 0)
    """The width and height of its largest frame."""
    times_s: list[float] = field(default_factory=list)

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.sender, self.stream))) or f"camera{self.index + 1}"

    @property
    def step_s(self) -> float:
        """The usual time between its frames."""
        steps_s = [step for step in np.diff(self.times_s).tolist() if 1e-3 <= step <= MAX_GAP_S]
        return float(median(steps_s or [_USUAL_STEP_S]))


class Playback:
    def __init__(self, path: Path, codec: Codec) -> None:
        self._path, self._codec = path, codec
        with path.open("rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._reader = recording.Reader(self._data)
        self.cameras = self._survey()
        self._undecodable: list[range] = []
        self._first_cause = ""
        self._without_info: list[range] = []
        self._mistimed: list[range] = []
        if not self.cameras:
            raise StreamError("; ".join(["the video holds no frames", *self._reader.faults]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._data.close()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self._data).hexdigest()

    @property
    def note(self) -> str | None:
        unfinished = f"{self._path} was not closed by its recorder; every frame that it holds was read"
        return unfinished if self._reader.unfinished and not self.damage else None

    @property
    def damage(self) -> str | None:
        """What was wrong with the file, and with the frames that have been asked for."""
        faults = [*self._reader.faults, *filter(None, [self._first_cause])]
        for runs, template in (
            (self._reader.lost + self._undecodable, "{} lost"),
            (self._without_info, "the capture time, metadata and boxes of {} lost"),
            (self._mistimed, "the time of {} is absurd, and was replaced"),
        ):
            if runs:
                faults.append(template.format(name_frames(sorted(runs, key=lambda run: run.start))))
        return f"{self._path}: {'; '.join(faults)}" if faults else None

    def frames(
        self, camera: RecordedCamera, depth: int | None = None, max_gap_s: float = _LONGEST_PAUSE_S
    ) -> Iterator[RecordedFrame]:
        """After damage, the frames that are predicted from it are lost too, up to the next still."""
        decoder, timeline = self._codec.video_decoder(), Timeline(camera.step_s, max_gap_s)
        calibration, sane_s = Calibration(), camera.times_s[0] * (len(self.cameras) > 1)
        for record in recording.Reader(self._data):
            if record.camera != camera.index:
                continue
            this = range(record.number, record.number + 1)
            if is_sane := 0 <= record.time_s - sane_s <= _ABSURD_STEP_S:
                sane_s = record.time_s
            else:
                self._mistimed.append(this)
            time_s = timeline.place(record.time_s if is_sane else None)
            if (info := _info(record)) is None:
                self._without_info.append(this)
                info = Picture(sender=camera.sender, stream=camera.stream)
            if info.HasField("calibration"):
                calibration = Calibration.FromString(info.calibration.SerializeToString())
            info.ClearField("calibration")
            if calibration.ByteSize():
                info.calibration.CopyFrom(calibration)
            for reference in info.references:  # layers that came too late for their own pictures
                with suppress(StreamError):  # then this frame fails too
                    decoder.decode(reference)
            info.ClearField("references")
            # A receiver may have had more layers to predict from than it had time to show.
            shown_depth = min(filter(None, (depth, info.depth)), default=None)
            try:
                rgb = decoder.decode(record.stream, shown_depth)
            except StreamError as error:
                if not (
                    self._first_cause or (self._reader.lost and isinstance(error, MissingReferenceError))
                ):
                    self._first_cause = f"frame {record.number}: {error}"
                self._undecodable.append(this)
                continue
            stream = read_stream(record.stream, shown_depth)
            info.width, info.height = stream.header.width, stream.header.height
            info.size_bytes, info.predicted = stream.layer_ends[-1], stream.header.predicted
            yield RecordedFrame(record.number, time_s, rgb, stream.depth, info)

    def _survey(self) -> list[RecordedCamera]:
        cameras: dict[int, RecordedCamera] = {}
        for record in self._reader:
            camera = cameras.setdefault(record.camera, RecordedCamera(record.camera))
            camera.times_s.append(record.time_s)
            if not camera.stream and (info := _info(record)):
                camera.sender, camera.stream = info.sender, info.stream
            with suppress(StreamError):
                header = read_stream(record.stream, 1).header
                if header.width * header.height > camera.size[0] * camera.size[1]:
                    camera.size = header.width, header.height
        return list(cameras.values())


def _info(record: recording.Record) -> Picture | None:
    try:
        return None if record.info is None else Picture.FromString(record.info)
    except DecodeError:
        return None


def read_coded(codec: Codec, path: Path, options: SourceOptions) -> Iterator[LazyFrame]:
    """A still or one camera of a video file, as a source for `roadcast.media.sources.frames`."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_STREAM_BYTES + 1)
        if not recording.is_video_file(data):
            yield LazyFrame(partial(np.asarray, codec.decode(data)), 0.0, path.stem)
            return
        with Playback(path, codec) as playback:
            count = 0
            for frame in playback.frames(_chosen(playback.cameras, options.topic), max_gap_s=MAX_GAP_S):
                count += 1
                yield LazyFrame(partial(np.asarray, frame.rgb), frame.time_s, info=frame.info)
    except (ValueError, OSError) as error:
        raise VideoError(f"cannot read {path}: {error}") from None
    if playback.damage:
        raise (DamageError if count else VideoError)(playback.damage)


def _chosen(cameras: list[RecordedCamera], wanted: str | None) -> RecordedCamera:
    matching = [each for each in cameras if wanted in (None, each.name, each.sender, each.stream)]
    if len(matching) != 1:
        raise ValueError(
            f"choose one of its cameras with --topic: {', '.join(each.name for each in cameras)}"
        )
    return matching[0]
