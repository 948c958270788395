"""Compiled functions for modules that must be quick to import: Numba is loaded at the first call of any."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])

_waiting: list[Any] = []
_lock = threading.Lock()


def deferred(function: _Function) -> _Function:
    """As `compiled`. Of compiled functions, only deferred ones may call it."""

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if _waiting:
            _define_all()
        return call.compiled(*arguments, **keywords)  # type: ignore[attr-defined]

    with _lock:
        _waiting.append(call)
    return cast(_Function, call)


def _define_all() -> None:
    """Makes them all known to Numba, since they call each other."""
    from roadcast.cache.machine_code import compiled, define_subroutine

    with _lock:
        for call in _waiting:
            call.compiled = compiled(call.__wrapped__)
            define_subroutine(call, call.__wrapped__, {})
        _waiting.clear()
