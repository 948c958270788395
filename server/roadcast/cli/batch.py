"""Encoding and decoding many files at once."""

import mmap
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from roadcast.codec import Codec, read_stream, recording
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.focus.importance import Focus
from roadcast.codec.jit import telling_of_compiling
from roadcast.codec.stream import MAX_STREAM_BYTES
from roadcast.media.pictures import PICTURE_SUFFIXES, Rgb, by_stem, list_files, read_picture
from roadcast.service import tuning

_DECODED = "Decoded by roadcast"


@dataclass(frozen=True)
class Outcome:
    input: Path
    output: Path | None = None
    frames: int = 0
    depth: int = 0
    """The least of a video's frames."""
    size_bytes: int = 0
    error: str | None = None


def run_all(
    work: Callable[[Path], Outcome], inputs: list[Path], out: Path, jobs: int | None
) -> Iterator[Outcome]:
    files = [file for path in inputs for file in (_files_in(path, out) if path.is_dir() else [path])]
    paths = by_stem(files).values()
    out.mkdir(parents=True, exist_ok=True)
    tuning.keep_buffers()

    def attempt(path: Path) -> Outcome:
        try:
            return work(path)
        except (ValueError, OSError) as error:
            return Outcome(path, error=str(error) if str(path) in str(error) else f"{path}: {error}")

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with telling_of_compiling(_tell_a_person), ThreadPoolExecutor(jobs or cores) as pool:
        yield from pool.map(attempt, paths)


def _tell_a_person(text: str) -> None:
    if sys.stderr.isatty():
        print(text, file=sys.stderr)


def _files_in(folder: Path, out: Path) -> list[Path]:
    """What an earlier run wrote into a folder inside this one is not input."""
    files = list_files(folder)
    if folder.resolve() in out.resolve().parents:
        files = [file for file in files if out.resolve() not in file.resolve().parents]
    if not files:
        raise ValueError(f"{folder} holds no files")
    return files


def chosen_focus(focus: bool, boxes: list[str] | None, mask: Path | None) -> Focus:
    if (not focus) + bool(boxes) + bool(mask) > 1:
        raise ValueError("give only one of --no-focus, --box and --mask")
    if mask:
        return np.asarray(read_picture(mask).max(2) / np.float32(255))
    try:
        return (
            np.array([box.split(",") for box in boxes], np.float32).reshape(len(boxes), 4) if boxes else focus
        )
    except ValueError:
        raise ValueError("--box takes four numbers, as in 100,200,300,400") from None


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """A name to write under, which becomes `path` only if all goes well."""
    draft = path.with_name(f".draft-{os.getpid()}-{hash(path):x}{path.suffix}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class Encoding:
    codec: Codec
    out: Path
    depth: int | None
    max_bytes: int | None
    focus: Focus
    fps: float | None
    key_interval: int

    def __post_init__(self) -> None:
        deepest(self.depth, self.max_bytes)

    def __call__(self, path: Path) -> Outcome:
        output = self.out / f"{path.stem}.rcs"
        if path.suffix.lower() not in PICTURE_SUFFIXES:
            from roadcast.media.video import is_video  # FFmpeg takes a while to load

            if is_video(path):
                return self._video(path, output)
        data = self.codec.encode(read_picture(path), self.depth, max_bytes=self.max_bytes, focus=self.focus)
        with _whole(output) as draft:
            draft.write_bytes(data)
        return Outcome(path, output, 1, read_stream(data).depth, len(data))

    def _video(self, path: Path, output: Path) -> Outcome:
        from roadcast.media.sources import frames

        encoder, depths = self.codec.video_encoder(self.key_interval), []
        with _whole(output) as draft, draft.open("wb") as file:
            file.write(recording.MARK)
            for frame in frames(str(path), fps=self.fps):
                data = encoder.encode(frame.rgb, self.depth, max_bytes=self.max_bytes, focus=self.focus)
                file.write(recording.frame_record(frame.time_s, data))
                depths.append(read_stream(data).depth)
        return Outcome(path, output, len(depths), min(depths), output.stat().st_size)


@dataclass(frozen=True)
class Decoding:
    codec: Codec
    out: Path
    depth: int | None
    pictures: bool
    overwrite: bool

    def __post_init__(self) -> None:
        deepest(self.depth)

    def __call__(self, path: Path) -> Outcome:
        with path.open("rb") as file:
            data = file.read(MAX_STREAM_BYTES + 1)
        if data[:1] == recording.MARK[:1]:
            return self._video(path)
        rgb = self.codec.decode(data, self.depth)
        output = self.out / f"{path.stem}.png"
        self._write_picture(output, rgb)
        stream = read_stream(data, self.depth)
        return Outcome(path, output, 1, stream.depth, stream.layer_ends[-1])

    def _video(self, path: Path) -> Outcome:
        """The frames before any damage are written all the same."""
        from roadcast.media.video import VideoWriter

        output = self.out / (path.stem if self.pictures else f"{path.stem}.mp4")
        self._spare_originals(output)
        decoder, depths, writer = self.codec.video_decoder(), [], None
        with ExitStack() as stack:
            for time_s, data in recording.read_frames(stack.enter_context(path.open("rb"))):
                rgb = decoder.decode(data, self.depth)
                depths.append(read_stream(data, self.depth).depth)
                if self.pictures:
                    output.mkdir(exist_ok=True)
                    self._write_picture(output / f"{len(depths):06}.png", rgb)
                else:
                    writer = writer or stack.enter_context(VideoWriter(output, comment=_DECODED))
                    writer.write(rgb, time_s)
        return Outcome(path, output, len(depths), min(depths), path.stat().st_size)

    def _write_picture(self, output: Path, rgb: Rgb) -> None:
        self._spare_originals(output)
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Comment", _DECODED)
        with _whole(output) as draft:
            Image.fromarray(rgb).save(draft, pnginfo=notes, compress_level=1)

    def _spare_originals(self, output: Path) -> None:
        """A file of that name is an earlier decoding, or else very likely what the stream was made from."""
        if output.is_file() and output.stat().st_size and not self.overwrite:
            with output.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if content.find(_DECODED.encode()) < 0:
                    raise ValueError(f"{output} is not a decoded file: choose another folder, or --overwrite")
