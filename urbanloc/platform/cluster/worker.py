"""The Ray actor that does all the work."""

import os
import time
from collections.abc import Callable
from typing import Any

from urbanloc.errors import GpuError, UnavailableError
from urbanloc.jobs import heap, outage
from urbanloc.jobs.gpu_faults import gpu_fault
from urbanloc.jobs.version import code_version
from urbanloc.platform.cluster.connections import Turn
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Item, Value, attempt
from urbanloc.vision import threads


class Worker:
    def __init__(self, name: str, database_url: str, store_location: str, urgent: bool, gpu: int | None) -> None:
        """`gpu` counts among the GPUs that the node was given. The worker sees no other."""
        self._name, self._stores = name, Stores(database_url, store_location)
        self._threads = 0
        given = os.environ.get("CUDA_VISIBLE_DEVICES")
        os.environ["CUDA_VISIBLE_DEVICES"] = "" if gpu is None else given.split(",")[gpu] if given else str(gpu)
        heap.collect_rarely()
        heap.reuse_large_buffers()
        if not urgent:
            os.nice(19)

    def call(
        self, function: Callable[[Stores, Item], Value], item: Item, thread_count: int, semaphore: Any
    ) -> Value | Exception:
        """With a `semaphore`, the worker is connected to the database only while it talks to it."""
        if thread_count != self._threads:
            threads.limit(thread_count)
            self._threads = thread_count
        if semaphore is not None:
            self._stores.take_turns(Turn(semaphore, self._name, self._stores))
        outcome = attempt(function, self._stores, item)
        heap.release_buffers()
        if isinstance(outcome, Exception) and (message := gpu_fault(outcome)):
            return GpuError(message)
        if isinstance(outcome, UnavailableError):
            time.sleep(outage.PAUSE_SECONDS)
        return outcome

    def version(self) -> str:
        return code_version()
