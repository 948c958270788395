"""The range coder and the side information, without any network."""

import numba
import numpy as np
import pytest

from roadcast.codec.entropy.ngram import frequencies
from roadcast.codec.entropy.range_coder import Coder, code_flag, code_symbol
from roadcast.codec.focus.focus_map import code_focus_map
from roadcast.codec.jit import telling_of_compiling


@numba.njit
def code_all(decoding, state, buffer, totals, rows, symbols, chances, flags):
    for i in range(len(symbols)):
        state, symbols[i] = code_symbol(decoding, state, buffer, totals, rows[i], symbols[i])
        state, flags[i] = code_flag(decoding, state, buffer, chances[i], flags[i])
    return state


def run(coder, *arrays):
    coder.state = code_all(coder.decoding, coder.state, coder.buffer, *arrays)
    return coder


def totals_of(table):
    return np.pad(np.cumsum(table, 1), ((0, 0), (1, 0))).astype(np.int32)


@pytest.mark.parametrize("seed", range(40))
def test_symbols_come_back_within_two_bytes_of_their_information(seed):
    rng = np.random.default_rng(seed)
    alphabet, count = rng.choice([2, 3, 100, 2048]), rng.integers(0, 3000)
    table = frequencies(rng.random((5, alphabet)) ** rng.choice([1, 30]))
    rows = rng.integers(5, size=(count, rng.integers(1, 4)), dtype=np.int32)
    symbols, flags = rng.integers(alphabet, size=count), rng.random(count) < 0.5
    chances = rng.choice([1, 300, 32768, 65535], count)

    data = run(Coder.writer(20_000), totals_of(table), rows, symbols, chances, flags).finish()
    symbols_read, flags_read = np.zeros_like(symbols), np.zeros_like(flags)
    run(Coder.reader(data), totals_of(table), rows, symbols_read, chances, flags_read)

    assert (symbols_read == symbols).all() and (flags_read == flags).all()
    shares = table[rows, symbols[:, None]].sum(1) / table.sum(1)[rows].sum(1)
    bits = -np.log2(shares).sum() - np.log2(np.where(flags, chances, 65536 - chances) / 65536).sum()
    assert abs(len(data) - bits / 8) <= 2


def test_the_worked_case_gives_these_bytes():
    # [3/8, 5/8), then the lower half: [96, 128) in 256ths, and 96 is the first byte inside it.
    arrays = totals_of([[3, 2, 3]]), np.zeros((1, 1), np.int32), np.array([1]), np.array([32768])
    assert run(Coder.writer(4), *arrays, np.array([True])).finish() == bytes([96])


def test_a_full_buffer_is_an_error():
    coder = Coder.writer(4)
    code_focus_map(coder, np.random.default_rng(0).integers(4, size=(9, 9), dtype=np.uint8))
    with pytest.raises(OverflowError):
        coder.finish()


@pytest.mark.parametrize("seed", range(10))
def test_a_focus_map_comes_back_alone_and_against_an_earlier_one(seed):
    rng = np.random.default_rng(seed)
    grid, other = rng.integers(rng.integers(1, 5), size=(2, *rng.integers(1, 24, 2)), dtype=np.uint8)
    writer = Coder.writer(20_000)
    for earlier in (None, other, grid):
        code_focus_map(writer, grid.copy(), earlier)
    reader = Coder.reader(writer.finish())
    for earlier in (None, other, grid):
        assert (code_focus_map(reader, np.zeros_like(grid), earlier) == grid).all()


def test_an_unchanged_focus_map_is_nearly_free():
    grid = np.random.default_rng(0).integers(4, size=(6, 10), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    alone, again = Coder.writer(999), Coder.writer(999)
    code_focus_map(alone, grid)
    code_focus_map(again, grid, grid)
    assert again.position < alone.position / 3


def test_compiling_is_told_of_once_and_only_when_it_happens():
    told, double = [], numba.njit(lambda number: 2 * number)
    with telling_of_compiling(told.append):
        double(1), double(1.0)
    with telling_of_compiling(told.append):
        double(2)
    assert len(told) == 1
