"""Sixteen floats that a kernel handles as one value.

Numba vectorizes long loops well, but not the short rows of a block. These are LLVM's own vectors, which
every CPU gets in its native width. Offsets count elements of a contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

WIDTH = 16

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)


class Vector(Protocol):
    def __add__(self, other: "Vector") -> "Vector": ...
    def __sub__(self, other: "Vector") -> "Vector": ...
    def __mul__(self, other: "Vector") -> "Vector": ...


class _VectorType(types.Type):
    pass


_TYPE = _VectorType("lanes")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _instruction(result: Any, emit: Callable[..., Any]) -> Any:
    """`emit` takes a builder, and for each argument its value; an array's is a pointer to its data."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, values, strict=True)
        ]
        return emit(builder, *arguments)

    by_count = {  # Numba reads the number of arguments from the function that it is given
        1: lambda _, a: (result(a), generate),
        2: lambda _, a, b: (result(a, b), generate),
        3: lambda _, a, b, c: (result(a, b, c), generate),
    }
    return intrinsic(by_count[emit.__code__.co_argcount - 1])


def _vector_at(builder: Any, data: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(data.type.pointee, WIDTH).as_pointer())


def _load(builder: Any, data: Any, offset: Any) -> Any:
    vector = builder.load(_vector_at(builder, data, offset), align=1)
    return vector if vector.type == _FLOATS else builder.uitofp(vector, _FLOATS)


def _store(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    pointer = _vector_at(builder, data, offset)
    if pointer.type.pointee != _FLOATS:
        vector = builder.fptosi(builder.fadd(vector, _FLOATS(0.5)), ir.VectorType(ir.IntType(32), WIDTH))
        vector = builder.trunc(vector, pointer.type.pointee)
    builder.store(vector, pointer, align=1)


def _broadcast(builder: Any, number: Any) -> Any:
    if number.type != ir.FloatType():
        number = builder.fptrunc(number, ir.FloatType())
    first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _clip(builder: Any, vector: Any, least: Any, most: Any) -> Any:
    vector = builder.select(builder.fcmp_ordered(">", vector, least), vector, least)
    return builder.select(builder.fcmp_ordered("<", vector, most), vector, most)


def _total(builder: Any, vector: Any) -> Any:
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _FLOATS])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f32")
    return builder.call(function, [ir.FloatType()(0), vector], fastmath=["fast"])


load = cast(Callable[[NDArray[Any], int], Vector], _instruction(_TYPE, _load))
"""From floats or unsigned integers."""
store = cast(Callable[[NDArray[Any], int, Vector], None], _instruction(types.void, _store))
"""Integers are rounded, and must be in range."""
broadcast = cast(Callable[[float], Vector], _instruction(_TYPE, _broadcast))
clip = cast(Callable[[Vector, Vector, Vector], Vector], _instruction(_TYPE, _clip))
total = cast(Callable[[Vector], float], _instruction(types.float32, _total))


def _give_operator(function: Callable[..., Any], name: str) -> None:
    apply = _instruction(_TYPE, lambda builder, a, b: getattr(builder, name)(a, b, flags=["fast"]))
    overload(function, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if a == b == _TYPE else None
    )


_give_operator(operator.add, "fadd")
_give_operator(operator.sub, "fsub")
_give_operator(operator.mul, "fmul")
