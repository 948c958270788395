"""Fitting a model's predicted frames to clips: `roadcast fit-video`, and the same steps of `export`."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from roadcast.codec.model import POST_FILTER_FILE, VIDEO, VIDEO_FINE, Model
from roadcast.codec.profile import SHIPPED_MODEL
from roadcast.media.dataset import Dataset
from roadcast.training.clips import Clip, read_clips
from roadcast.training.comparison import DEEP_VIDEO_FRAMES, VIDEO_FRAMES, Comparison
from roadcast.training.draft import Draft, check_is_new, retire
from roadcast.training.loop import run_stage
from roadcast.training.machine import Machine
from roadcast.training.material import fingerprint
from roadcast.training.origins import Origin, own_pictures, read_origins, record_origins
from roadcast.training.post_filtering import PostFilterStage
from roadcast.training.trainable import TRAINABLE_FILE
from roadcast.training.video_variants import write_video_variant


@dataclass(frozen=True)
class VideoFit:
    clips: Sequence[Clip]
    origin: Origin
    frames: int
    filter_steps: int
    where: Machine

    def add_to(self, draft: Draft) -> None:
        """`draft` holds the stills' variants."""
        if draft.adapts:
            draft.change(_copy_shipped_variants)
        for name, use in ((VIDEO, VIDEO_FRAMES), (VIDEO_FINE, DEEP_VIDEO_FRAMES)):
            draft.offer(name, use, partial(self._write_variant, name))
        if self.filter_steps:
            draft.offer(
                "post-filter", VIDEO_FRAMES, partial(self._write_filter, draft.work / "post_filter.pt")
            )

    def _write_variant(self, name: str, folder: Path) -> None:
        """It takes over any post-filter, and with that its origins."""
        files = (folder / name / file for file in (POST_FILTER_FILE, TRAINABLE_FILE))
        post_filter = {file: file.read_bytes() for file in files if file.exists()}
        retire(folder, name)
        write_video_variant(folder, name, self.clips, self.frames)
        for file, data in post_filter.items():
            file.write_bytes(data)
        inherited = read_origins(folder, [name]).get(name, []) if post_filter else []
        record_origins(folder, name, [*inherited, self.origin])

    def _write_filter(self, checkpoint: Path, folder: Path) -> None:
        stage = PostFilterStage(folder, self.clips, self.filter_steps)
        run_stage(stage, self.filter_steps, checkpoint, self.where, seed=0)
        stage.write()
        record_origins(folder, VIDEO, [*read_origins(folder, [VIDEO]).get(VIDEO, []), self.origin])


def fit_video(
    sources: Sequence[Path],
    start: Path,
    out: Path,
    frames: int,
    filter_steps: int,
    keep_new: bool,
    where: Machine,
) -> None:
    """`out` becomes a copy of the model `start`, with each new part that is better."""
    clips, aside = read_clips(sources)
    if not (model := Model(start)).layered:
        raise ValueError(f"{start} holds the paper's configuration, which has no predicted frames")
    check_is_new(out)
    ids = [variant.settings.model_id for variant in model.variants.values()]
    inputs = ids, fingerprint(clip.path for clip in clips), frames
    draft = Draft(out, inputs, Comparison(start, Dataset((), ()), aside), adapts=True, keep_new=keep_new)
    VideoFit(clips, own_pictures(sources), frames, filter_steps, where).add_to(draft)
    draft.finish()


def _copy_shipped_variants(folder: Path) -> None:
    """A model without predicted frames of its own uses these, so they are what the new ones must beat."""
    for name, origins in read_origins(SHIPPED_MODEL, (VIDEO, VIDEO_FINE)).items():
        if not (folder / name).exists():
            (folder / name).mkdir()
            for file in (SHIPPED_MODEL / name).iterdir():
                shutil.copyfile(file, folder / name / file.name)
            record_origins(folder, name, origins)
