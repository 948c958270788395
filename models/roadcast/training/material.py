"""What a run learns from: pictures and videos, less those that are set aside for measuring."""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from roadcast.media.dataset import Dataset, read_dataset
from roadcast.media.pictures import list_pictures, write_picture
from roadcast.media.progress import progress
from roadcast.training.clips import Clip, find_videos, split_videos
from roadcast.training.machine import Machine

_MOST_SET_ASIDE = 256


@dataclass(frozen=True)
class Material:
    datasets: list[Dataset]
    aside: Dataset | None
    """None where there are too few pictures to spare any."""
    clips: list[Clip]
    aside_clips: list[Clip]

    @classmethod
    def read(cls, sources: Sequence[Path]) -> "Material":
        """Checks every file. The end of the first source of pictures is set aside.

        Pictures are in name order, so frames of one ride seldom fall on both sides.
        """
        datasets, videos = [], []
        for source in sources:
            found = [] if (source / "data.yaml").is_file() else find_videos(source)
            videos += found
            if not found or (source.is_dir() and list_pictures(source)):
                datasets.append(read_dataset(source, "train"))
        aside = None
        if datasets and (count := min(len(datasets[0]) // 10, _MOST_SET_ASIDE)):
            first = datasets[0]
            datasets[0], aside = (
                replace(first, paths=part) for part in (first.paths[:-count], first.paths[-count:])
            )
        return cls(datasets, aside, *split_videos(videos))

    @property
    def measured(self) -> Dataset:
        return self.aside or self.datasets[0]

    def with_clips(self, clips: list[Clip], aside_clips: list[Clip]) -> "Material":
        """Further ones. A video that it has already keeps its side."""
        known = {clip.path.resolve() for clip in (*self.clips, *self.aside_clips)}
        new, new_aside = (
            [each for each in more if each.path.resolve() not in known] for more in (clips, aside_clips)
        )
        return replace(self, clips=self.clips + new, aside_clips=self.aside_clips + new_aside)

    def fingerprints(self) -> dict[str, str]:
        pictures = (Path(path) for dataset in self.datasets for path in dataset.paths)
        return {"pictures": fingerprint(pictures), "videos": fingerprint(clip.path for clip in self.clips)}

    def with_frames(self, folder: Path, fps: float, where: Machine) -> "Material":
        """The videos' frames become the last data set. They are kept in `folder`, and written only once."""
        if not self.clips:
            return self
        places = {clip: folder / _frames_name(clip, fps) for clip in (*self.clips, *self.aside_clips)}
        own = list({place: clip for clip, place in places.items()}.items())[where.rank :: where.processes]
        for place, clip in progress(own, "Taking frames from videos", len(own)):
            if not place.exists():
                _write_frames(clip, fps, place)
        where.wait_for_all()
        learning, aside = (
            Dataset(tuple(str(path) for clip in clips for path in list_pictures(places[clip])), ())
            for clips in (self.clips, self.aside_clips)
        )
        return replace(self, datasets=[*self.datasets, learning], aside=self.aside or aside)


def fingerprint(files: Iterable[Path]) -> str:
    """By their names and sizes, so that they may move but not change."""
    entries = [ascii((path.name, path.stat().st_size)) for path in files]
    return f"{len(entries)} with hash {hashlib.sha256(''.join(entries).encode()).hexdigest()[:12]}"


def _frames_name(clip: Clip, fps: float) -> str:
    with clip.path.open("rb") as file:
        digest = hashlib.sha256(file.read(1 << 20))  # cameras give files of one name and size
    digest.update(ascii((clip.path.stat().st_size, clip.start_s, clip.end_s, fps)).encode())
    return f"{clip.path.stem[:100]}-{digest.hexdigest()[:12]}"


def _write_frames(clip: Clip, fps: float, folder: Path) -> None:
    partial = folder.with_name(folder.name + ".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    for index, rgb in enumerate(clip.pictures(fps)):
        write_picture(partial / f"{index:06}.jpg", rgb)
    partial.rename(folder)
