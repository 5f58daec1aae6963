"""Tunes Python's collector, and glibc's allocator where there is one. Only for processes that are our own."""

import atexit
import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def collect_rarely() -> None:
    """Walking all that PyTorch and pandas import, time and again and then at exit, is a quarter of a short command.

    Young garbage, which may hold large arrays, is still collected promptly.
    """
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)


def reuse_large_buffers() -> None:
    """Left alone it maps each large array afresh, and the page faults slow SIFT and matching."""
    if _glibc:
        _glibc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        _glibc.mallopt(_TRIM_THRESHOLD, 256 << 20)


def release_buffers() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
