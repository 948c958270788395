"""Something that is read from files, and read again when they change."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from roadcast.service.logs import event

T = TypeVar("T")

_LOOK_S = 0.5
"""A change counts once two looks agree, so a file that is being written is not taken for a shorter one."""


class Reloading(Generic[T]):
    def __init__(self, files: Iterable[Path | str | None], load: Callable[[T | None], T]) -> None:
        """`load` is given the value that it replaces, and raises ValueError or OSError for bad files."""
        self._files, self._load = [Path(each) for each in files if each], load
        self._loaded = self._contents()
        self.value = load(None)

    async def looks(self) -> AsyncIterator[T]:
        """Yields the value after every look at the files, changed or not, since certificates also expire."""
        seen = self._loaded
        while self._files:
            await asyncio.sleep(_LOOK_S)
            earlier, seen = seen, self._contents()
            if seen == earlier != self._loaded:
                changed = ", ".join(str(file) for file in seen if seen[file] != self._loaded[file])
                self._loaded = seen
                try:
                    self.value = self._load(self.value)
                except (ValueError, OSError) as error:
                    event("keeping the earlier credentials", logging.ERROR, cause=error)
                else:
                    event("credentials reloaded", files=changed)
            yield self.value

    def _contents(self) -> dict[Path, bytes | None]:
        """Not their times, which a copy can keep."""
        return {file: _read(file) for file in self._files}


def _read(file: Path) -> bytes | None:
    try:
        return file.read_bytes()
    except OSError:
        return None
