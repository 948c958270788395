import importlib
import os
import sys

import numba
import numpy as np
from numba.core import event

from roadcast.cache import ahead
from roadcast.radio.mcs import normal_tail
from roadcast.service.sender.kernels import listed_kernels
from tests.cache.list_kernels import warm_up_a_sender

SOURCE = """
from typing import NamedTuple
from roadcast.cache.machine_code import compiled

class Pair(NamedTuple):
    values: object
    flags: tuple

@compiled
def first(pair):
    return pair.values[0]

@compiled
def second(pair):
    return pair.values[1]
"""


def test_a_helper_compiles_its_share_into_the_cache(tmp_path, monkeypatch):
    (tmp_path / "two_kernels.py").write_text(f"{SOURCE}# {tmp_path}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
    monkeypatch.setenv("ROADCAST_CACHE", str(tmp_path))
    monkeypatch.setattr(ahead, "_cores", lambda: 2)
    module = importlib.import_module("two_kernels")
    pair = module.Pair(np.frombuffer(b"\5\7", np.uint8), (True, 1.5))
    arguments = [ahead.describe(numba.typeof(pair))]
    with event.install_recorder("numba:compile") as compiling:
        ahead.compile_ahead(
            [ahead.Kernel(f"two_kernels:{name}", 9, arguments) for name in ("first", "second")]
        )
        assert (module.first(pair), module.second(pair)) == (5, 7)
    assert {each.data["dispatcher"].__name__ for _, each in compiling.buffer} & {"first", "second"} == {
        "first"
    }


def test_entries_that_are_out_of_date_are_passed_over():
    """Whoever edits the codec can still start a sender."""
    names = ["roadcast.gone:f", "roadcast.radio.mcs:gone", "roadcast.radio.mcs:normal_tail"]
    ahead.compile_ahead([ahead.Kernel(name, 0, ["int64"] * 5) for name in names])
    assert normal_tail(0.0) == 0.5


def test_a_sender_calls_every_listed_kernel():
    """If this fails, run `make kernels`."""
    warm_up_a_sender()
    assert listed_kernels()
    for kernel in listed_kernels():
        assert kernel.signature in kernel.dispatcher.signatures, kernel.function
