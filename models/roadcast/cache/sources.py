"""A hash of all the source that a module's functions can depend on."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def source_hash(module: str) -> str:
    """Of the module, and of every module of its own top-level package that it imports, directly or not."""
    found, waiting = set(), {module}
    while waiting:
        found.add(name := waiting.pop())
        waiting |= _read(name)[1] - found
    return hashlib.sha256(b"".join(_read(name)[0] for name in sorted(found))).hexdigest()


@cache
def _read(module: str) -> tuple[bytes, frozenset[str]]:
    """A hash of the module's source, and the modules of its own top-level package that it imports."""
    path = getattr(sys.modules[module], "__file__", None)  # a namespace package has none
    source = Path(path).read_text("utf-8") if path else ""
    package = module.partition(".")[0]
    imports = frozenset(name for name in _imports(source, module) if name.partition(".")[0] == package)
    return hashlib.sha256(source.encode()).digest(), imports


def _imports(source: str, module: str) -> Iterator[str]:
    for statement in ast.parse(source, module).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names if alias.name in sys.modules)
        elif isinstance(statement, ast.ImportFrom) and statement.module in sys.modules:
            for alias in statement.names:
                submodule = f"{statement.module}.{alias.name}"
                yield submodule if submodule in sys.modules else statement.module
