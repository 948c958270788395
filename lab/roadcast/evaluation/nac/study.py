"""Size, time and memory of each context model, on maps that it was not fitted on."""

import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from roadcast.evaluation.nac.coding import ContextModel, Ints
from roadcast.evaluation.nac.fitting import MOST_DENSE_ALPHABET, MOST_ORDER, fit_neighbours, fit_ngram
from roadcast.media.progress import progress

MOST_ALPHABET = 1 << 16
MOST_INDICES = 1 << 26
LEAST_SMOOTHING, MOST_SMOOTHING = 0.001, 1000.0

_MAPS_IN_A_SEQUENCE = 10
_TIMED_PASSES = 3


@dataclass(frozen=True)
class ModelCost:
    model: str
    smoothing: float | None
    bits_per_index: float
    """Of real streams, one for each map, that decoded to their maps."""
    gain: float
    """The same indices at fixed length, over those streams."""
    encode_us: float
    """CPU time an index."""
    decode_us: float
    tables_mb: float
    fitting_mb: float
    """The most that fitting held at once, the tables included."""


@dataclass(frozen=True)
class NacStudy:
    alphabet: int
    fitted_maps: int
    coded_maps: int
    indices_per_map: int
    rows: list[ModelCost]
    notes: list[str]


def read_maps(path: Path) -> Ints:
    """As [map, row, column, depth]. A plain sequence is cut into ten maps, less up to nine indices."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy array of numbers ({error})") from None
    if array.dtype.kind not in "iu" or not 1 <= array.ndim <= 4:
        raise ValueError(f"{path} must hold integers on 1 to 4 axes, not {array.dtype} {array.shape}")
    if array.size > MOST_INDICES:
        raise ValueError(f"{path} holds {array.size:,} indices; the limit is {MOST_INDICES:,}")
    maps = np.asarray(array)
    if maps.ndim == 1:
        length = len(maps) // _MAPS_IN_A_SEQUENCE
        maps = maps[: length * _MAPS_IN_A_SEQUENCE].reshape(_MAPS_IN_A_SEQUENCE, length)
    if len(maps) < 2 or not maps.size:
        raise ValueError(f"{path} needs at least 2 maps on its first axis, but has shape {array.shape}")
    if maps.min() < 0 or maps.max() >= MOST_ALPHABET:
        raise ValueError(f"the indices in {path} must be from 0 to {MOST_ALPHABET - 1:,}")
    maps = maps[:, None] if maps.ndim == 2 else maps
    return np.array(maps.reshape(*maps.shape[:3], -1), np.int32, order="C")


def sweep(
    maps: Ints,
    orders: Sequence[int],
    smoothings: Sequence[float],
    *,
    neighbours: bool = True,
    coded_maps: int | None = None,
    alphabet: int | None = None,
) -> NacStudy:
    """Codes the last `coded_maps`, a tenth unless told, with models fitted on the others."""
    least = max(int(maps.max()) + 1, 2)
    alphabet, coded_maps = alphabet or least, coded_maps or max(len(maps) // 10, 1)
    if not least <= alphabet <= MOST_ALPHABET:
        raise ValueError(f"the alphabet must be from {least} to {MOST_ALPHABET:,} here, not {alphabet}")
    if not 0 < coded_maps < len(maps):
        raise ValueError(f"coding {coded_maps} of {len(maps)} maps leaves none to fit on")
    if not all(1 <= order <= MOST_ORDER for order in orders):
        raise ValueError(f"an order must be from 1 to {MOST_ORDER}")
    if not all(LEAST_SMOOTHING <= smoothing <= MOST_SMOOTHING for smoothing in smoothings):
        raise ValueError(f"a smoothing must be from {LEAST_SMOOTHING:g} to {MOST_SMOOTHING:g}")
    fitted, coded = np.split(maps, [len(maps) - coded_maps])
    fits: list[tuple[str, float | None, Callable[[], ContextModel]]] = [
        (f"{order}-gram", smoothing, partial(fit_ngram, fitted, alphabet, order, smoothing))
        for order in orders
        for smoothing in smoothings
    ]
    notes = []
    if neighbours and alphabet > MOST_DENSE_ALPHABET:
        notes.append(f"The mix of neighbours is left out: its limit is an alphabet of {MOST_DENSE_ALPHABET}.")
    elif neighbours:
        fits.append(("neighbours", None, partial(fit_neighbours, fitted, alphabet)))
    rows = [_measure(*fit, coded, alphabet) for fit in progress(fits, "Coding", len(fits))]
    return NacStudy(alphabet, len(fitted), len(coded), maps[0].size, rows, notes)


def _measure(
    name: str, smoothing: float | None, fit: Callable[[], ContextModel], maps: Ints, alphabet: int
) -> ModelCost:
    tracemalloc.start()
    model = fit()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    model.encode(maps[0])  # loads the compiled code
    seconds = []
    for _ in range(_TIMED_PASSES):
        started = time.thread_time()
        streams = [model.encode(indices) for indices in maps]
        encoded = time.thread_time()
        decoded = [model.decode(data, maps.shape[1:]) for data in streams]
        seconds.append((encoded - started, time.thread_time() - encoded))
    if not np.array_equal(decoded, maps):
        raise RuntimeError(f"the streams of the {name} model did not decode to their maps")
    bits = 8 * sum(map(len, streams)) / maps.size
    encode_us, decode_us = (1e6 * np.median(seconds, 0) / maps.size).tolist()
    gain = (alphabet - 1).bit_length() / bits
    return ModelCost(
        name, smoothing, bits, gain, encode_us, decode_us, model.size_bytes / 1e6, peak_bytes / 1e6
    )
