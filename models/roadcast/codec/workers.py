"""Sharing one picture's work among a codec's threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

_Result = TypeVar("_Result")

_LEAST_SHARED_PIXELS = 60_000
"""On fewer, waking a thread takes about as long as its part of a kernel would."""


class Workers:
    """The calling thread is one of the `threads`. Results do not depend on their number."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(threads - 1, "codec") if threads > 1 else None

    def start(self, job: Callable[[], _Result]) -> Callable[[], _Result]:
        """Call what it gives for the result. Each such call does the job, unless another thread took it."""
        if self._pool is None:
            return job
        future = self._pool.submit(job)
        return lambda: job() if future.cancel() else future.result()

    def in_strips(self, rows: int, pixels: int, job: Callable[[int, int], object]) -> None:
        """Call `job(start, stop)` for ranges that cover `rows`, which together hold so many pixels."""
        count = min(self.threads, max(pixels // _LEAST_SHARED_PIXELS, 1))
        first, *others = (partial(job, rows * n // count, rows * (n + 1) // count) for n in range(count))
        started = [self.start(other) for other in others]
        first()
        for finish in started:
            finish()


ALONE = Workers()
