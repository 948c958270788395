"""Works through many files at once, so that neither a bad file nor an interruption harms another."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, TypeVar

from roadcast.codec.jit import telling_of_compiling
from roadcast.files.claims import check_free, sole_writer
from roadcast.media.bags import is_bag
from roadcast.media.pictures import by_stem, list_files

_Item = TypeVar("_Item")
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_STOP_WAIT_S = 1.0
"""A worker stops between frames. One that is compiling the coder, or waiting for a disk, is not awaited."""


@dataclass(frozen=True)
class FileResult:
    input: Path
    output: Path | None = None
    frames: int = 0
    depth: int = 0
    """The least of a video's frames."""
    size_bytes: int = 0
    error: str | None = None
    """With an output too, it says what was lost."""
    note: str | None = None


class Drafts:
    """Outputs are written in a hidden folder, and take their own names only when they are whole."""

    def __init__(self, out: Path) -> None:
        out.mkdir(parents=True, exist_ok=True)
        self.out = out
        self._folder = Path(tempfile.mkdtemp(prefix=".draft-", dir=out))
        self._stopped = threading.Event()
        self._committing = threading.Lock()

    def draft(self, output: Path) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder)) / f"draft{output.suffix}"

    def until_stopped(self, items: Iterable[_Item]) -> Iterator[_Item]:
        for item in items:
            self._check()
            yield item

    @contextmanager
    def committing(self) -> Iterator[None]:
        """No interruption and no other writer comes between its renames, and none follow an interruption."""
        with self._committing, sole_writer(self.out):
            self._check()
            yield

    def stop(self) -> None:
        with self._committing:
            self._stopped.set()

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _check(self) -> None:
        if self._stopped.is_set():
            raise InterruptedError


def put_in_place(draft: Path, output: Path) -> None:
    if output.exists():
        check_free(output, overwrite=True)
        with draft.open("rb+") as file:  # a power cut must leave one of the two
            os.fsync(file.fileno())
    draft.replace(output)


class Work(Protocol):
    reads_coded: ClassVar[bool]
    """Whether its inputs are .rcs files; if not, its outputs are."""

    def __call__(self, path: Path, drafts: Drafts) -> list[FileResult]: ...


def run_all(
    work: Work, inputs: list[Path], out: Path, jobs: int | None, report: Callable[[FileResult], None]
) -> None:
    """Reports in the order of the inputs. Ctrl-C or SIGTERM removes the drafts and ends the process."""
    paths = by_stem(file for path in inputs for file in _files_in(path, out, work.reads_coded)).values()

    def attempt(path: Path) -> list[FileResult]:
        try:
            return work(path, drafts)
        except (ValueError, OSError) as error:
            return [FileResult(path, error=str(error) if str(path) in str(error) else f"{path}: {error}")]

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with _dying_after_cleanup(), telling_of_compiling(_tell_a_person):
        drafts, pool, futures = Drafts(out), ThreadPoolExecutor(jobs or cores), []
        try:
            futures += [pool.submit(attempt, path) for path in paths]
            for future in futures:
                for outcome in future.result():
                    report(outcome)
        finally:
            drafts.stop()
            pool.shutdown(wait=False, cancel_futures=True)
            wait([future for future in futures if future.running()], _STOP_WAIT_S)
            drafts.remove()


@contextmanager
def _dying_after_cleanup() -> Iterator[None]:
    """A signal unwinds the block, and then ends the process, so that a shell's loop stops too."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second Ctrl-C must not cut the cleanup short
            raise KeyboardInterrupt

    heeded = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if received else handler)
        if received:
            signal.raise_signal(received[0])


def _tell_a_person(text: str) -> None:
    if sys.stderr.isatty():
        print(text, file=sys.stderr)


def _files_in(path: Path, out: Path, coded: bool) -> list[Path]:
    """What an earlier run wrote into this folder, or into one inside it, is not input."""
    if not path.is_dir():
        return [path]
    if is_bag(path):
        return [path if path.stem.strip(".") else path.resolve()]
    files = list_files(path, is_bag)
    if path.resolve() == out.resolve():
        files = [file for file in files if (file.suffix.lower() == ".rcs") == coded]
    elif path.resolve() in out.resolve().parents:
        files = [file for file in files if out.resolve() not in file.resolve().parents]
    if not files:
        raise ValueError(f"{path} holds no files")
    return files
