"""Vectors that a kernel handles as one value.

Numba vectorizes long loops well, but not the short rows of a block. These are LLVM's own vectors, which
every CPU gets in its native width. Offsets count elements of a contiguous array, and are not checked.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

WIDTH = 16
DOZEN = 12
"""Four pixels."""

_LINE_BYTES = 64
_SHORT, _INT = ir.IntType(16), ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)


class Vector(Protocol):
    """Of `WIDTH` floats, unless its maker says otherwise."""

    def __add__(self, other: "Vector") -> "Vector": ...
    def __sub__(self, other: "Vector") -> "Vector": ...
    def __mul__(self, other: "Vector") -> "Vector": ...


class _VectorType(types.Type):
    def __init__(self, element: str, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"{count}x{element}")


_ELEMENTS = {"float": ir.FloatType(), "short": _SHORT, "int": _INT}
_TYPE = _VectorType("float", WIDTH)
register_model(_VectorType)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, ir.VectorType(_ELEMENTS[kind.element], kind.count)
    )
)


def _instruction(result: Any, emit: Callable[..., Any], count: int) -> Any:
    """`emit` takes a builder and `count` values; an array's is a pointer to its data, and knows its sign.

    `result` is a type, or a function of the first argument's type.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = list(values)
        for index, kind in enumerate(signature.args):
            if isinstance(kind, types.Array):
                arguments[index] = cgutils.create_struct_proxy(kind)(context, builder, values[index]).data
                arguments[index].signed = getattr(kind.dtype, "signed", True)
        return emit(builder, *arguments)

    def typed(*kinds: Any) -> Any:
        return (result if isinstance(result, types.Type) else result(kinds[0]))(*kinds), generate

    by_count = {  # Numba reads the number of arguments from the function that it is given
        1: lambda _, a: typed(a),
        2: lambda _, a, b: typed(a, b),
        3: lambda _, a, b, c: typed(a, b, c),
    }
    return intrinsic(by_count[count])


def _same(kind: Any) -> Any:
    return kind


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy from which no whole vector lies across two cache lines."""
    buffer = np.empty(array.nbytes + _LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _LINE_BYTES
    copy = buffer[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _vector_at(builder: Any, data: Any, offset: Any, count: int) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(data.type.pointee, count).as_pointer())


def _read(builder: Any, data: Any, offset: Any, count: int) -> Any:
    return builder.load(_vector_at(builder, data, offset, count), align=1)


def _write(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, _vector_at(builder, data, offset, vector.type.count), align=1)


def _lanes(builder: Any, vector: Any, places: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(places))(list(places)))


def _spread(builder: Any, number: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, count)(None), number, _INT(0))
    return _lanes(builder, first, [0] * count)


def _call(builder: Any, name: str, result: Any, *arguments: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, arguments, **flags)


def _load(builder: Any, data: Any, offset: Any, count: int = WIDTH) -> Any:
    vector = _lanes(builder, _read(builder, data, offset, count), [lane % count for lane in range(WIDTH)])
    if vector.type == _FLOATS:
        return vector
    return builder.sitofp(vector, _FLOATS) if data.signed else builder.uitofp(vector, _FLOATS)


def _store(builder: Any, data: Any, offset: Any, vector: Any, count: int = WIDTH) -> None:
    if data.type.pointee != ir.FloatType():
        # Adding this leaves the nearest whole number in the float's lowest bits, whatever its sign.
        vector = builder.bitcast(builder.fadd(vector, _FLOATS(1.5 * 2**23)), ir.VectorType(_INT, WIDTH))
        vector = builder.trunc(vector, ir.VectorType(data.type.pointee, WIDTH))
    _write(builder, data, offset, _lanes(builder, vector, range(count)))


def _broadcast(builder: Any, number: Any) -> Any:
    is_single = number.type == ir.FloatType()
    return _spread(builder, number if is_single else builder.fptrunc(number, ir.FloatType()), WIDTH)


def _select(builder: Any, first: Any, second: Any, comparison: str) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, first, second), first, second)


def _clip(builder: Any, vector: Any, least: Any, most: Any) -> Any:
    return _select(builder, _select(builder, vector, least, ">"), most, "<")


def _total(builder: Any, vector: Any) -> Any:
    single, count = ir.FloatType(), vector.type.count
    if vector.type != _FLOATS:
        vector = builder.sitofp(vector, ir.VectorType(single, count))
    return _call(
        builder, f"llvm.vector.reduce.fadd.v{count}f32", single, single(0), vector, fastmath=["fast"]
    )


def _interleave_pixels(builder: Any, first: Any, second: Any, start: int) -> Any:
    places = [value // 6 * 3 + value % 3 + WIDTH * (value % 6 > 2) for value in range(start, start + WIDTH)]
    return builder.shuffle_vector(
        first, second, ir.VectorType(_INT, WIDTH)([min(each, 31) for each in places])
    )


def _any_above(builder: Any, vector: Any, limits: Any) -> Any:
    flags = builder.bitcast(builder.fcmp_ordered(">", vector, limits), ir.IntType(WIDTH))
    return builder.icmp_unsigned("!=", flags, flags.type(0))


_Load = Callable[[NDArray[Any], int], Vector]
_Store = Callable[[NDArray[Any], int, Vector], None]
_Binary = Callable[[Vector, Vector], Vector]

load = cast(_Load, _instruction(_TYPE, _load, 2))
"""From floats or integers."""
store = cast(_Store, _instruction(types.void, _store, 3))
"""Integers are rounded, and must be in range."""
load_dozen = cast(_Load, _instruction(_TYPE, partial(_load, count=DOZEN), 2))
store_dozen = cast(_Store, _instruction(types.void, partial(_store, count=DOZEN), 3))
load_half = cast(_Load, _instruction(_TYPE, partial(_load, count=WIDTH // 2), 2))
store_half = cast(_Store, _instruction(types.void, partial(_store, count=WIDTH // 2), 3))
load_pixel = cast(_Load, _instruction(_TYPE, partial(_load, count=3), 2))
"""Its three values, over and over."""
broadcast_at = cast(_Load, _instruction(_TYPE, partial(_load, count=1), 2))
broadcast = cast(Callable[[float], Vector], _instruction(_TYPE, _broadcast, 1))
clip = cast(Callable[[Vector, Vector, Vector], Vector], _instruction(_TYPE, _clip, 3))
total = cast(Callable[[Vector], float], _instruction(types.float32, _total, 1))
first_pixels_in_turn = cast(_Binary, _instruction(_TYPE, partial(_interleave_pixels, start=0), 2))
last_pixels_in_turn = cast(_Binary, _instruction(_TYPE, partial(_interleave_pixels, start=14), 2))
"""Five pixels of each vector, taken in turn, make 30 values. These are the first 16 of them, and the last."""
any_above = cast(Callable[[Vector, Vector], bool], _instruction(types.boolean, _any_above, 2))


# Integers of 16 bits, of which a CPU multiplies and adds twice as many at a time. Each emitter below spells
# out the pattern that LLVM turns into a single instruction.


def _widened(builder: Any, vector: Any, signed: bool) -> Any:
    return (builder.sext if signed else builder.zext)(vector, ir.VectorType(_INT, vector.type.count))


def _broadcast_pair(builder: Any, data: Any, offset: Any) -> Any:
    pair = builder.load(builder.bitcast(builder.gep(data, [offset]), _INT.as_pointer()), align=1)
    return builder.bitcast(_spread(builder, pair, WIDTH), ir.VectorType(_SHORT, 2 * WIDTH))


def _load_shorts(builder: Any, data: Any, offset: Any) -> Any:
    return builder.zext(_read(builder, data, offset, WIDTH), ir.VectorType(_SHORT, WIDTH))


def _load_two_rows(builder: Any, data: Any, offset: Any, pitch: Any) -> Any:
    rows = (_read(builder, data, at, WIDTH // 2) for at in (offset, builder.add(offset, pitch)))
    joined = builder.shuffle_vector(*rows, ir.VectorType(_INT, WIDTH)(list(range(WIDTH))))
    return builder.zext(joined, ir.VectorType(_SHORT, WIDTH))


def _add_products(builder: Any, sums: Any, first: Any, second: Any) -> Any:
    products = builder.mul(_widened(builder, first, True), _widened(builder, second, True))
    even, odd = (_lanes(builder, products, range(start, first.type.count, 2)) for start in (0, 1))
    return builder.add(sums, builder.add(even, odd))


def _multiply_high(builder: Any, first: Any, second: Any) -> Any:
    products = builder.mul(_widened(builder, first, False), _widened(builder, second, False))
    return builder.trunc(builder.lshr(products, products.type(16)), first.type)


def _no_sums(builder: Any, shorts: Any) -> Any:
    return ir.VectorType(_INT, shorts.type.count // 2)(None)


_SHORTS, _PAIRS = _VectorType("short", WIDTH), _VectorType("short", 2 * WIDTH)

load_shorts = cast(_Load, _instruction(_SHORTS, _load_shorts, 2))
"""From bytes or shorts."""
load_two_rows = cast(Callable[[NDArray[Any], int, int], Vector], _instruction(_SHORTS, _load_two_rows, 3))
"""Shorts from eight bytes, and from eight more that lie a pitch further on."""
store_shorts = cast(_Store, _instruction(types.void, _write, 3))
broadcast_short = cast(
    Callable[[int], Vector],
    _instruction(_SHORTS, lambda builder, number: _spread(builder, builder.trunc(number, _SHORT), WIDTH), 1),
)
multiply_high = cast(_Binary, _instruction(_same, _multiply_high, 2))
"""Unsigned: the product in 65536ths, rounded down."""
load_pairs = cast(_Load, _instruction(_PAIRS, partial(_read, count=2 * WIDTH), 2))
"""`WIDTH` pairs of shorts."""
broadcast_pair = cast(_Load, _instruction(_PAIRS, _broadcast_pair, 2))
no_sums = cast(
    Callable[[Vector], Vector], _instruction(lambda kind: _VectorType("int", kind.count // 2), _no_sums, 1)
)
"""Zeros of 32 bits, one for each pair of shorts in such a vector."""
add_products = cast(Callable[[Vector, Vector, Vector], Vector], _instruction(_same, _add_products, 3))
"""Multiplies signed shorts lane by lane, and adds each pair of products to its sum."""
floats = cast(
    Callable[[Vector], Vector], _instruction(_TYPE, lambda builder, sums: builder.sitofp(sums, _FLOATS), 1)
)
"""From `WIDTH` sums."""


def _give_operator(function: Callable[..., Any], name: str) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if a.type == _FLOATS:
            return getattr(builder, f"f{name}")(a, b, flags=["fast"])
        return getattr(builder, name)(a, b)

    apply = _instruction(_same, emit, 2)
    overload(function, jit_options={"forceinline": True})(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, _VectorType) and a == b else None
    )


_give_operator(operator.add, "add")
_give_operator(operator.sub, "sub")
_give_operator(operator.mul, "mul")
