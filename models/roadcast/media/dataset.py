"""A YOLO data set or a plain folder of pictures, checked before any long work starts."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from os.path import expanduser
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from roadcast.media.labels import Labels, plain_name, read_labels
from roadcast.media.pictures import check_picture, is_picture, list_pictures
from roadcast.media.progress import progress

_SPLIT_SPELLINGS = {"val": ("val", "valid", "validation")}
_PICTURES_FOLDER = re.compile(r"(.*)/(?:images|JPEGImages)/(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    path: Path
    labels: Labels | None
    """None for an unlabelled picture, which may well hold objects; an empty picture has no rows."""


@dataclass(frozen=True)
class Dataset:
    """Holds only paths: labels are read when a sample is asked for."""

    paths: tuple[str, ...]
    class_names: tuple[str, ...]
    """Empty when the pictures are unlabelled."""
    keypoint_values: int = 0
    """In a pose data set, the numbers that follow the box in each row of a label file."""
    label_folder: Path | None = None
    """Holds label files that are named by their picture's hash. Without it, YOLO's rule places them."""

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        path = Path(self.paths[index])
        if not self.class_names:
            return Sample(path, None)
        return Sample(path, read_labels(self.label_path(path), len(self.class_names), self.keypoint_values))

    def label_path(self, picture: Path) -> Path:
        if self.label_folder is None:
            return _label_path(picture)
        return self.label_folder / f"{hashlib.sha256(picture.read_bytes()).hexdigest()[:24]}.txt"

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))


def read_dataset(source: Path, split: str = "val", *, limit: int | None = None) -> Dataset:
    """`source` is a data.yaml, its folder, a folder of pictures, or one picture.

    `limit` keeps that many pictures, evenly spread. Every picture and label file kept is checked.
    """
    if limit is not None and limit < 1:
        raise ValueError(f"the limit must be at least 1, not {limit}")
    if (source / "data.yaml").is_file():
        source /= "data.yaml"
    if not source.exists():
        raise ValueError(f"{source} does not exist")
    if source.is_dir():
        paths = list_pictures(source)
    elif source.suffix.lower() in (".yaml", ".yml"):
        return _checked(_read_yolo(source, split), limit)
    elif is_picture(source):
        paths = [source]
    else:
        raise ValueError(f"{source} is no data.yaml, folder or picture")
    if not paths:
        raise ValueError(f"{source} holds no pictures")
    return _checked(Dataset(tuple(map(str, paths)), ()), limit)


def _checked(dataset: Dataset, limit: int | None) -> Dataset:
    if limit and limit < len(dataset):
        kept = (dataset.paths[index * len(dataset) // limit] for index in range(limit))
        dataset = replace(dataset, paths=tuple(kept))
    for sample in progress(dataset, "Checking pictures", len(dataset)):
        check_picture(sample.path)
    return dataset


def _read_yolo(file: Path, split: str) -> Dataset:
    try:
        spec = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    keys = _SPLIT_SPELLINGS.get(split, (split,))
    entries = next(filter(None, map(spec.get, keys)), None) if isinstance(spec, dict) else None
    if not entries:
        raise ValueError(f"{file} has no '{split}:' entry naming its pictures")
    names = _class_names(file, spec.get("names"))
    paths = [
        path
        for entry in (entries if isinstance(entries, list) else [entries])
        for path in _entry_pictures(file, _portable(spec.get("path") or ""), _portable(entry))
    ]
    if not paths:
        raise ValueError(f"{file}: '{split}' holds no pictures")
    missing = [path for path in paths if not _label_path(path).is_file()]
    if len(missing) == len(paths):
        raise ValueError(
            f"{file}: '{split}' has no labels; the first should be {_label_path(paths[0])}. "
            "To use the pictures unlabelled, name their folder instead"
        )
    if missing:
        raise ValueError(
            f"{_label_path(missing[0])} is missing ({len(missing)} of {len(paths)} label files are); "
            "a picture without objects needs an empty one"
        )
    return Dataset(tuple(map(str, paths)), names, _keypoint_values(file, spec.get("kpt_shape")))


def _class_names(file: Path, names: Any) -> tuple[str, ...]:
    if isinstance(names, dict):
        by_id = {str(key): name for key, name in names.items()}
        names = [by_id.get(str(index)) for index in range(len(by_id))]
    if not isinstance(names, list) or not names or None in names:
        raise ValueError(f"{file} needs 'names:', a list of classes or a mapping that counts from 0")
    return tuple(plain_name(str(name)) for name in names)


def _keypoint_values(file: Path, shape: object) -> int:
    match shape:
        case None:
            return 0
        case [int(points), 2 | 3 as values_each]:
            return points * values_each
    raise ValueError(f"{file}: 'kpt_shape:' must be the number of keypoints and 2 or 3, as in [17, 3]")


def _entry_pictures(file: Path, root: PurePosixPath, entry: PurePosixPath) -> list[Path]:
    """The pictures of a folder, or of a text file that lists them."""
    folder = file.absolute().parent
    place = _locate([root / entry, entry], [folder])
    if place is None:
        raise ValueError(f"{file} names {folder / root / entry}, which does not exist")
    if place.is_dir():
        return list_pictures(place)
    if is_picture(place):
        return [place]
    bases, pictures = [place.parent, folder / root, folder], []
    for number, line in enumerate(place.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if line.strip() and not line.startswith("#"):
            if (picture := _locate([_portable(line)], bases)) is None:
                raise ValueError(f"{place}, line {number}: {line.strip()} does not exist")
            pictures.append(picture)
    return pictures


def _portable(written: object) -> PurePosixPath:
    return PurePosixPath(expanduser(str(written).strip().strip('"')).replace("\\", "/"))  # noqa: PTH111


def _locate(paths: Sequence[PurePosixPath], bases: Sequence[Path]) -> Path | None:
    """The first path that exists from one of the bases, or else the longest tail of one that does.

    Tools write paths from where they ran, or of another machine, and Roboflow adds a stray `../`.
    The working folder is tried last, since it may hold another data set of the same layout.
    """

    def candidates() -> Iterator[Path]:
        yield from (base / paths[0] for base in bases)
        for path in paths:
            for start in range(len(path.parts)):
                tail = path.parts[start:]
                if not start or tail != ("images",):  # this alone could hold every split
                    yield from (base.joinpath(*tail) for base in bases)
        yield Path.cwd() / paths[0]

    return next(filter(Path.exists, candidates()), None)


def _label_path(picture: Path) -> Path:
    """YOLO's rule: the last `images` folder becomes `labels`. Failing that, labels lie beside pictures."""
    beside = picture.with_suffix(".txt")
    parts = _PICTURES_FOLDER.fullmatch(beside.as_posix())
    if parts is None:
        return beside
    apart = Path(f"{parts[1]}/labels/{parts[2]}")
    return beside if not apart.is_file() and beside.is_file() else apart
