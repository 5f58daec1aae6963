"""Tunes glibc's allocator for work on large arrays. Elsewhere this does nothing."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_large_buffers() -> None:
    """Left alone it maps each large array afresh, and the page faults slow SIFT and matching."""
    if _glibc:
        _glibc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        _glibc.mallopt(_TRIM_THRESHOLD, 256 << 20)


def release_buffers() -> None:
    if _glibc:
        _glibc.malloc_trim(0)
