"""One number for the threads of every library in this process."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count() -> int:
    """For thread pools of our own, and for libraries that take the number with each call."""
    return _count


def limit(threads: int) -> None:
    """Applies to the libraries already loaded, and through the environment to those loaded later."""
    global _count
    _count = threads
    for library in ("OMP", "OPENBLAS", "MKL", "GDAL"):
        os.environ[f"{library}_NUM_THREADS"] = str(threads)
    os.environ["OPENCV_FOR_THREADS_NUM"] = str(threads)
    # Threads that spin while they wait double the time of a photo when other work shares the cores.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    _libraries(len(sys.modules)).limit(limits=threads)
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(threads)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)


@contextmanager
def spread() -> Iterator[ThreadPoolExecutor]:
    """A pool for many small, independent jobs, during which each library uses one thread.

    It has twice our share of threads, so that it takes up a core as soon as another worker runs out of work.
    """
    threads = _count
    limit(1)
    try:
        yield _pool(2 * threads)
    finally:
        limit(threads)


@lru_cache(1)
def _libraries(module_count: int) -> Any:
    """Finding them takes milliseconds, and only an import can add one."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    """Kept, because each new thread would fill another of the allocator's arenas with buffers that stay."""
    return ThreadPoolExecutor(size)
