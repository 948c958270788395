"""Numba functions whose machine code is kept on disk, in a folder named by a hash of their sources.

Numba's cache looks only at the file that defines a function. After an edit to an inlined function or a
constant in another file, it would run the old code. Here such an edit leads to a new, empty folder.
"""

import hashlib
import os
import pickle
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

from roadcast.cache.folders import cache_folders, first_writable, user_cache_folder
from roadcast.cache.sources import source_hash

_Function = TypeVar("_Function", bound=Callable[..., Any])

_VERSIONS_KEPT = 8
"""Folders kept for one module. Enough for a few releases side by side."""
_config: Any = numba.config
_config_lock = threading.Lock()


def compiled(function: _Function, **options: Any) -> _Function:
    """`numba.njit(cache=True, **options)`, for Python and for other compiled functions to call."""
    # Hashed now, since a file may be edited between its import and the first call.
    identity = source_hash(function.__module__), source_hash(__name__), numba.__version__, _config.BOUNDSCHECK
    name = f"{function.__module__}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
    dispatcher = cache(lambda: _dispatcher(function, options, name))

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return dispatcher()(*arguments, **keywords)
        except (EOFError, pickle.UnpicklingError):  # a file that a power cut left short
            dispatcher().recompile()
        except OSError:  # a full disk: the code is compiled, and only saving it failed
            pass
        return dispatcher()(*arguments, **keywords)

    define_subroutine(call, function, options)
    return cast(_Function, call)


def define_subroutine(name: Callable[..., Any], body: Callable[..., Any], options: Any) -> None:
    """Where compiled code calls `name`, it gets a copy of `body`, which is cached as a part of the caller."""
    overload(name, jit_options=options, strict=False)(lambda *_, **__: body)


def _dispatcher(function: Callable[..., Any], options: dict[str, Any], name: str) -> Any:
    try:
        folder = _folder(name)
    except OSError:  # with nowhere to write, every process compiles for itself
        return numba.njit(**options)(function)
    # Numba reads the setting as it decorates. The program's own Numba functions keep their folder.
    with _config_lock:
        before, _config.CACHE_DIR = _config.CACHE_DIR, str(folder)
        try:
            return numba.njit(cache=True, **options)(function)
        finally:
            _config.CACHE_DIR = before


def _folder(name: str) -> Path:
    """Numba needs one that it can write to. So a new one starts as a copy, if another cache has the code."""
    roots = [folder / "compiled" for folder in (*cache_folders(), user_cache_folder())]
    root = first_writable(roots)
    if not (root / name).exists():
        versions = sorted(root.glob(f"{name.partition('-')[0]}-*"), key=os.path.getmtime, reverse=True)
        for old in versions[_VERSIONS_KEPT - 1 :]:
            shutil.rmtree(old, ignore_errors=True)
        for other in roots:
            with suppress(OSError):  # it has none, or another process was quicker
                _copy(other / name, root / name)
    return first_writable([root / name])


def _copy(source: Path, target: Path) -> None:
    """All at once, and without the source's permissions."""
    with TemporaryDirectory(dir=target.parent) as scratch:
        for file in source.rglob("*.nb[ic]"):
            copy = Path(scratch, target.name, file.relative_to(source))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        Path(scratch, target.name).rename(target)
