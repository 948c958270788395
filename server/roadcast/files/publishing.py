"""`roadcast publish`'s work: a source's frames to a sender, at the source's own pace."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from roadcast.client import Calibration, Client, OverLimit, Pose, Receipt, Unavailable
from roadcast.client.connection import MAX_FRAME_PIXELS
from roadcast.media.bags import is_bag
from roadcast.media.live import is_live
from roadcast.media.pictures import is_picture
from roadcast.media.pipes import is_pipe
from roadcast.media.reading import LazyFrame, SourceOptions
from roadcast.media.sources import Frame, frames

if TYPE_CHECKING:
    from roadcast.codec import Codec


class Publisher:
    def __init__(
        self,
        source: str,
        options: SourceOptions,
        fps: float,
        loop: bool,
        model: Path | None,
        warn: Callable[[str], None],
    ) -> None:
        """`model` decodes .rcs files."""
        self.skipped: list[str] = []
        """The causes for which frames were passed over, each once."""
        self.failed = False
        """Whether any of those were the source's fault, or lost a frame that will not come again."""
        self._source, self._options, self._fps, self._loop = source, options, fps, loop
        self._model, self._warn = model, warn
        self._is_live = is_live(source) or is_pipe(source)
        path = Path(source)
        self._is_folder = not self._is_live and path.is_dir() and not is_bag(path)
        self._is_moving = self._is_live or not (self._is_folder or is_picture(path))

    def publish(
        self, client: Client, settings: Mapping[str, Any]
    ) -> Generator[tuple[str, Receipt], None, None]:
        """Each frame's name and receipt. `settings` are for `Client.publish`; None leaves one out."""
        given = {name: value for name, value in settings.items() if value is not None}
        endless, away = self._loop or self._is_live, False
        with closing(self._frames()) as source:
            for frame in source:
                try:
                    receipt = client.publish(
                        frame.rgb, **{"predict": self._is_moving, **_carried(frame), **given}
                    )
                except OverLimit as error:
                    too_large = frame.rgb.size > 3 * MAX_FRAME_PIXELS
                    if too_large and not self._is_folder:
                        raise
                    if endless and not too_large:  # the sender is busy, and another frame is on its way
                        self._skip(str(error), failed=False)
                    elif self._is_folder or self._is_moving:
                        self._skip(f"{frame.name}: {error}")
                    else:
                        raise
                except Unavailable as error:
                    if not endless:
                        raise
                    if not away:
                        self._warn(f"waiting: {error}")
                    away = True
                else:
                    away = False
                    yield frame.name, receipt

    def _skip(self, cause: str, failed: bool = True) -> None:
        self.failed |= failed
        if cause not in self.skipped:
            self.skipped.append(cause)
            self._warn(f"skipped: {cause}")

    def _frames(self) -> Generator[Frame, None, None]:
        """Video skips ahead when the sender is slow, as a camera would. Every picture of a folder is sent."""
        played = frames(
            self._source,
            fps=self._fps,
            paced=self._is_moving,
            loop=self._loop,
            on_skip=self._skip,
            options=self._options,
            readers={".rcs": self._read_coded},
        )
        due_s, last_s = time.perf_counter(), 0.0
        with closing(played):
            for frame in played:
                if not self._is_moving:
                    due_s, last_s = max(due_s + frame.time_s - last_s, time.perf_counter()), frame.time_s
                    time.sleep(max(due_s - time.perf_counter(), 0))
                yield frame

    def _read_coded(self, path: Path, options: SourceOptions) -> Iterator[LazyFrame]:
        from roadcast.files.playback import read_coded

        return read_coded(_decoder(self._model), path, options)


@cache
def _decoder(model: Path | None) -> "Codec":
    """Only recordings need it. It is warmed up before their clock starts."""
    from roadcast.codec import Codec

    codec = Codec.load(model)
    codec.warm_up_decoding()
    return codec


def _carried(frame: Frame) -> dict[str, Any]:
    """A replayed frame keeps its stamp, while its deadline runs from the moment at which it is played."""
    age_s = 0.0 if frame.captured_s is None else max(time.perf_counter() - frame.captured_s, 0)
    carried: dict[str, Any] = {"captured_at_ns": time.time_ns() - round(age_s * 1e9), "age_ms": age_s * 1000}
    if (info := frame.info) is not None:
        carried["metadata"] = info.metadata
        if info.HasField("captured_at_ns"):
            carried["captured_at_ns"] = info.captured_at_ns
        if info.HasField("pose"):
            carried["pose"] = Pose.of(info.pose)
        if info.HasField("calibration"):
            carried["calibration"] = Calibration.of(info.calibration)
    return carried
