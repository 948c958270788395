"""Where `roadcast watch -o` puts the pictures."""

import base64
import json
import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, Literal

from roadcast.client import Picture
from roadcast.files.claims import check_free, new_file
from roadcast.files.recorder import Recorder
from roadcast.media.pictures import png_bytes, safe_name

_log = logging.getLogger(__name__)


class Output:
    """As it is, it keeps nothing."""

    encoding: Literal["none", "raw", "coded"] = "none"
    """What to ask the receiver for."""
    keeps_boxes = True

    def write(self, picture: Picture) -> None:
        pass

    def close(self) -> None:
        pass


def open_output(target: str | None, overwrite: bool) -> Output:
    """By the look of `target`: a recording, a video, a pipe, a URL, or else a folder.

    An old file is refused at once, and even with `overwrite` it stays until there is a picture.
    """
    if target is None:
        return Output()
    from roadcast.media.bags import is_bag
    from roadcast.media.video import is_video  # FFmpeg takes a while to load

    path = Path(target)
    if target == "-" or "://" in target or path.is_fifo():
        return _Video(target, None, overwrite)
    if path.is_dir() or not (path.suffix.lower() == ".rcs" or is_video(path) or is_bag(path)):
        return _Folder(path, overwrite)
    if is_bag(path):
        raise ValueError("record to a .rcs file, and export that with `roadcast decode --mcap`")
    check_free(path, overwrite)
    output = _Video(target, path, overwrite) if is_video(path) else _Recording(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    return output


def picture_json(picture: Picture) -> str:
    """Everything but the pixels, with metadata in base64. `detections` is null if the detector failed."""

    def plain(value: Any) -> object:
        return base64.b64encode(value).decode() if isinstance(value, bytes) else asdict(value)

    names = (each.name for each in fields(picture) if each.name not in ("data", "encoding", "message"))
    values = {name: getattr(picture, name) for name in names}
    values["detections"] = None if picture.detector_error else picture.detections
    return json.dumps(values, default=plain)


def _captured_s(picture: Picture) -> float:
    """On this machine's clock, whatever the clocks of the senders say."""
    return time.perf_counter() - picture.age_ms / 1000


class _Folder(Output):
    encoding = "raw"

    def __init__(self, folder: Path, overwrite: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._overwrite = folder, overwrite

    def write(self, picture: Picture) -> None:
        stem = f"{safe_name(picture.stream)}-{picture.session:014x}-{picture.frame:06d}"
        with new_file(self._folder / f"{stem}.png", self._overwrite) as file:
            file.write(png_bytes(picture.rgb))
            (self._folder / f"{stem}.json").write_text(picture_json(picture) + "\n")


class _Recording(Output):
    encoding = "coded"

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path, self._overwrite = path, overwrite
        self._recorder: Recorder | None = None
        self._start_s = 0.0

    def write(self, picture: Picture) -> None:
        captured_s = _captured_s(picture)
        if self._recorder is None:
            self._recorder, self._start_s = Recorder(self._path, self._overwrite), captured_s
        self._recorder.write(captured_s - self._start_s, bytes(picture.data), picture.message)

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()


class _Video(Output):
    """A video shows one camera: the first that is seen."""

    encoding = "raw"
    keeps_boxes = False

    def __init__(self, target: str, path: Path | None, overwrite: bool) -> None:
        """`path` is None for a pipe or a URL."""
        from roadcast.media.live_output import LiveOutput

        self._output, self._path, self._overwrite = LiveOutput(target), path, overwrite
        self._claim = ExitStack()
        self._cameras: list[tuple[str, str]] = []

    def write(self, picture: Picture) -> None:
        captured_s, camera = _captured_s(picture), (picture.sender, picture.stream)
        if camera not in self._cameras:
            if self._cameras:
                _log.warning(
                    "leaving out %r from %r: choose a camera with --stream and --from", *camera[::-1]
                )
            elif self._path:
                self._claim.enter_context(new_file(self._path, self._overwrite))
            self._cameras.append(camera)
        if camera == self._cameras[0]:
            self._output.write(picture.rgb, captured_s)

    def close(self) -> None:
        with self._claim:
            self._output.close()
