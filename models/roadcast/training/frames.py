"""Training pictures, streamed through a pool whose size does not depend on the data set's."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Generic, TypeVar

import cv2
import numpy as np

from roadcast.codec.picture import Rgb, extend, shrink
from roadcast.codec.sizes import wants_half_size
from roadcast.media.dataset import Dataset, Sample
from roadcast.media.pictures import read_picture

Item = TypeVar("Item")

POOL_SIZE = 384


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
