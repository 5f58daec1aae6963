"""The Ray actor that does all the work."""

import os
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from urbanloc.errors import UnavailableError
from urbanloc.jobs import heap, outage
from urbanloc.jobs.version import code_version
from urbanloc.platform.cluster.connections import Turn
from urbanloc.platform.cluster.gpu import GpuClient
from urbanloc.storage.stores import Stores
from urbanloc.storage.work import Item, Value, attempt
from urbanloc.vision import threads
from urbanloc.vision.models import hosting


class Worker:
    def __init__(self, name: str, job: str, database_url: str, store_location: str, urgent: bool) -> None:
        self._name, self._stores = name, Stores(database_url, store_location)
        self._threads = 0
        self._gpu_client = cache(partial(GpuClient, job=job))
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Each GPU has a process of its own.
        heap.collect_rarely()
        heap.reuse_large_buffers()
        if not urgent:
            os.nice(19)

    def call(
        self, function: Callable[[Stores, Item], Value], item: Item, thread_count: int, gpu: int | None, semaphore: Any
    ) -> tuple[Value | Exception, list[str]]:
        """Returns the outcome, and warnings for the driver to log.

        Models run on this node's GPU of the index `gpu`, if one is given. With a `semaphore`, the worker is connected
        to the database only while it talks to it.
        """
        if thread_count != self._threads:
            threads.limit(thread_count)
            self._threads = thread_count
        if semaphore is not None and not isinstance(self._stores.db.turn, Turn):
            self._stores.take_turns(Turn(semaphore, self._name, self._stores))
        hosting.attach(client := None if gpu is None else self._gpu_client(gpu))
        outcome = attempt(function, self._stores, item)
        heap.release_buffers()
        if isinstance(outcome, UnavailableError):
            time.sleep(outage.PAUSE_SECONDS)
        return outcome, client.take_warnings() if client else []

    def version(self) -> str:
        return code_version()
