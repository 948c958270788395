"""`roadcast encode`'s work on one input."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from roadcast.codec import Codec, read_stream, recording
from roadcast.codec.entropy.layers import deepest
from roadcast.codec.focus.importance import Focus
from roadcast.files.batch import Drafts, FileResult, put_in_place
from roadcast.media.pictures import is_picture, read_picture
from roadcast.media.reading import SourceOptions

_BLOCK_BYTES = 1 << 20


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


@dataclass(frozen=True)
class Encoding:
    reads_coded: ClassVar[bool] = False

    codec: Codec
    depth: int | None
    max_bytes: int | None
    focus: Focus
    fps: float | None
    key_interval: int
    source: SourceOptions
    overwrite: bool

    def __post_init__(self) -> None:
        deepest(self.depth, self.max_bytes)

    def __call__(self, path: Path, drafts: Drafts) -> list[FileResult]:
        output = drafts.out / f"{path.stem}.rcs"
        draft = drafts.draft(output)
        if _is_moving(path):
            outcome = self._video(path, draft, output, drafts)
        else:
            data = self.codec.encode(
                read_picture(path), self.depth, max_bytes=self.max_bytes, focus=self.focus
            )
            draft.write_bytes(data)
            outcome = FileResult(path, output, 1, read_stream(data).depth, len(data))
        with drafts.committing():
            self._spare(output, draft, finished=True)
            put_in_place(draft, output)
        return [outcome]

    def _video(self, path: Path, draft: Path, output: Path, drafts: Drafts) -> FileResult:
        from roadcast.files.recorder import Recorder
        from roadcast.media.sources import frames

        encoder = self.codec.video_encoder(self.key_interval)
        depths: list[int] = []
        faults: list[str] = []
        source = frames(str(path.absolute()), fps=self.fps, on_skip=faults.append, options=self.source)
        with Recorder(draft) as recorder, closing(source):
            for frame in drafts.until_stopped(source):
                data = encoder.encode(frame.rgb, self.depth, max_bytes=self.max_bytes, focus=self.focus)
                recorder.write(frame.time_s, data, frame.info)
                depths.append(read_stream(data).depth)
                if len(depths) == 1:  # most refusals need not wait for the last frame
                    self._spare(output, draft, finished=False)
        return FileResult(
            path, output, len(depths), min(depths), draft.stat().st_size, "; ".join(faults) or None
        )

    def _spare(self, output: Path, draft: Path, finished: bool) -> None:
        """Without --overwrite, a file gives way only to one that holds all of it: the same, or more."""
        if self.overwrite or not output.exists():
            return
        with output.open("rb") as old, draft.open("rb") as new:
            if recording.is_video_file(new.read(1)) and recording.is_video_file(old.read(1)):
                start = recording.HEADER_BYTES  # it counts the frames
            else:
                start = 0
            old.seek(start)
            new.seek(start)
            while block := old.read(_BLOCK_BYTES):
                written = new.read(len(block))
                if written != (block if finished else block[: len(written)]):
                    raise ValueError(
                        f"{output} holds another recording, or one coded with other options: "
                        "choose another folder, or --overwrite"
                    )
                if not written:
                    return


def _is_moving(path: Path) -> bool:
    if is_picture(path):
        return False
    from roadcast.media.bags import is_bag
    from roadcast.media.live import is_sdp_file
    from roadcast.media.video import is_video  # FFmpeg takes a while to load

    if is_sdp_file(str(path)):
        raise ValueError("it describes a live stream, which `roadcast publish` takes")
    return is_video(path) or is_bag(path)
