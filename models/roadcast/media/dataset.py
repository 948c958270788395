"""A YOLO data set or a plain folder of pictures, checked before any long work starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from roadcast.media.labels import Labels, read_labels
from roadcast.media.pictures import check_picture, is_picture, list_pictures
from roadcast.media.progress import progress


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

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        path = Path(self.paths[index])
        if not self.class_names:
            return Sample(path, None)
        return Sample(path, read_labels(_label_path(path), len(self.class_names)))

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
        paths, names = list_pictures(source), ()
    elif source.suffix.lower() in (".yaml", ".yml"):
        return _checked(*_read_yolo(source, split), limit)
    elif is_picture(source):
        paths, names = [source], ()
    else:
        raise ValueError(f"{source} is no data.yaml, folder or picture")
    if not paths:
        raise ValueError(f"{source} holds no pictures")
    return _checked(paths, names, limit)


def _checked(paths: list[Path], class_names: tuple[str, ...], limit: int | None) -> Dataset:
    if limit and limit < len(paths):
        paths = [paths[index * len(paths) // limit] for index in range(limit)]
    dataset = Dataset(tuple(map(str, paths)), class_names)
    for sample in progress(dataset, "Checking pictures", len(dataset)):
        check_picture(sample.path)
    return dataset


def _read_yolo(file: Path, split: str) -> tuple[list[Path], tuple[str, ...]]:
    try:
        spec = yaml.safe_load(file.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(spec, dict) or not spec.get(split):
        raise ValueError(f"{file} has no '{split}:' entry naming its pictures")
    names = _class_names(file, spec.get("names"))
    entries = spec[split] if isinstance(spec[split], list) else [spec[split]]
    paths = [path for entry in entries for path in _entry_pictures(file, spec.get("path") or "", entry)]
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
    return paths, names


def _class_names(file: Path, names: Any) -> tuple[str, ...]:
    if isinstance(names, dict):
        by_id = {str(key): name for key, name in names.items()}
        names = [by_id.get(str(index)) for index in range(len(by_id))]
    if not isinstance(names, list) or not names or None in names:
        raise ValueError(f"{file} needs 'names:', a list of classes or a mapping that counts from 0")
    return tuple(map(str, names))


def _entry_pictures(file: Path, root: object, entry: object) -> list[Path]:
    # `path:` is often left over from another machine, and Roboflow's exports add a stray "../".
    relative = str(entry).replace("\\", "/")
    places = [file.parent / str(root) / relative, file.parent / relative.removeprefix("../")]
    place = next((place for place in places if place.exists()), None)
    if place is None:
        raise ValueError(f"{file} names {places[0]}, which does not exist")
    if place.is_dir():
        return list_pictures(place.absolute())
    lines = place.read_text("utf-8-sig", errors="replace").splitlines()
    return [place.absolute().parent / line.strip() for line in lines if line.strip()]


def _label_path(picture: Path) -> Path:
    """YOLO's rule: the last `images` folder becomes `labels`; without one, labels lie beside pictures."""
    head, found, tail = picture.as_posix().rpartition("/images/")
    return (Path(f"{head}/labels/{tail}") if found else picture).with_suffix(".txt")
