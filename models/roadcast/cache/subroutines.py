"""Quick compiling of Numba functions that are called from other Numba functions.

Numba optimises each such function together with all that it calls, and makes machine code for it, although
only the copy inside its caller ever runs. That is over half the time of a first start.
"""

from collections.abc import Callable
from typing import Any

from numba.core import codegen, compiler
from numba.extending import overload


def define_subroutine(name: Callable[..., Any], body: Callable[..., Any], options: dict[str, Any]) -> None:
    """Where compiled code calls `name`, it gets `body`."""
    jit_options: Any = options | {"pipeline_class": _IrOnlyCompiler}
    overload(name, jit_options=jit_options, strict=False)(lambda *_, **__: body)


class _IrOnlyLibrary(codegen.JITCodeLibrary):
    """LLVM IR that is linked into its callers, and optimised there."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _IrOnlyCompiler(compiler.Compiler):
    def __init__(self, typing_context: Any, target_context: Any, _library: Any, *rest: Any) -> None:
        library = _IrOnlyLibrary(target_context.codegen(), "subroutine")  # type: ignore[no-untyped-call]
        super().__init__(typing_context, target_context, library, *rest)  # type: ignore[no-untyped-call]
        self.state.flags.no_compile = self.state.flags.no_cfunc_wrapper = True

    def compile_extra(self, func: Any) -> Any:
        result = super().compile_extra(func)  # type: ignore[no-untyped-call]
        # Callers look a function up by its entry point, which must be a built-in function. This one has none
        # and is never called from Python, so any new built-in method serves as its key.
        key = object().__sizeof__
        result.target_context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)
