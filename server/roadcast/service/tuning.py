"""Process-wide settings that keep the allocator and the interpreter out of a frame's deadline.

Only roadcast's own commands call these. The SDK and the codec leave their host's process as it is.
"""

import ctypes
import gc
import os
import platform
import sys

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
"""Parameters of mallopt(3)."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def before_loading() -> None:
    sys.setswitchinterval(0.001)  # a slot must not wait 5 ms for a worker thread to yield
    keep_buffers()


def keep_buffers() -> None:
    if _GLIBC:
        # Left alone, glibc hands each frame's buffers back to the kernel, and faulting them in again doubles
        # the cost of receiving a frame. Keep those smaller than a 4K frame, in one pool for all threads.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 22 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 48 * 2**20)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def after_warm_up() -> None:
    gc.collect()
    gc.freeze()  # a full collection over the libraries' objects takes as long as a deadline
    give_back_memory()


def give_back_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)  # what loading and compiling left behind
