"""Linear algebra over GF(2^16), whose elements are pairs of bytes. Addition is XOR.

A parity packet is a linear combination of source packets, and lost ones are the unknowns of a linear system.
"""

import numpy as np
from numpy.typing import NDArray

Elements = NDArray[np.uint16]

_POLYNOMIAL = 0x1100B
"""x^16 + x^12 + x^3 + x + 1, which is primitive."""
_ORDER = 2**16 - 1
"""The number of elements other than zero, each of which is a power of x."""


def _tables() -> tuple[NDArray[np.int32], Elements]:
    """Logarithms and powers. Zero's logarithm is so large that any sum with it finds a power of zero."""
    powers = [1]
    while len(powers) < _ORDER:
        doubled = powers[-1] << 1
        powers.append(doubled ^ _POLYNOMIAL if doubled > _ORDER else doubled)
    logarithms = np.full(_ORDER + 1, 2 * _ORDER, np.int32)
    logarithms[powers] = np.arange(_ORDER)
    return logarithms, np.pad(np.tile(np.array(powers, np.uint16), 2), (0, 2 * _ORDER + 1))


_LOGARITHMS, _POWERS = _tables()


def from_bytes(data: bytes) -> Elements:
    return np.frombuffer(data, ">u2").astype(np.uint16)


def to_bytes(elements: Elements) -> bytes:
    return elements.astype(">u2").tobytes()


def multiply(left: Elements, right: Elements) -> Elements:
    return _POWERS.take(_LOGARITHMS.take(left) + _LOGARITHMS.take(right))


def reciprocal(elements: Elements) -> Elements:
    """None may be zero."""
    return _POWERS.take(_ORDER - _LOGARITHMS.take(elements))


class Rows:
    """Packets of one length, ready to be combined many times."""

    def __init__(self, rows: Elements) -> None:
        self._logarithms = _LOGARITHMS.take(rows)

    def combine(self, coefficients: Elements) -> Elements:
        """The sum of the rows, each times its coefficient."""
        products = _POWERS.take(self._logarithms + _LOGARITHMS.take(coefficients)[:, None])
        combined: Elements = np.bitwise_xor.reduce(products, axis=0)
        return combined


def solve(coefficients: Elements, combinations: Elements) -> Elements:
    """The rows that gave these combinations, by Gauss-Jordan elimination.

    Every leading square of `coefficients` must be invertible, as a Cauchy matrix's are.
    """
    system = np.hstack([coefficients, combinations])
    for index in range(len(system)):
        rest = system[:, index:]
        pivot_row = multiply(rest[index], reciprocal(rest[index, :1]))
        rest ^= multiply(rest[:, :1], pivot_row)
        rest[index] = pivot_row
    return system[:, len(system) :]
