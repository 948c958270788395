"""The range coder and the side information, without any network."""

import numba
import numpy as np
import pytest

from roadcast.codec import motion
from roadcast.codec.grids import code_grid
from roadcast.codec.ngram import frequencies
from roadcast.codec.rangecoder import Coder, code_flag, code_symbol
from roadcast.codec.warp import warp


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
    code_grid(coder, np.random.default_rng(0).integers(4, size=(9, 9), dtype=np.uint8), 4)
    with pytest.raises(OverflowError):
        coder.finish()


@pytest.mark.parametrize("seed", range(10))
def test_grids_and_motion_come_back(seed):
    rng = np.random.default_rng(seed)
    rows, columns = 4 * rng.integers(1, 12, 2)
    grid = rng.integers(rng.integers(1, 5), size=(rows // 2, columns // 2), dtype=np.uint8)
    heights = motion.no_motion(rows, columns)
    heights[:] = rng.choice([0, 0, 0, 0, 1, -1, 2, -7, 100, 2047, -2047], heights.shape)
    writer = Coder.writer(20_000)
    code_grid(writer, grid.copy(), 4)
    motion.code_motion(writer, heights.copy(), rows, columns)

    reader, heights_read = Coder.reader(writer.finish()), motion.no_motion(rows, columns)
    assert (code_grid(reader, np.zeros_like(grid), 4) == grid).all()
    motion.code_motion(reader, heights_read, rows, columns)
    assert (heights_read == heights).all()


def test_warping_moves_by_whole_and_by_fractional_pixels():
    y, x = np.mgrid[:64, :96].astype(np.float32)
    picture = np.dstack([x, y, x * y / 64])
    field = np.broadcast_to(np.float32([3, -1.25])[:, None, None], (2, 8, 12)).copy()
    expected = np.dstack([x + 3, y - 1.25, (x + 3) * (y - 1.25) / 64])
    assert np.abs(warp(picture, field) - expected)[8:-8, 8:-8].max() < 1e-3


@pytest.mark.parametrize("far", [-5000, 5000])
def test_motion_far_outside_the_picture_repeats_its_corner(far):
    picture = np.random.default_rng(0).random((32, 64, 3), np.float32)
    moved = warp(picture, np.full((2, 4, 8), far, np.float32))
    assert np.allclose(moved, picture[0, 0] if far < 0 else picture[-1, -1], atol=1e-5)
