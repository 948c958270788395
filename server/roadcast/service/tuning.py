"""Process-wide settings that keep the allocator and the interpreter out of a frame's deadline."""

import ctypes
import gc
import mmap
import platform
import re
import sys
from pathlib import Path

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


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
        _let_go_of_the_compiler(_GLIBC)


def _let_go_of_the_compiler(glibc: ctypes.CDLL) -> None:
    """Numba's LLVM works only at the start, but would keep up to 100 MB of its file resident.

    Only parts that the loader never wrote to are dropped, so the kernel can read them in again if need be.
    """
    part = r"^(\w+)-(\w+) r-.p .*libllvmlite.*\n(?:.*\n)*?Anonymous: +(\d+)"
    for start, end, written_kb in re.findall(part, Path("/proc/self/smaps").read_text(), re.MULTILINE):
        if written_kb == "0":
            length = int(end, 16) - int(start, 16)
            glibc.madvise(ctypes.c_void_p(int(start, 16)), ctypes.c_size_t(length), mmap.MADV_DONTNEED)
