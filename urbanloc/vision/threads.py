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
    """Return the number for our own thread pools, and for libraries that take it with each call."""
    return _count


def limit(threads: int) -> None:
    """Limit the libraries that are already loaded, and through the environment those that load later."""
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
    """Yield a pool for many small, independent jobs, during which each library uses one thread.

    It has twice our share of threads, so that it takes up a core as soon as another worker runs out of work.
    """
    threads = _count
    limit(1)
    try:
        yield pool(2 * threads)
    finally:
        limit(threads)


@lru_cache(1)
def _libraries(module_count: int) -> Any:
    """Finding them takes milliseconds, and only an import can add one."""
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


@cache
def pool(size: int) -> ThreadPoolExecutor:
    """Return a lasting pool, because each new thread would fill another of the allocator's arenas with buffers."""
    return ThreadPoolExecutor(size)
