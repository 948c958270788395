"""How this package compiles its functions with Numba."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar, cast

from numba.core import event

from roadcast.cache.machine_code import compiled

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Numba documents `_nrt` with `register_jitable`. Without its runtime a kernel cannot allocate, and in return
# counts no references in its inner loops, which makes encoding five times as quick.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}


def kernel(function: _Function) -> _Function:
    """Called from Python; compiled once and kept on disk."""
    return compiled(function, nogil=True, **_OPTIONS)


def inlined(function: _Function) -> _Function:
    """Called from kernels, which take in a copy of it."""
    return compiled(function, forceinline=True, **_OPTIONS)


class _Notice(event.Listener):
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell_once = cache(tell)

    def on_start(self, _: event.Event) -> None:
        self._tell_once("compiling the codec, which takes some seconds, and only once after an install")

    def on_end(self, _: event.Event) -> None:
        pass


def telling_of_compiling(tell: Callable[[str], None]) -> AbstractContextManager[object]:
    """Inside it, `tell` gets a message if anything has to be compiled, and not just read from disk."""
    return cast(AbstractContextManager[object], event.install_listener("numba:compile", _Notice(tell)))
