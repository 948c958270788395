"""`roadcast decode`'s work on one input."""

import hashlib
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from heapq import merge
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from roadcast.codec import Codec, read_stream, recording
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.stream import MAX_STREAM_BYTES
from roadcast.files.batch import Drafts, FileResult, put_in_place
from roadcast.media.pictures import Rgb, png_bytes, safe_name

if TYPE_CHECKING:
    from roadcast.files.playback import Playback, RecordedCamera, RecordedFrame

_FRAME_NAME = re.compile(r"\d{6,}\.png")
_PNG_WRITERS = 3
"""Writing a PNG takes about three times as long as decoding its frame."""
_DIGEST_DIGITS = 16
_MARK_WITHIN_BYTES = 1 << 16
"""Of a file's start or end: PNG and MCAP have the mark first, and MP4 has it last."""


@dataclass(frozen=True)
class Decoding:
    """Each output carries a mark that names its source by a digest.

    Without `overwrite`, only a file with the same mark is replaced, since only that can be made again.
    """

    reads_coded: ClassVar[bool] = True

    codec: Codec
    depth: int | None
    video_as: Literal["mp4", "pictures", "mcap"]
    overwrite: bool

    def __post_init__(self) -> None:
        deepest(self.depth)

    def __call__(self, path: Path, drafts: Drafts) -> list[FileResult]:
        with path.open("rb") as file:
            data = file.read(MAX_STREAM_BYTES + 1)
        if recording.is_video_file(data):
            return self._video(path, drafts)
        rgb, mark = self.codec.decode(data, self.depth), _mark(hashlib.sha256(data).hexdigest())
        output = drafts.out / f"{path.stem}.png"
        draft = drafts.draft(output)
        _write_png(draft, rgb, mark)
        self._commit(drafts, draft, output, mark)
        stream = read_stream(data, self.depth)
        return [FileResult(path, output, 1, stream.depth, stream.layer_ends[-1])]

    def _video(self, path: Path, drafts: Drafts) -> list[FileResult]:
        from roadcast.files.playback import Playback  # pictures need neither protobuf nor FFmpeg

        outcomes, size_bytes = [], path.stat().st_size
        with Playback(path, self.codec) as playback:
            mark = _mark(playback.digest)
            for name, frames, write in self._outputs(playback, path.stem, mark):
                output = drafts.out / name
                self._spare(output, mark)
                draft = drafts.draft(output)
                depths: list[int] = []
                write(draft, _noting_depths(drafts.until_stopped(frames), depths))
                if depths:
                    self._commit(drafts, draft, output, mark)
                    outcomes.append(FileResult(path, output, len(depths), min(depths), size_bytes))
        last = outcomes.pop() if outcomes else FileResult(path)
        return [*outcomes, replace(last, error=playback.damage, note=playback.note)]

    def _outputs(
        self, playback: "Playback", stem: str, mark: str
    ) -> Iterator[tuple[str, Iterable["RecordedFrame"], Callable[[Path, Iterable["RecordedFrame"]], None]]]:
        """Each output's name, its frames, and what writes them."""
        cameras = playback.cameras
        if self.video_as == "mcap":
            from roadcast.files.foxglove import write_mcap

            frames = merge(
                *(playback.frames(each, self.depth) for each in cameras), key=lambda each: each.number
            )
            yield f"{stem}.mcap", frames, partial(write_mcap, mark=mark)
            return
        names = [safe_name(camera.name) for camera in cameras]
        if len({name.casefold() for name in names}) < len(names):
            names = [f"{name}-{camera.index + 1}" for name, camera in zip(names, cameras, strict=True)]
        for camera, camera_name in zip(cameras, names, strict=True):
            name = f"{stem}-{camera_name}" if len(cameras) > 1 else stem
            if self.video_as == "pictures":
                yield name, playback.frames(camera, self.depth), partial(_write_pictures, mark=mark)
            else:
                yield (
                    f"{name}.mp4",
                    playback.frames(camera, self.depth),
                    partial(_write_mp4, camera, mark=mark),
                )

    def _commit(self, drafts: Drafts, draft: Path, output: Path, mark: str) -> None:
        with drafts.committing():
            self._spare(output, mark)
            if not (draft.is_dir() and output.is_dir()):
                put_in_place(draft, output)
                return
            # The folder may hold other things of the user's, so only its frames are exchanged.
            stale = {frame.name for frame in _frames_in(output)}
            for frame in list(draft.iterdir()):
                frame.replace(output / frame.name)
                stale.discard(frame.name)
            for name in stale:
                (output / name).unlink()

    def _spare(self, output: Path, mark: str) -> None:
        files = _frames_in(output) if output.is_dir() else [output] if output.exists() else []
        if not self.overwrite and not all(_is_marked_or_empty(file, mark) for file in files):
            raise ValueError(
                f"{output} was not decoded from this file: choose another folder, or --overwrite"
            )


def _mark(digest: str) -> str:
    return f"Decoded by roadcast from {digest[:_DIGEST_DIGITS]}"


def _is_marked_or_empty(path: Path, mark: str) -> bool:
    with path.open("rb") as file:
        ends = file.read(_MARK_WITHIN_BYTES)
        file.seek(max(path.stat().st_size - _MARK_WITHIN_BYTES, 0))
        return not ends or mark.encode() in ends + file.read()


def _frames_in(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if _FRAME_NAME.fullmatch(path.name)]


def _noting_depths(frames: Iterable["RecordedFrame"], depths: list[int]) -> Iterator["RecordedFrame"]:
    for frame in frames:
        depths.append(frame.depth)
        yield frame


def _write_png(path: Path, rgb: Rgb, mark: str) -> None:
    path.write_bytes(png_bytes(rgb, mark))


def _write_pictures(folder: Path, frames: Iterable["RecordedFrame"], mark: str) -> None:
    folder.mkdir()
    writing: deque[Future[None]] = deque()
    with ThreadPoolExecutor(_PNG_WRITERS) as pool:
        for frame in frames:
            writing.append(pool.submit(_write_png, folder / f"{frame.number:06}.png", frame.rgb, mark))
            if len(writing) > _PNG_WRITERS:
                writing.popleft().result()
    for each in writing:
        each.result()


def _write_mp4(camera: "RecordedCamera", path: Path, frames: Iterable["RecordedFrame"], mark: str) -> None:
    from roadcast.media.video import VideoWriter

    with VideoWriter(path, 1 / camera.step_s, mark, camera.size) as writer:
        for frame in frames:
            writer.write(frame.rgb, frame.time_s)
