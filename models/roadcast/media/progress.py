"""Progress of long work, on standard error so that `--json` stays clean."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

_Item = TypeVar("_Item")
_LOG_EVERY_S = 30.0


def progress(items: Iterable[_Item], description: str, total: int) -> Iterator[_Item]:
    """A bar on a terminal; in a log, a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(items, description, total, console=console, transient=True)
        return
    logged_s = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - logged_s > _LOG_EVERY_S:
            console.print(f"{description}: {done} of {total}", markup=False)
            logged_s = time.monotonic()
        yield item
