"""The two ways in which this package compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Without `_nrt` a kernel cannot allocate, and in return counts no references in its inner loops.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}


def kernel(function: _Function) -> _Function:
    """Called from Python; compiled once and kept on disk."""
    return cast(_Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: _Function) -> _Function:
    """Called from kernels only."""
    return cast(_Function, numba.njit(forceinline=True, **_OPTIONS)(function))
