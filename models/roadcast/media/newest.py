"""Reads a live source without pause on a thread, so that a slow consumer gets the newest frame."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

from roadcast.media.reading import LazyFrame

_POLL_S = 0.1
_CLOSING_S = 1.0
"""How long to wait for the thread to release its camera. One that is stuck in a read is left behind."""


def newest_frames(
    read: Callable[[threading.Event], Generator[LazyFrame, None, None]], stop: threading.Event
) -> Iterator[LazyFrame]:
    """`read` is given an event that is set when its frames are no longer wanted. What it raises is raised."""
    newest: queue.SimpleQueue[LazyFrame | None] = queue.SimpleQueue()
    unwanted = threading.Event()
    errors: list[Exception] = []

    def run() -> None:
        try:
            with closing(read(unwanted)) as frames:
                for frame in frames:
                    if unwanted.is_set():
                        return
                    with suppress(queue.Empty):
                        newest.get_nowait()
                    newest.put(frame)
        except Exception as error:
            errors.append(error)
        finally:
            newest.put(None)

    thread = threading.Thread(target=run, name="roadcast-source", daemon=True)
    thread.start()
    try:
        while not stop.is_set():
            try:
                frame = newest.get(timeout=_POLL_S)
            except queue.Empty:
                continue
            if frame is None:
                break
            yield frame
    finally:
        unwanted.set()
        thread.join(_CLOSING_S)
    if errors:
        raise errors[0]
