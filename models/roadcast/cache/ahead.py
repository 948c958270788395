"""Shortens a first start, by compiling listed functions on several cores at once.

Numba compiles one function at a time, and learns a function's argument types only from its first call. So the
types come from a list, and helper processes hand over their machine code through the cache.
"""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from numba import types
from numba.core.errors import NumbaError

from roadcast.cache.deferred import define_deferred
from roadcast.cache.machine_code import is_worth_compiling_elsewhere

_HELPER_START_S = 1.5
"""What a helper spends on its imports before it compiles anything."""
_MOST_HELPERS = 3
"""Two or three functions take most of the time, so more would only take memory."""
_OUT_OF_DATE = (AttributeError, ImportError, NumbaError, TypeError, ValueError)
"""What an entry raises once its function has been renamed or takes other arguments. It is passed over."""


class Kernel(NamedTuple):
    function: str
    """`module:name` of a function that is `compiled` or `deferred`."""
    seconds: float
    """About how long it takes to compile."""
    arguments: list[Any]
    """Their types, from `describe`."""

    @property
    def dispatcher(self) -> Any:
        function = resolve_name(self.function)
        define_deferred()
        return function.dispatcher

    @property
    def signature(self) -> tuple[Any, ...]:
        return tuple(map(_numba_type, self.arguments))


def compile_ahead(kernels: Sequence[Kernel]) -> None:
    """Fill the cache. Whatever is still missing then is compiled at its first call, as usual."""
    missing = []
    for kernel in kernels:
        with suppress(*_OUT_OF_DATE):
            if is_worth_compiling_elsewhere(kernel.dispatcher, kernel.signature):
                missing.append(kernel)
    own, *others = _shares(missing, min(_cores() - 1, _MOST_HELPERS))
    with ExitStack() as helpers:  # waits for them
        for share in filter(None, others):
            # Not from the current folder, which Python would put ahead of the installed packages.
            command = [sys.executable, "-m", __name__, json.dumps(share)]
            helpers.enter_context(
                subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=Path(__file__).parent)
            )
        _compile(own)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _shares(kernels: list[Kernel], helpers: int) -> list[list[Kernel]]:
    """This process's share and each helper's. The longest goes first, to whoever would be free soonest."""
    shares: list[list[Kernel]] = [[] for _ in range(1 + helpers)]
    busy_s = [0.0] + [_HELPER_START_S] * helpers
    for kernel in sorted(kernels, key=lambda each: -each.seconds):
        freest = busy_s.index(min(busy_s))
        shares[freest].append(kernel)
        busy_s[freest] += kernel.seconds
    return shares


def _compile(kernels: Sequence[Kernel]) -> None:
    with ExitStack() as stack:
        if kernels and gc.isenabled():
            gc.disable()  # collections take a twelfth of Numba's time
            stack.callback(gc.enable)
        for kernel in kernels:
            with suppress(*_OUT_OF_DATE):
                kernel.dispatcher.compile(kernel.signature)


def describe(kind: Any) -> Any:
    """A Numba type as JSON, which unlike a pickle holds in every version of Numba."""
    if isinstance(kind, types.Array):
        return ["array", str(kind.dtype), kind.ndim, kind.layout, not kind.mutable]
    if not hasattr(kind, "types"):  # a scalar; a tuple has the types of its members there
        return str(kind)
    named = getattr(kind, "instance_class", None)
    return [f"{named.__module__}:{named.__name__}" if named else "tuple", *map(describe, kind.types)]


def _numba_type(description: Any) -> Any:
    if isinstance(description, str):
        return types.boolean if description == "bool" else getattr(types, description)
    name, *parts = description
    if name == "array":
        return types.Array(_numba_type(parts[0]), *parts[1:])
    members = list(map(_numba_type, parts))
    return types.BaseTuple.from_types(members, None if name == "tuple" else resolve_name(name))


if __name__ == "__main__":
    _compile([Kernel(*fields) for fields in json.loads(sys.argv[1])])
