"""Training pictures, streamed through a pool whose size does not depend on the data set's."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Generic, TypeVar

import cv2
import numpy as np

from roadcast.codec.picture import Rgb, extend, shrink
from roadcast.codec.sizes import wants_half_size
from roadcast.media.dataset import Dataset, Sample, read_dataset
from roadcast.media.pictures import read_picture

Item = TypeVar("Item")

POOL_SIZE = 384
_MOST_SET_ASIDE = 256


def read_training_sets(sources: Sequence[Path]) -> tuple[list[Dataset], Dataset]:
    """The `train` pictures of each source, and the end of the first, which is set aside for measuring.

    Pictures are in name order, so frames of one ride seldom fall on both sides.
    """
    first, *others = (read_dataset(source, "train") for source in sources)
    aside = min(len(first) // 10, _MOST_SET_ASIDE)
    if not aside:
        return [first, *others], first
    kept = replace(first, paths=first.paths[:-aside])
    return [kept, *others], replace(first, paths=first.paths[-aside:])


def fingerprint(datasets: Sequence[Dataset]) -> str:
    """By the pictures' names and sizes, so that a data set may move but not change."""
    digest = hashlib.sha256()
    for dataset in datasets:
        for path in map(Path, dataset.paths):
            digest.update(ascii((path.name, path.stat().st_size)).encode())
    return f"{sum(map(len, datasets))} with hash {digest.hexdigest()[:12]}"


def shuffled(datasets: Sequence[Dataset], rng: np.random.Generator) -> Iterator[tuple[Sample, Dataset]]:
    """Every picture once in random order, again and again."""
    starts = np.cumsum([0, *map(len, datasets)])
    while True:
        for index in rng.permutation(starts[-1]):
            which = int(np.searchsorted(starts, index, side="right")) - 1
            yield datasets[which][index - starts[which]], datasets[which]


def working_picture(path: Path, *, may_halve: bool = True, least_size: tuple[int, int] = (1, 1)) -> Rgb:
    rgb = read_picture(path)
    rgb = shrink(rgb, may_halve and wants_half_size(*rgb.shape[:2]))
    return extend(rgb, max(rgb.shape[0], least_size[0]), max(rgb.shape[1], least_size[1]))


class Pool(Generic[Item]):
    """Reading a picture costs as much as learning from a crop of it, so each is drawn several times."""

    def __init__(
        self,
        datasets: Sequence[Dataset],
        load: Callable[[Sample, Dataset], Item],
        rng: np.random.Generator,
        draws_per_load: int,
        size: int = POOL_SIZE,
    ) -> None:
        self._items_to_come = (load(*entry) for entry in shuffled(datasets, rng))
        self._rng = rng
        self._draws_per_load = draws_per_load
        self._items: list[Item] = []
        self._size = min(size, sum(map(len, datasets)))
        self._draws = 0

    def draw(self) -> Item:
        if len(self._items) < self._size:
            self._items.append(next(self._items_to_come))
            return self._items[-1]
        self._draws += 1
        if self._draws % self._draws_per_load == 0:
            self._items[self._draws // self._draws_per_load % self._size] = next(self._items_to_come)
        return self._items[self._rng.integers(self._size)]


def recoloured(rgb: Rgb, rng: np.random.Generator) -> Rgb:
    """Stronger colours, turned in hue and with a cast: users' cameras differ more than one data set's."""
    grey = np.full((3, 3), 1 / 3)
    turn = cv2.Rodrigues(np.full(3, rng.normal(0, 0.8) / np.sqrt(3)))[0]
    matrix = rng.uniform(0.8, 1.4) * (grey + rng.uniform(1, 2.5) * turn @ (np.eye(3) - grey))
    cast = rng.normal(0, 60 if rng.random() < 0.25 else 8, (3, 1))
    return np.asarray(cv2.transform(np.ascontiguousarray(rgb), np.hstack([matrix, cast])), np.uint8)
