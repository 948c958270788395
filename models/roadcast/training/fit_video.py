"""`roadcast fit-video`: from clips to a model folder whose predicted frames are fitted to them."""

import shutil
import tempfile
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from roadcast.codec.model import POST_FILTER_FILE, RETIRED_FOLDER, VIDEO, Model
from roadcast.media.sources import frames
from roadcast.training.loop import run_stage, say
from roadcast.training.machine import Machine
from roadcast.training.origins import IMPORTANCE, own_pictures, read_origins, write_origins
from roadcast.training.post_filtering import PostFilterStage
from roadcast.training.trainable import TRAINABLE_FILE
from roadcast.training.video_variants import VIDEO_DESIGNS, write_video_variant

_CHECKPOINT = "post_filter.pt"


def check_clips(clips: Sequence[Path]) -> None:
    for clip in clips:
        if not clip.is_file():
            raise ValueError(f"{clip} is not a file")
        if len(list(islice(frames(str(clip)), 2))) < 2:
            raise ValueError(f"{clip} holds fewer than two frames")


def fit_video(
    clips: Sequence[Path], start: Path, out: Path, fit_frames: int, filter_steps: int, where: Machine
) -> None:
    """`out` becomes a copy of the model `start`. Run again, it keeps the variants and resumes the filter."""
    check_clips(clips)
    if not Model(start).layered:
        raise ValueError(f"{start} holds the paper's configuration, which has no predicted frames")
    if not (out / _CHECKPOINT).exists():
        if out.exists() and any(out.iterdir()):
            raise ValueError(f"{out} is not empty: streams that its model wrote would no longer decode")
        with tempfile.TemporaryDirectory() as scratch:
            draft = shutil.copytree(
                start, Path(scratch) / "model", ignore=shutil.ignore_patterns(_CHECKPOINT)
            )
            write_video_variants(draft, clips, fit_frames)
            shutil.copytree(draft, out, dirs_exist_ok=True)
    stage = PostFilterStage(out, clips, filter_steps)
    run_stage(stage, filter_steps, out / _CHECKPOINT, where, seed=0)
    if filter_steps:
        stage.write()
    say(f"Wrote {out}. Name it with --model.")


def write_video_variants(folder: Path, clips: Sequence[Path], fit_frames: int) -> None:
    """Those that `folder` had are retired. The post-filter is the one that it used."""
    model = Model(folder)
    origins = read_origins(folder, [IMPORTANCE, *model.variants])
    for name in VIDEO_DESIGNS:
        earlier = model.video_variant(fine=name != VIDEO)
        source, parent = earlier.folder, earlier.folder.parent
        if parent == folder:
            retired = folder / RETIRED_FOLDER / earlier.settings.model_id / name
            source = Path(shutil.move(source, retired))
        write_video_variant(folder, name, clips, fit_frames)
        origins[name] = [own_pictures(clips)]
        if name == VIDEO:
            for file in (POST_FILTER_FILE, TRAINABLE_FILE):
                shutil.copy(source / file, folder / name)
            origins[name] += read_origins(parent, [name]).get(name, [])
    write_origins(folder, origins)
