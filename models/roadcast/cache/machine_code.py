"""Numba functions whose machine code is kept on disk, named by a hash of the sources that it came from.

Numba's own cache looks only at the file that defines a function. After an edit to an inlined function or a
constant in another file, it runs the old code. It also refuses to work without a folder to write to.
"""

import ast
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime.nrt import rtsys

from roadcast.cache.folders import cache_folders, first_writable, user_cache_folder
from roadcast.cache.subroutines import define_subroutine

_Function = TypeVar("_Function", bound=Callable[..., Any])

_VERSIONS_KEPT = 32
"""Files kept for one function. Enough for its signatures in a few releases and Pythons side by side."""


def compiled(function: _Function, **options: Any) -> _Function:
    """`numba.njit(cache=True, **options)`, with this module's cache and quicker compiling."""
    options["no_cfunc_wrapper"] = True  # an entry point for C, which nothing here calls
    dispatcher: Any = numba.njit(**options)(function)
    dispatcher._cache = _SourceKeyedCache(function, options)

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return dispatcher(*arguments, **keywords)

    define_subroutine(call, function, options)
    call.dispatcher = dispatcher  # type: ignore[attr-defined]
    return cast(_Function, call)


def is_worth_compiling_elsewhere(dispatcher: Any, signature: Any) -> bool:
    """Whether the cache lacks it, and another process could put it there."""
    name = dispatcher._cache.file_name(signature, dispatcher.targetctx.codegen())
    with suppress(OSError):
        return not any(os.access(folder / name, os.R_OK) for folder in _folders()) and bool(
            first_writable(_folders())
        )
    return False


class _SourceKeyedCache(caching.NullCache):
    """One file for each signature, processor and state of the sources. A file never changes once written."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        closure = [serialize.dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        # Hashed now, since a file may be edited between its import and the first call.
        modules = _with_imports(function.__module__) | _with_imports(__name__)
        sources = sorted(_read(module)[0] for module in modules)
        self._identity = (sources, function.__code__.co_firstlineno, closure, sorted(options.items()))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # all that loading needs, without the compiler's many imports
        for folder in _folders():
            # A file that is missing, unreadable or cut short by a power cut is compiled again.
            with suppress(OSError, EOFError, pickle.UnpicklingError):
                stored = pickle.loads((folder / self.file_name(sig, target_context.codegen())).read_bytes())
                return compiler.CompileResult._rebuild(target_context, *stored)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses that hold in this process alone
            return
        with suppress(OSError):  # the function still runs, and the next process compiles it again
            folder = first_writable(_folders())
            draft = folder / f"{self._name}-{uuid.uuid4().hex}.draft"
            draft.write_bytes(_serialized(cres))
            draft.replace(folder / self.file_name(sig, cres.codegen))
            for old in sorted(folder.glob(f"{self._name}-*"), key=os.path.getmtime)[:-_VERSIONS_KEPT]:
                old.unlink()

    def file_name(self, signature: Any, codegen: Any) -> str:
        toolchain = (sys.version_info[:2], numba.__version__, numba.config.BOUNDSCHECK)  # type: ignore[attr-defined]
        key = repr((self._identity, signature, toolchain, codegen.magic_tuple()))
        return f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:32]}.nbc"


def _serialized(result: Any) -> bytes:
    """Without the empty environments: loading one imports its module, and through some of those SciPy."""
    *parts, environments = result._reduce()
    data: bytes = serialize.dumps((*parts, [each for each in environments if each.consts]))
    return data


def _folders() -> list[Path]:
    """Compiled code is the same wherever it lies, so naming another cache folder need not cost a compile."""
    return [folder / "compiled" for folder in (*cache_folders(), user_cache_folder())]


def _with_imports(module: str) -> set[str]:
    """The module, and every module of its own top-level package that it imports, directly or not."""
    found, waiting = set(), {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= _read(name)[1] - found
    return found


@cache
def _read(module: str) -> tuple[str, frozenset[str]]:
    """A hash of the module's source, and the modules of its own top-level package that it imports."""
    path = getattr(sys.modules[module], "__file__", None)  # a namespace package has none
    source = Path(path).read_text("utf-8") if path else ""
    package = module.partition(".")[0]
    imports = frozenset(name for name in _imports(source, module) if name.partition(".")[0] == package)
    return hashlib.sha256(source.encode()).hexdigest(), imports


def _imports(source: str, module: str) -> Iterator[str]:
    for statement in ast.parse(source, module).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names if alias.name in sys.modules)
        elif isinstance(statement, ast.ImportFrom) and statement.module in sys.modules:
            for alias in statement.names:
                submodule = f"{statement.module}.{alias.name}"
                yield submodule if submodule in sys.modules else statement.module
